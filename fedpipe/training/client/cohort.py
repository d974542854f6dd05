"""Training a round's cohort: each rank runs the local steps of the stacks assigned to it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, takewhile
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from fedpipe.data.device import to_device
from fedpipe.data.sampling.round_plan import RoundPlan
from fedpipe.randomness import derive_seed
from fedpipe.training.algorithms.base import Algorithm, Local, Round, Tensors
from fedpipe.training.batches import ClientBatches
from fedpipe.training.client.local_steps import LocalTrainer, StepMode
from fedpipe.training.client.threads import ClientThreads
from fedpipe.training.distributed.balance import assign_stacks
from fedpipe.training.distributed.group import Ranks
from fedpipe.training.distributed.reduce import Reducer
from fedpipe.training.engines.select import EngineChoice
from fedpipe.training.parameters import load_vector, read_buffers
from fedpipe.training.runtime.rng import seed_generators
from fedpipe.training.runtime.signals import Watchdog

T = TypeVar("T")
WeightsOf = Callable[[np.ndarray], np.ndarray]  # from client ids to averaging weights: (clients,)

# The purposes of seeded draws. They differ, so that measured gradients are independent of training.
_TRAINING, _MEASURING = "batches", "gradients"


class RoundStart(NamedTuple):
    """The global model that every client of a round starts from."""

    number: int
    x: Tensor  # (parameters,)
    buffers: Tensor  # (buffers,)


class StackReport(NamedTuple):
    """What one stack of clients sends to the server, already summed over the stack's clients."""

    terms: Tensors  # from `Algorithm.report`
    loss: Tensor  # a scalar: the loss, summed over the rows of all local steps
    num_rows: Tensor  # a scalar: how many rows those were
    buffer_change: Tensor | None  # (buffers,), weighted. None if no buffer can change


@dataclass(eq=False)
class CohortTrainer:
    """Groups clients into stacks, and runs this rank's stacks. All ranks call its methods alike."""

    algorithm: Algorithm
    batches: ClientBatches
    engine_choice: EngineChoice
    threads: ClientThreads
    ranks: Ranks
    watchdog: Watchdog
    # What `plan_ahead` computed, under the key (round, client ids, purpose).
    _next_plan: tuple[tuple[int, bytes, str], RoundPlan] | None = None

    def train(self, start: RoundStart, round: Round, weights: WeightsOf) -> Iterator[StackReport]:
        """Run the local steps of this rank's part of the cohort. Yield a report for each stack."""
        return self._map_stacks(partial(self._train_stack, start, round, weights), round.cohort)

    def measure_gradients(self, start: RoundStart, clients: np.ndarray, pooled: bool) -> Tensor:
        """Implement `Round.measure`: store gradients at x, and return their sum `(parameters,)`."""
        clients = clients[self.batches.sizes(clients) > 0]
        reducer = Reducer(self.algorithm.settings.deterministic, like=start.x)
        for terms in self._map_stacks(partial(self._measure_stack, start, pooled), clients):
            reducer.add(terms)
        self.algorithm.memory.commit()
        return reducer.all_reduce(self.ranks)["g"]

    def plan_ahead(self, number: int, cohort: np.ndarray) -> None:
        """Plan the batches of this rank's first stack in round `number`, before that round."""
        for clients in self._stacks_by_rank(cohort)[self.ranks.rank][:1]:
            plan = self.batches.plan(clients, number, _TRAINING, pooled=False)
            self._next_plan = (number, clients.tobytes(), _TRAINING), plan

    def why_graphs_disabled(self) -> str | None:
        """Return why this rank has disabled its CUDA graphs, or None if it has not."""
        reasons = (trainer.why_graphs_disabled for trainer in self.threads.trainers)
        return next(filter(None, reasons), None)

    def _stacks_by_rank(self, clients: np.ndarray) -> list[list[np.ndarray]]:
        """Return each rank's list of stacks. A stack is an array of client ids."""
        by_rank = assign_stacks(
            self.batches.steps(clients),
            self.ranks.world_size,
            self.engine_choice.stack_size,
            self.algorithm.settings.deterministic,
        )
        return [[clients[stack] for stack in stacks] for stacks in by_rank]

    def _map_stacks(
        self, function: Callable[[LocalTrainer, np.ndarray], T], clients: np.ndarray
    ) -> Iterator[T]:
        """Yield `function(trainer, stack)` for this rank's stacks, stopping early on a signal."""
        by_rank = self._stacks_by_rank(clients)
        if self.algorithm.needs_memory:
            wanted = [np.concatenate([clients[:0], *stacks]).tolist() for stacks in by_rank]
            self.algorithm.memory.redistribute(wanted)
        # An idle rank runs a stack of no clients, which gives it zeros of the right shapes to sum.
        first, *rest = by_rank[self.ranks.rank] or [clients[:0]]
        stacks = chain([first], takewhile(lambda _: self.watchdog.heartbeat(), rest))
        return self.threads.map(function, stacks)

    def _train_stack(
        self,
        start: RoundStart,
        round: Round,
        weights: WeightsOf,
        trainer: LocalTrainer,
        clients: np.ndarray,
    ) -> StackReport:
        algorithm, count = self.algorithm, len(clients)
        mode = StepMode.UPDATE if algorithm.moves else StepMode.SUM_OVER_BATCHES
        trainer.reset(round.x, round.lr, algorithm.inputs(round, clients), count, mode)
        num_steps, num_rows = self._run_steps(trainer, start, clients, _TRAINING, pooled=False)
        p, steps, rows = _as_tensors_like(round.x, weights(clients), num_steps, num_rows)
        gradient = trainer.gradients[:count].div_(steps[:, None])
        terms = algorithm.report(round, Local(clients, trainer.y[:count], p, steps, gradient))
        buffer_change = None
        if not self.engine_choice.stacked and len(old := start.buffers):
            # Changes are averaged, not values, so that a constant stays exact, even if infinite.
            new = read_buffers(trainer.engine.model)
            buffer_change = p.sum() * (new - old).masked_fill_(new == old, 0)
        return StackReport(terms, trainer.loss[:count].sum(), rows.sum(), buffer_change)

    def _measure_stack(
        self, start: RoundStart, pooled: bool, trainer: LocalTrainer, clients: np.ndarray
    ) -> Tensors:
        mode = StepMode.SUM_OVER_ROWS if pooled else StepMode.SUM_OVER_BATCHES
        trainer.reset(start.x, 0, {}, len(clients), mode)
        num_steps, num_rows = self._run_steps(trainer, start, clients, _MEASURING, pooled)
        [counts] = _as_tensors_like(start.x, num_rows if pooled else num_steps)
        gradient = trainer.gradients[: len(clients)].div_(counts[:, None])
        self.algorithm.memory.write(clients, gradient)
        return {"g": gradient.sum(0)}

    def _run_steps(
        self,
        trainer: LocalTrainer,
        start: RoundStart,
        clients: np.ndarray,
        purpose: str,
        pooled: bool,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Run a stack's local steps. Return its counts of steps and of rows, each `(clients,)`."""
        if not len(clients):
            return clients, clients
        if self._next_plan and self._next_plan[0] == (start.number, clients.tobytes(), purpose):
            plan = self._next_plan[1]
        else:
            plan = self.batches.plan(clients, start.number, purpose, pooled)
        if len(start.buffers):
            load_vector(list(trainer.engine.model.buffers()), start.buffers)
        if self.engine_choice.random:
            keys = f"model's draws on {purpose}", start.number, clients[0]
            seed_generators(start.x.device, derive_seed(self.algorithm.settings.seed, *keys))
        trainer.run_local_steps(plan, self.watchdog)
        return plan.steps, (plan.rows >= 0).sum((0, 2))


def _as_tensors_like(x: Tensor, *arrays: np.ndarray) -> tuple[Tensor, ...]:
    """Return `arrays`, each `(clients,)`, with the device and dtype of `x`, in a single copy."""
    return to_device(torch.from_numpy(np.stack(arrays)).to(x.dtype), x.device).unbind()
