"""One cap on the memory of the libraries that read files, which believe any claimed size."""

import gc
import resource
import signal
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from fedpipe.errors import FedpipeError
from fedpipe.sources.archives.decompression import MAX_INFLATION_RATIO
from fedpipe.sources.archives.members import Member

ALWAYS_ALLOWED_BYTES = 512 << 20

_STATM = Path("/proc/self/statm")  # only on Linux, which alone enforces the cap
_LIMIT_LOCK = threading.RLock()  # the limit is the whole process's
_CHECK_SECONDS = 0.02
_HEADROOM_BYTES = 128 << 20

Item = TypeVar("Item")


@contextmanager
def capped(member: Member, kind: str, remedy: str = "Copy or write it again.") -> Iterator[None]:
    """Let the block read `member` as `kind`, and turn whatever it raises into a FedpipeError.

    Import the library first, as its own memory is not the file's.
    """
    limit = max(ALWAYS_ALLOWED_BYTES, MAX_INFLATION_RATIO * member.size)
    try:
        with _LIMIT_LOCK, ExitStack() as stack, warnings.catch_warnings(action="ignore"):
            if _STATM.exists():
                _limit_to(_bytes_in_use() + limit, stack)
            yield
    except Exception as error:  # each library raises many kinds, and some wrap ours
        for cause in (error, error.__cause__):
            if isinstance(cause, FedpipeError):
                raise cause from None
        if isinstance(error, MemoryError):
            raise FedpipeError(
                f"{member.label} inflates from {member.size:,} bytes to more than the limit of "
                f"{limit:,} in memory. If you trust it, save it again without compression."
            ) from None
        why = str(error).partition("\n")[0][:200]
        raise FedpipeError(f"{member.label} cannot be read as {kind} ({why}). {remedy}") from error


def each_capped(items: Iterable[Item], member: Member, *explanation: str) -> Iterator[Item]:
    """Yield `items`, which are made under `capped` and used outside it. None ends them."""
    iterator = iter(items)
    while True:
        with capped(member, *explanation):
            item = next(iterator, None)
        if item is None:
            return
        yield item


def _limit_to(limit: int, stack: ExitStack) -> None:
    """The kernel refuses a large allocation, and a timer stops a growth by small ones.

    Python may never return if it runs out of memory for even the smallest object.
    """

    def check(*_: Any) -> None:
        if _bytes_in_use() > limit:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            raise MemoryError

    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft == resource.RLIM_INFINITY or limit + _HEADROOM_BYTES < soft:
        stack.callback(resource.setrlimit, resource.RLIMIT_DATA, (soft, hard))
        resource.setrlimit(resource.RLIMIT_DATA, (limit + _HEADROOM_BYTES, hard))
    if gc.isenabled():  # what `check` raises in a finaliser or a collector's callback is lost
        stack.callback(gc.enable)
        gc.disable()
    if threading.current_thread() is threading.main_thread():
        stack.callback(signal.signal, signal.SIGVTALRM, signal.signal(signal.SIGVTALRM, check))
        stack.callback(signal.setitimer, signal.ITIMER_VIRTUAL, 0)
        signal.setitimer(signal.ITIMER_VIRTUAL, _CHECK_SECONDS, _CHECK_SECONDS)


def _bytes_in_use() -> int:
    return int(_STATM.read_text().split()[5]) * resource.getpagesize()
