"""The state of SGD or the perceptron. It depends on the order of the rows, so it has no `merge`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import partial
from itertools import accumulate

import numpy as np

from streamlin.blocks.block import Block
from streamlin.blocks.tail import Tail
from streamlin.design.layout import Layout
from streamlin.errors import LimitError
from streamlin.kernels import online as o
from streamlin.kernels.tiles import aligned_zeros
from streamlin.learners.online.chain import Chain, Rows, table_fields
from streamlin.learners.online.scaling import Scaling, without_wild_weights
from streamlin.options import FitOptions
from streamlin.terms.primitives import Level
from streamlin.wording import in_bytes

WAY_OUT = "Or have fewer features (--exclude, --hash-bits)."
_FIRST_ROWS, _FIRST_CELLS = (256, 10_000), 1 << 21
_FIRST_POINT = 16  # of the curve, which has one whenever the rows have doubled
# AdaGrad's rates, for standardised columns and for a tail with one entry a row.
_RATE, _TAIL_RATE = 1.0, 0.75


RunAll = Callable[[Sequence[Callable[[], None]]], None]


def run_in_turn(tasks: Sequence[Callable[[], None]]) -> None:
    for task in tasks:
        task()


def table_bytes(layout: Layout) -> int:
    return 8 * layout.width * table_fields(len(layout.classes))


def _with_room(coordinates: int) -> int:
    return coordinates + coordinates // 16 + 64


def shuffled(count: int, seed: int, draw: int) -> np.ndarray:
    """A permutation. Each `draw` gives another."""
    order = np.zeros(count, np.int32)
    o.shuffle((seed * 0x2545F4914F6CDD1D + draw) % 2**63, order)
    return order


@dataclass(eq=False)
class Online:
    """The first rows are held until there are enough to settle the scaling, however they were batched."""

    options: FitOptions
    layout: Layout
    held: Block | None = None
    scaling: Scaling | None = None
    chain: Chain | None = None
    met: tuple[Level, ...] = ()  # the classes, as the chain counts them
    expected_rows: float | None = None  # in a pass, where that can be told before it is over
    first_pass: tuple[float, float] | None = None  # its weight and summed loss, once it is over
    curve: tuple[tuple[float, float], ...] = ()  # rows, and the mean progressive loss up to there

    # None is stored: the bytes that the table may take, and room that is reused for laid-out rows.
    room = math.inf
    _dense = np.zeros((0, 0))
    _positions = np.zeros(0, np.int32)

    def __post_init__(self) -> None:
        if self.held is not None:
            _check_block(self.held, self.layout)
        if self.chain is not None or self.scaling is not None:
            chain, scaling = self.started
            sizes = (chain.head.shape[-1], chain.classes, len(scaling.centre))
            if sizes != (scaling.width, len(self.met), self.layout.dense) or len(chain.table) < self.layout.width:
                raise ValueError("the coefficients do not match the layout")

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)} | {"room": self.room}

    @property
    def started(self) -> tuple[Chain, Scaling]:
        if self.chain is None or self.scaling is None:
            raise ValueError("no row has been learnt")
        return self.chain, self.scaling

    @property
    def first_pass_so_far(self) -> tuple[float, float]:
        counters = self.started[0].counters
        return self.first_pass or (float(counters[o.WEIGHT]), float(counters[o.LOSS]))

    def update(self, blocks: Sequence[Block], run: RunAll = run_in_turn) -> None:
        """Learn from the rows of all the blocks, shuffled together unless the options forbid it.

        `run` may spread the work that comes before the steps over threads.
        """
        for block in blocks:
            self.widen(block.layout)
        blocks = [block.within(self.layout) for block in blocks]
        if self.chain is not None:
            self._learn(blocks, self._order(sum(map(len, blocks))), run)
            return
        blocks = [self.held, *blocks] if self.held else blocks
        rows = sum(map(len, blocks))
        if rows >= self._first_rows:
            self._start(blocks)
        elif blocks:
            # A copy, as the caller may refill its arrays.
            self.held = Block.joined(blocks, self.layout) if len(blocks) > 1 else blocks[0].take(np.arange(rows))

    def flush(self) -> None:
        """Learn from the rows that are held, though they are few."""
        if self.held:
            self.expected_rows = self.expected_rows or len(self.held)
            self._start([self.held])

    def end_pass(self) -> None:
        self.flush()
        self.first_pass = self.first_pass_so_far

    def widen(self, other: Layout) -> None:
        """Make room for another layout's features. Classes join the chain only with their first row."""
        old, wider = self.layout, self.layout.union(other)
        if (wider.keys, wider.classes, wider.width) == (other.keys, other.classes, other.width):
            wider = other if other.sparse_first == wider.sparse_first else wider  # `is` then spares comparing
        if wider is old:
            return
        if table_bytes(wider) > self.room:
            raise LimitError(
                f"The coefficients of {wider.width - 1:,} features and {len(wider.classes):,} classes need "
                f"about {in_bytes(table_bytes(wider))}, which the memory budget has no room for. "
                f"Raise --memory. {WAY_OUT}"
            )
        if self.chain and old.keys and wider.keys_start != old.keys_start:
            self.chain.move_table(slice(old.width), old.positions_in(wider), wider.width)
        elif self.chain and wider.width > len(self.chain.table):
            self.chain.move_table(slice(old.width), slice(old.width), _with_room(wider.width))
        self.layout, self.held = wider, self.held and self.held.within(wider)

    def meet(self, label: Level) -> None:
        """Give the chain one more class. SGD takes it to be as rare as it has been."""
        chain, scaling = self.started
        chain.add_class()
        self.met = (*self.met, label)
        if chain.classes > 2 and not chain.is_perceptron:
            rarity = -math.log1p(chain.counters[o.ROWS])
            chain.start_intercepts(slice(-1, None), np.array(scaling.constant * rarity), self.settings())

    def settings(self) -> np.ndarray:
        (chain, scaling), options, settings = self.started, self.options, np.zeros(o.SETTINGS)
        speed = options.learning_rate or 1.0
        settings[[o.L1, o.L2]] = options.l1_ratio, 1 - options.l1_ratio
        settings[o.SCALED_STOP] = (1 + self.layout.dense) * options.standardize
        # Balancing gives a rare class whatever weight it needs.
        settings[o.FIRST_WEIGHT] = math.inf if options.class_weight else scaling.row_weight
        if chain.is_perceptron:
            settings[[o.RATE, o.ALPHA]] = speed, options.alpha or 0.0
            return settings
        settings[o.RATE] = speed * _RATE
        settings[o.TAIL_RATE] = speed * _TAIL_RATE / math.sqrt(max(scaling.row_entries, 1))
        # The first steps must not overshoot, and a row's squared length is about its width.
        settings[o.OFFSET] = scaling.row_weight * _RATE * scaling.width / 4
        settings[o.TAIL_OFFSET] = scaling.row_weight
        if options.alpha is not None:
            settings[o.ALPHA] = options.alpha
        elif self.first_pass:
            settings[o.ALPHA] = 1 / self.first_pass[0]
        elif self.expected_rows:
            settings[o.ALPHA] = 1 / (self.expected_rows * scaling.row_weight)
        else:  # alpha is 1 / the weight so far, and it multiplies the chain's clock
            clock, weight = chain.counters[[o.CLOCK, o.WEIGHT]]
            settings[o.LEAST_PENALTY] = clock / weight if weight else 1.0
        return settings

    def note_loss(self) -> None:
        rows, weight, loss = self.started[0].counters[[o.ROWS, o.WEIGHT, o.LOSS]].tolist()
        if not self.curve or rows > self.curve[-1][0]:
            self.curve = (*self.curve, (rows, loss / weight))

    @property
    def _first_rows(self) -> int:
        return min(max(_FIRST_CELLS // max(self.layout.dense, 1), _FIRST_ROWS[0]), _FIRST_ROWS[1])

    def _order(self, rows: int) -> np.ndarray:
        if not self.options.shuffle:
            return np.arange(rows, dtype=np.int32)
        return shuffled(rows, self.options.seed, int(self.chain.counters[o.ROWS]) if self.chain else 0)

    def _start(self, blocks: Sequence[Block]) -> None:
        order = self._order(sum(map(len, blocks)))
        first = without_wild_weights(_taken(blocks, order[: self._first_rows]))
        totals = np.bincount(first.target, first.weights, len(self.layout.classes))
        self.met = tuple(sorted(self.layout.classes[code] for code in np.flatnonzero(totals)))
        self.held, self.scaling = None, Scaling.of(first, self.options)
        is_perceptron = self.options.model == "perceptron"
        # Or the first new level would copy every hash bucket.
        coordinates = _with_room(self.layout.width) if self.layout.buckets else self.layout.width
        self.chain = Chain.empty(is_perceptron, self.scaling.width, coordinates, len(self.met))
        if self.options.intercept and not is_perceptron:
            met = [totals[self.layout.class_codes[label]] for label in self.met]
            logs = np.log(np.array(met + [0.0] * (len(met) == 1)) + self.scaling.row_weight / 2)
            intercepts = np.diff(logs) if len(logs) == 2 else logs - logs.max()
            self.chain.start_intercepts(slice(None), intercepts, self.settings())
        self._learn(blocks, order)

    def _learn(self, blocks: Sequence[Block], order: np.ndarray, run: RunAll = run_in_turn) -> None:
        if not blocks:
            return
        chain, scaling = self.started
        if len(self._dense) < len(order):
            self._dense = np.zeros((0, 0))  # freed before the next is taken
            self._dense = aligned_zeros(len(order) + len(order) // 16, scaling.width)
        starts = accumulate(map(len, blocks), initial=0)
        run([partial(scaling.lay_out, block, self._dense[at:]) for block, at in zip(blocks, starts, strict=False)])
        entries = sum(block.tail.entries for block in blocks)
        if len(self._positions) < entries:
            self._positions = np.empty(entries + entries // 16, np.int32)
        tail = Tail.stacked([block.tail for block in blocks], self._positions) if entries else Tail.empty(len(order))
        if late := scaling.late_tail(blocks, order):
            tail = late.beside(tail)
        labels, newcomers = self._ranked(np.concatenate([block.target for block in blocks]), order)
        weights = np.concatenate([block.weights for block in blocks])
        rows, seen = Rows(order, self._dense, tail, labels, weights), int(chain.counters[o.ROWS])
        doublings = (1 << power for power in range(seen.bit_length(), (seen + len(order)).bit_length()))
        points, start = {point - seen for point in doublings if point >= _FIRST_POINT}, 0
        for stop in sorted({*newcomers, *points, len(order)}):
            chain.learn(rows, range(start, stop), scaling.units, self.settings())
            if stop in points:
                self.note_loss()
            if stop in newcomers:
                self.meet(newcomers[stop])
            start = stop

    def _ranked(self, codes: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, dict[int, Level]]:
        """The labels as the chain will count them, and the step at which each new class comes."""
        classes, newcomers = self.layout.classes, {}
        if len(classes) > len(self.met):
            found, steps = np.unique(codes[order], return_index=True)
            pairs = sorted(zip(steps.tolist(), found.tolist(), strict=True))
            known = set(self.met)
            newcomers = {step: classes[code] for step, code in pairs if classes[code] not in known}
        ranks = {label: rank for rank, label in enumerate((*self.met, *newcomers.values()))}
        by_code = [ranks.get(label, 0) for label in classes]
        return codes if by_code == list(range(len(classes))) else np.array(by_code, np.int32)[codes], newcomers


def _taken(blocks: Sequence[Block], rows: np.ndarray) -> Block:
    """These rows of the blocks, counted as if they were one, in the order in which they lie."""
    rows, parts, start = np.sort(rows), [], 0
    for block in blocks:
        parts.append(block.take(rows[(rows >= start) & (rows < start + len(block))] - start))
        start += len(block)
    return Block.joined(parts, blocks[0].layout)


def _check_block(block: Block, layout: Layout) -> None:
    rows, (starts, positions, values) = len(block), block.tail.arrays
    sound = (
        (block.layout.width, block.layout.classes, len(block.columns)) == (layout.width, layout.classes, layout.dense)
        and all(each.shape == (rows,) and each.dtype in (np.float32, np.float64) for each in block.columns)
        and (block.target.shape, block.weights.shape, starts.shape) == ((rows,), (rows,), (rows + 1,))
        and positions.shape == (starts[-1],)
        and values.shape in ((0,), positions.shape)
        and (np.diff(starts, prepend=0) >= 0).all()
        and ((positions >= 0) & (positions < layout.width)).all()
        and ((block.target >= 0) & (block.target < len(layout.classes))).all()
    )
    if not sound:
        raise ValueError("the held rows do not match the layout")
