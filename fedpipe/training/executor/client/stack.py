"""The models of a stack of clients in one round, and the ways to train them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import repeat
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from fedpipe.data.device import to_device
from fedpipe.data.sampling.round_plan import RoundPlan
from fedpipe.randomness import derive_seed
from fedpipe.training.api.clients import Memory, Outputs, Stack
from fedpipe.training.api.round import Model
from fedpipe.training.executor.batches import FINE_TUNING, TRAINING
from fedpipe.training.executor.client.local_steps import LocalTrainer, Phase, StepMode
from fedpipe.training.executor.client.own_steps import own_steps
from fedpipe.training.executor.client.round_view import RoundView
from fedpipe.training.executor.long_texts import gather_in_pieces
from fedpipe.training.models.generators import seed_generators
from fedpipe.training.models.parameters import load_vector, read_buffers
from fedpipe.training.settings.combinations import Way

_BATCHES_AT_ONCE = 4  # without gradients, so many still fit the cache


class LiveStack(Stack):
    def __init__(
        self,
        round: RoundView,
        clients: np.ndarray,
        trainer: LocalTrainer,
        heartbeat: Callable[[], bool],
        copy_of: "LiveStack | None" = None,
    ) -> None:
        self.clients, self.round, self.trainer = clients, round, trainer
        self.heartbeat, self._is_fork = heartbeat, copy_of is not None
        self.given: dict[str, Tensor] = dict(copy_of.given) if copy_of else {}
        self._buffers: Tensor | None = None
        self._planned: dict[tuple[str, int | None], tuple[RoundPlan, Any]] = {}
        if copy_of:
            self._y, self.buffers = copy_of.y.clone(), copy_of.buffers
        else:
            self._y = trainer.y[: len(clients)].copy_(round.model.parameters)
            if round.starts_of:
                self.y = round.starts_of(clients)
        # Totals of all calls of `train` and `mean_gradient`, each `(clients,)`.
        self.loss = self._y.new_zeros(len(clients))
        self.steps, self.num_rows = np.zeros((2, len(clients)), np.int64)
        self.gradient = self._y[:, :0]  # the mean of the last call that summed gradients

    @property
    def y(self) -> Tensor:
        return self._y

    @y.setter
    def y(self, models: Tensor) -> None:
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
    def unchanged_buffers(self) -> Tensor | None:
        """The server's, if no hook has asked for the clients' own."""
        return self.round.model.buffers if self._buffers is None else None

    @property
    def parameters(self) -> dict[str, Tensor]:
        return self.round.layout.by_name(self._y)

    @property
    def mean_loss(self) -> Tensor:
        self.trainer.chain.allow(Way.ROWS, "`stack.mean_loss`")
        return self.loss / to_device(self.num_rows, self._y.device)

    @cached_property
    def label_counts(self) -> Tensor:  # type: ignore[override]
        counts = torch.from_numpy(self.round.population.label_counts(self.clients))
        return to_device(counts.to(self._y.dtype), self._y.device)

    def train(
        self,
        epochs: int | None = None,
        only: str | Sequence[str] | None = None,
        purpose: str = TRAINING,
        hooks: bool = True,
    ) -> None:
        if self._holds_submodel:
            with self.narrowed() as own:
                return own.train(epochs, only, purpose, hooks)
        trainer = self.trainer
        if not hooks and purpose != FINE_TUNING:
            self.round.run.guards.without_step_hooks("`stack.train(hooks=False)`")
        names = None if only is None else self.round.layout.select(only)
        sums = hooks and not self._is_fork and trainer.chain.algorithm.needs_gradient
        if names != ():
            self._run(Phase(StepMode.UPDATE, sums, names, hooks), epochs, purpose, pooled=False)

    def mean_gradient(self, purpose: str = TRAINING, pooled: bool = False) -> Tensor:
        mode = StepMode.SUM_OVER_ROWS if pooled else StepMode.SUM_OVER_BATCHES
        with self.narrowed() as own:
            own._run(Phase(mode, sums_gradients=True), None, purpose, pooled)
        return self.gradient

    @torch.no_grad()
    def outputs(self, index: int, x: Tensor | None = None) -> Iterator[tuple[Outputs, Tensor]]:
        run, trainer, model = self.round.run, self.trainer, self.model(index)
        run.guards.without_step_hooks("evaluating a client's training rows")
        if x is not None:
            model = self.round.view(model=model).with_x(x, "the weights to evaluate")
        if self._holds_submodel:
            number = self.clients[index] % len(run.submodels)
            trainer, model = trainer.of_submodels[number], run.submodels[number].of(model)
        rows, engine = run.batches.rows_by_client[self.clients[index]], trainer.evaluate(model)
        size = run.batches.batch_size * (1 if run.objective.ROW_AXIS else _BATCHES_AT_ONCE)
        try:
            # Of equal sizes, as a batch norm without running statistics cannot take one row.
            for some in np.array_split(rows, -(-len(rows) // size)):
                data, target = gather_in_pieces(run.batches.gather, some)
                yield engine.outputs(data), target
        finally:
            engine.train()

    def loss_on_rows(self, index: int, x: Tensor | None = None) -> Tensor:
        objective, total = self.round.run.objective, self._y.new_zeros(())
        for (scores, _), target in self.outputs(index, x):
            total.add_(objective.batch_loss(scores, target), alpha=target.shape[objective.ROW_AXIS])
        return total / self.round.population.sizes(self.clients[index : index + 1]).item()

    @property
    def _holds_submodel(self) -> bool:
        return bool(self.round.run.submodels and len(self.clients))

    @contextmanager
    def narrowed(self) -> Iterator["LiveStack"]:
        """Yield this stack with just the one of `submodels` that its one client holds."""
        if not self._holds_submodel:
            yield self
            return
        number = self.clients[0] % len(submodels := self.round.run.submodels)
        held, trainer = submodels[number], self.trainer.of_submodels[number]
        own = LiveStack(self.round.narrowed(held), self.clients, trainer, self.heartbeat)
        own.y[0], own.buffers[0] = held.of(self.model(0))
        own.loss, own.steps, own.num_rows = self.loss, self.steps, self.num_rows
        places, buffers = held.places
        columns = {(len(self.round.x),): places[: held.layout.shared], self._y.shape[1:]: places}
        cut = {
            k: t[..., columns[t.shape[-1:]]]
            for k, t in self.given.items()
            if t.shape[-1:] in columns
        }
        own.given = self.given | cut
        yield own
        self._y.index_copy_(1, places, own.y)
        self.buffers.index_copy_(1, buffers, own.buffers)
        self.steps, self.num_rows = own.steps, own.num_rows
        self.given |= {name: tensor for name, tensor in own.given.items() if name not in cut}
        if own.gradient.numel():
            self.gradient = torch.zeros_like(self._y).index_copy_(1, places, own.gradient)

    def fork(self) -> Self:
        return type(self)(self.round, self.clients, self.trainer, self.heartbeat, copy_of=self)

    def keep(self, memory: Memory) -> None:
        memory.write(self.clients, self._y)
        if len(self.round.model.buffers):
            memory["buffers"].write(self.clients, self.buffers)

    def recall(self, memory: Memory, default: Stack | None = None) -> Self:
        y, buffers = self.round.first if default is None else (default.y, default.buffers)
        self.y = memory.read(self.clients, y)
        if len(self.round.model.buffers):
            self.buffers = memory["buffers"].read(self.clients, buffers)
        return self

    def model(self, index: int) -> Model:
        """Return one client's model, as views."""
        own = self.round.model.buffers if self._buffers is None else self._buffers[index]
        return Model(self._y[index], own)

    def plan(
        self, clients: np.ndarray, purpose: str, pooled: bool, epochs: int | None
    ) -> RoundPlan:
        """Return the batches of some of its clients, and seed what the model draws on them."""
        round = self.round
        purpose = f"{purpose}, repeat {round.repeat}" if round.repeat else purpose
        self.seed_model(f"model's draws on {purpose}", round.number, clients[0])
        return self.trainer.batches.plan(clients, round.number, purpose, pooled, epochs)

    def seed_model(self, purpose: str, *keys: int) -> None:
        """Make what the model draws next, as for dropout, independent of all that ran before."""
        if self.trainer.model_is_random:
            seed = derive_seed(self.round.run.settings.seed, purpose, *keys)
            seed_generators(self._y.device, seed)

    def batches_of(self, index: int, purpose: str, epochs: int | None) -> Iterable[Any]:
        """Return one client's batches, each as `(number of rows, data, target)`."""
        batches = self.trainer.batches
        if (purpose, epochs) not in self._planned:
            plan = self.plan(self.clients, purpose, False, epochs)
            self._planned[purpose, epochs] = plan, batches.all_at_once(plan)
        plan, gathered = self._planned[purpose, epochs]
        if gathered:
            return zip(repeat(gathered[1].shape[2]), *(t[:, index].unbind() for t in gathered))
        own = slice(plan.steps[index]), slice(index, index + 1)
        plan = RoundPlan(plan.rows[own], plan.draws[own], plan.steps[own[1]])
        return batches.single_client_batches(plan, whole=True)

    def _run(self, phase: Phase, epochs: int | None, purpose: str, pooled: bool) -> None:
        trainer, round, count = self.trainer, self.round, len(self.clients)
        if not count:
            self.gradient = torch.zeros_like(self._y) if phase.sums_gradients else self.gradient
            return
        if pooled:
            trainer.chain.allow(Way.ROWS, "a `pooled` gradient")
        plan, gradients = None, None
        if trainer.chain.step_gradient and phase.hooks and not pooled:
            plan, gradients = own_steps(round, self.clients, trainer, epochs, self.heartbeat)
        plan = plan or self.plan(self.clients, purpose, pooled, epochs)
        # A model whose buffers change is never stacked.
        own_buffers = len(round.model.buffers) and not trainer.engine.stacked
        if own_buffers:
            load_vector(list(trainer.engine.model.buffers()), self.model(0).buffers)
        elif len(round.model.buffers):
            trainer.hold_buffers(round.model.buffers)

        # The steps run at one address, which a fork borrows from the stack that it came from.
        if self._is_fork:
            _swap(self._y, trainer.y[:count])
        arguments = phase, round.lr, self.given, self.heartbeat
        self.given |= trainer.run_local_steps(plan, *arguments, gradients)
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
