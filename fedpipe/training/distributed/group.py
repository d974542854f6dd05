"""What the processes of a run do together. With one process, each operation is trivial."""

import atexit
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from fedpipe.errors import FedpipeError
from fedpipe.training.distributed.rendezvous import attempt_store, launched_with_others

T = TypeVar("T")

# A rank may rightly wait hours for one with a large client. The watchdog tells that from a hang.
_LONGEST_WAIT = timedelta(days=7)
# How long a rank that exits waits for the others to do so. A failed rank delays its launcher by it.
_LEAVING_SECONDS = 5.0
# How gloo, NCCL and the system say that the other end of a connection is closed.
_PEER_GONE = re.compile("closed by (remote )?peer|reset by peer|broken pipe", re.IGNORECASE)


class Ranks:
    def __init__(self, device: torch.device) -> None:
        """Uses the default process group, and under torchrun starts it if nobody has."""
        if launched_with_others() and not dist.is_initialized():
            start_group(device)
        joined = dist.is_initialized()
        self.rank, self.size = (dist.get_rank(), dist.get_world_size()) if joined else (0, 1)
        self.first_on_host = int(os.environ.get("LOCAL_RANK", self.rank)) == 0

    def add_up(self, values: Tensor) -> Tensor:
        """The sum over ranks, in place."""
        if self.size > 1:
            with _contact():
                dist.all_reduce(values)
        return values

    def exchange(self, rows: Tensor, targets: np.ndarray, sources: np.ndarray) -> Tensor:
        """Send each of `rows` to its target, and return one from each source. Both ascend."""
        arrived = rows.new_empty((len(sources), rows.shape[1]))
        counts = [np.bincount(ranks, minlength=self.size).tolist() for ranks in (sources, targets)]
        with _contact():
            dist.all_to_all_single(arrived, rows, *counts)
        return arrived

    def copy_from_first(self, tensors: Sequence[Tensor]) -> None:
        """Overwrites `tensors` with rank 0's."""
        if self.size == 1:
            return
        for tensor in filter(torch.numel, tensors):
            shared = tensor.detach().contiguous()
            with _contact():
                dist.broadcast(shared.view(-1).view(torch.uint8), src=0)  # any type, as bytes
            tensor.detach().copy_(shared)

    def each(self, work: Callable[[], T]) -> list[T]:
        """What `work` returns on each rank. One rank's FedpipeError is raised on all."""
        if self.size == 1:
            return [work()]
        outcome: T | FedpipeError
        try:
            outcome = work()
        except FedpipeError as error:
            outcome = error
        outcomes: list[Any] = [None] * self.size
        with _contact():
            dist.all_gather_object(outcomes, outcome)
        for one in outcomes:
            if isinstance(one, FedpipeError):
                raise one
        return outcomes

    def first(self, work: Callable[[], T]) -> T:
        """Runs `work` on rank 0 alone, and gives all ranks its result."""
        results: list[Any] = self.each(work if self.rank == 0 else lambda: None)
        return results[0]


def start_group(device: torch.device) -> None:
    """Joins the ranks that torchrun started in the default process group, until this one exits."""
    store = attempt_store()
    with _contact():
        dist.init_process_group(
            "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo",
            store=dist.PrefixStore("group", store),
            rank=int(os.environ["RANK"]),
            world_size=int(os.environ["WORLD_SIZE"]),
            timeout=_LONGEST_WAIT,
        )
    atexit.register(_leave, store, device)


@contextmanager
def _contact() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        # NCCL gives the cause last. What may follow it is a C++ stack.
        cause = " ".join(str(error).partition("Exception raised from")[0].split()).rstrip(".")
        what = "another rank has gone" if _PEER_GONE.search(cause) else "communication failed"
        more = " With NCCL_DEBUG=INFO, NCCL says more." if "NCCL" in cause else ""
        raise FedpipeError(
            f"{what} ({cause}). Run the same command to resume from the last checkpoint.{more}"
        ) from error


def _leave(store: dist.Store, device: torch.device) -> None:
    """Destroying NCCL's group waits for every rank, and after an error the others never come.

    They are in a collective, waiting for this one. Aborting the group waits for nobody.
    """
    if (group := dist.group.WORLD) is None:
        return
    if device.type != "cuda" or _all_are_leaving(store, group.size(), device):
        dist.destroy_process_group()
    else:
        group.abort()


def _all_are_leaving(store: dist.Store, size: int, device: torch.device) -> bool:
    deadline, counted = time.monotonic() + _LEAVING_SECONDS, False
    with suppress(RuntimeError):  # the store has gone with its launcher, or the GPU has failed
        while time.monotonic() < deadline:
            # A stream that stays busy is in a collective that some rank has not entered.
            ready = not counted and torch.cuda.current_stream(device).query()
            counted |= ready
            if store.add("leaving", int(ready)) == size:
                return True
            time.sleep(0.01)
    return False
