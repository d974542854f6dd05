"""Ending a run on a signal, on the death of its launcher, or when a rank hangs."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import torch.distributed as dist

from fedpipe.training.executor.distributed.rendezvous import (
    attempt_store,
    is_multi_rank,
    print_error_once,
)


class Watchdog:
    """Detects signals and hangs. Training calls `heartbeat` at every step."""

    # Set to True by a process that exists only to train, so that a hang may end the process.
    expendable = False

    def __init__(self) -> None:
        self._heartbeats = 0
        self.signal = 0

    def heartbeat(self) -> bool:
        """Record progress. Return False if a signal has arrived, so that the caller stops."""
        self._heartbeats += 1
        return not self.signal

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Store SIGTERM and SIGINT in `signal`, so that the run can save before it exits."""

        def remember(number: int, _: object) -> None:
            self.signal = number

        with ExitStack() as undo:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGTERM, signal.SIGINT):
                    undo.callback(signal.signal, number, signal.signal(number, remember))
            yield

    @contextmanager
    def watching(self, timeout: float) -> Iterator[None]:
        """Under torchrun or a build, exit once no rank has had a heartbeat for `timeout` s."""
        finished = threading.Event()
        if self.expendable or dist.is_torchelastic_launched():
            store = attempt_store() if is_multi_rank() else dist.HashStore()
            threading.Thread(
                target=self._watch, args=(store, timeout, finished), daemon=True
            ).start()
        try:
            yield
        finally:
            finished.set()

    def _watch(self, store: dist.Store, timeout: float, finished: threading.Event) -> None:
        launcher, sent, seen, since = os.getppid(), 0, 0, time.monotonic()
        while not finished.wait(min(1, timeout / 4)):
            # A torchrun that is killed outright leaves its ranks running.
            if os.getppid() != launcher:
                self.signal = signal.SIGTERM
            beats = self._heartbeats
            with suppress(RuntimeError):  # the store ends with torchrun
                if (total := store.add("beats", beats - sent)) != seen:
                    seen, since = total, time.monotonic()
            sent = beats
            if time.monotonic() - since > timeout:
                print(file=sys.stderr)  # the progress bar has left its line open
                print_error_once(
                    f"no rank has made progress for {timeout} s, so one of them hangs. Run the "
                    "same command to resume, with a larger --timeout if one step takes that long."
                )
                os._exit(1)  # the main thread is stuck where no exception reaches it
