"""Training a round's cohort: each rank runs the local steps of the stacks assigned to it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from fedpipe.data.device import to_device
from fedpipe.randomness import derive_seed
from fedpipe.training.algorithms.base import Local, Tensors
from fedpipe.training.batches import MEASURING, TRAINING, ClientBatches
from fedpipe.training.chain import Chain
from fedpipe.training.client.journal import StackEffects, deferring_effects
from fedpipe.training.client.local_steps import LocalTrainer
from fedpipe.training.client.reports import Reporter, Sent
from fedpipe.training.client.stack import Stack
from fedpipe.training.client.state import ClientStore
from fedpipe.training.client.threads import ClientThreads
from fedpipe.training.combinations import refuse_measuring
from fedpipe.training.distributed.balance import assign_stacks
from fedpipe.training.distributed.group import Ranks
from fedpipe.training.distributed.reduce import Reducer
from fedpipe.training.parts.context import Round, Updates, WeightsOf
from fedpipe.training.runtime.rng import generator_states, seed_generators
from fedpipe.training.runtime.signals import Watchdog

T = TypeVar("T")
_CPU = torch.device("cpu")  # the only device on which stacks train in parallel threads


class Group(NamedTuple):
    """Different clients that start from one model."""

    round: Round
    clients: np.ndarray


class StackReport(NamedTuple):
    """What one stack of clients sends to the server."""

    start: tuple[int, int]  # the `number` and `repeat` of the stack's round
    terms: Tensors  # from `Algorithm.report`, so already summed over the stack's clients
    sent: Sent | None  # in place of `terms`, if a part needs the whole cohort's updates
    loss: Tensor  # a scalar: the loss, summed over the rows of all local steps
    num_rows: Tensor  # a scalar: how many rows those were
    buffer_change: Tensor | None  # (buffers,), of its one client. None if no buffer can change
    weight: Tensor | None  # a scalar: that client's weight


@dataclass(eq=False)
class CohortTrainer:
    """Groups clients into stacks, and runs this rank's stacks. All ranks call its methods alike."""

    chain: Chain
    batches: ClientBatches
    threads: ClientThreads
    store: ClientStore
    ranks: Ranks
    watchdog: Watchdog
    _hooks_draw: bool = False  # whether a user's hook has drawn from a global generator

    def __post_init__(self) -> None:
        self.reporter = Reporter(self.chain)

    def train(self, groups: Sequence[Group], now: int, buffers: Tensor) -> Iterator[StackReport]:
        """Train this rank's share of each group's clients. Yield a report for each stack.

        Their updates arrive in round `now`, when the server's model has `buffers`.
        """
        # Planning one client takes nearly as long as planning many, and threads would queue for it.
        round, clients = max(groups, key=lambda group: len(group.clients))
        if len(self.threads.trainers) > 1 and len(clients) > 1 and self.ranks.world_size == 1:
            self.batches.plan_ahead(clients, round.number)
        return self.map_stacks(partial(self._train_stack, now, buffers), groups, TRAINING)

    def measure_gradients(
        self, round: Round, clients: np.ndarray, pooled: bool, weights: WeightsOf | None = None
    ) -> Tensor:
        """Implement `Round.measure`: store gradients at x, and return their sum `(parameters,)`."""

        def measure(stack: Stack, _: LocalTrainer) -> Tensors:
            for on_start in self.chain.on_start:
                on_start(round, stack)
            g = stack.mean_gradient(MEASURING, pooled)[:, : len(round.x)]
            self.chain.algorithm.memory.write(stack.clients, g)
            if weights is None:
                return {"g": g.sum(0)}
            return {"g": _as_tensors_like(g, weights(stack.clients))[0] @ g}

        refuse_measuring(vars(self.chain.settings))
        clients = np.asarray(clients)
        clients = clients[(self.batches.sizes(clients) > 0)]
        clients = clients[~np.isin(clients, round.population.unseen)]
        reducer = Reducer(self.chain.settings.deterministic, like=round.x)
        for terms in self.map_stacks(measure, [Group(round, clients)], MEASURING):
            reducer.add(terms)
        self.store.commit()
        # Each rank has drawn for its own clients.
        self.chain.seed_generators(round.x.device, round.number, "after measuring")
        return reducer.all_reduce(self.ranks)["g"]

    def plan_ahead(self, number: int, cohort: np.ndarray) -> None:
        """Plan the batches of this rank's first stack in round `number`, before that round."""
        for clients in self._stacks_by_rank(cohort)[self.ranks.rank][:1]:
            self.batches.plan_ahead(clients, number)

    def why_graphs_disabled(self) -> str | None:
        """Return why this rank has disabled its CUDA graphs, or None if it has not."""
        reasons = (trainer.why_graphs_disabled for trainer in self.threads.trainers)
        return next(filter(None, reasons), None)

    def map_stacks(
        self,
        function: Callable[[Stack, LocalTrainer], T],
        groups: Sequence[Group],
        purpose: str,
        evaluating: bool = False,
    ) -> Iterator[T]:
        """Yield `function(stack, its trainer)` for this rank's stacks of the clients of `groups`.

        A signal ends this early. While `evaluating` it does not, and the hooks change nothing.
        """
        by_rank: list[list[Group]] = [[] for _ in range(self.ranks.world_size)]
        for index, (round, clients) in enumerate(groups):
            # Shifted for each group, or rank 0 would get every group that has just one client.
            for rank, own in enumerate(self._stacks_by_rank(clients), index):
                by_rank[rank % len(by_rank)] += [Group(round, ids) for ids in own]
        if self.chain.uses_memory and self.ranks.world_size > 1:
            wanted = [[c for _, ids in own for c in ids.tolist()] for own in by_rank]
            self.store.redistribute(wanted)
        # An idle rank runs a stack of no clients, which gives it zeros of the right shapes to sum.
        stacks = by_rank[self.ranks.rank] or [Group(round, clients[:0])]

        def heartbeat() -> bool:
            return self.watchdog.heartbeat() or evaluating

        def run(seeded: bool, trainer: LocalTrainer, group: Group) -> tuple[T, StackEffects]:
            round, ids = group
            if seeded:
                keys = round.number, round.repeat, *ids[:1]
                seed_generators(round.x.device, derive_seed(round.seed, f"hooks: {purpose}", *keys))
            with deferring_effects(ids) as effects:
                return function(Stack(round, ids, trainer, heartbeat), trainer), effects

        for result, effects in self._in_order(run, stacks, heartbeat):
            for effect in () if evaluating else effects.deferred:
                effect()
            yield result

    def _in_order(
        self,
        run: Callable[[bool, LocalTrainer, Group], T],
        stacks: list[Group],
        heartbeat: Callable[[], bool],
    ) -> Iterator[T]:
        """Yield each stack's result. A user's hooks get generators that are seeded for the stack.

        Threads share those generators. So stacks run in parallel only until a hook has drawn from
        one; the unfinished stacks are then run again, one at a time.
        """

        def remaining(done: int) -> Iterator[Group]:
            numbered = enumerate(stacks[done:], done)
            return (stack for _, stack in takewhile(lambda n: not n[0] or heartbeat(), numbered))

        watching, done = bool(self.chain.users_parts), 0
        if not watching or (len(self.threads.trainers) > 1 and not self._hooks_draw):
            before = watching and generator_states(_CPU)
            with closing(self.threads.map(partial(run, False), remaining(0))) as results:
                for result in results:
                    if watching and generator_states(_CPU) != before:
                        self._hooks_draw = True
                        break
                    done += 1
                    yield result
                else:
                    return
        yield from (run(True, self.threads.trainers[0], stack) for stack in remaining(done))

    def _stacks_by_rank(self, clients: np.ndarray) -> list[list[np.ndarray]]:
        """Return each rank's list of stacks. A stack is an array of client ids."""
        by_rank = assign_stacks(
            self.batches.steps(clients),
            self.ranks.world_size,
            len(self.threads.trainers[0].y),
            self.chain.settings.deterministic,
        )
        return [[clients[stack] for stack in stacks] for stacks in by_rank]

    def _train_stack(
        self, now: int, buffers: Tensor, stack: Stack, trainer: LocalTrainer
    ) -> StackReport:
        chain, clients, round = self.chain, stack.clients, stack.round
        shared, staleness = len(round.x), now - round.number
        for on_start in chain.on_start:
            on_start(round, stack)
        stack.given |= chain.algorithm.inputs(round, clients)
        chain.algorithm.on_train(round, stack)
        for on_finish in chain.on_finish:
            on_finish(round, stack)

        weights = round.weights(clients)
        p, steps, rows = _as_tensors_like(round.x, weights, stack.steps, stack.num_rows)
        buffer_change = weight = None
        if len(buffers) and not trainer.engine.stacked:
            # Changes are averaged, not values, so that a constant stays exact, even if infinite.
            new = stack.model(0).buffers if len(clients) else buffers
            buffer_change, weight = (new - buffers).masked_fill_(new == buffers, 0), p.sum()
        start = round.number, round.repeat
        totals = stack.loss.sum(), rows.sum(), buffer_change, weight

        y, gradient = stack.y[:, :shared], stack.gradient[:, :shared]
        if not chain.on_send and not chain.cohort_senders:
            local = Local(clients, y, p, steps, gradient)
            return StackReport(start, self.reporter.of_models(round, local), None, *totals)
        updates = Updates(clients, y - round.x, p, np.full(len(clients), staleness))
        for on_send in chain.on_send:
            on_send(round, updates)
        sent = Sent(updates, steps, gradient)
        if chain.cohort_senders:
            return StackReport(start, {}, sent, *totals)
        return StackReport(start, self.reporter.of_updates(round, sent), None, *totals)


def _as_tensors_like(x: Tensor, *arrays: np.ndarray) -> tuple[Tensor, ...]:
    """Return `arrays`, each `(clients,)`, with the device and dtype of `x`, in a single copy."""
    return to_device(torch.from_numpy(np.stack(arrays)).to(x.dtype), x.device).unbind()
