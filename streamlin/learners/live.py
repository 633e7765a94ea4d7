"""A fit that learns each batch of a stream as it arrives, and saves the model from time to time."""

import threading
import time
from collections.abc import Callable
from dataclasses import replace

from streamlin.blocks.block import Block
from streamlin.design.hashing import hashed_warnings, newly_hashed
from streamlin.design.layout import TooManyLevels
from streamlin.encoding.encoder import Piece
from streamlin.encoding.tally import Tally, bad_row_warnings
from streamlin.errors import DataError, StreamlinError
from streamlin.learners.job import Job, check_trainable
from streamlin.learners.moments.learner import moments_start, solve
from streamlin.learners.online import solution
from streamlin.learners.online.state import Online
from streamlin.learners.rehashing import crowded_names, hashing, rehashed
from streamlin.model.fitted import Fitted
from streamlin.runners.base import one_blas_thread
from streamlin.runners.mixing import small_rows
from streamlin.runners.stream import pieces
from streamlin.states.fading import with_blocks
from streamlin.states.moments import Moments, TooWide, check_side

# However often saves are asked for, they leave learning at least this many times as long as they take.
_LEARNING_FOR_A_SAVE = 1.0
_IDLE_SECONDS = 0.1


def learn_live(job: Job, every: float, save: Callable[[Fitted], None]) -> Fitted:
    """The first save comes as soon as the rows make a model. A thread makes those that fall due while none arrive."""
    live, finished = _LiveFit(job, every, save), threading.Event()

    def save_while_idle() -> None:
        while not finished.wait(max(live.due - time.monotonic(), _IDLE_SECONDS)):
            with live.lock:
                live.save_if_due()

    timer = threading.Thread(target=save_while_idle, name="streamlin-saver", daemon=True)
    job.listener.begin("Training", None)
    with one_blas_thread():
        timer.start()
        try:
            for piece in pieces(job.source.splits, job.encoder, join=False):
                with live.lock:
                    live.take(piece)
                    live.save_if_due()
                job.listener.advance(piece.batch.num_rows)
        finally:
            finished.set()
            timer.join()
        model = live.model()
    for warning in bad_row_warnings(live.tally.bad_rows):
        job.warn(warning)
    return model


class _LiveFit:
    def __init__(self, job: Job, every: float, save: Callable[[Fitted], None]) -> None:
        self._job, self._every, self._save = job, every, save
        self.lock, self.due, self.tally = threading.Lock(), time.monotonic(), Tally()
        self._state: Moments | Online
        self._state = (
            moments_start(job)() if job.options.method.is_one_pass else Online(job.options, job.encoder.layout)
        )
        if job.earlier is not None:
            self._state = job.earlier.state(job.design)
        self._layout = self._state.layout
        # Rows wait until a save or until there are enough of them, so that small batches are shuffled together.
        self._waiting: list[Block] = []
        self._waiting_rows = self._saved_rows = 0

    def take(self, piece: Piece) -> None:
        block, tally = self._encoded(piece)
        self.tally = self.tally.merge(tally)
        if block is not None:
            self._layout = block.layout
            self._waiting.append(block)
            self._waiting_rows += len(block)
        is_mixed = isinstance(self._state, Online) and self._job.options.mixes_rows
        # A block has a cost of its own, whatever its rows.
        if not is_mixed or self._waiting_rows + 100 * len(self._waiting) >= small_rows(self._layout) // 4:
            self._learn()

    def save_if_due(self) -> None:
        started = time.monotonic()
        if started < self.due or self.tally.used == self._saved_rows:
            return
        try:
            self._save(self.model())
        except DataError:
            pass  # The rows so far make no model yet, as when they are all of one class.
        except StreamlinError as error:
            self._job.warn(f"{error} Learning goes on, and the next save will try again.")
        self._saved_rows, now = self.tally.used, time.monotonic()
        self.due = max(started + self._every, now + _LEARNING_FOR_A_SAVE * (now - started))

    def model(self) -> Fitted:
        self._learn()
        job, state = self._job, self._state
        check_trainable(job.source.name, job.design, self.tally, state.layout.classes)
        tally = replace(self.tally, weightless=self.tally.weightless + self.tally.bad_rows)
        tally = job.earlier.tally.merge(tally) if job.earlier else tally
        if isinstance(state, Online):
            return solution.solve(state, tally, job.design)
        return solve(state, tally, job.design, job.options, job.source.name)

    def _encoded(self, piece: Piece) -> tuple[Block | None, Tally]:
        """A stream cannot start again, so a term with too many levels goes over to hashing on the way."""
        job = self._job
        while True:
            try:
                block, tally = job.encoder.encode(piece, self._layout)
                if block is not None and isinstance(self._state, Moments):
                    check_side(block.layout, self._state.side_limit)
                return block, tally
            except (TooManyLevels, TooWide) as error:
                design = hashing(job.design, crowded_names(error), job.options)
                if not (names := newly_hashed(job.design, design)):
                    raise
            self._learn()
            self._state = rehashed(self._state, design)
            self._layout = self._state.layout
            job.encoder = replace(job.encoder, design=design, layout=design.empty_layout())
            for warning in hashed_warnings(names, design):
                job.warn(warning)

    def _learn(self) -> None:
        blocks, self._waiting, self._waiting_rows = self._waiting, [], 0
        if isinstance(self._state, Online):
            self._state.room = self._job.runner.budget.memory / 4
            self._state.update(blocks)
        else:
            self._state = with_blocks(self._state, blocks, self._job.options.half_life)
