"""What a piece of work costs, in this process or in a new one."""

import gc
import os
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple


class Cost(NamedTuple):
    cpu: float
    """Seconds, over all threads."""
    wall: float
    megabytes: float | None = None
    """The peak resident size, known only for a whole process."""


def timed(work, *arguments, **options):
    """The work's result and its `Cost`. The collector stays on, as it does for users."""
    gc.collect()  # or the work pays for the garbage of whatever ran before it
    cpu, wall = time.process_time(), time.perf_counter()
    result = work(*arguments, **options)
    return result, Cost(time.process_time() - cpu, time.perf_counter() - wall)


def best(attempt, *, repeats=7, seconds=3.0):
    """The cheapest `Cost` that `attempt()` returns. No new attempt starts once `seconds` have passed."""
    costs, end = [], time.monotonic() + seconds
    while not costs or (len(costs) < repeats and time.monotonic() < end):
        costs.append(attempt())
    return min(costs)


def least_cpu(work, *arguments):
    return best(lambda: timed(work, *arguments)[1]).cpu


def timed_process(command, *, exit_code=0, **options):
    """A command's output and its `Cost`, start-up included.

    Linux counts the parent's size at the fork towards the peak, so call this from a small process.
    """
    with tempfile.TemporaryFile("w+") as errors:
        began = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True, **options) as child:
            output = child.stdout.read()
            _, status, usage = os.wait4(child.pid, 0)
            child.returncode = os.waitstatus_to_exitcode(status)
        wall = time.perf_counter() - began
        if child.returncode != exit_code:
            errors.seek(0)
            raise RuntimeError(f"{command} exited with {child.returncode}:\n{output[-2000:]}{errors.read()}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return output, Cost(usage.ru_utime + usage.ru_stime, wall, peak / 1e6)
