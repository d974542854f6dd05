"""Taking turns in a folder that several builds share."""

import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from fedpipe.errors import FedpipeError
from fedpipe.store.atomic import tail, write_text


@contextmanager
def folder_lock(folder: Path) -> Iterator[bool]:
    """Waits for the folder's lock. Yields False at once on a file system that has no locks."""
    folder.mkdir(parents=True, exist_ok=True)
    # A soft lock that a killed build left on another machine would block for good.
    lock = FileLock(folder / ".lock", mode=0o666, fallback_to_soft=False)
    with ExitStack() as stack:
        try:
            held = bool(stack.enter_context(lock))
        except (OSError, NotImplementedError):
            held = False
        yield held


@contextmanager
def build_lock(results: Path) -> Iterator[bool]:
    """Holds a results folder for one build, and refuses if another has it.

    Yields False where no lock can be had, as in a read-only folder. The system frees the lock
    however the build ends.
    """
    holder = results / ".build.holder"
    # One object for the process, as a workflow may use ours as a module more than once.
    lock = FileLock(
        results.resolve() / ".build.lock",
        timeout=1,  # long enough for a build that was just killed to go
        mode=0o666,
        fallback_to_soft=False,
        thread_local=False,
        is_singleton=True,
    )
    with ExitStack() as stack:
        try:
            results.mkdir(parents=True, exist_ok=True)
            held = bool(stack.enter_context(lock))
        except Timeout:
            raise FedpipeError(
                f"another build is writing to {results} ({tail(holder) or 'just started'}). Wait "
                "for it to end, or give this one its own `results`."
            ) from None
        except (OSError, NotImplementedError):
            held = False
        if held:
            stack.callback(holder.unlink, missing_ok=True)
            who = f"process {os.getpid()} on {socket.gethostname()}, in {Path.cwd()}"
            with suppress(FedpipeError):  # on a full disk, `fedpipe clean` must still get in
                write_text(holder, who)
        yield held
