"""The models of a stack of clients in one round, and the ways to train them."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fedpipe.data.device import to_device
from fedpipe.randomness import derive_seed
from fedpipe.training.batches import TRAINING
from fedpipe.training.client.local_steps import LocalTrainer, Phase, StepMode
from fedpipe.training.client.state import ClientMemory
from fedpipe.training.parameters import load_vector, read_buffers
from fedpipe.training.parts.context import Model, Round
from fedpipe.training.runtime.rng import seed_generators


class Stack:
    """Clients that train together. Each starts as the server's model.

    - `clients`, `(clients,)`: their ids
    - `y`, `(clients, all parameters)`: their models, with the shared parameters first
    - `buffers`, `(clients, buffers)`: their running statistics, in float64
    - `given`: tensors for the step hooks and for `direction`. One with two or more axes has a row
      for each client, and the hooks may change it. All clients share one with fewer

    A stack's memory serves the next stack too, so copy what must last, as `memory.write` does.
    """

    def __init__(
        self,
        round: Round,
        clients: np.ndarray,
        trainer: LocalTrainer,
        heartbeat: Callable[[], bool],
        copy_of: "Stack | None" = None,
    ) -> None:
        self.clients, self.round, self._trainer = clients, round, trainer
        self._heartbeat, self._is_fork = heartbeat, copy_of is not None
        self.given: dict[str, Tensor] = dict(copy_of.given) if copy_of else {}
        self._buffers: Tensor | None = None
        if copy_of:
            self._y, self.buffers = copy_of.y.clone(), copy_of.buffers
        else:
            self._y = trainer.y[: len(clients)].copy_(round.model.parameters)
        # Totals of all calls of `train` and `mean_gradient`, each `(clients,)`.
        self.loss = self._y.new_zeros(len(clients))
        self.steps = self.num_rows = np.zeros(len(clients), np.int64)
        self.gradient = self._y[:, :0]  # the mean of the last call that summed gradients

    @property
    def y(self) -> Tensor:
        return self._y

    @y.setter
    def y(self, models: Tensor) -> None:
        """Assign whole models or, with a tensor as wide as x, their shared parameters."""
        is_shared = models.shape[-1:] == self.round.x.shape
        (self._y[:, : len(self.round.x)] if is_shared else self._y).copy_(models.detach())

    @property
    def buffers(self) -> Tensor:
        if self._buffers is None:
            self._buffers = self.round.model.buffers.repeat(len(self.clients), 1)
        return self._buffers

    @buffers.setter
    def buffers(self, values: Tensor) -> None:
        self.buffers.copy_(values)

    @property
    def parameters(self) -> dict[str, Tensor]:
        """Views of `y` by name, each shaped `(clients, *shape)`."""
        return self.round.layout.by_name(self._y)

    @property
    def mean_loss(self) -> Tensor:
        """Each client's mean loss over the rows of its steps so far: `(clients,)`."""
        return self.loss / to_device(self.num_rows, self._y.device)

    @cached_property
    def label_counts(self) -> Tensor:
        """How many training rows each client has of each class: `(clients, classes)`, like `y`."""
        counts = torch.from_numpy(self.round.population.label_counts(self.clients))
        return to_device(counts.to(self._y.dtype), self._y.device)

    def train(
        self,
        epochs: int | None = None,
        only: str | Sequence[str] | None = None,
        purpose: str = TRAINING,
        hooks: bool = True,
    ) -> None:
        """Take the run's local steps, or make `epochs` passes, with a fresh optimizer.

        `only` names the parameters that train, as for `Layout.select`. The others escape decay and
        momentum too. Calls with one `purpose` get the same batches. Without `hooks`, the steps are
        FedAvg's.
        """
        trainer = self._trainer
        names = None if only is None else self.round.layout.select(only)
        sums = hooks and not self._is_fork and trainer.chain.algorithm.needs_gradient
        if names != ():
            self._run(Phase(StepMode.UPDATE, sums, names, hooks), epochs, purpose, pooled=False)

    def mean_gradient(self, purpose: str = TRAINING, pooled: bool = False) -> Tensor:
        """Return the mean gradient of the run's local batches, without taking a step.

        It is shaped like `y`, and has no weight decay. If `pooled`, no row comes twice and all
        rows have equal weight.
        """
        mode = StepMode.SUM_OVER_ROWS if pooled else StepMode.SUM_OVER_BATCHES
        self._run(Phase(mode, sums_gradients=True), None, purpose, pooled)
        return self.gradient

    def fork(self) -> "Stack":
        """Return a copy to train or to keep beside this stack. The server never sees it."""
        return Stack(self.round, self.clients, self._trainer, self._heartbeat, copy_of=self)

    def keep(self, memory: ClientMemory) -> None:
        """Write each client's whole model to `memory`."""
        memory.write(self.clients, self._y)
        if len(self.round.model.buffers):
            memory["buffers"].write(self.clients, self.buffers)

    def recall(self, memory: ClientMemory, default: "Stack | None" = None) -> Self:
        """Take the models that `keep` wrote. A new client gets `default`'s, or the run's first."""
        y, buffers = self.round.first if default is None else (default.y, default.buffers)
        self.y = memory.read(self.clients, y)
        if len(self.round.model.buffers):
            self.buffers = memory["buffers"].read(self.clients, buffers)
        return self

    def model(self, index: int) -> Model:
        """Return one client's model, as views."""
        own = self.round.model.buffers if self._buffers is None else self._buffers[index]
        return Model(self._y[index], own)

    def _run(self, phase: Phase, epochs: int | None, purpose: str, pooled: bool) -> None:
        trainer, round, count = self._trainer, self.round, len(self.clients)
        if not count:
            self.gradient = torch.zeros_like(self._y) if phase.sums_gradients else self.gradient
            return
        purpose = f"{purpose}, repeat {round.repeat}" if round.repeat else purpose
        plan = trainer.batches.plan(self.clients, round.number, purpose, pooled, epochs)
        # A model whose buffers change is never stacked.
        own_buffers = len(round.model.buffers) and not trainer.engine.stacked
        if len(round.model.buffers):
            buffers = self.model(0).buffers if own_buffers else round.model.buffers
            load_vector(list(trainer.engine.model.buffers()), buffers)
        if trainer.model_is_random:
            keys = f"model's draws on {purpose}", round.number, self.clients[0]
            seed_generators(self._y.device, derive_seed(round.seed, *keys))

        # The steps run at one address, which a fork borrows from the stack that it came from.
        if self._is_fork:
            _swap(self._y, trainer.y[:count])
        self.given |= trainer.run_local_steps(plan, phase, round.lr, self.given, self._heartbeat)
        if self._is_fork:
            _swap(self._y, trainer.y[:count])

        if own_buffers:
            self._buffers = read_buffers(trainer.engine.model)[None]
        num_rows = (plan.rows >= 0).sum((0, 2))
        self.loss += trainer.loss[:count]
        self.steps, self.num_rows = self.steps + plan.steps, self.num_rows + num_rows
        if phase.sums_gradients:
            counts = torch.from_numpy(num_rows if pooled else plan.steps).to(self._y.dtype)
            self.gradient = trainer.gradients[:count] / to_device(counts, self._y.device)[:, None]


def _swap(one: Tensor, other: Tensor) -> None:
    held = one.clone()
    one.copy_(other)
    other.copy_(held)
