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
another loss, or a second gradient     `on_loss`, `on_gradient` and the other hooks of `Part`
phases, or a second local model        `on_train`

`inputs`, `direction`, `report` and `aggregate` see only the shared parameters.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from fedpipe.training.parts.base import Part

if TYPE_CHECKING:
    from torch import Tensor

    from fedpipe.training.client.stack import Stack
    from fedpipe.training.parts.context import Round

Tensors = Mapping[str, "Tensor"]


class Direction(NamedTuple):
    """The direction of a local step, `d + correction`. Only `d` enters the momentum buffer.

    The step is clipped if the norm of `z` exceeds γ/η. By default `z` is `d + correction`. Each
    tensor is shaped `(clients, parameters)`, or `(parameters,)` if all clients share it.
    """

    d: Tensor
    correction: Tensor | None = None
    z: Tensor | None = None


@dataclass(frozen=True)
class Local:
    """A stack of clients after their local steps. On an idle rank the stack has no clients."""

    clients: np.ndarray  # (clients,): their ids
    y: Tensor  # (clients, parameters): their local models
    p: Tensor  # (clients,): their averaging weights, which sum to 1 over the whole cohort
    steps: Tensor  # (clients,): how many local steps each client took
    gradient: Tensor  # (clients, parameters): mean raw gradients, if the algorithm `needs_gradient`


class Algorithm(Part):
    """FedAvg. Subclass it, and override the hooks that differ, here or in `Part`.

    A round calls `prepare`; for each stack `on_start`, `inputs`, `on_train`, `on_finish`, `on_send`
    and `report`; and then `aggregate`, which is one of the server's hooks.
    """

    moves = True  # if False, clients compute gradients at x and never update their models
    needs_gradient = False  # whether `Local.gradient` is filled
    personal_parameters: Sequence[str] = ()  # added to the run's `personal`
    # Whether clients send more than their updates. Overriding `report` says so too.
    sends_more = False
    sums_in_float64 = False  # whether the terms of `report` are summed so, and not like x
    fixed_settings: ClassVar[Mapping[str, Any]] = {}  # those that the method's definition fixes

    @classmethod
    def ignored_settings(cls, values: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return the keys that cannot affect this method, each with the value to run it with."""
        return {}

    def inputs(self, round: Round, clients: np.ndarray) -> Tensors:
        """Return the tensors that `direction` receives as `given` for this stack of clients.

        A tensor with two axes has a row for each client: `(clients, parameters)`. All clients share
        a tensor with fewer axes.
        """
        return {}

    def on_train(self, round: Round, stack: Stack) -> None:
        """Take the clients' local steps."""
        if self.moves:
            stack.train()
        else:
            stack.mean_gradient()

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
