"""The process group of a run. With a single process, no collective communicates."""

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
from fedpipe.training.executor.distributed.rendezvous import attempt_store, is_multi_rank

T = TypeVar("T")

# A rank may wait hours for another that trains a large client. The watchdog detects real hangs.
_COLLECTIVE_TIMEOUT = timedelta(days=7)
# How long an exiting rank waits for the others to exit. A failed rank delays torchrun by this long.
_LEAVING_SECONDS = 5.0
# How gloo, NCCL and the system say that the other end of a connection is closed.
_PEER_GONE = re.compile("closed by (remote )?peer|reset by peer|broken pipe", re.IGNORECASE)


class Ranks:
    """This process's rank, and the collectives that training uses. All ranks call each one."""

    def __init__(self, device: torch.device) -> None:
        """Use the default process group. Under torchrun, start it if the caller has not."""
        if is_multi_rank() and not dist.is_initialized():
            start_group(device)
        initialized = dist.is_initialized()
        self.rank, self.world_size = (
            (dist.get_rank(), dist.get_world_size()) if initialized else (0, 1)
        )
        self.first_on_host = int(os.environ.get("LOCAL_RANK", self.rank)) == 0

    def all_reduce(self, values: Tensor) -> Tensor:
        """Sum `values` over the ranks in place, and return the tensor."""
        if self.world_size > 1:
            with _explain_communication_errors():
                dist.all_reduce(values)
        return values

    def all_to_all(self, rows: Tensor, targets: np.ndarray, sources: np.ndarray) -> Tensor:
        """Send `rows[i]` to rank `targets[i]`, and return a row from each rank in `sources`.

        `rows` is `(targets, width)` and the result `(sources, width)`. Both lists of ranks ascend.
        """
        received = rows.new_empty((len(sources), rows.shape[1]))
        counts = [
            np.bincount(ranks, minlength=self.world_size).tolist() for ranks in (sources, targets)
        ]
        with _explain_communication_errors():
            dist.all_to_all_single(received, rows, *counts)
        return received

    def send(self, value: Any, target: int) -> None:
        """Give `value` to one rank, which must call `receive`."""
        with _explain_communication_errors():
            dist.send_object_list([value], target)

    def receive(self, source: int) -> Any:
        with _explain_communication_errors():
            dist.recv_object_list(values := [None], source)
        return values[0]

    def broadcast(self, tensors: Sequence[Tensor]) -> None:
        """Overwrite `tensors` with rank 0's."""
        if self.world_size == 1:
            return
        for tensor in filter(torch.numel, tensors):
            shared = tensor.detach().contiguous()
            with _explain_communication_errors():
                dist.broadcast(shared.view(-1).view(torch.uint8), src=0)  # any type, as bytes
            tensor.detach().copy_(shared)

    def run_on_all(self, function: Callable[[], T]) -> list[T]:
        """Return every rank's result of `function`. Any rank's FedpipeError is raised on all."""
        if self.world_size == 1:
            return [function()]
        outcome: T | FedpipeError
        try:
            outcome = function()
        except FedpipeError as error:
            outcome = error
        outcomes: list[Any] = [None] * self.world_size
        with _explain_communication_errors():
            dist.all_gather_object(outcomes, outcome)
        for result in outcomes:
            if isinstance(result, FedpipeError):
                raise result
        return outcomes

    def run_on_rank_0(self, function: Callable[[], T]) -> T:
        """Call `function` on rank 0 only, and return its result on every rank."""
        results: list[Any] = self.run_on_all(function if self.rank == 0 else lambda: None)
        return results[0]


def start_group(device: torch.device) -> None:
    """Start the default process group for torchrun's ranks. It lasts until this process exits."""
    store = attempt_store()
    with _explain_communication_errors():
        dist.init_process_group(
            "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo",
            store=dist.PrefixStore("group", store),
            rank=int(os.environ["RANK"]),
            world_size=int(os.environ["WORLD_SIZE"]),
            timeout=_COLLECTIVE_TIMEOUT,
        )
    atexit.register(_leave_group, store, device)


@contextmanager
def _explain_communication_errors() -> Iterator[None]:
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


def _leave_group(store: dist.Store, device: torch.device) -> None:
    """Destroy the process group, or abort it if the other ranks are not exiting too.

    Destroying NCCL's group waits for every rank. After an error on this rank, the others are stuck
    in a collective and would never arrive. Aborting the group waits for nobody.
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
