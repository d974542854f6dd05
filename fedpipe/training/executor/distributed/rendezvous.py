"""How torchrun's ranks find each other, and agree on which one prints an error."""

import os
import secrets
import sys
import time
from contextlib import suppress
from datetime import timedelta
from functools import cache

import torch.distributed as dist

from fedpipe.errors import FedpipeError

_RENDEZVOUS_TIMEOUT = timedelta(minutes=5)


def is_multi_rank() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1


@cache
def attempt_store() -> dist.Store:
    """Return torchrun's key-value store, under a prefix that is new after each restart.

    Addresses left from before a restart break gloo. torchrun's restart count cannot be the prefix,
    because it may differ between hosts, so rank 0 draws a random name and sends it to the others.
    """
    try:
        store, rank, size = next(dist.rendezvous("env://", timeout=_RENDEZVOUS_TIMEOUT))
        name = secrets.token_hex(8)
        if rank == 0:
            _send_attempt_name(store, name, size)
        else:
            store.set(f"fedpipe/asks/{rank}", name)
            name = store.get(f"fedpipe/answer/{name}").decode()
            store.add(f"fedpipe/{name}/joined", 1)
    except (RuntimeError, ValueError, TimeoutError) as error:
        raise FedpipeError(
            f"the ranks did not all meet ({error}). Start every one with torchrun."
        ) from error
    return dist.PrefixStore(f"fedpipe/{name}", store)


def _send_attempt_name(store: dist.Store, name: str, size: int) -> None:
    deadline = time.monotonic() + _RENDEZVOUS_TIMEOUT.total_seconds()
    while store.add(f"fedpipe/{name}/joined", 0) < size - 1:
        if time.monotonic() > deadline:
            raise TimeoutError("timed out")
        for request in store.multi_get([f"fedpipe/asks/{rank}" for rank in range(1, size)]):
            store.set(f"fedpipe/answer/{request.decode()}", name)
        time.sleep(0.01)


def print_error_once(message: str, prefix: str = "error") -> None:
    """Print an error, unless another rank has printed one. The first error causes the others."""
    with suppress(RuntimeError, FedpipeError):  # without the launcher's store, every rank prints
        if is_multi_rank() and attempt_store().add("errors", 1) > 1:
            return
    # Another rank's progress bar may have left its line open.
    start = "\n" if dist.is_torchelastic_launched() else ""
    print(f"{start}{prefix}: {' '.join(message.split())}\n", end="", file=sys.stderr, flush=True)
