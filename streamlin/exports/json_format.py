"""The model as one JSON object. docs/exports.md defines it; a change of meaning needs a new version.

Version 1 has only `columns`. Version 2 adds `terms` and `offset`, and is written only for a model that needs them.
"""

import json
from collections.abc import Sequence
from itertools import groupby
from typing import Any, assert_never

from streamlin.exports.coefficients import Addend, addends_of, offset_column
from streamlin.exports.comparisons import missing_numbers, tolerant_edges
from streamlin.exports.hashing import seed_of
from streamlin.model.fitted import Fitted
from streamlin.read_options import Reading
from streamlin.terms.primitives import (
    Bag,
    Buckets,
    CalendarPart,
    Cells,
    Column,
    Constant,
    Days,
    Elements,
    Entries,
    Expression,
    Factor,
    Hats,
    Intervals,
    Items,
    Levels,
    Lookup,
    Operation,
    Pooled,
    Slope,
    Value,
    columns_in,
)

Entry = dict[str, Any]


def to_json(fitted: Fitted) -> str:
    layout = fitted.layout
    columns: list[Entry] = []
    terms: list[Entry] = []
    for name, group in groupby(addends_of(fitted), lambda addend: addend.term):
        addends = list(group)
        if entry := _as_column(name, addends, fitted):
            columns.append(entry)
        else:
            terms += [_term(addend, fitted) for addend in addends]
    offset = offset_column(fitted)
    output = "probabilities" if fitted.has_probabilities else "number" if fitted.design.numeric_target else "scores"
    description = {
        "format": "streamlin-scorer",
        "version": 2 if terms or offset else 1,
        "model": fitted.options.model,
        "target": str(fitted.design.target),
        "classes": list(layout.classes),
        "output": output,
        "base": fitted.theta[0].tolist(),
        "columns": columns,
    }
    if terms:
        description["terms"] = terms
    if offset:
        description["offset"] = _expression(offset, fitted.design.reading)
    if layout.buckets:
        description["buckets"] = fitted.theta[layout.buckets_start : layout.sparse_start].tolist()
    return json.dumps(description, allow_nan=False) + "\n"


def _as_column(term: str, addends: Sequence[Addend], fitted: Fitted) -> Entry | None:
    """Return the entry of `columns` for a term that is just a column's usual features, and otherwise None."""
    column = columns_in(addends[0].primitive)[0]
    if column.name != term:
        return None
    reading = fitted.design.reading
    primitives = [addend.primitive for addend in addends]
    match primitives:
        case [Value(Column()) | Elements()]:
            return _dense(column, addends[0], reading)
        case [Entries()]:
            return _sparse(column, addends[0], fitted)
        case [Buckets(Levels())] if len(addends[0].coef) == fitted.layout.buckets:
            entry = _start(column, addends[0]) | {"kind": "hashed", "seed": seed_of(column.name)}
            return entry | _na(reading.missing_texts)
        case [Lookup(_, Levels())]:
            return _category(column, addends[0], reading)
    parts = ["month", "weekday", "hour"] if column.kind == "time" else ["month", "weekday"]
    if primitives != [Lookup(part, CalendarPart(column, part)) for part in parts]:
        return None
    tables = {part: _table(addend) for part, addend in zip(parts, addends, strict=True) if addend.levels}
    entry = _start(column, addends[-1]) | {"tables": tables}
    return entry | {"zone": column.zone} if column.kind == "time" else entry


def _start(column: Column, addend: Addend) -> Entry:
    return {"name": column.name, "kind": column.kind, "missing": addend.missing.tolist()}


def _dense(column: Column, addend: Addend, reading: Reading) -> Entry:
    entry = _start(column, addend) | {
        "centre": addend.centre.tolist(),
        "coef": addend.coef.tolist(),
        "element_missing": addend.element_missing.tolist(),
    }
    return entry if column.kind == "vector" else entry | _na(missing_numbers(column, reading))


def _sparse(column: Column, addend: Addend, fitted: Fitted) -> Entry:
    return _start(column, addend) | {"first_index": fitted.layout.sparse_first, "coef": addend.coef.tolist()}


def _category(column: Column, addend: Addend, reading: Reading) -> Entry:
    """The values of --na are listed among the levels, with the coefficient of a null."""
    coef = dict(zip(addend.levels, addend.coef.tolist(), strict=True))
    if coef and column.levels_are != "bool":
        whole = [int(number) if number.is_integer() else number for number in reading.missing_numbers]
        coef |= dict.fromkeys(reading.missing_texts if column.levels_are == "text" else whole, addend.missing.tolist())
    tables = {"level": {"levels": list(coef), "coef": list(coef.values())}} if coef else {}
    return _start(column, addend) | {"tables": tables}


def _term(addend: Addend, fitted: Fitted) -> Entry:
    reading = fitted.design.reading
    primitive = addend.primitive
    entry: Entry
    match primitive:
        case Value(expression):
            entry = {
                "kind": "value",
                "expression": _expression(expression, reading),
                "centre": addend.centre.item(),
                "coef": addend.coef[0].tolist(),
            }
        case Lookup(_, factor):
            entry = {"kind": "table", "factor": _factor(factor, reading)} | _table(addend)
        case Buckets(factor):
            entry = {"kind": "hashed", "factor": _factor(factor, reading)} | _buckets(addend, fitted)
        case Bag(factor, _, hashes):
            entry = {"kind": "bag", "factor": _factor(factor, reading)} | _table(addend)
            entry |= _buckets(addend, fitted) if hashes else {}
        case Elements(column):
            entry = {"kind": "column", "column": _dense(column, addend, reading)}
        case Entries(column):
            entry = {"kind": "column", "column": _sparse(column, addend, fitted)}
        case _:
            assert_never(primitive)
    return {"name": addend.term, "missing": addend.missing.tolist()} | entry


def _buckets(addend: Addend, fitted: Fitted) -> Entry:
    buckets = fitted.layout.bucket_ranges[addend.term]
    first = buckets.start - fitted.layout.buckets_start
    return {"seed": seed_of(addend.term), "first_bucket": first, "bucket_count": len(buckets)}


def _factor(factor: Factor, reading: Reading) -> Entry:
    match factor:
        case Levels(column):
            na: list[float | str] = [*reading.missing_texts, *missing_numbers(column, reading)]
            return {"kind": "levels", "column": column.name, "seed": seed_of(column.name)} | _na(na)
        case Pooled(levels, kept):
            return _factor(levels, reading) | {"kind": "pooled", "kept": kept}
        case CalendarPart(column, part):
            return {"kind": "calendar", "column": column.name, "part": part, "zone": column.zone}
        case Intervals(expression):
            edges = tolerant_edges(factor)
            return {"kind": "intervals", "expression": _expression(expression, reading), "edges": edges}
        case Hats(expression, knots):
            return {"kind": "hats", "expression": _expression(expression, reading), "knots": knots}
        case Slope(expression):
            return {"kind": "slope", "expression": _expression(expression, reading)}
        case Items(column, vocabulary):
            entry = {"kind": column.kind, "column": column.name, "seed": seed_of(column.name)}
            if vocabulary is None:
                return entry
            *weights, other_weight = vocabulary.weights.tolist()
            words = {"ngrams": vocabulary.ngrams, "words": vocabulary.words, "weights": weights}
            return entry | {"kind": "words"} | words | {"other_weight": other_weight} | _na(reading.missing_texts)
        case Cells(factors):
            return {"kind": "cells", "factors": [_factor(each, reading) for each in factors]}
        case _:
            assert_never(factor)


def _expression(expression: Expression, reading: Reading) -> Entry:
    match expression:
        case Column(name):
            return {"kind": "column", "column": name} | _na(missing_numbers(expression, reading))
        case Constant(value):
            return {"kind": "constant", "value": value}
        case Days(column):
            return {"kind": "days", "column": column.name, "zone": column.zone}
        case Operation(operator, operands):
            inner = [_expression(operand, reading) for operand in operands]
            return {"kind": "operation", "operator": operator, "operands": inner}
        case _:
            assert_never(expression)


def _table(addend: Addend) -> Entry:
    return {"levels": addend.levels, "coef": addend.coef[: len(addend.levels)].tolist()}


def _na(values: Sequence[float | str]) -> Entry:
    return {"na": list(values)} if values else {}
