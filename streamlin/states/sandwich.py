"""The middle of the sandwich estimator: Σ ssᵀ over independent units, where s is the gradient of a unit's loss."""

from __future__ import annotations

import threading
from copy import copy
from dataclasses import dataclass, replace
from functools import reduce
from operator import iadd
from typing import Any

import numpy as np

from streamlin import losses
from streamlin.blocks.block import Block
from streamlin.kernels import tiles
from streamlin.kernels.groups import add_group_sums, number_keys
from streamlin.states.derivatives import Coefficients
from streamlin.storage import check_shape
from streamlin.thread_pool import ThreadPool

# A bound on a group's sum becomes this whole number, a quarter of the largest.
_BOUND_AS_INTEGER = 2.0**61
_CELLS_AT_ONCE = 1 << 18
_MOST_PARTS = 8


def _slopes(at: Coefficients, block: Block) -> np.ndarray:
    """Return the derivatives of each row's weighted loss by its scores."""
    scores = block.scores(at.centre, at.theta)
    if not at.layout.classes:
        return (scores - block.target) * block.weights
    if len(scores) == 1:
        signs = 1.0 - 2 * block.target
        with np.errstate(over="ignore"):
            return signs * block.weights / (1 + np.exp(-signs * scores))
    return losses.residuals(losses.probabilities(scores), block.target) * block.weights


@dataclass(eq=False)
class ScoreProducts:
    """Each row is a unit. The matrix is kept as `states.derivatives` keeps a Hessian."""

    at: Coefficients
    half_grams: np.ndarray

    def __post_init__(self) -> None:
        width, outputs = self.at.theta.shape
        check_shape(self.half_grams, losses.count_pairs(outputs), width, width)

    @classmethod
    def empty(cls, at: Coefficients) -> ScoreProducts:
        width, outputs = at.theta.shape
        return cls(at, np.zeros((losses.count_pairs(outputs), width, width)))

    def update(self, block: Block) -> None:
        if not (len(block) and self.at.covers(block)):
            return
        block = block.within(self.at.layout)
        slopes = _slopes(self.at, block)
        if len(slopes) == 1:
            block.add_gram(self.at.centre, slopes[0] ** 2, self.half_grams[0])
            return
        for half_gram, products in zip(self.half_grams, losses.pair_products(slopes), strict=True):
            # The weights are minus the products. The kernel takes no negative ones, so those are subtracted apart.
            block.add_gram(self.at.centre, np.maximum(-products, 0), half_gram)
            if (products > 0).any():
                negative = np.zeros_like(half_gram)
                block.add_gram(self.at.centre, np.maximum(products, 0), negative)
                half_gram -= negative

    def continues(self, start: ScoreProducts) -> bool:
        return self.at.agrees_with(start.at)

    def merge(self, other: ScoreProducts) -> ScoreProducts:
        return replace(self, half_grams=self.half_grams + other.half_grams)


class GroupNumbers:
    """Numbers distinct keys from 0, in the order in which they come, up to a capacity."""

    def __init__(self, capacity: int) -> None:
        self._known = np.empty(capacity, np.int64)
        self._slots = np.full(2 << capacity.bit_length(), -1, np.int32)
        self._count = 0

    @property
    def keys(self) -> np.ndarray:
        return self._known[: self._count]

    def of(self, keys: np.ndarray) -> np.ndarray:
        """Return the numbers, with −1 for a key past the capacity. Once that is reached, threads can share this."""
        numbers = np.empty(len(keys), np.int32)
        self._count = number_keys(np.ascontiguousarray(keys), self._slots, self._known, self._count, numbers)
        return numbers

    def with_keys(self, keys: np.ndarray) -> GroupNumbers:
        """Return this or a larger copy, which knows these keys too."""
        numbers = self
        while (numbers.of(keys) < 0).any():
            known = numbers.keys
            numbers = GroupNumbers(2 * max(len(known), len(keys)))
            numbers.of(known)
        return numbers


@dataclass(frozen=True)
class _ConsecutiveNumbers:
    """As `GroupNumbers`, for keys that follow each other and so need no hash table."""

    keys: range

    def of(self, keys: np.ndarray) -> np.ndarray:
        numbers = (keys - self.keys.start).astype(np.int32)
        numbers[(keys < self.keys.start) | (keys > self.keys[-1])] = -1
        return numbers


def _numbers_of(keys: np.ndarray) -> GroupNumbers | _ConsecutiveNumbers:
    if len(keys) and (np.diff(keys) == 1).all() and keys[0] <= keys[-1]:
        return _ConsecutiveNumbers(range(int(keys[0]), int(keys[-1]) + 1))
    numbers = GroupNumbers(len(keys))
    numbers.of(keys)
    return numbers


class _Shared:
    """What all the tasks of one process fill, in turn. On a cluster each task unpickles a copy of its own."""

    def __init__(self, parts: int = 1) -> None:
        self._locks = [threading.Lock() for _ in range(parts)]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_locks"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _locks=[threading.Lock()])


class KnownGroups(_Shared):
    """The distinct keys so far. Where tasks share it, each key is new to only one of them."""

    def __init__(self) -> None:
        super().__init__()
        self._numbers = GroupNumbers(0)

    @property
    def keys(self) -> np.ndarray:
        return self._numbers.keys

    def add(self, keys: np.ndarray) -> np.ndarray:
        """Return those that are new."""
        with self._locks[0]:
            before = len(self.keys)
            self._numbers = self._numbers.with_keys(keys)
            return self.keys[before:].copy()


class GroupScores(_Shared):
    """Each group is a unit, so this holds the sum of the gradients of each group's rows.

    A table of groups by coefficients is too large to copy for every task. So all the tasks of one process fill the
    same state, which `shared` hands out. Its sums are in fixed point, and so the same in any order of the rows.
    It covers no known first part of the rows, and therefore goes into no checkpoint.
    """

    def __init__(self, at: Coefficients, keys: np.ndarray, bounds: np.ndarray, threads: int = 1) -> None:
        """`keys` are those of all the groups. No group's sum for a coordinate may exceed its bound."""
        # Threads can add to different ranges of groups at once, but each range costs a visit to the dense columns.
        super().__init__(min(threads if at.layout.keys else max(threads // 2, 1), _MOST_PARTS))
        self._at = at
        self._threads = threads
        self._numbers = _numbers_of(keys)
        self._scales = np.zeros(tiles.in_whole_lines(len(bounds)))
        self._scales[: len(bounds)] = _BOUND_AS_INTEGER / np.where(bounds > 1e-280, bounds, 1)
        # Both wait for the first rows, so that a task's description is small.
        self._sums: np.ndarray | None = None
        self.sizes = np.zeros(0, np.int64)  # the number of rows in each group

    @staticmethod
    def bytes_a_group(width: int, outputs: int) -> int:
        """Its sums and its count of rows, and its key in the lists and the hash table."""
        return 8 * (outputs * tiles.in_whole_lines(width) + 1) + 32

    def shared(self) -> GroupScores:
        """This stands for the function that makes an empty state."""
        return self

    def update(self, block: Block) -> None:
        """A block with an unknown group or level is left out, as `sizes` then shows."""
        assert block.group is not None
        at, groups = self._at, self._numbers.of(block.group)
        if not (len(block) and at.covers(block)) or (groups < 0).any():
            return
        block = block.within(at.layout)
        slopes = _slopes(at, block)
        # The last of several scores is held at zero.
        slopes = slopes[: max(len(slopes) - 1, 1)]
        tile = tiles.new_tile(tiles.in_whole_lines(1 + len(block.columns)))
        tile[: tiles.TILE_ROWS] = 1
        data = block.addresses, at.centre, *block.tail.expanded().arrays, slopes, self._scales, groups
        count = len(self._numbers.keys)
        if self._sums is None:
            with self._locks[0]:
                if self._sums is None:
                    self.sizes = np.zeros(count, np.int64)
                    self._sums = tiles.aligned_zeros(count, len(slopes), len(self._scales)).view(np.int64)
        parts = groups // -(-count // len(self._locks))
        rows = [np.flatnonzero(parts == part) for part in range(len(self._locks))]
        waiting = list(range(len(rows)))
        while waiting:
            # A part that no other task holds comes first.
            part = min(waiting, key=lambda each: self._locks[each].locked())
            waiting.remove(part)
            with self._locks[part]:
                add_group_sums(*data, rows[part], tile, self._sums, self.sizes)

    def merge(self, other: GroupScores) -> GroupScores:
        if other is self or other._sums is None:
            return self
        if self._sums is None:
            return other
        merged = copy(self)
        merged._sums, merged.sizes = self._sums + other._sums, self.sizes + other.sizes
        return merged

    def products(self) -> np.ndarray:
        """Return Σ ssᵀ, with all the coordinates of one free score and then those of the next."""
        assert self._sums is not None
        sums, width = self._sums, self._at.layout.width
        side = sums.shape[1] * width
        step = max(_CELLS_AT_ONCE // side, 256)

        def products_from(first: int) -> np.ndarray:
            some = (sums[first : first + step, :, :width] / self._scales[:width]).reshape(-1, side)
            return some.T @ some

        # Each thread holds a matrix, and the budget has room for only a few large ones.
        with ThreadPool(self._threads if side**2 <= _CELLS_AT_ONCE else 1) as pool:
            return reduce(iadd, pool.map(products_from, range(0, len(sums), step)), np.zeros((side, side)))
