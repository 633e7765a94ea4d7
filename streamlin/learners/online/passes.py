"""Passes over the data for the learners that share them: online states, and perhaps moments."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, replace

from streamlin.blocks.block import Block
from streamlin.design.layout import Layout, TooManyLevels
from streamlin.encoding.encoder import Encoder
from streamlin.encoding.tally import Tally
from streamlin.errors import LimitError
from streamlin.kernels.online import LOSS
from streamlin.learners.job import Job, check_trainable
from streamlin.learners.online.chain import outputs_for
from streamlin.learners.online.state import Online, RunAll, run_in_turn
from streamlin.runners.base import unchanging
from streamlin.runners.mixing import Buffer, Mixer, MixingOrder, Place, small_rows
from streamlin.states.moments import Moments

# Small data gets passes until this many steps are taken, unless those are dear.
_STEPS, _PRODUCTS, _MOST_PASSES = 1 << 21, 1 << 30, 500
# Copying the states for a checkpoint may take about one part in this many of the time.
_COPY_SHARE = 20


@dataclass(eq=False)
class OnlineProgress:
    """The learners, and how far they have come."""

    states: tuple[Online, ...]
    moments: Moments | None = None
    no_moments: str | None = None  # why they were given up
    source_rows: int | None = None  # where known, and where the first rows are a fair sample of them
    strata: int | None = None  # the most strata that the memory allows
    tally: Tally = field(default_factory=Tally)  # of the first pass
    passes: int = 0  # that are over
    finished: bool = False
    # Within the pass under way: its buffers (on a cluster, rounds), its rows, and where its strata are.
    buffers: int = 0
    rows: int = 0
    places: tuple[Place, ...] = ()
    plan: str = ""  # what those count in

    @property
    def layout(self) -> Layout:
        return self.states[0].layout

    def absorb(self, blocks: Sequence[Block], tally: Tally, run: RunAll = run_in_turn) -> None:
        for state in self.states:
            if self.source_rows and tally.used and state.chain is None:
                state.expected_rows = self.source_rows * tally.used / tally.read
            state.update(blocks, run)
        self.rows += tally.read
        if self.passes:
            return
        self.tally = self.tally.merge(tally)
        if self.moments:
            with self.moments_while_they_fit():
                for block in blocks:
                    self.moments.update(block)

    @contextmanager
    def moments_while_they_fit(self) -> Iterator[None]:
        """Moments that outgrow their limit are given up, and the online learners go on."""
        try:
            yield
        except TooManyLevels:
            raise
        except LimitError as error:
            self.moments, self.no_moments = None, str(error)

    def end_pass(self, job: Job) -> None:
        check_trainable(job.source.name, job.design, self.tally, self.layout.classes)
        for state in self.states:
            state.end_pass()
        self.passes, self.buffers, self.rows, self.places = self.passes + 1, 0, 0, ()
        self.finished = self.passes >= (job.options.passes or self._default_passes(job))

    def _default_passes(self, job: Job) -> int:
        """Further passes would undo a half-life."""
        if job.options.half_life or self.tally.read > small_rows(self.layout):
            return 1
        return affordable_passes(self.layout, self.states[0].started[1].row_entries, self.tally.used)

    def is_at_rest(self, losses: Sequence[float]) -> bool:
        """Whether the pass since `losses` changed nothing, so that no later one can."""
        options = self.states[0].options
        return not options.method.fits_log_loss and not (options.average or options.alpha) and losses == self.losses()

    def losses(self) -> list[float]:
        return [state.chain.counters[LOSS] if state.chain else -1.0 for state in self.states]


def affordable_passes(layout: Layout, row_entries: float, rows: int) -> int:
    products = outputs_for(len(layout.classes)) * (layout.dense + 8 * (1 + int(row_entries)))
    return min(max(min(_STEPS, _PRODUCTS // products) // rows, 1), _MOST_PASSES)


class ProgressSaver:
    """Hands the checkpoint a copy of the progress whenever one is due, or cheap. Ctrl-C saves the latest."""

    def __init__(self, job: Job) -> None:
        self._checkpoint, self._next = job.checkpoint, 0.0

    def resumed(self, fresh: OnlineProgress) -> OnlineProgress:
        """Return the checkpoint's progress if it counts in the same units as `fresh`, and otherwise `fresh`."""
        saved = self._checkpoint.peek("course")
        if saved is None:
            return fresh
        if saved.plan != fresh.plan or saved.layout.terms != fresh.layout.terms:
            # Steps cannot be taken back, so there is no state from before the pass to return to.
            self._checkpoint.notices.append(
                "The checkpoint was made with another release, --memory or cluster, which read the rows in another "
                "order. Training started again."
            )
            return fresh
        progress = _copied(self._checkpoint.recall("course"))
        for state, unused in zip(progress.states, fresh.states, strict=True):
            state.room = unused.room
        return progress

    def note(self, progress: OnlineProgress) -> None:
        started = time.monotonic()
        if self._checkpoint.has_file and (progress.finished or self._checkpoint.is_due or started >= self._next):
            copy = _copied(progress)
            self._next = started + _COPY_SHARE * (time.monotonic() - started)
            self._checkpoint.remember("course", copy)


def _copied(progress: OnlineProgress) -> OnlineProgress:
    layouts = [part.layout for part in (*progress.states, progress.moments) if part]
    return deepcopy(progress, {id(layout): layout for layout in layouts})  # those never change


def seed_of_pass(job: Job, progress: OnlineProgress) -> int:
    return job.options.seed + (progress.passes << 64)


def plan_pass(job: Job, progress: OnlineProgress) -> MixingOrder:
    return MixingOrder.of(
        job.source.splits, job.encoder.layout, job.options.mixes_rows, seed_of_pass(job, progress), progress.strata
    )


def encoder_for(job: Job, progress: OnlineProgress) -> Encoder:
    return replace(job.encoder, layout=progress.layout)


def begin_pass(job: Job, progress: OnlineProgress) -> None:
    job.listener.begin(f"Pass {progress.passes + 1}" if progress.passes else "Training", job.source.rows)
    if progress.rows:
        job.listener.advance(progress.rows)


def run_here(job: Job, progress: OnlineProgress, saver: ProgressSaver) -> None:
    kept: Buffer | None = None
    while not progress.finished:
        losses, from_start = progress.losses(), not progress.buffers
        if kept:
            progress.absorb(kept.blocks, kept.tally)
            job.listener.advance(0)
        else:
            kept = _read_pass(job, progress, saver)
        progress.end_pass(job)
        progress.finished |= from_start and progress.is_at_rest(losses)
        saver.note(progress)


def _read_pass(job: Job, progress: OnlineProgress, saver: ProgressSaver) -> Buffer | None:
    """Returns the data, if it is all in one buffer."""
    begin_pass(job, progress)
    plan, threads = plan_pass(job, progress), job.runner.budget.threads
    mixer = Mixer(plan, encoder_for(job, progress), threads, progress.buffers, progress.places)
    with unchanging(job.source), closing(mixer):
        for buffer in mixer:
            progress.absorb(buffer.blocks, buffer.tally, mixer.run)
            progress.buffers, progress.places = progress.buffers + 1, buffer.places
            job.listener.advance(buffer.tally.read)
            if not buffer.last:
                saver.note(progress)
                del buffer  # or it would be held while the next two are read
    return buffer if progress.buffers == 1 else None
