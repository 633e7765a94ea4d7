"""Scans on this machine's threads. Decoding and kernels both release the GIL."""

from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import wait
from dataclasses import replace

from streamlin.runners.base import TICK_SECONDS, Result, Runner, stoppable_splits
from streamlin.runners.block_cache import BlockCache
from streamlin.runners.budget import Budget
from streamlin.runners.heap import give_back, giving_back
from streamlin.runners.scan import Progress, Scan, Scanned
from streamlin.runners.stream import Chunk
from streamlin.sources import Source, Split
from streamlin.thread_pool import ThreadPool


class ThreadRunner(Runner):
    def __init__(self, budget: Budget) -> None:
        super().__init__(budget)
        self._cache = BlockCache()

    def keep_blocks(self, allowance: int) -> None:
        self._cache.allowance = allowance

    def shed_blocks(self, room: int) -> None:
        self._cache.shed(room)
        give_back()

    def close(self) -> None:
        self._cache.clear()

    def map(
        self, work: Callable[[Sequence[Split]], Result], groups: Sequence[Sequence[Split]]
    ) -> Generator[Result, None, None]:
        with giving_back(), ThreadPool(self.budget.threads if len(groups) > 1 else 1) as pool:
            yield from pool.map(lambda group: work(stoppable_splits(group, pool.stoppable)), groups)

    def steps(self, source: Source, scan: Scan, progress: Progress) -> Generator[Progress, None, None]:
        leaves, threads = scan.leaves(source.splits), self.budget.threads
        remaining = range(progress.leaves, len(leaves))
        latest: dict[int, Scanned | None] = {remaining.start: progress.partial}
        self._cache.prepare(source, scan.encoder)
        unfinished = set(remaining)
        with giving_back(), ThreadPool(threads) as helpers, ThreadPool(threads) as readers:

            def absorbed(chunks: Iterator[Chunk]) -> Iterator[Scanned]:
                """Once too few leaves are left to fill the cores, a leaf's reader hands its chunks to other threads."""
                while (readers_at_once := len(unfinished) if source.repeatable else 1) >= threads:
                    if (chunk := next(chunks, None)) is None:
                        return
                    yield scan.absorb(chunk)
                yield from helpers.map(scan.absorb, chunks, -(-threads // readers_at_once))

            def fold(index: int) -> Iterator[None]:
                total = latest.get(index)
                chunks = readers.stoppable(self._cache.chunks(index, leaves[index], total.tally.read if total else 0))
                for scanned in absorbed(map(readers.stoppable, chunks)):
                    total = scanned if total is None else total.merge(scanned)
                    latest[index] = total
                    yield
                unfinished.remove(index)

            def watch(index: int) -> Iterator[None]:
                future = next(futures)
                while wait([future], TICK_SECONDS).not_done:
                    yield
                future.result()

            futures = readers.futures(lambda index: sum(1 for _ in fold(index)), remaining)
            # A caller's own iterator may be tied to its thread, and only there can a signal end a wait on a pipe.
            drive = fold if len(leaves) == 1 or threads == 1 or not source.repeatable else watch
            for index in remaining:
                for _ in drive(index):
                    yield replace(progress, partial=latest.get(index))
                whole = latest.pop(index)
                assert whole is not None
                progress = progress.with_tree(whole)
                yield progress
