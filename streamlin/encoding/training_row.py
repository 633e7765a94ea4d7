"""One dict as a block to learn from, in the usual case: a row that is used and that brings no new class or column."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamlin.blocks.block import Block
from streamlin.blocks.tail import Tail
from streamlin.design.design import Design
from streamlin.design.layout import Layout
from streamlin.design.truth import rule_codes, rule_holds
from streamlin.encoding.row import EncodedRow
from streamlin.encoding.row_values import RowValues, Unsure, level, number, offset_of, scalar
from streamlin.errors import StreamlinError
from streamlin.rules import Rule
from streamlin.terms.base import MISSING


def training_block(values: RowValues, design: Design, layout: Layout, y: Any, sample_weight: Any) -> Block:
    """The block's layout has the row's new levels. It raises `Unsure` for any row but the usual."""
    if design.group is not None or design.holdout is not None:
        raise Unsure
    try:
        if design.where is not None and not rule_holds(design.where, values.array_of)[0]:
            raise Unsure
        target, weight = _target(values, design, layout, y), _weight(values, design, sample_weight)
        row = EncodedRow(values, layout)
        if row.has_undefined or row.may_bring_grid or (design.nulls != "impute" and _has_nulls(row)):
            raise Unsure
        layout, tail = _grown(layout, row)
    except StreamlinError:
        raise Unsure from None
    offset = None if design.offset is None else np.array([offset_of(values, design)])
    return Block(layout, list(np.array(row.dense)[:, None]), tail, target, np.array([weight]), offset=offset)


def _has_nulls(row: EncodedRow) -> bool:
    return any(not isinstance(key, int) and key[1] == MISSING for key, _ in row.entries)


def _grown(layout: Layout, row: EncodedRow) -> tuple[Layout, Tail]:
    positions, values, unknown = row.tail(layout)
    if unknown:
        if any(key[:2] in row.gridded for key in unknown):
            raise Unsure
        layout = layout.with_new_keys(unknown)
        positions, values, _ = row.tail(layout)
    kept: Sequence[float] = () if values.count(1.0) == len(values) else values
    return layout, Tail(np.array([0, len(positions)], np.int64), np.array(positions, np.int32), np.array(kept, float))


def _only(given: Any, design: Design) -> Any:
    """Return the one value of a list that was given beside the row."""
    if type(given) is not list or len(given) != 1 or design.reading.missing_numbers:
        raise Unsure
    return scalar(given[0])


def _target(values: RowValues, design: Design, layout: Layout, y: Any) -> np.ndarray:
    target = design.target
    if y is not None and (isinstance(target, Rule) or target.lower() in map(str.lower, values.found)):
        raise Unsure
    if isinstance(target, Rule):
        label = {1: True, 0: False}.get(int(rule_codes(target, values.array_of)[0]))
    else:
        value = values[target] if y is None else _only(y, design)
        if design.numeric_target:
            if math.isnan(value := number(value)):
                raise Unsure
            return np.array([value])
        label = level(value, design.labels_are)
    if label not in layout.class_codes:
        raise Unsure
    return np.array([layout.class_codes[label]], np.int32)


def _weight(values: RowValues, design: Design, sample_weight: Any) -> float:
    if sample_weight is not None:
        weight = number(_only(sample_weight, design))
    else:
        weight = 1.0 if design.weight is None else number(values[design.weight])
    if not weight > 0:
        raise Unsure
    return weight
