"""The clients' half of a round: dealt to ranks, trained in stacks, and summed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain, takewhile
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedpipe.data.device import to_device
from fedpipe.data.sampling.round_plan import RoundPlan
from fedpipe.randomness import derive_seed
from fedpipe.training.algorithms.base import Algorithm, Local, Round, Tensors
from fedpipe.training.batches import Batches
from fedpipe.training.client.local_steps import Mode, Stack
from fedpipe.training.client.threads import Workers
from fedpipe.training.distributed.balance import deal
from fedpipe.training.distributed.group import Ranks
from fedpipe.training.distributed.reduce import Sums
from fedpipe.training.engines.select import Choice
from fedpipe.training.parameters import load, read_buffers
from fedpipe.training.runtime.rng import seed_generators
from fedpipe.training.runtime.signals import Watchdog

# Our own sums travel beside the algorithm's, under names that it is unlikely to use.
LOSS, ROWS, BUFFERS, STOPPED, VOTES = "<loss>", "<rows>", "<buffers>", "<stopped>", "<votes>"
UNCAPTURED = "<uncaptured>"  # the ranks that have given up their graphs, in a run that has any

_TRAINING, _MEASURING = "batches", "gradients"


class Start(NamedTuple):
    """Where the clients of a round set out from."""

    number: int
    x: Tensor
    buffers: Tensor


@dataclass(eq=False)
class Clients:
    algorithm: Algorithm
    batches: Batches
    choice: Choice
    workers: Workers
    ranks: Ranks
    pulse: Watchdog
    _planned: tuple[tuple[int, bytes, str], RoundPlan] | None = None

    def train(self, start: Start, round: Round, vote: bool) -> dict[str, Tensor]:
        """The sums of the algorithm's reports over the cohort, and our own."""
        total = self._weights(round.cohort).sum()
        sums = self._sum(start, round.cohort, partial(self._train, start, round, total))
        flags = {STOPPED: bool(self.pulse.signal), VOTES: vote}
        if self.choice.captured:
            flags[UNCAPTURED] = bool(self.why_uncaptured())
        sums.add({name: round.x.new_full((), flag) for name, flag in flags.items()})
        return sums.over(self.ranks)

    def why_uncaptured(self) -> str | None:
        """Why this rank has given up its graphs, if it has."""
        return next(filter(None, (stack.why_uncaptured for stack in self.workers.stacks)), None)

    def measure(self, start: Start, clients: np.ndarray, pooled: bool) -> Tensor:
        """See `Round.measure`."""
        clients = clients[self.batches.sizes(clients) > 0]
        sums = self._sum(start, clients, partial(self._measure, start, pooled))
        self.algorithm.memory.commit()
        return sums.over(self.ranks)["g"]

    def plan_ahead(self, number: int, cohort: np.ndarray) -> None:
        """Plans this rank's first stack of a round, while a GPU is still busy with the last."""
        for clients in self._deal(cohort)[self.ranks.rank][:1]:
            plan = self.batches.plan(clients, number, _TRAINING, pooled=False)
            self._planned = (number, clients.tobytes(), _TRAINING), plan

    def _deal(self, clients: np.ndarray) -> list[list[np.ndarray]]:
        fixed, steps = self.algorithm.settings.deterministic, self.batches.steps(clients)
        shares = deal(steps, self.ranks.size, self.choice.stack_size, fixed)
        return [[clients[stack] for stack in share] for share in shares]

    def _sum(
        self, start: Start, clients: np.ndarray, work: Callable[[Stack, np.ndarray], Tensors]
    ) -> Sums:
        shares = self._deal(clients)
        if self.algorithm.needs_memory:
            lists = [np.concatenate([clients[:0], *share]).tolist() for share in shares]
            self.algorithm.memory.bring(lists)
        sums = Sums(self.algorithm.settings.deterministic, like=start.x)
        # An idle rank reports on a stack of no clients, which gives it zeros of the right shapes.
        first, *rest = shares[self.ranks.rank] or [clients[:0]]
        stacks = chain([first], takewhile(lambda _: self.pulse.beat(), rest))
        for terms in self.workers.map(work, stacks):
            sums.add(terms)
        return sums

    def _train(
        self, start: Start, round: Round, total: float, stack: Stack, clients: np.ndarray
    ) -> Tensors:
        algorithm, count = self.algorithm, len(clients)
        mode = Mode.MOVE if algorithm.moves else Mode.STAY
        stack.begin(round.x, round.lr, algorithm.inputs(round, clients), count, mode)
        batches, rows = self._run(stack, start, clients, _TRAINING, pooled=False)
        p, steps, seen = _beside(round.x, self._weights(clients) / total, batches, rows)
        gradient = stack.gradients[:count].div_(steps[:, None])
        terms = algorithm.report(round, Local(clients, stack.y[:count], p, steps, gradient))
        terms = {**terms, LOSS: stack.loss[:count].sum(), ROWS: seen.sum()}
        if self.choice.stacked or not len(buffers := start.buffers):
            return terms
        # As changes, so that a constant stays exactly what it is, even if it is infinite.
        local = read_buffers(stack.engine.model)
        return {**terms, BUFFERS: p.sum() * (local - buffers).masked_fill_(local == buffers, 0)}

    def _measure(self, start: Start, pooled: bool, stack: Stack, clients: np.ndarray) -> Tensors:
        stack.begin(start.x, 0, {}, len(clients), Mode.POOL if pooled else Mode.STAY)
        batches, rows = self._run(stack, start, clients, _MEASURING, pooled)
        [counts] = _beside(start.x, rows if pooled else batches)
        gradient = stack.gradients[: len(clients)].div_(counts[:, None])
        self.algorithm.memory.write(clients, gradient)
        return {"g": gradient.sum(0)}

    def _run(
        self,
        stack: Stack,
        start: Start,
        clients: np.ndarray,
        purpose: str,
        pooled: bool,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Takes the stack's steps, and returns how many batches and rows each client saw."""
        if not len(clients):
            return clients, clients
        if self._planned and self._planned[0] == (start.number, clients.tobytes(), purpose):
            plan = self._planned[1]
        else:
            plan = self.batches.plan(clients, start.number, purpose, pooled)
        if len(start.buffers):
            load(list(stack.engine.model.buffers()), start.buffers)
        if self.choice.random:
            keys = f"model's draws on {purpose}", start.number, clients[0]
            seed_generators(start.x.device, derive_seed(self.algorithm.settings.seed, *keys))
        stack.train(plan, self.pulse)
        return plan.steps, (plan.rows >= 0).sum((0, 2))

    def _weights(self, clients: np.ndarray) -> np.ndarray:
        by_rows = self.algorithm.settings.weighting == "samples"
        return self.batches.sizes(clients) if by_rows else np.ones(len(clients))


def _beside(x: Tensor, *columns: np.ndarray) -> tuple[Tensor, ...]:
    """`columns` on the device of `x` and in its type, by one copy."""
    return to_device(torch.from_numpy(np.stack(columns)).to(x.dtype), x.device).unbind()
