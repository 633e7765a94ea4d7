"""A model's coefficients as tables of text."""

import numpy as np

from streamlin.design.naming import INTERCEPT, feature_names, positions_by_term, public_positions
from streamlin.model.fitted import Fitted
from streamlin.model.inference import Inference, inference_of
from streamlin.reporting.buckets import bucket_note, with_values
from streamlin.reporting.effects import effect_rows, effects, named, strongest
from streamlin.reporting.inference import Row, how_to_read_tests, inference_tables, why_no_errors
from streamlin.reporting.typesetting import fits, number, paragraph, shortened, table, visible
from streamlin.wording import listed

_LABEL_WIDTH = 20
# Columns are added to a table only while its names keep this much room.
_NAME_WIDTH = 24
_MOST_CLASSES = 30
_EFFECT = "coefficient × standard deviation"


def _towards(fitted: Fitted) -> str:
    classes = fitted.layout.classes
    return f", towards {visible(classes[1])}" if len(classes) == 2 else ""


def leading_lines(fitted: Fitted, count: int) -> list[str]:
    rows, sizes = effect_rows(fitted, count, _LABEL_WIDTH, digits=5)
    if not sizes:
        return ["Every coefficient is 0."]
    return [*paragraph(f"Largest effects ({_EFFECT}){_towards(fitted)}:"), *table(rows)]


def undrawn_lines(fitted: Fitted, count: int) -> list[str]:
    """List the largest effects among words, tags and hash buckets, which have no shape to draw."""
    layout = fitted.layout
    names = [term.name for term in layout.terms if term.bag or term.is_hashed]
    if not names:
        return []
    by_term = positions_by_term(layout)
    among = np.flatnonzero(np.bincount(np.concatenate([by_term[name] for name in names])))
    rows, sizes = effect_rows(fitted, count, _LABEL_WIDTH, digits=5, among=among)
    note = bucket_note(fitted) if any(name.startswith("hash[") for name, *_ in rows) else ""
    title = f"Largest effects ({_EFFECT}) within {listed(names)}{_towards(fitted)}. {note}"
    return [*paragraph(title), *table(rows)] if sizes else []


def _listed_features(fitted: Fitted, top: int | None, in_order: bool) -> tuple[str, np.ndarray, list[str]]:
    """Return a title, and the positions and names of the intercept and of the `top` features."""
    positions = public_positions(fitted.layout)
    title = f"Coefficients{_towards(fitted)}"
    total = len(positions)
    if top is not None and total > top:
        largest = strongest(fitted, top)
        positions = positions[np.isin(positions, largest)] if in_order else largest
        names = named(fitted, positions)
        title += f": the {top:,} of {total:,} with the largest effect ({_EFFECT}); show --all lists every one"
    else:
        names = with_values(fitted, positions, feature_names(fitted.layout))
    names = list(map(visible, names))
    return (
        (title, np.append(0, positions), [INTERCEPT, *names]) if fitted.options.intercept else (title, positions, names)
    )


def tested_coefficients(
    fitted: Fitted, tests: Inference, top: int | None
) -> tuple[str, list[tuple[str, list[Row]]], list[str]]:
    """Return an introduction, the tables with their captions, and the notes that follow them."""
    title, positions, names = _listed_features(fitted, top, in_order=True)
    most_classes = None if top is None else _MOST_CLASSES
    if most_classes and len(fitted.layout.classes) - 1 > most_classes:
        title += f", for the first {most_classes} classes"
    introduction = " ".join(filter(None, [f"{title}.", bucket_note(fitted), how_to_read_tests(fitted, tests)]))
    return introduction, *inference_tables(fitted, tests, positions, names, top, most_classes)


def coefficient_sections(fitted: Fitted, top: int | None) -> list[list[str]]:
    if tests := inference_of(fitted):
        return _inference_sections(fitted, tests, top)
    title, positions, names = _listed_features(fitted, top, in_order=False)
    outputs = fitted.theta.shape[1]
    if top is not None and outputs > _MOST_CLASSES:
        outputs = _MOST_CLASSES
        title += f", for the first {outputs} classes"
    coef = fitted.raw_theta()[positions, :outputs]
    heading, closing = paragraph(f"{title}. {bucket_note(fitted)}"), paragraph(why_no_errors(fitted))
    if fitted.theta.shape[1] > 1:
        labels = [shortened(visible(label), _LABEL_WIDTH) for label in fitted.layout.classes[:outputs]]
        columns = [[label, *map(number, values.tolist())] for label, values in zip(labels, coef.T, strict=False)]
        return [heading, *_tables_by_class(["feature", *names], columns), closing]
    sizes = np.where(positions == 0, np.nan, effects(fitted, positions)[:, 0])
    cells = zip(names, map(number, coef[:, 0].tolist()), (number(size, 3) for size in sizes.tolist()), strict=True)
    return [heading + table([("feature", "coef", "effect"), *cells]), closing]


def _tables_by_class(names: list[str], columns: list[list[str]]) -> list[list[str]]:
    """Spread the columns over as many tables as they need, each with the names of the features."""
    groups = [[names]]
    for column in columns:
        if len(groups[-1]) > 1 and not fits(list(zip(*groups[-1], column, strict=True)), _NAME_WIDTH):
            groups.append([names])
        groups[-1].append(column)
    return [table(list(zip(*group, strict=True))) for group in groups]


def _inference_sections(fitted: Fitted, tests: Inference, top: int | None) -> list[list[str]]:
    title, tables, notes = tested_coefficients(fitted, tests, top)
    return [
        paragraph(title),
        *(paragraph(caption) + table(rows) for caption, rows in tables),
        paragraph(" ".join(notes)),
    ]
