"""Timing and printing helpers that all benchmarks share."""

import logging
import multiprocessing
import re
import statistics
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from resource import RUSAGE_SELF, getrusage
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


class Usage(NamedTuple):
    seconds: float  # of CPU
    user_seconds: float  # without the kernel's, whose time for fresh pages varies widely
    gigabytes: float  # the peak resident set, mapped files included


def alone(work: Callable[..., object], *arguments: Any) -> Usage:
    """Run `work(*arguments)` in a new process, and return its CPU time and peak memory."""
    return in_new_process(_usage, work, arguments)


def in_new_process(function: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _usage(work: Callable[..., object], arguments: tuple[Any, ...]) -> Usage:
    logging.disable(logging.WARNING)
    start, user_start = time.process_time(), getrusage(RUSAGE_SELF).ru_utime
    work(*arguments)
    seconds, user = time.process_time() - start, getrusage(RUSAGE_SELF).ru_utime - user_start
    # Not getrusage: its peak starts from that of the parent.
    (peak,) = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return Usage(seconds, user, int(peak) * 1024 / 1e9)


def race(contenders: Mapping[str, Callable[[], object]], repeats: int = 5) -> dict[str, float]:
    """Return the median seconds of each function, after one warm-up call.

    The functions are called in turn, so that noise on the machine affects all of them alike.
    """
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(repeats + 1):
        for name, work in contenders.items():
            start = time.perf_counter()
            work()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def row(work: str, baseline: str, ours: str, result: str, target: str) -> None:
    """Print a line of a table in docs/reference/benchmarks.md, and after it what we aim for."""
    print(f"| {work} | {baseline} | {ours} | {result} | {target} |", flush=True)


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def speedup(work: str, baseline: str, theirs: float, ours: float, target: str) -> None:
    """Print the table line that compares a baseline's seconds with fedpipe's."""
    row(work, f"{baseline}: {duration(theirs)}", duration(ours), f"{theirs / ours:.3g}×", target)
