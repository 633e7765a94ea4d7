"""Which runner the options ask for."""

from collections.abc import Iterator
from contextlib import contextmanager

from streamlin.options import RunOptions
from streamlin.runners.base import Runner, one_blas_thread
from streamlin.runners.budget import Budget
from streamlin.runners.threads import ThreadRunner
from streamlin.sources import Source


@contextmanager
def open_runner(run: RunOptions, source: Source) -> Iterator[Runner]:
    with one_blas_thread():
        yield ThreadRunner(Budget.of(run))
