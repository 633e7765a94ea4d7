"""The rows that the choice rests on, how much each counts, and the features that the model has already."""

from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from streamlin import arrays
from streamlin.blocks.block import Block
from streamlin.design.layout import Layout, TooManyLevels
from streamlin.encoding.assembly import Assembly
from streamlin.encoding.conditions import uniform
from streamlin.encoding.encoder import Encoder, Piece
from streamlin.encoding.levels import category_codes
from streamlin.learners.terms.auto.bases import Basis, DenseBasis, SparseBasis
from streamlin.learners.terms.auto.response import Classes, Numbers, Response
from streamlin.learners.terms.sample import RowSample
from streamlin.terms import Term
from streamlin.terms.primitives import Days

# With many classes, fewer rows are used, so that there are no more scores than this.
_MOST_SCORES = 1 << 19
# What the search holds for a row, and for each number in it: its place among the knots of a few curves.
_ROW_BYTES, _NUMBER_BYTES, _MOST_BYTES = 600, 48, 200_000_000
_FEWEST_ROWS = 2000
# Fewer distinct rows than this are a table of few patterns, whose repeats are observations in their own right.
_FEWEST_ORIGINALS = 1000
_DENSE_GROUP = 256
_BUCKETS = 1 << 20


class Observations(NamedTuple):
    sample: RowSample
    response: Response
    groups: np.ndarray | None  # codes, equal for rows that are not independent


def observations(sample: RowSample, spare_bytes: int) -> Observations | None:
    """Return the rows to use, or None if the target does not vary among them."""
    if sample.rows < 2:
        return None
    block = _targets(sample)
    patterns, outcomes = _patterns(sample), np.unique(block.target, return_inverse=True)[1]
    rows = _without_copies(patterns, outcomes)
    row_bytes = _ROW_BYTES + _NUMBER_BYTES * sum(column.kind == "number" for column in sample.design.columns)
    most_rows = min(_MOST_SCORES // max(len(block.layout.classes), 1), min(spare_bytes, _MOST_BYTES) // row_bytes)
    most_rows = max(most_rows, _FEWEST_ROWS)
    if len(rows) > most_rows:
        rows = np.sort(rows[np.argsort(uniform(sample.design.seed, "auto", 0, rows))[:most_rows]])
    target, weights = block.target[rows], block.weights[rows]
    offset = 0.0 if block.offset is None else block.offset[rows]
    if sample.design.numeric_target:
        target = target - offset
    if target.min() == target.max():
        return None
    if not _are_counts(patterns[rows], weights, outcomes[rows]):
        weights = weights / weights.max()
        weights *= weights.sum() / (weights @ weights)  # to Kish's effective number of rows
    if len(rows) < sample.rows:
        sample = replace(sample, batch=sample.batch.take(arrays.to_arrow(rows)))
    groups = None if block.group is None else np.unique(block.group[rows], return_inverse=True)[1]
    if sample.design.numeric_target:
        return Observations(sample, Numbers(_standardised(target, weights), weights), groups)
    classes, labels = np.unique(target, return_inverse=True)
    return Observations(sample, Classes(labels, weights, len(classes), offset), groups)


def _standardised(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    centred = values - np.average(values, weights=weights)
    centred /= np.abs(centred).max()
    return centred / np.sqrt(np.average(centred**2, weights=weights))


def bases_of(terms: tuple[Term, ...], sample: RowSample) -> list[Basis]:
    """Return the features of terms of any kind: the dense ones together, and the sparse ones term by term."""
    block = _encoded(tuple(term for term in terms if term.dense_width), sample)
    columns = list(block.columns)
    names = [term.name for term in terms for _ in range(term.dense_width)]
    groups = [slice(start, start + _DENSE_GROUP) for start in range(0, max(len(columns), 1), _DENSE_GROUP)]
    bases: list[Basis] = [DenseBasis(replace(block, columns=columns[group]), names[group]) for group in groups]
    blocks = chain([block], (_encoded((term,), sample) for term in terms if not term.dense_width))
    tails = (each.tail.expanded() for each in blocks)
    return bases + [SparseBasis.of(tail) for tail in tails if tail.entries]


def _encoded(terms: tuple[Term, ...], sample: RowSample) -> Block:
    layout = Layout(terms, _BUCKETS if any(term.is_hashed for term in terms) else 0)
    features = sample.batch.select([column.name for column in layout.columns])
    try:
        assembly = Assembly(layout, False, sample.expressions(), 0)
        return assembly.block(features, np.zeros(sample.rows, np.int32), np.ones(sample.rows))
    except TooManyLevels:
        hashed = tuple(term.hashed() or term for term in terms)
        if hashed == terms:
            raise
        return _encoded(hashed, sample)


def _targets(sample: RowSample) -> Block:
    """Encode the target and the weights alone. The sample holds training rows only, so none is held out again."""
    encoder = Encoder.for_training(replace(sample.design, terms=(), hash_bits=0, holdout=None))
    block, _ = encoder.encode(Piece(sample.batch.select(encoder.inputs), sample.origin, 0, 0))
    assert block is not None
    return block


def _patterns(sample: RowSample) -> np.ndarray:
    """Return a code for each row, which rows share if they are equal in every number, level and time."""
    hashes = np.zeros(sample.rows, np.uint64)
    for column in sample.design.columns:
        array = sample.batch.column(column.name)
        if column.kind == "category":
            values = category_codes(array, column)[0].astype(np.uint64)
        elif column.kind in ("number", "bool"):
            values = arrays.floats(array).astype(np.float64).view(np.uint64)
        elif column.kind in ("date", "time"):
            values = sample.expressions().values(Days(column)).view(np.uint64)
        else:
            continue
        hashes = (hashes ^ values) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return np.unique(hashes, return_inverse=True)[1]


def _has_other_outcomes(patterns: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """Say of each pattern whether its rows differ in their target."""
    one = np.empty(patterns.max() + 1, outcomes.dtype)
    one[patterns] = outcomes
    return np.bincount(patterns, outcomes != one[patterns]) > 0


def _without_copies(patterns: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """Return the rows that are observations of their own.

    A join or a resampling copies rows, and copies would make any noise look like evidence. They are told from rows
    that are equal by chance in that they agree in the target too, far more often than shuffled targets would.
    """
    rows = np.arange(len(patterns))
    if not _FEWEST_ORIGINALS <= patterns.max() < len(patterns) - 1:
        return rows
    shuffled = outcomes[np.argsort(uniform(0, "auto", 1, rows))]
    if 10 * _has_other_outcomes(patterns, outcomes).sum() >= _has_other_outcomes(patterns, shuffled).sum():
        return rows
    return np.sort(np.unique(patterns * len(rows) + outcomes, return_index=True)[1])


def _are_counts(patterns: np.ndarray, weights: np.ndarray, outcomes: np.ndarray) -> bool:
    """Say whether the weights count independent rows, as in a table with a row for each pattern and outcome.

    Weights that stand for a population, as a survey's do, would otherwise pass for millions of observations.
    """
    if (weights != weights.round()).any():
        return False
    return bool(weights[_has_other_outcomes(patterns, outcomes)[patterns]].sum() > weights.sum() / 2)
