"""The command line. `run` is the process around it: signals, a quick start and a quick exit."""

import atexit
import gc
import io
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

from streamlin.runners.heap import shape_heap, share_heap_with_arrow

DONE, FAILED, BAD_USAGE, INTERRUPTED = 0, 1, 2, 130
# Imports make some 120,000 objects and no garbage. One visit to them by the collector is a tenth of a small fit.
_OBJECTS_BETWEEN_COLLECTIONS = 250_000


def run() -> NoReturn:
    status = FAILED

    # Registered first, so it runs after every other clean-up.
    @atexit.register
    def leave() -> None:
        """Skip taking the interpreter apart, which is slow and trips over a thread that waits for input."""
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        os._exit(status)

    try:
        _prepare_process()
        from streamlin.cli.main import main

        # On Windows, Click would expand even quoted globs, such as --exclude 'raw_*', against the folder's files.
        main(prog_name="streamlin", windows_expand_args=False)
    except KeyboardInterrupt:
        status = INTERRUPTED
    except SystemExit as end:
        status = int(end.code or DONE)
    sys.exit(status)


def _prepare_process() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    shape_heap()
    share_heap_with_arrow()
    # Jobs hold BLAS to one thread anyway, and its idle threads spin while they start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) == signal.SIG_DFL:  # nohup's choice stands
            signal.signal(number, signal.default_int_handler)
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # closed, as by 2>&-
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
