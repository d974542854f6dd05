"""What ends a run from outside: a signal, a launcher that has died, or a rank that hangs."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import torch.distributed as dist

from fedpipe.errors import FedpipeError
from fedpipe.training.distributed.rendezvous import attempt_store, launched_with_others, report


class Stopped(FedpipeError):
    """A signal ended the run before its last round."""

    signal: int = signal.SIGTERM


class Watchdog:
    """Work calls `beat` as it goes, and gives up once that returns False."""

    # Set by a process that is there only to train, and so may be ended when it hangs.
    expendable = False

    def __init__(self) -> None:
        self.beats = 0
        self.signal = 0

    def beat(self) -> bool:
        self.beats += 1
        return not self.signal

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        def note(number: int, _: object) -> None:
            self.signal = number

        with ExitStack() as undo:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGTERM, signal.SIGINT):
                    undo.callback(signal.signal, number, signal.signal(number, note))
            yield

    @contextmanager
    def watched(self, timeout: float) -> Iterator[None]:
        """Under torchrun or a build, ends this process once no rank has beaten for `timeout` s."""
        over = threading.Event()
        if self.expendable or dist.is_torchelastic_launched():
            store = attempt_store() if launched_with_others() else dist.HashStore()
            threading.Thread(target=self._watch, args=(store, timeout, over), daemon=True).start()
        try:
            yield
        finally:
            over.set()

    def _watch(self, store: dist.Store, timeout: float, over: threading.Event) -> None:
        launcher, sent, seen, since = os.getppid(), 0, 0, time.monotonic()
        while not over.wait(min(1, timeout / 4)):
            # A torchrun that is killed outright leaves its ranks running.
            if os.getppid() != launcher:
                self.signal = signal.SIGTERM
            beats = self.beats
            with suppress(RuntimeError):  # the store goes with its launcher
                if (total := store.add("beats", beats - sent)) != seen:
                    seen, since = total, time.monotonic()
            sent = beats
            if time.monotonic() - since > timeout:
                print(file=sys.stderr)  # the progress bar has left its line open
                report(
                    f"no rank has made progress for {timeout} s, so one of them hangs. Run the "
                    "same command to resume, with a larger --timeout if one step takes that long."
                )
                os._exit(1)  # the main thread is stuck where no exception reaches it
