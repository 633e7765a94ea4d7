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
from streamlin.kernels import online
from streamlin.kernels.tiles import aligned_zeros
from streamlin.learners.online.chain import Chain, ScaledRows, table_fields
from streamlin.learners.online.fading import fade, rows_between_fadings
from streamlin.learners.online.scaling import Scaling, with_weights_capped
from streamlin.learners.online.texts import penalty_share, squared_length
from streamlin.options import FitOptions
from streamlin.terms.levels import level_order
from streamlin.terms.primitives import Level
from streamlin.wording import in_bytes

WAY_OUT = "Or have fewer features (--exclude, --hash-bits)."
# The scaling is estimated from about _FIRST_CELLS values, within these bounds on the number of rows.
_FIRST_ROWS = (256, 10_000)
_FIRST_CELLS = 1 << 21
# The training curve has a point at this many rows, and another whenever the rows have doubled.
_FIRST_POINT = 16
# AdaGrad's rates, for standardised columns and for a tail with one entry a row.
_RATE, _TAIL_RATE = 1.0, 0.75


RunAll = Callable[[Sequence[Callable[[], None]]], None]


def run_in_turn(tasks: Sequence[Callable[[], None]]) -> None:
    for task in tasks:
        task()


def table_bytes(layout: Layout) -> int:
    return 8 * layout.width * table_fields(len(layout.classes))


def _with_spare_rows(coordinates: int) -> int:
    return coordinates + coordinates // 16 + 64


def shuffled(count: int, seed: int, draw: int) -> np.ndarray:
    """Return a random permutation, which is a different one for each `draw`."""
    order = np.zeros(count, np.int32)
    online.shuffle((seed * 0x2545F4914F6CDD1D + draw) % 2**63, order)
    return order


@dataclass(eq=False)
class Online:
    """An online learner. It holds back its first rows until there are enough of them to estimate the scaling."""

    options: FitOptions
    layout: Layout
    held: Block | None = None
    scaling: Scaling | None = None
    chain: Chain | None = None
    met: tuple[Level, ...] = ()  # the classes, in the order in which the chain met them
    expected_rows: float | None = None  # in a pass, where that can be told before it is over
    first_pass: tuple[float, float] | None = None  # its weight and summed loss, once it is over
    curve: tuple[tuple[float, float], ...] = ()  # rows, and the mean progressive loss up to there
    unfaded: int = 0  # under a half-life, the rows since the chain last faded
    repeated: float = 0.0  # the weight by which further passes count the rows of an earlier model

    # These are not stored: the bytes that the table may take, and scratch arrays for the scaled rows.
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
        weight, loss = float(counters[online.WEIGHT]), float(counters[online.LOSS])
        return self.first_pass or (weight - self.repeated, loss * (1 - self.repeated / weight) if loss else 0.0)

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

    def starts_within(self, rows: int) -> bool:
        """Say whether so many more rows would end the holding back."""
        return self.chain is None and len(self.held or ()) + rows >= self._first_rows

    def flush(self) -> None:
        """Learn from the rows that are held back, even if they are too few for a good scaling."""
        if self.held:
            self.expected_rows = self.expected_rows or len(self.held)
            self._start([self.held])

    def end_pass(self) -> None:
        self.flush()
        self.first_pass = self.first_pass_so_far

    def catch_up(self) -> None:
        """Fade the chain for the rows since it last did, so that the latest of them has its own weight."""
        if self.options.half_life is not None and self.unfaded:
            fade(self.started[0], 0.5 ** (self.unfaded / self.options.half_life), self.settings())
        self.unfaded = 0

    def widen(self, other: Layout) -> None:
        """Make room for another layout's features. Classes join the chain only with their first row."""
        old = self.layout
        wider = self.layout.union(other)
        # Here and below the keys are looked at last, since that joins the recent ones to all the others.
        if wider is not other and (wider.keys, wider.classes, wider.width) == (other.keys, other.classes, other.width):
            wider = other if other.sparse_first == wider.sparse_first else wider  # Later blocks then match by identity.
        if wider is old:
            return
        if table_bytes(wider) > self.room:
            raise LimitError(
                f"The coefficients of {wider.width - 1:,} features and {len(wider.classes):,} classes need "
                f"about {in_bytes(table_bytes(wider))}, which the memory budget has no room for. "
                f"Raise --memory. {WAY_OUT}"
            )
        if self.chain and wider.keys_start != old.keys_start and old.keys:
            self.chain.move_table(slice(old.width), old.positions_in(wider), wider.width)
        elif self.chain and wider.width > len(self.chain.table):
            self.chain.move_table(slice(old.width), slice(old.width), _with_spare_rows(wider.width))
        self.layout = wider
        self.held = self.held and self.held.within(wider)

    def meet(self, label: Level) -> None:
        """Add a class to the chain. SGD starts its intercept as if it had been seen once in the rows so far."""
        chain, scaling = self.started
        chain.add_class()
        self.met = (*self.met, label)
        if chain.classes > 2 and not chain.is_perceptron:
            rarity = -math.log1p(chain.counters[online.ROWS])
            chain.start_intercepts(slice(-1, None), np.array(scaling.constant * rarity), self.settings())

    def settings(self) -> np.ndarray:
        """Return the step sizes and the penalty, as the array that the kernels take."""
        (chain, scaling) = self.started
        options = self.options
        settings = np.zeros(online.SETTINGS)
        speed = options.learning_rate or 1.0
        settings[[online.L1, online.L2]] = options.l1_ratio, 1 - options.l1_ratio
        settings[online.SCALED_STOP] = 1 + self.layout.dense if options.standardize else 0
        # Balancing gives a rare class whatever weight it needs.
        settings[online.FIRST_WEIGHT] = math.inf if options.class_weight else scaling.row_weight
        if chain.is_perceptron:
            settings[[online.RATE, online.ALPHA]] = speed, options.penalty.alpha
            return settings
        settings[online.RATE] = speed * _RATE
        length = math.sqrt(max(squared_length(self.layout, scaling.row_entries), 1))
        settings[online.TAIL_RATE] = speed * _TAIL_RATE / length
        # The first steps must not overshoot, and a row's squared length is about its width.
        settings[online.OFFSET] = scaling.row_weight * _RATE * scaling.width / 4
        settings[online.TAIL_OFFSET] = scaling.row_weight
        share = penalty_share(self.layout)
        if options.penalty.way == "fixed":
            settings[online.ALPHA] = options.penalty.alpha
        elif self.first_pass:
            settings[online.ALPHA] = share / self.first_pass[0]
        elif self.expected_rows:
            settings[online.ALPHA] = share / (self.expected_rows * scaling.row_weight)
        else:  # Alpha is the share / the weight so far, and the kernel multiplies it by the chain's clock.
            clock, weight = chain.counters[[online.CLOCK, online.WEIGHT]]
            settings[online.LEAST_PENALTY] = share * clock / (weight - self.repeated) if weight else share
        return settings

    def note_loss(self) -> None:
        rows, weight, loss = self.started[0].counters[[online.ROWS, online.WEIGHT, online.LOSS]].tolist()
        if not self.curve or rows > self.curve[-1][0]:
            self.curve = (*self.curve, (rows, loss / weight))

    @property
    def _first_rows(self) -> int:
        return min(max(_FIRST_CELLS // max(self.layout.dense, 1), _FIRST_ROWS[0]), _FIRST_ROWS[1])

    def _order(self, rows: int) -> np.ndarray:
        if not self.options.mixes_rows:
            return np.arange(rows, dtype=np.int32)
        return shuffled(rows, self.options.seed, int(self.chain.counters[online.ROWS]) if self.chain else 0)

    def _start(self, blocks: Sequence[Block]) -> None:
        order = self._order(sum(map(len, blocks)))
        first = with_weights_capped(_taken(blocks, order[: self._first_rows]))
        totals = np.bincount(first.target, first.weights, len(self.layout.classes))
        self.met = tuple(sorted(self.layout.classes[code] for code in np.flatnonzero(totals)))
        self.held = None
        self.scaling = Scaling.of(first, self.options)
        is_perceptron = not self.options.method.fits_log_loss
        # Without spare rows, the first new level would copy every hash bucket.
        coordinates = _with_spare_rows(self.layout.width) if self.layout.buckets else self.layout.width
        self.chain = Chain.empty(is_perceptron, self.scaling.width, coordinates, len(self.met))
        if self.options.intercept and not is_perceptron:
            met = [totals[self.layout.class_codes[label]] for label in self.met]
            if len(met) == 1:
                met.append(0.0)
            logs = np.log(np.array(met) + self.scaling.row_weight / 2)
            intercepts = np.diff(logs) if len(logs) == 2 else logs - logs.max()
            if first.offset is not None:
                intercepts -= self._offset_sign() * np.average(first.offset, weights=first.weights)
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
        tails = [block.tail.expanded() for block in blocks]
        entries = sum(each.entries for each in tails)
        if len(self._positions) < entries:
            self._positions = np.empty(entries + entries // 16, np.int32)
        tail = Tail.stacked(tails, self._positions) if entries else Tail.empty(len(order))
        if late := scaling.late_tail(blocks, order):
            tail = late.beside(tail)
        labels, new_classes = self._chain_labels(np.concatenate([block.target for block in blocks]), order)
        weights = np.concatenate([block.weights for block in blocks])
        rows = ScaledRows(order, self._dense, tail, labels, weights)
        seen = int(chain.counters[online.ROWS])
        doublings = (1 << power for power in range(seen.bit_length(), (seen + len(order)).bit_length()))
        points = {point - seen for point in doublings if point >= _FIRST_POINT}
        start = 0
        offsets = [block.offset for block in blocks if block.offset is not None]
        for stop in sorted({*new_classes, *points, len(order)}):
            if offsets:
                rows = rows._replace(offsets=self._offset_sign() * np.concatenate(offsets))
            self._step(rows, start, stop)
            if stop in points:
                self.note_loss()
            if stop in new_classes:
                self.meet(new_classes[stop])
            start = stop

    def _step(self, rows: ScaledRows, start: int, stop: int) -> None:
        (chain, scaling), half_life = self.started, self.options.half_life
        if half_life is None:
            chain.learn(rows, range(start, stop), scaling.units, self.settings())
            return
        span = rows_between_fadings(half_life, self.layout.width)
        while start < stop:
            if self.unfaded >= span:
                self.catch_up()
            count = min(stop - start, span - self.unfaded)
            growth = np.exp2((self.unfaded + np.arange(1, count + 1)) / half_life)
            rows.weights[rows.order[start : start + count]] *= growth
            chain.learn(rows, range(start, start + count), scaling.units, self.settings())
            start, self.unfaded = start + count, self.unfaded + count

    def _offset_sign(self) -> float:
        """An offset counts towards the class that sorts last, which the chain may have met first.

        While only one class is known, True and 1 are taken to be that class.
        """
        classes = self.layout.classes if len(self.met) == 1 else self.met
        met_last_first = self.met[0] == (max(classes, key=level_order) if len(classes) > 1 else 1)
        return -1.0 if met_last_first else 1.0

    def _chain_labels(self, codes: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, dict[int, Level]]:
        """Return the labels as the chain will number them, and the step at which each new class first appears."""
        classes = self.layout.classes
        new_classes = {}
        if len(classes) > len(self.met):
            found, steps = np.unique(codes[order], return_index=True)
            pairs = sorted(zip(steps.tolist(), found.tolist(), strict=True))
            known = set(self.met)
            new_classes = {step: classes[code] for step, code in pairs if classes[code] not in known}
        ranks = {label: rank for rank, label in enumerate((*self.met, *new_classes.values()))}
        by_code = [ranks.get(label, 0) for label in classes]
        return codes if by_code == list(range(len(classes))) else np.array(by_code, np.int32)[codes], new_classes


def _taken(blocks: Sequence[Block], rows: np.ndarray) -> Block:
    """Take these rows, numbered across all the blocks, in their original order."""
    rows = np.sort(rows)
    parts = []
    start = 0
    for block in blocks:
        parts.append(block.take(rows[(rows >= start) & (rows < start + len(block))] - start))
        start += len(block)
    return Block.joined(parts, blocks[0].layout)


def _check_block(block: Block, layout: Layout) -> None:
    rows, (starts, positions, values) = len(block), block.tail.expanded().arrays
    valid = (
        (block.layout.width, block.layout.classes, len(block.columns)) == (layout.width, layout.classes, layout.dense)
        and all(each.shape == (rows,) and each.dtype in (np.float32, np.float64) for each in block.columns)
        and (block.target.shape, block.weights.shape, starts.shape) == ((rows,), (rows,), (rows + 1,))
        and (block.offset is None or block.offset.shape == (rows,))
        and positions.shape == (starts[-1],)
        and values.shape in ((0,), positions.shape)
        and (np.diff(starts, prepend=0) >= 0).all()
        and ((positions >= 0) & (positions < layout.width)).all()
        and ((block.target >= 0) & (block.target < len(layout.classes))).all()
    )
    if not valid:
        raise ValueError("the held rows do not match the layout")
