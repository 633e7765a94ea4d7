"""`predict --explain`: the terms that move a row's score furthest from the average training row's."""

import numbers
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from streamlin import arrays
from streamlin.blocks.block import Block
from streamlin.design.layout import Layout
from streamlin.errors import UsageError
from streamlin.model.fitted import Fitted
from streamlin.model.means import means_of
from streamlin.scoring.top import highest
from streamlin.terms.primitives import Entries


@dataclass(frozen=True, eq=False)
class Explainer:
    """A term's effect is its coefficients times its features, less the mean of that over the training rows."""

    centre: np.ndarray
    theta: np.ndarray
    names: pa.Array  # of the reasons, with any offset last
    owners: np.ndarray  # the reason that each position belongs to; the intercept's is unused
    averages: np.ndarray  # a row for each reason, a column for each output
    count: int

    @classmethod
    def of(cls, fitted: Fitted, count: object) -> "Explainer":
        """A `count` above the number of terms asks for them all."""
        if isinstance(count, bool) or not isinstance(count, numbers.Integral) or int(count) < 1:
            raise UsageError(f"--explain must be a whole number from 1 up, not {count!r}.")
        offset, report = fitted.design.offset, fitted.report
        if not fitted.layout.terms and offset is None:
            raise UsageError("--explain needs a model with terms, and this one has only an intercept.")
        names, owners = _reasons(fitted.layout)
        names += () if offset is None else (f"offset({offset})",)
        means, theta = means_of(fitted)[1:], _without_reference(fitted.theta)
        averages = np.column_stack([np.bincount(owners[1:], means * own[1:], len(names)) for own in theta.T])
        averages = averages.astype(np.float64)  # Without terms, the counts come as integers.
        if report.offset_weight:
            averages[-1] = report.offset_sum / report.offset_weight
        return cls(fitted.centre, theta, arrays.levels_to_arrow(names), owners, averages, min(int(count), len(names)))

    @property
    def fields(self) -> list[tuple[str, pa.DataType]]:
        kinds = (("reason", pa.string()), ("effect", pa.float64()))
        return [(f"{name}_{place + 1}", kind) for place in range(self.count) for name, kind in kinds]

    def columns(self, block: Block, scores: np.ndarray) -> list[pa.Array]:
        """Return a reason and its effect, for each in turn. With many classes they concern the predicted one."""
        effects = self._effects(block, scores.argmax(axis=0))
        places = highest(np.abs(effects), self.count)
        columns = []
        for reasons, sizes in zip(places, np.take_along_axis(effects, places, axis=0), strict=True):
            columns += [self.names.take(arrays.to_arrow(reasons)), arrays.to_arrow(sizes + 0.0)]
        return columns

    def _effects(self, block: Block, outputs: np.ndarray) -> np.ndarray:
        tail, shape = block.tail.expanded(), (len(self.names), len(block))
        rows = np.repeat(np.arange(len(block)), np.diff(tail.starts))
        entries = slice(tail.starts[0], tail.starts[-1])
        positions = tail.positions[entries]
        products = self.theta[positions, outputs[rows]] * (tail.values[entries] if len(tail.values) else 1)
        sums = np.bincount(self.owners[positions] * np.intp(len(block)) + rows, products, shape[0] * shape[1])
        effects = sums.reshape(shape) - self.averages[:, outputs]
        for position, (values, centre) in enumerate(zip(block.columns, self.centre, strict=True), 1):
            gaps = np.subtract(values, centre, dtype=np.float64)
            gaps[np.isnan(gaps)] = 0  # A missing value sits at the centre.
            effects[self.owners[position]] += gaps * self.theta[position].take(outputs)
        if block.offset is not None:
            effects[-1] += block.offset
        return effects


def _without_reference(theta: np.ndarray) -> np.ndarray:
    """A reference class scores 0 in every row, which explains nothing, so all scores are taken about their mean.

    That changes no probability, and is where a vanishing ridge penalty would have put them.
    """
    is_reference = ~theta.any(axis=0)
    return theta - theta.mean(axis=1, keepdims=True) if is_reference.any() else theta


def _reasons(layout: Layout) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the reasons' names and each position's reason. Terms that share hash buckets make one reason."""
    members: dict[str | range, list[str]] = {}
    for term in layout.terms:
        members.setdefault(layout.bucket_ranges.get(term.name, term.name), []).append(term.name)
    codes = {name: code for code, names in enumerate(members.values()) for name in names}
    owners = np.zeros(layout.width, np.int32)
    for term in layout.terms:
        if start := layout.dense_starts.get(term.name):
            owners[start : start + term.dense_width] = codes[term.name]
        if any(isinstance(primitive, Entries) for primitive in term.primitives):
            owners[layout.sparse_start : layout.keys_start] = codes[term.name]
    for name, buckets in layout.bucket_ranges.items():
        owners[buckets.start : buckets.stop] = codes[name]
    owners[layout.keys_start :] = [codes[name] for name, _, _ in layout.keys]
    return tuple(" + ".join(names) for names in members.values()), owners
