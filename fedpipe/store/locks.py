"""File locks on folders that several builds share."""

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
    """Wait for the folder's lock and yield True, or yield False on a file system without locks."""
    folder.mkdir(parents=True, exist_ok=True)
    # A soft lock that a killed build left on another machine would block forever.
    lock = FileLock(folder / ".lock", mode=0o666, fallback_to_soft=False)
    with ExitStack() as stack:
        try:
            held = bool(stack.enter_context(lock))
        except (OSError, NotImplementedError):
            held = False
        yield held


@contextmanager
def build_lock(results: Path) -> Iterator[bool]:
    """Lock a results folder for one build, and raise if another build holds the lock.

    Yield False if locking is impossible, as in a read-only folder. The operating system releases
    the lock however the build ends.
    """
    holder_file = results / ".build.holder"
    # One lock object per process, as a workflow may include fedpipe's as a module more than once.
    lock = FileLock(
        results.resolve() / ".build.lock",
        timeout=1,  # long enough for a build that was just killed to exit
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
                f"another build is writing to {results} ({tail(holder_file) or 'just started'}). "
                "Wait for that build to end, or give this build its own `results`."
            ) from None
        except (OSError, NotImplementedError):
            held = False
        if held:
            stack.callback(holder_file.unlink, missing_ok=True)
            holder = f"process {os.getpid()} on {socket.gethostname()}, in {Path.cwd()}"
            with suppress(FedpipeError):  # on a full disk, `fedpipe clean` must still work
                write_text(holder_file, holder)
        yield held
