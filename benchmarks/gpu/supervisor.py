"""Runs checks in a worker process, which is replaced after a failure. Imports no torch.

A failed check may have left a CUDA context that fails every later call, and a hung one can only be
killed. A worker that has passed is kept, because setting up CUDA's libraries takes seconds.
"""

import multiprocessing
import os
import pkgutil
import signal
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from benchmarks.gpu.outcomes import (
    Check,
    CheckContext,
    CheckFailed,
    CheckGroup,
    NotExercised,
    Outcome,
    Status,
)

# With less time than this, a working check would be reported as hung.
_MIN_SECONDS = 3


class CheckWorker:
    def __init__(self, preload: Sequence[str] = ()) -> None:
        """`preload` is imported once for all workers. It must not touch CUDA: they are forks."""
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(list(preload))
        self._running: tuple[BaseProcess, Connection] | None = None

    def call(self, check: Check, context: CheckContext, seconds: float) -> tuple[Status, Any]:
        """Run `check`. Return its status, and its result or the reason for its failure."""
        deadline = time.monotonic() + seconds
        process, pipe = self._running = self._running or self._start()
        try:
            pipe.send((check, context))
            if pipe.poll(max(0, deadline - time.monotonic())):
                status, found = pipe.recv()
            else:
                status, found = Status.FAILED, f"it had not ended after {seconds:.0f} s"
        except (EOFError, OSError):
            process.join(1)
            status, found = Status.FAILED, f"its process died with exit code {process.exitcode}"
        if status is Status.FAILED:
            self.close()
        return status, found

    def close(self) -> None:
        if self._running is None:
            return
        (process, pipe), self._running = self._running, None
        pipe.close()  # which ends a worker that is not hung
        process.join(1)
        if process.pid and process.is_alive():
            # torchrun gives each rank a session of its own, so a process group would miss them.
            for pid in _descendants(process.pid):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            process.join(1)

    def _start(self) -> tuple[BaseProcess, Connection]:
        ours, theirs = self._context.Pipe()
        process = self._context.Process(target=_serve, args=(theirs,), daemon=True)
        process.start()
        theirs.close()
        return process, ours


def run_groups(
    groups: Sequence[CheckGroup], worker: CheckWorker, context: CheckContext, seconds: float
) -> Iterator[Outcome]:
    """Yield an outcome for every check, within `seconds`. A hang costs only its group's time."""
    deadline, shares = time.monotonic(), sum(group.share for group in groups)
    for group in groups:
        deadline += seconds * group.share / shares
        for check in group.checks:
            start = time.monotonic()
            if deadline - start < _MIN_SECONDS:
                status, found = Status.NO_TIME, "no time was left. Run it with --only"
            else:
                status, found = worker.call(check, context, min(check.seconds, deadline - start))
            if status is check.success and not context.gpus:
                status = Status.REHEARSED
            yield Outcome(check.name, status, found, time.monotonic() - start)


def _serve(pipe: Connection) -> None:
    with suppress(EOFError, BrokenPipeError, KeyboardInterrupt):
        while True:
            pipe.send(_attempt(*pipe.recv()))


def _attempt(check: Check, context: CheckContext) -> tuple[Status, Any]:
    try:
        return check.success, pkgutil.resolve_name(check.function)(context, **check.arguments)
    except NotExercised as reason:
        return Status.NOT_EXERCISED, str(reason)
    except CheckFailed as reason:
        return Status.FAILED, str(reason)
    except Exception as error:
        traceback.print_exc()
        return Status.FAILED, f"{type(error).__name__}: {error}"


def _descendants(pid: int) -> list[int]:
    """Return `pid` and the ids of all its descendants."""
    parents = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):  # it has ended meanwhile
            parents[int(path.parent.name)] = int(path.read_bytes().rpartition(b")")[2].split()[1])
    pids = [pid]
    for member in pids:
        pids += [child for child, parent in parents.items() if parent == member]
    return pids
