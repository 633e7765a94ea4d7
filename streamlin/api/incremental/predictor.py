"""Predictions from the rows that a Trainer has learnt so far."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from streamlin.blocks.block import Block
from streamlin.design.design import Design
from streamlin.design.layout import Layout
from streamlin.encoding.binding import bind
from streamlin.encoding.encoder import Encoder, batch_rows_for
from streamlin.encoding.padding import PaddedSource
from streamlin.encoding.row import EncodedRow
from streamlin.encoding.row_values import RowValues, offset_of
from streamlin.learners.online.current import CurrentCoefficients
from streamlin.learners.online.state import Online
from streamlin.losses import probabilities
from streamlin.model.fitted import Fitted
from streamlin.model.row_scores import scores_of
from streamlin.runners.stream import pieces
from streamlin.sources import Source
from streamlin.states.moments import Moments

_COUNTED_ROWS = 1 << 16


@dataclass(frozen=True)
class Predictor:
    """Scores have a row for each output, as a `Scorer`'s do. What is new to the layout adds nothing, in silence."""

    design: Design
    layout: Layout
    centre: np.ndarray
    # The coefficients of the constant, the dense columns and then some positions of the tail.
    theta_at: Callable[[list[int]], np.ndarray]

    @classmethod
    def of_steps(cls, design: Design, state: Online, latest: np.ndarray | None) -> Self:
        coefficients = CurrentCoefficients(state, latest)
        return cls(design, state.layout, coefficients.centre, coefficients.at)

    @classmethod
    def of_fit(cls, fitted: Fitted) -> Self:
        head = fitted.theta[: 1 + fitted.layout.dense]
        return cls(fitted.design, fitted.layout, fitted.centre, lambda at: np.concatenate([head, fitted.theta[at]]))

    @classmethod
    def of_class_shares(cls, design: Design, moments: Moments) -> Self:
        """Predict from no feature, where the rows are too few to solve for any."""
        layout = moments.layout
        logs = np.log(moments.class_sums[0, [layout.class_codes[label] for label in sorted(layout.classes)]])
        intercepts = np.diff(logs) if len(logs) == 2 else logs
        return cls(
            design, layout, moments.centre, lambda at: np.outer(np.eye(1, 1 + layout.dense + len(at)), intercepts)
        )

    def row_scores(self, data: dict[Any, Any], late: Sequence[str]) -> np.ndarray:
        """The `late` columns may be absent. It raises `Unsure` for a row that must go to `scores`."""
        values = RowValues(data, self.design, late)
        row, offset = EncodedRow(values, self.layout), offset_of(values, self.design)
        positions, tail, _ = row.tail(self.layout)
        return scores_of(row.dense, tail, offset, self.centre, self.theta_at(positions))

    def scores(self, source: Source, late: Sequence[str]) -> np.ndarray:
        encoder = Encoder(
            design=self.design, layout=self.layout, batch_rows=batch_rows_for(self.layout), subset="score", frozen=True
        )
        encoder, source = bind(encoder, PaddedSource(source, late) if late else source)
        blocks = (encoder.encode(piece)[0] for piece in pieces(source.splits, encoder))
        parts = [self._block_scores(block) for block in blocks if block is not None]
        return np.concatenate(parts, axis=1) if parts else np.zeros((self.theta_at([]).shape[1], 0))

    def _block_scores(self, block: Block) -> np.ndarray:
        """The tail is numbered afresh, so that only the features of these rows need coefficients."""
        tail = block.tail.expanded()
        used, places = np.unique(tail.positions, return_inverse=True)
        tail = replace(tail, positions=(places + 1 + self.layout.dense).astype(np.int32))
        return replace(block, tail=tail).scores(self.centre, np.ascontiguousarray(self.theta_at(used.tolist())))


def count_rows(source: Source) -> int:
    if source.rows is not None:
        return source.rows
    return sum(len(batch) for split in source.splits for batch in split.read(source.schema.names[:1], _COUNTED_ROWS))


def labels_of(scores: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """A tie goes to the earlier class."""
    if not len(classes):
        return np.full(scores.shape[1], None)
    return np.asarray(classes[(scores[0] > 0).view(np.int8) if len(scores) == 1 else scores.argmax(axis=0)])


def probabilities_of(scores: np.ndarray, classes: int) -> np.ndarray:
    return np.ascontiguousarray(probabilities(scores).T) if classes > 1 else np.ones((scores.shape[1], classes))
