"""Every row of a source through a model: in order, on all cores, in flat memory."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

import numpy as np
import pyarrow as pa

from streamlin.blocks.block import Block
from streamlin.blocks.tail import Tail
from streamlin.design.codes import are_long_ids, with_codes_as_text
from streamlin.encoding.binding import bind, time_warnings
from streamlin.encoding.encoder import Encoder, Piece, batch_rows_for
from streamlin.encoding.tally import Tally, bad_row_warnings
from streamlin.listener import Listener
from streamlin.model.fitted import Fitted
from streamlin.model.scorer import Scorer
from streamlin.model.unseen_values import unseen_warnings
from streamlin.options import RunOptions
from streamlin.runners.base import Runner
from streamlin.runners.budget import Budget, Needs
from streamlin.runners.heap import giving_back
from streamlin.runners.opening import open_runner
from streamlin.runners.stream import pieces
from streamlin.scoring.keeping import Kept, kept_columns, kept_names
from streamlin.scoring.reasons import Explainer
from streamlin.sources import Source, Split
from streamlin.sources.live import live_pipe_of
from streamlin.thread_pool import ThreadPool

# A task holds its results until their turn comes. A split with more than this goes a batch at a time.
_TASK_BYTES = 32 << 20
_TASK_BATCHES = 2
_PLAIN_CELLS, _PLAIN_SIZE = 1 << 18, 1e100
_VALUE_BYTES, _KEPT_BYTES = 8, 32

Result = TypeVar("Result")
# What a caller makes of a batch's scores and further columns: those kept, then any reasons.
# It runs in the task, so it must pickle.
Finish = Callable[[np.ndarray, list[pa.Array]], Result]


@dataclass(frozen=True)
class Scoring:
    """All that a task needs to score its rows."""

    encoder: Encoder
    scorer: Scorer
    explainer: Explainer | None = None
    kept: tuple[Kept, ...] = ()

    @classmethod
    def of(
        cls,
        fitted: Fitted,
        scorer: Scorer,
        source: Source,
        keep: Sequence[str] = (),
        as_written: bool = False,
        explain: int | None = None,
    ) -> tuple["Scoring", Source]:
        """Also gives the source as the model reads it. `as_written` keeps a text file's cells as text."""
        explainer = None if explain is None else Explainer.of(fitted, explain)
        encoder = Encoder(
            design=fitted.design,
            layout=fitted.layout,
            batch_rows=batch_rows_for(fitted.layout),
            subset="score",
            frozen=True,
            carried=kept_names(keep, source, as_written),
        )
        encoder, source = bind(encoder, source)
        copied = sorted(set(encoder.carried) - set(encoder.source_names.values())) if source.parsed else []
        if as_written and copied:
            source = source.with_kinds(dict.fromkeys(copied, "text"))
        else:
            floats = [name for name in copied if source.schema.field(name).type == pa.float64()]
            source = with_codes_as_text(source, floats, are_long_ids)
        return cls(encoder, scorer, explainer, kept_columns(encoder.carried, source)), source

    @property
    def row_bytes(self) -> int:
        further = len(self.encoder.carried) + (self.explainer.count if self.explainer else 0)
        return _VALUE_BYTES * (self.scorer.theta.shape[1] + 2) + _KEPT_BYTES * further

    def each(self, finish: Finish[Result], found: Iterable[Piece]) -> Iterator[tuple[Result, Tally]]:
        for piece in found:
            block, tally = self.encoder.encode(piece)
            if block is not None:
                scores = self.scorer.scores(block)
                kept = [each.column(piece) for each in self.kept]
                reasons = self.explainer.columns(block, scores) if self.explainer else []
                yield finish(scores, kept + reasons), tally

    def of_splits(self, finish: Finish[Result], splits: Sequence[Split]) -> list[tuple[Result, Tally]]:
        return list(self.each(finish, pieces(splits, self.encoder, to_end=True)))

    def groups(self, splits: Iterable[Split], rows: int | None = None) -> list[list[Split]]:
        """Consecutive splits, a task each: small ones together up to `rows` rows, any other alone."""
        rows = rows or _TASK_BATCHES * self.encoder.batch_rows
        groups: list[list[Split]] = []
        room = 0
        for split in splits:
            size = rows + 1 if split.rows is None else split.rows
            if size > room or not groups:
                groups.append([])
                room = rows
            groups[-1].append(split)
            room -= size
        return groups

    def on_threads(self, finish: Finish[Result], source: Source, budget: Budget) -> Iterator[tuple[Result, Tally]]:
        largest = max((split.rows or 0 for split in source.splits), default=0)
        held = min(_TASK_BYTES, self.row_bytes * max(largest, self.encoder.batch_rows))
        needs = Needs.of(source, self.encoder)
        budget.reserve(replace(needs, reading=needs.reading + 2 * held))
        # Working ahead would hold back the answers to a stream until more of it came. A live pipe says when it would.
        in_step = not (source.repeatable or source.parsed)
        ready = live.keeps_coming if (live := live_pipe_of(source)) else None
        with giving_back(), ThreadPool(1 if in_step else budget.threads) as pool:
            tasks = self._tasks(source)
            for results in pool.map(lambda task: list(self.each(finish, pool.stoppable(task))), tasks, ready=ready):
                yield from results

    def _tasks(self, source: Source) -> Iterator[Iterable[Piece]]:
        """A task reads its own small splits. The rest is read here: a stream may be tied to this thread."""
        for group in self.groups(source.splits):
            rows = group[0].rows
            if rows is not None and rows * self.row_bytes <= _TASK_BYTES and source.repeatable:
                yield pieces(group, self.encoder, to_end=True)
            else:
                yield from ([piece] for piece in pieces(group, self.encoder, join=source.repeatable, to_end=True))


def plain_block(fitted: Fitted, data: object) -> Block | None:
    """A small array of ordinary numbers is a block as it stands, without Arrow's cost for each column."""
    layout = fitted.layout
    if fitted.design.reading.missing_numbers or fitted.design.offset is not None:
        return None
    if type(data) is not np.ndarray or data.ndim != 2 or data.dtype.kind not in "fiu":
        return None
    if not 0 < data.size <= _PLAIN_CELLS or data.shape[1] != len(layout.columns):
        return None
    if layout.plain_numbers.other_terms:
        return None
    rows = len(data)
    columns = np.ascontiguousarray(data.T, np.float64)
    if not np.abs(columns).max() < _PLAIN_SIZE:  # also if any is NaN
        return None
    return Block(layout, list(columns), Tail.empty(rows), np.zeros(rows, np.int32), np.ones(rows))


@contextmanager
def cluster_for(run: RunOptions, source: Source) -> Iterator[Runner | None]:
    """The cluster to score on, if any. Scoring calls no BLAS, so on threads it needs nothing of a runner."""
    if run.scheduler or run.workers or run.client is not None or not source.local:
        with open_runner(run, source) as runner:
            if runner.remote:
                yield runner
                return
    yield None


def scored(
    scoring: Scoring, finish: Finish[Result], source: Source, run: RunOptions, cluster: Runner | None
) -> Generator[tuple[Result, Tally], None, None]:
    if cluster is not None:
        with closing(cluster.map(partial(scoring.of_splits, finish), scoring.groups(source.splits))) as tasks:
            for results in tasks:
                yield from results
    elif source.local and source.rows is not None and source.rows <= scoring.encoder.batch_rows:
        yield from scoring.each(finish, pieces(source.splits, scoring.encoder, to_end=True))
    else:
        yield from scoring.on_threads(finish, source, Budget.of(run))


@dataclass
class ProgressRelay:
    """Tells the listener of the progress and, at the end, of what the model did not expect."""

    activity: str
    listener: Listener
    fitted: Fitted
    tally: Tally = field(default_factory=Tally)

    def follow(
        self, results: Generator[tuple[Result, Tally], None, None], source: Source
    ) -> Generator[Result, None, None]:
        self.listener.begin(self.activity, source.rows)
        with closing(results):
            for result, tally in results:
                self.tally = self.tally.merge(tally)
                self.listener.advance(tally.read)
                yield result
        source.check_unchanged()
        times, unseen = time_warnings(self.fitted.design, source), unseen_warnings([self.fitted], self.tally)
        bad_rows = self.tally.bad_rows + (live.last_bad_rows if (live := live_pipe_of(source)) else 0)
        for warning in (*bad_row_warnings(bad_rows), *times, *unseen):
            self.listener.warn(warning)
