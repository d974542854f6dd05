"""`Algorithm`, which is FedAvg, and the three ways to change it.

1. `train_client`: a client's update as an ordinary PyTorch loop.
2. The step hooks, here and in `Part`. They serve a whole stack of clients at once.
3. `run_round`: the round itself, in the calls of `Round`.

A model is one flat vector, shaped `(parameters,)`. A stack is a group of clients that are trained
together, and its models are shaped `(clients, parameters)`. The sequential engine uses stacks of
one client, so a hook is written once for both engines.

In a paper                             Here
x, the global model                    `round.x`
yᵢ, a client's local model             `client.model`, or a row of `y`
what the server sends to a client      `inputs`, whose result `direction` receives as `given`
the local step, y ← y − η·d            `direction`
what a client sends back, weighted     `report`
the server's pseudo-gradient           `aggregate`, from the reports' sums over the cohort
server state, as SCAFFOLD's c          `state`
client state, as SCAFFOLD's cᵢ         `client.state`, or `memory`

`inputs`, `direction`, `report` and `aggregate` see only the shared parameters.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from fedpipe.training.api.clients import Client, Stack
from fedpipe.training.api.part import Part
from fedpipe.training.api.round import Round

if TYPE_CHECKING:
    from torch import Tensor, nn

Tensors = Mapping[str, "Tensor"]
Predictor = Callable[[Any], "Tensor"]  # from a batch's input to its scores


class Direction(NamedTuple):
    """The direction of a local step, `d + correction`. Only `d` enters the momentum buffer.

    The step is clipped if the norm of `z` exceeds γ/η. By default `z` is `d + correction`. Each
    tensor is shaped `(clients, parameters)`, or `(parameters,)` if all clients share it.
    """

    d: Tensor
    correction: Tensor | None = None
    z: Tensor | None = None


class Move(NamedTuple):
    """One local step as its optimizer gets it: the `Direction`, and how far to go along it."""

    d: Tensor
    correction: Tensor | None
    corrected: Tensor  # their sum
    factor: Tensor | None  # (clients, 1): what `clip` scales the direction by
    lr: Tensor  # zero for a client that has no batches left, and for frozen parameters


@dataclass(frozen=True)
class Local:
    """A stack of clients after their local steps. On an idle rank the stack has no clients."""

    clients: np.ndarray  # (clients,): their ids
    y: Tensor  # (clients, parameters): their local models
    p: Tensor  # (clients,): their averaging weights, which sum to 1 over all the stacks
    steps: Tensor  # (clients,): how many local steps each client took
    gradient: Tensor  # (clients, parameters): mean raw gradients, if the algorithm `needs_gradient`


class Algorithm(Part):
    """FedAvg. Subclass it, and override the hooks that differ, here or in `Part`.

    A round calls `prepare` and then `run_round`. Its `round.train` calls for each stack `on_start`,
    `inputs`, `on_train` or `train_client`, `on_finish`, `on_send` and `report`.
    """

    is_federated = True  # if False, it is a reference in tables, and nothing is sent or attacked
    moves = True  # if False, clients compute gradients at x and never update their models
    needs_gradient = False  # whether `Local.gradient` is filled
    personal_parameters: Sequence[str] = ()  # added to the run's `personal`
    changes_frozen: Sequence[str] = ()  # the frozen parameters that `round.frozen` holds
    # Whether clients send more than their updates. If it says so, a slot that cannot cover them
    # refuses the method before any job, and not in its first round.
    sends_more = False
    rereads_rows = False  # likewise, whether they use their rows besides one pass of local steps
    sums_in_float64 = False  # whether the terms of `report` are summed so, and not like x
    fixed_settings: ClassVar[Mapping[str, Any]] = {}  # those that the method's definition fixes
    # Keys that it does not combine with, each with the reason. `attack` means those on updates.
    refuses: ClassVar[Mapping[str, str]] = {}

    @classmethod
    def ignored_settings(cls, values: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return the keys that cannot affect this method, each with the value to run it with."""
        return {}

    def run_round(self, round: Round) -> None:
        """Do the server's work. It runs identically on every rank."""
        sums = round.train(round.cohort)
        round.step(self.aggregate(round, sums))

    def train_client(self, round: Round, client: Client) -> Tensors | None:
        """Train `client.model`. Any tensors that it returns are sent too, and summed by name.

        Unless it is overridden, `on_train` takes the same steps for many clients at once.
        """
        optimizer = client.optimizer()
        for x, y in client.batches():
            optimizer.zero_grad()
            client.loss(client.model(x), y).backward()
            optimizer.step()
        return None

    def inputs(self, round: Round, clients: np.ndarray) -> Tensors:
        """Return the tensors that `direction` receives as `given` for this stack of clients.

        A tensor with two axes has a row for each client: `(clients, parameters)`. All clients share
        a tensor with fewer axes.
        """
        return {}

    def on_train(self, round: Round, stack: Stack) -> Tensors | None:
        """Take the clients' local steps. Any sums over them that it returns are sent too."""
        if self.moves:
            stack.train()
        else:
            stack.mean_gradient()
        return None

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

    def predictor(self, round: Round, model: nn.Module) -> Predictor:
        """Return what is scored in place of `model`, which is the server's or a client's."""
        return model

    def personal_model(self, round: Round, client: Client) -> Predictor | None:
        """Before a client is scored, change `client.model`, or return another model for it."""
        return None


def because(reason: str, *keys: str) -> dict[str, str]:
    """Return entries for `Algorithm.refuses`."""
    return dict.fromkeys(keys, reason)


SERVER_OPTIMIZER = "server_opt", "server_lr", "server_momentum"
# What needs all of a round's updates to come from one training of the cohort.
ONE_TRAINING = "dp_clip", "buffer", "aggregator", "extra_attackers"


def clip_factor(settings: Any, d: Tensor, z: Tensor | None = None) -> Tensor:
    """Return 1 where ‖z‖ ≤ γ/η, and elsewhere the factor that gives the step η·d the length γ.

    `d` is shaped `(..., parameters)` and the result `(..., 1)`. By default `z` is `d`.
    """
    from torch.linalg import vector_norm

    # A schedule scales γ and η alike, so their ratio is a constant.
    limit = settings.clip / settings.lr
    length = vector_norm(d, dim=-1, keepdim=True)
    trigger = length if z is None else vector_norm(z, dim=-1, keepdim=True)
    return (limit / (length + 1e-10)).masked_fill_(trigger <= limit, 1)
