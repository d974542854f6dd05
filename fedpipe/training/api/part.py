"""The hooks through which a part takes part in a round. One that none overrides never runs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fedpipe.options import Option
from fedpipe.training.api.clients import Batch, Memory, Stack, Step
from fedpipe.training.api.round import Round, Updates

if TYPE_CHECKING:
    from torch import Tensor, nn


class ClientStep(NamedTuple):
    """One local step of one client, whose rows are still to be chosen."""

    client: int
    turn: int  # how often the client has started in this round before
    number: int  # how many steps it has taken in this turn, those of any fork included
    # `(rows, limit, seed)`: the sum of the gradients of some of the client's rows, by position,
    # each first shortened to `limit`. `seed` decides their augmentation and the model's draws.
    clipped_sum: Callable[[np.ndarray, float, int], Tensor]


class Part:
    """The base of all that fills a slot. A round calls the hooks in the order below.

    The server's hooks are `on_setup`, `prepare`, `on_average`, `conclude`, and `on_send` if the
    part `needs_cohort`. They run identically on every rank, and only they may change `state`. The
    other hooks are a client's: they run on the rank that trains the stack, which on an idle rank
    has no clients.

    Keep whatever must outlast a round in `state` (the server's) or in `memory` (each client's),
    because checkpoints hold both, and an interrupted round changes neither.
    """

    needs_cohort = False  # whether `on_send` gets all of a round's updates at once
    feature_layers: Sequence[str] = ()  # the layers whose inputs `Step.features` holds
    # True if `on_evaluate` changes nothing for a client that `memory` does not know.
    evaluates_from_memory = False

    settings: Any  # the run's `Settings`. A type checker cannot see the fields that algorithms add
    state: dict[str, Any]
    memory: Memory

    def submodels(self, model: nn.Module, data: Any) -> Sequence[nn.Module]:
        """Return K modules, of which client i trains number i mod K in place of the whole `model`.

        Each tensor of one is the leading corner of the model's tensor of that name. `data` is a
        batch's input, to try them on.
        """
        return ()

    def on_setup(self, round: Round) -> None:
        """Run once, before any round and before a checkpoint is loaded. `round.number` is 0."""

    def prepare(self, round: Round) -> None:
        """Run at the start of a round, before any client trains."""

    def on_start(self, round: Round, stack: Stack) -> None:
        """Choose where the clients start (`stack.y`), and what their steps get (`stack.given`)."""

    def attacks_in(self, number: int) -> bool:
        """In the slot `attack`, return whether this round has `poison` and anyone `attacking`."""
        return True

    def poison(self, rows: Tensor, data: Any, target: Tensor) -> Batch:
        """In the slot `attack`, return what an attacker's `rows` become, however they are read.

        `rows`, `(batch,)`, are their numbers in the train part. Do not change a tensor in place.
        """
        return data, target

    # On a GPU `poison` and the next four are captured once in a CUDA graph and then replayed, so
    # every value that changes must come through `step`.

    def on_batch(self, step: Step) -> None:
        """Replace `step.data` or `step.target`."""

    def on_scores(self, step: Step, scores: Tensor) -> Tensor:
        """Return the scores that the loss is computed from: `(clients, batch, classes)`."""
        return scores

    def on_loss(self, step: Step, losses: Tensor) -> Tensor:
        """Return the losses to differentiate: `(clients,)`."""
        return losses

    def on_gradient(self, step: Step, g: Tensor) -> Tensor:
        """Return the gradients, before weight decay. `g` is shaped like `step.y`."""
        return g

    def step_gradient(self, round: Round, step: ClientStep) -> Tensor:
        """Return a step's gradient, like a whole model, in place of its batch and step hooks."""
        raise NotImplementedError

    def on_finish(self, round: Round, stack: Stack) -> None:
        """Run after the clients' local steps. Parts finish in the reverse order of their start."""

    def on_send(self, round: Round, updates: Updates) -> None:
        """Change the updates on their way to the server."""

    def on_average(self, round: Round, move: Tensor) -> Tensor:
        """Return what `Round.train` gives as `move`, which is minus the averaged update."""
        return move

    def conclude(self, round: Round, turns: Mapping[int, int]) -> None:
        """Run at the end of every round. `turns` says how often each client has trained in it."""

    def on_evaluate(self, round: Round, stack: Stack) -> None:
        """Choose the models that the clients are scored with. `stack` starts as the server's."""

    def test_metrics(
        self, model: Callable[[Any], Tensor], data: Any, target: Tensor
    ) -> Mapping[str, Tensor]:
        """Return further metrics of the server's `model` on a batch of test rows, each `(batch,)`.

        Their means over the test part are recorded. A row with NaN does not count.
        """
        return {}


def overrides(part: object, base: type, hook: str) -> bool:
    """Return whether `part`, a class or an instance, replaces the method `hook` of `base`."""
    method = getattr(part, hook)
    return getattr(method, "__func__", method) is not getattr(base, hook)


def is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("fedpipe.")


def argument(help: str, default: Any = MISSING) -> Any:
    """Declare one of `<slot>_args` as a field of a part's dataclass, required without a default.

    The field's type says which values it takes.
    """
    required = default is MISSING
    option = Option(None, help, None if required else default, required)
    if isinstance(default, list):
        return field(default_factory=default.copy, kw_only=True, metadata={"option": option})
    return field(default=default, kw_only=True, metadata={"option": option})
