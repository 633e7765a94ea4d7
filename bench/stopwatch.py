"""`stopwatch.py REPORT COMMAND...` runs a command and writes its seconds, peak bytes and exit status.

A process's peak memory starts at the size of the one that launched it, so this one imports nothing large.
"""

import os
import sys
import time

if __name__ == "__main__":
    report, *command = sys.argv[1:]
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
    seconds = time.perf_counter() - start
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    with open(report, "w") as file:
        print(seconds, peak, os.waitstatus_to_exitcode(status), file=file)
