"""The model as an ONNX graph with one input a column, in doubles: floats would lose a column near 1e9."""

import json
from collections.abc import Iterator

import numpy as np

from streamlin.design.naming import distinct
from streamlin.errors import LimitError
from streamlin.exports.coefficients import Term, refusal, refuse_hashing, terms
from streamlin.exports.onnx_graph import Graph
from streamlin.exports.zones import DAY, offset_changes
from streamlin.model.fitted import Fitted
from streamlin.wording import in_bytes

# Protocol buffers end at 2 GiB; the rest is for names and levels.
_MOST_BYTES = 1_900_000_000
_THURSDAY = 3  # of 1970-01-01
_DAYS_BEFORE_1970 = 719_468  # since 1 March of the year 0
_DAYS_IN_400_YEARS, _DAYS_IN_4_YEARS, _DAYS_IN_5_MONTHS = 146_097, 1461, 153


def to_onnx(fitted: Fitted) -> bytes:
    refuse_hashing(fitted, "ONNX")
    names = [column.name for column in fitted.layout.columns]
    if "" in names:
        raise refusal("ONNX", "a column without a name", [""])
    if fitted.theta.nbytes > _MOST_BYTES:
        raise LimitError(f"An ONNX file cannot hold {in_bytes(fitted.theta.nbytes)} of coefficients. Use --to json.")
    graph, all_terms = Graph(names), terms(fitted)
    missing_text = _missing_text(all_terms)
    addends = list(_addends(graph, all_terms, missing_text))
    scores = graph("Add", addends[0], fitted.theta[0])
    for addend in addends[1:]:
        scores = graph("Add", scores, addend)
    _add_outputs(graph, scores, fitted)
    metadata = {
        "model": fitted.options.model,
        "target": str(fitted.design.target),
        "classes": json.dumps(fitted.layout.classes),
        "missing_text": missing_text,
    }
    return bytes(graph.model(metadata).SerializeToString())


def _missing_text(all_terms: list[Term]) -> str:
    """ONNX has no null string, so one that is no level stands for it."""
    levels = {level for term in all_terms if "level" in term.tables for level in term.tables["level"].levels}
    return distinct([*map(str, levels), "<missing>"])[-1] if "" in levels else ""


def _addends(graph: Graph, all_terms: list[Term], missing_text: str) -> Iterator[str]:
    """Declares the inputs in the order of the columns. Each addend is [rows, scores]."""
    scalars: list[tuple[str, Term]] = []
    for term in all_terms:
        name = term.column.name
        match term.column.kind:
            case "number" | "bool":
                value = graph.input(name, float, [], "NaN if missing")
                for number in term.missing_numbers:
                    value = graph("Where", graph("Equal", value, number), np.nan, value)
                scalars.append((graph.column(value), term))
            case "vector":
                yield _vector(graph, graph.input(name, float, [len(term.coef)], "NaN if missing"), term)
            case "sparse":
                yield graph("MatMul", graph.input(name, float, [len(term.coef)], "a dense matrix"), term.coef)
            case "category":
                yield _category(graph, term, missing_text)
            case _:
                yield _calendar(graph, graph.input(name, float, [], "seconds since 1970; NaN if missing"), term)
    if scalars:  # one product serves them all
        values = graph("Concat", *(value for value, _ in scalars), axis=1)
        centre, coef, missing = zip(*((term.centre, term.coef, term.missing) for _, term in scalars), strict=True)
        present, gaps = _centred_product(graph, values, np.concatenate(centre), np.vstack(coef))
        yield graph("Add", present, graph("MatMul", gaps, np.vstack(missing)))


def _centred_product(graph: Graph, values: str, centre: np.ndarray, coef: np.ndarray) -> tuple[str, str]:
    """What the values that are present add, and 1 for each that is not."""
    gaps = graph("IsNaN", values)
    centred = graph("Where", gaps, 0.0, graph("Sub", values, centre))
    return graph("MatMul", centred, coef), graph.cast(gaps, float)


def _vector(graph: Graph, values: str, term: Term) -> str:
    present, gaps = _centred_product(graph, values, term.centre, term.coef)
    wholly = graph("ReduceMin", gaps, np.array([1]))
    missing = graph(
        "Add", graph("MatMul", graph("Sub", gaps, wholly), term.element_missing), graph("Mul", wholly, term.missing)
    )
    return graph("Add", present, missing)


def _category(graph: Graph, term: Term, missing_text: str) -> str:
    kind, table = term.category("ONNX")
    unseen = np.zeros_like(term.missing)
    if kind == "text":
        value = graph.input(term.column.name, object, [], f"{missing_text!r} if missing")
        place = graph.place(value, np.array([*table.levels, missing_text], dtype=object))
        return graph("Gather", np.vstack([table.coef, term.missing, unseen]), place)
    table = table.with_float32_levels()
    value = graph.input(term.column.name, float, [], "NaN if missing")
    # The NaN keeps the keys from being empty; runtimes differ on whether it matches.
    place = graph.place(value, np.array([*table.levels, np.nan], dtype=float))
    found = graph("Gather", np.vstack([table.coef, unseen, unseen]), place)
    return graph("Where", graph.column(graph("IsNaN", value)), term.missing, found)


def _calendar(graph: Graph, value: str, term: Term) -> str:
    gaps = graph("IsNaN", value)
    seconds = graph.cast(graph("Floor", graph("Where", gaps, 0.0, value)), np.int64)
    if term.column.zone is not None:
        seconds = graph("Add", seconds, graph.step(seconds, *offset_changes(term.column.zone)))
    # Mod takes the sign of its divisor while Div truncates, so nothing negative is ever divided inexactly.
    of_day = graph("Mod", seconds, DAY)
    days = graph("Div", graph("Sub", seconds, of_day), DAY)
    parts = {
        "month": (_month(graph, days), 13),
        "weekday": (graph("Mod", graph("Add", days, _THURSDAY), 7), 7),
        "hour": (graph("Div", of_day, 3600), 24),
    }
    total: str | np.ndarray = np.zeros_like(term.missing)
    for part, table in term.tables.items():
        level, size = parts[part]
        coef = np.zeros((size, len(term.missing)))
        coef[table.levels] = table.coef
        total = graph("Add", total, graph("Gather", coef, level))
    return graph("Where", graph.column(gaps), term.missing, total)


def _month(graph: Graph, days: str) -> str:
    """The Gregorian month, by way of years that start in March, which puts the leap day last."""
    day = graph("Add", days, _DAYS_BEFORE_1970)
    for cycle in (_DAYS_IN_400_YEARS, _DAYS_IN_4_YEARS):  # the day of its century, then of its year
        day = graph("Div", graph("Mod", graph("Add", graph("Mul", day, 4), 3), cycle), 4)
    from_march = graph("Div", graph("Add", graph("Mul", day, 5), 2), _DAYS_IN_5_MONTHS)
    return graph("Add", graph("Mod", graph("Add", from_march, 2), 12), 1)


def _add_outputs(graph: Graph, scores: str, fitted: Fitted) -> None:
    if fitted.design.numeric_target:
        graph.output("prediction", graph("Squeeze", scores, np.array([1])), float, [])
        return
    classes = fitted.layout.classes
    labels = np.array(classes, dtype=object if isinstance(classes[0], str) else None)
    by_class = graph("Pad", scores, np.array([0, 1, 0, 0])) if len(classes) == 2 else scores
    graph.output("prediction", graph("Gather", labels, graph("ArgMax", by_class, axis=1, keepdims=0)), labels.dtype, [])
    if fitted.has_probabilities:
        graph.output("probabilities", graph("Softmax", by_class, axis=1), float, [len(classes)])
    else:
        graph.output("scores", scores, float, [fitted.theta.shape[1]])
