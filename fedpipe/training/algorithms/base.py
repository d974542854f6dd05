"""The hooks that define a federated algorithm. Their default implementations are FedAvg.

A model is one flat vector, shaped `(parameters,)`. A stack is a group of clients that are trained
together, and its models are shaped `(clients, parameters)`. The sequential engine uses stacks of
one client, so an algorithm is written once for both engines.

In a paper                             Here
x, the global model                    `round.x`
yᵢ, a client's local model             a row of `y`
what the server sends to a client      `inputs`, whose result `direction` receives as `given`
the local step, y ← y − η·d            `direction`
what a client sends back, weighted     `report`
the server's pseudo-gradient           `aggregate`, from the reports' sums over the cohort
server state, as SCAFFOLD's c          `state`
client state, as SCAFFOLD's cᵢ         `memory`
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import numpy as np

from fedpipe.options import Options

if TYPE_CHECKING:
    from torch import Tensor

    from fedpipe.training.client.state import ClientMemory

Tensors = Mapping[str, "Tensor"]


class Direction(NamedTuple):
    """The direction of a local step, `d + correction`. Only `d` enters the momentum buffer.

    The step is clipped if the norm of `z` exceeds γ/η. By default `z` is `d + correction`. Each
    tensor is shaped `(clients, parameters)`, or `(parameters,)` if all clients share it.
    """

    d: Tensor
    correction: Tensor | None = None
    z: Tensor | None = None


class MeasureGradients(Protocol):
    def __call__(self, clients: np.ndarray, pooled: bool) -> Tensor:
        """Write each client's gradient at x to `memory`, and return their sum, `(parameters,)`.

        With I local steps and batch size B, a gradient is the mean over I batches or, if `pooled`,
        over one large batch of up to I × B distinct rows.
        """


@dataclass(frozen=True)
class Round:
    """What the hooks know of the current round. It is the same on every rank."""

    number: int  # counted from 1
    x: Tensor  # (parameters,): the server's model
    lr: float  # the clients' learning rate η, after any milestones
    cohort: np.ndarray  # (cohort,): the ids of the sampled clients that have training data
    num_clients: int  # in the whole split
    measure: MeasureGradients


@dataclass(frozen=True)
class Local:
    """A stack of clients after their local steps. On an idle rank the stack has no clients."""

    clients: np.ndarray  # (clients,): their ids
    y: Tensor  # (clients, parameters): their local models
    p: Tensor  # (clients,): their averaging weights, which sum to 1 over the whole cohort
    steps: Tensor  # (clients,): how many local steps each client took
    gradient: Tensor  # (clients, parameters): mean raw gradients, if the algorithm `needs_gradient`


class Algorithm:
    """FedAvg. Subclass it, and override the hooks that differ. A round calls them in this order.

    Keep whatever must outlast a round in `state` (the server's tensors) or in `memory` (a vector
    for each client), because checkpoints hold both. Change `state` only in `prepare` and
    `aggregate`. These two run identically on every rank, while the other hooks run only on the rank
    that trains the stack.
    """

    moves = True  # if False, clients compute gradients at x and never update their models
    needs_gradient = False  # whether `Local.gradient` is filled
    needs_memory = False  # whether `memory` is used

    # A built-in algorithm's own hyperparameters. Each key becomes a flag of train.py, a key of a
    # config's `train`, a keyword of `run` and an attribute of `settings`.
    options: ClassVar[Options] = {}

    settings: Any  # the run's `Settings`. A type checker cannot see the fields that `options` adds
    state: dict[str, Tensor]
    memory: ClientMemory

    def prepare(self, round: Round) -> None:
        """Run at the start of a round, before any client trains."""

    def inputs(self, round: Round, clients: np.ndarray) -> Tensors:
        """Return the tensors that `direction` receives as `given` for this stack of clients.

        A tensor with two axes has a row for each client: `(clients, parameters)`. All clients share
        a tensor with fewer axes.
        """
        return {}

    def direction(self, d: Tensor, y: Tensor, given: Tensors) -> Direction:
        """Return the direction of one local step from the local models `y`.

        `d` is FedAvg's direction g + λy: the batch's gradient, plus weight decay. `d` and `y` are
        shaped `(clients, parameters)`. On a GPU this call is captured once in a CUDA graph and then
        replayed, so every value that changes must come through `given`.
        """
        return Direction(d)

    def report(self, round: Round, local: Local) -> Tensors:
        """Return this stack's terms of the sums that `aggregate` receives.

        FedAvg's term is Σpᵢ(x − yᵢ), shaped `(parameters,)`. Summed over all stacks, it is the
        weighted mean of the cohort's updates.
        """
        return {"move": local.p @ (round.x - local.y)}

    def aggregate(self, round: Round, sums: Tensors) -> Tensor:
        """Return the server optimizer's pseudo-gradient, x minus the next x: `(parameters,)`.

        `sums` holds the terms of `report`, summed over all stacks and ranks.
        """
        return sums["move"]
