"""A generator for each thread. Unlike torch's, it lets clients that draw train side by side."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy

import numpy as np


class _Own(threading.local):
    seed: int | None = None
    bits: np.random.SFC64 | None = None  # made on the first draw, as most models never draw here


_own = _Own()


def seed_thread(seed: int) -> None:
    _own.seed, _own.bits = seed, None


def thread_is_seeded() -> bool:
    """Return whether this thread is inside a run."""
    return _own.seed is not None


def thread_state() -> bytes | None:
    return None if _own.bits is None else np.asarray(_own.bits.state["state"]["state"]).tobytes()


def draw_uint16(count: int) -> np.ndarray:
    _own.bits = _own.bits or np.random.SFC64(_own.seed)
    return _own.bits.random_raw(-(-count // 4)).view(np.uint16)[:count]


@contextmanager
def preserve_thread_generator() -> Iterator[None]:
    before = _own.seed, deepcopy(_own.bits)
    try:
        yield
    finally:
        _own.seed, _own.bits = before
