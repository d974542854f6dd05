"""What the hooks log and count in a round, and which stack a hook is running for."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedpipe.errors import FedpipeError
from fedpipe.training.api.round import Model

# The keys of metrics.jsonl that fedpipe itself writes.
_OF_TRAINING = "round", "seconds", "train_loss", "bytes_up", "bytes_down", "clock", "staleness"
OF_EVALUATION = "test_", "val_"


class StackEffects(NamedTuple):
    """The writes and logs of one stack's hooks. They are applied in the order of the stacks."""

    clients: np.ndarray
    deferred: list[Callable[[], None]]  # its writes
    logs: list[Callable[[], None]]
    passes: Iterator[int]  # numbers its passes over the server's rows
    own_steps: Iterator[int]  # and the calls of `step_gradient`
    model: Callable[[], Model] | None = None  # of the one client whose loop is running
    has_sent: bool = False  # whether the hook sees the clients only through the slots


# None while a hook of the server runs.
current_stack: ContextVar[StackEffects | None] = ContextVar("current_stack", default=None)
# True while the server runs a client's hook, on the gathered updates.
for_whole_cohort = ContextVar("for_whole_cohort", default=False)


@contextmanager
def standing_in_for_clients() -> Iterator[None]:
    token = for_whole_cohort.set(True)
    try:
        yield
    finally:
        for_whole_cohort.reset(token)


@contextmanager
def as_clients(ids: np.ndarray, **fields: Any) -> Iterator[None]:
    """Run a hook for these clients of the current stack, if there is one."""
    stack = current_stack.get()
    token = current_stack.set(stack and stack._replace(clients=ids, **fields))
    try:
        yield
    finally:
        current_stack.reset(token)


@contextmanager
def deferring_effects(clients: np.ndarray, is_trial: bool = False) -> Iterator[StackEffects]:
    """The writes of a trial are dropped, so no guard is to remember them."""
    effects = StackEffects(clients, [], [], itertools.count(), itertools.count(), has_sent=is_trial)
    token = current_stack.set(effects)
    try:
        yield effects
    finally:
        current_stack.reset(token)


class Journal:
    """Backs `Round.log` and `Round.count_bytes`."""

    def __init__(self) -> None:
        self.bytes_up = self.bytes_down = 0
        self.upload_counts = 0  # how often a hook has said what each client of the cohort sends
        self._of_server: dict[str, Tensor] = {}
        self._of_clients: dict[str, list[Tensor]] = defaultdict(list)

    def count_bytes(self, up: int, down: int, clients: int) -> None:
        if current_stack.get():
            raise FedpipeError(
                "`count_bytes` belongs in `prepare` or `run_round`, not in a client's hook."
            )
        self.bytes_up += int(up * clients)
        self.bytes_down += int(down * clients)

    def log(self, values: Mapping[str, Any]) -> None:
        stack = current_stack.get()
        count = len(stack.clients) if stack else 1
        for name, value in values.items():
            if name in _OF_TRAINING or name.startswith(OF_EVALUATION):
                raise FedpipeError(f"`log`: metrics.jsonl has its own `{name}`. Use another name.")
            # A tensor stays on its device until the round ends, so the host does not wait here.
            numbers = torch.as_tensor(value, dtype=torch.float64).detach().clone().view(-1)
            if for_whole_cohort.get() and not stack:
                numbers = numbers.mean(0, keepdim=True)
            if len(numbers) not in (1, count):
                wanted = "a number for each client of the stack" if stack else "one number"
                raise FedpipeError(f"`log`: `{name}` must be {wanted}, not {len(numbers)} numbers.")
            if stack:
                stack.logs.append(self._appender(name, numbers.expand(count)))
            else:
                self._of_server[name] = numbers

    def client_values(self) -> dict[str, list[float]]:
        """Return what the clients on this rank logged."""
        return {
            name: [value for piece in pieces for value in piece.tolist()]
            for name, pieces in self._of_clients.items()
        }

    def line(self, by_rank: list[dict[str, list[float]]]) -> dict[str, Any]:
        """Return the logs as entries for metrics.jsonl, given each rank's `client_values`."""
        logged = {name: value.item() for name, value in self._of_server.items()}
        for name in sorted({name for of_rank in by_rank for name in of_rank}):
            values = [value for of_rank in by_rank for value in of_rank.get(name, ())]
            if values:  # fsum gives the same bits in any order
                finite = all(map(math.isfinite, values))
                logged[name] = math.fsum(values) / len(values) if finite else math.nan
        return {name: value if math.isfinite(value) else None for name, value in logged.items()}

    def _appender(self, name: str, numbers: Tensor) -> Callable[[], None]:
        return lambda: self._of_clients[name].append(numbers)


def joined(line: Mapping[str, Any], more: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of both, of which none may replace another."""
    for name in line.keys() & more.keys():
        raise FedpipeError(f"`log`: the round's line has `{name}` already. Use another name.")
    return {**line, **more}
