"""A forked process that runs jobs, so that one that crashes cannot end the others."""

import faulthandler
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class WorkerDied(Exception):
    """The process ended in the middle of a job. The message says how."""


class Worker:
    """A fork, which starts with all that its parent has imported and opened."""

    def __init__(self, work: Callable[[int], Any]) -> None:
        context = multiprocessing.get_context("fork")
        self._pipe, child_end = context.Pipe()
        self._process = context.Process(target=self._run_jobs, args=(work, child_end, os.getpid()))
        self._process.start()
        child_end.close()

    def run(self, number: int) -> Any:
        """Return `work(number)`, computed in the fork."""
        with suppress(EOFError, ConnectionError):
            self._pipe.send(number)
            # A process that the job started may keep the pipe open after the worker's death.
            while self._process.is_alive():
                if self._pipe.poll(0.5):
                    return self._pipe.recv()
        self._process.join()
        raise WorkerDied(_cause(self._process.exitcode or 0))

    def stop(self) -> None:
        """Send SIGTERM, on which a run saves its checkpoint and stops."""
        self._process.terminate()

    def close(self) -> None:
        self._pipe.close()
        # Not for ever: Python would wait for any thread that the user's code left running.
        self._process.join(10)
        self._process.kill()
        self._process.join()

    def _run_jobs(self, work: Callable[[int], Any], pipe: Connection, parent: int) -> None:
        self._pipe.close()
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        faulthandler.enable()
        stop_with_parent(parent)
        with suppress(EOFError, ConnectionError):
            while True:
                pipe.send(work(pipe.recv()))


@contextmanager
def on_stop(handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Within the block, let `handler` take the signals that stop a job."""
    with ExitStack() as undo:
        for number in STOP_SIGNALS:
            undo.callback(signal.signal, number, signal.signal(number, handler))
        yield


def stop_with_parent(parent: int) -> None:
    """Send this process SIGTERM once its parent has gone, so that no job outlives its build."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


def _cause(status: int) -> str:
    if status >= 0:
        return f"its process ended itself, with status {status}."
    hint = " The system does that when memory runs out." * (status == -signal.SIGKILL)
    return f"its process was ended by signal {-status} ({signal.strsignal(-status)}).{hint}"
