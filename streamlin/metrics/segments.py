"""The sums of an evaluation for each segment of the rows, such as each month."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from streamlin.blocks.block import Block
from streamlin.errors import LimitError
from streamlin.limits import MAX_SEGMENT_CLASSES, MAX_SEGMENTS
from streamlin.metrics.sums import known_rows, new_metrics
from streamlin.model.scorer import Scorer
from streamlin.terms.primitives import Level

# Up to 2 ** this many segments each keep ranks as fine as those of the whole. More share that memory.
_FINE_BITS = 3


@dataclass(frozen=True, eq=False, kw_only=True)
class SegmentedBlock(Block):
    segments: np.ndarray  # each row's index in `values`, or −1 for a null
    values: Sequence[Level]
    months: frozenset[Level] = frozenset()  # with their years, if the segments are months of any year


@dataclass(eq=False)
class Segments:
    scorer: Scorer
    by: str  # as the user wrote it
    top: int | None = None
    parts: dict[Level | None, Any] = field(default_factory=dict)  # the sums of each value; None is the nulls
    months: frozenset[Level] = frozenset()  # of all the blocks

    def update(self, block: Block) -> None:
        assert isinstance(block, SegmentedBlock)
        self.months |= block.months
        rows, labels = known_rows(self.scorer, block)
        scores, weights, codes = self.scorer.scores(block)[:, rows], block.weights[rows], block.segments[rows]
        order = np.argsort(codes, stable=True)
        present, starts = np.unique(codes[order], return_index=True)
        values = [None if code < 0 else block.values[code] for code in present.tolist()]
        halvings = self._halvings_for({*self.parts, *values})
        if halvings > self._halvings_for(set(self.parts)):
            self.parts = {value: part.coarser(halvings) for value, part in self.parts.items()}
        for value, own in zip(values, np.split(order, starts[1:]), strict=False):
            if value not in self.parts:
                self.parts[value] = new_metrics(self.scorer, self.top).coarser(halvings)
            # Only a regression's baseline takes the offset.
            offset = [] if block.offset is None or self.scorer.classes else [block.offset[own]]
            self.parts[value].add(scores[:, own], labels[own], weights[own], *offset)

    def merge(self, other: Segments) -> Segments:
        values = self.parts | other.parts
        halvings = self._halvings_for(set(values))
        empty = new_metrics(self.scorer, self.top).coarser(halvings)
        parts = {value: self.parts.get(value, empty).merge(other.parts.get(value, empty)) for value in values}
        coarser = {value: part.coarser(halvings) for value, part in parts.items()}
        return replace(self, parts=coarser, months=self.months | other.months)

    def _halvings_for(self, values: set[Level | None]) -> int:
        """Return how far each segment's memory must shrink, or refuse so many."""
        classes = len(self.scorer.classes)
        most = min(MAX_SEGMENTS, MAX_SEGMENT_CLASSES // max(classes, 1))
        if len(values) > most:
            reason = f" for a model of {classes:,} classes" if most < MAX_SEGMENTS else ""
            raise LimitError(
                f"--by {self.by!r} makes more than {most:,} segments, which is the limit{reason}. Name a column with "
                "fewer values, cut a number as in 'bins(x, 18, 65)', or take a part of a time as in 'year(t)'."
            )
        return max((len(values) - 1).bit_length() - _FINE_BITS, 0)
