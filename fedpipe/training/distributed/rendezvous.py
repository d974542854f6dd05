"""How the ranks that torchrun started find each other, and speak with one voice."""

import os
import secrets
import sys
import time
from contextlib import suppress
from datetime import timedelta
from functools import cache

import torch.distributed as dist

from fedpipe.errors import FedpipeError

_PATIENCE = timedelta(minutes=5)


def launched_with_others() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1


@cache
def attempt_store() -> dist.Store:
    """The launcher's store, without what was left there before a restart.

    Stale addresses break gloo. torchrun's count of restarts cannot name the attempt, because it
    may differ between hosts, so rank 0 makes up a name and hands it to whoever asks.
    """
    try:
        store, rank, size = next(dist.rendezvous("env://", timeout=_PATIENCE))
        name = secrets.token_hex(8)
        if rank == 0:
            _hand_out(store, name, size)
        else:
            store.set(f"fedpipe/asks/{rank}", name)
            name = store.get(f"fedpipe/answer/{name}").decode()
            store.add(f"fedpipe/{name}/joined", 1)
    except (RuntimeError, ValueError, TimeoutError) as error:
        raise FedpipeError(
            f"the ranks did not all meet ({error}). Start every one with torchrun."
        ) from error
    return dist.PrefixStore(f"fedpipe/{name}", store)


def _hand_out(store: dist.Store, name: str, size: int) -> None:
    deadline = time.monotonic() + _PATIENCE.total_seconds()
    while store.add(f"fedpipe/{name}/joined", 0) < size - 1:
        if time.monotonic() > deadline:
            raise TimeoutError("timed out")
        for asked in store.multi_get([f"fedpipe/asks/{rank}" for rank in range(1, size)]):
            store.set(f"fedpipe/answer/{asked.decode()}", name)
        time.sleep(0.01)


def report(message: str) -> None:
    """Print an error, unless another rank has: the first is the cause, and the rest follow."""
    with suppress(RuntimeError, FedpipeError):  # with the launcher gone, each speaks for itself
        if launched_with_others() and attempt_store().add("errors", 1) > 1:
            return
    # Another rank's progress bar may have left its line open.
    start = "\n" if dist.is_torchelastic_launched() else ""
    print(f"{start}error: {' '.join(message.split())}\n", end="", file=sys.stderr, flush=True)
