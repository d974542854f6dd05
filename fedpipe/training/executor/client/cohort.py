"""Dividing clients into stacks, and running the stacks that are assigned to this rank."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from fedpipe.randomness import derive_seed
from fedpipe.training.executor.batches import TRAINING, ClientBatches
from fedpipe.training.executor.chain import Chain
from fedpipe.training.executor.client.local_steps import LocalTrainer
from fedpipe.training.executor.client.round_view import RoundView
from fedpipe.training.executor.client.stack import LiveStack
from fedpipe.training.executor.client.state import ClientStore
from fedpipe.training.executor.client.threads import ClientThreads
from fedpipe.training.executor.distributed.balance import assign_stacks
from fedpipe.training.executor.distributed.group import Ranks
from fedpipe.training.executor.engines.select import EngineChoice
from fedpipe.training.executor.journal import StackEffects, deferring_effects
from fedpipe.training.executor.signals import Watchdog
from fedpipe.training.executor.user_errors import mistake
from fedpipe.training.models.generators import generator_states, seed_generators
from fedpipe.training.settings.combinations import Way

T = TypeVar("T")
_CPU = torch.device("cpu")  # the only device on which stacks train in parallel threads
_WATCHED_ROUNDS, _WATCHED_CALLS = 2, 8


class Group(NamedTuple):
    """Different clients that start from one model."""

    round: RoundView
    clients: np.ndarray


@dataclass(eq=False)
class CohortTrainer:
    """All ranks call its methods alike."""

    chain: Chain
    batches: ClientBatches
    threads: ClientThreads
    choice: EngineChoice
    store: ClientStore
    ranks: Ranks
    watchdog: Watchdog
    _hooks_draw: bool = False  # whether a user's hook has drawn from a global generator
    _has_trained: bool = False
    _calls: tuple[int, int] = 0, 0  # the latest round, and its calls of `map_stacks`
    _last_stacks: tuple[Any, Sequence[list[np.ndarray]]] = None, ()  # as cohorts often repeat

    @property
    def uses_memory(self) -> bool:
        """Whether clients may keep anything. A built-in part that does so does it in every turn."""
        may_keep = bool(self.chain.users_parts) or self.chain.has_own_loop
        return may_keep or self.store.is_touched or not self._has_trained

    def plan_together(self, groups: Sequence[Group]) -> None:
        """Plan the largest group's batches at once, as one client takes nearly as long as many."""
        round, clients = max(groups, key=lambda group: len(group.clients))
        if self.choice.stack_size == 1 < len(clients) and not round.repeat:
            if self.batches.is_planned(round.number, clients):
                return
            if self.ranks.world_size > 1:
                own = self._stacks_by_rank(clients, round.number)[self.ranks.rank]
                clients = np.concatenate([clients[:0], *own])
            self.batches.plan_ahead({round.number: clients})

    def plan_ahead(self, number: int, cohort: np.ndarray) -> None:
        """Plan the batches of this rank's first stack in round `number`, before that round."""
        for clients in self._stacks_by_rank(cohort, number)[self.ranks.rank][:1]:
            self.batches.plan_ahead({number: clients})

    def why_graphs_disabled(self) -> str | None:
        """Return why this rank has disabled its CUDA graphs, or None if it has not."""
        reasons = (trainer.why_graphs_disabled for trainer in self.threads.trainers)
        return next(filter(None, reasons), None)

    def note_disabled_graphs(self, number: int) -> None:
        """Note in `choice` which rank disabled its CUDA graphs, and why."""
        reasons = self.ranks.run_on_all(self.why_graphs_disabled)
        rank, reason = next((rank, reason) for rank, reason in enumerate(reasons) if reason)
        where = f" on rank {rank}" if self.ranks.world_size > 1 else ""
        self.choice = self.choice.without_graphs(reason, f"{where} from round {number}")

    def map_stacks(
        self,
        function: Callable[[LiveStack], T],
        groups: Sequence[Group],
        purpose: str,
        evaluating: bool = False,
    ) -> Iterator[T]:
        """Yield `function(stack)` for this rank's stacks of the clients of `groups`.

        A signal ends this early. While `evaluating` it does not, and the hooks may only log.
        """
        by_rank: list[list[Group]] = [[] for _ in range(self.ranks.world_size)]
        for index, (round, clients) in enumerate(groups):
            # Shifted for each group, or rank 0 would get every group that has just one client.
            for rank, own in enumerate(self._stacks_by_rank(clients, round.number), index):
                by_rank[rank % len(by_rank)] += [Group(round, ids) for ids in own]
        if self.ranks.world_size > 1 and self.uses_memory:
            wanted = [[c for _, ids in own for c in ids.tolist()] for own in by_rank]
            self.store.redistribute(wanted)
        # An idle rank runs a stack of no clients, which gives it zeros of the right shapes to sum.
        stacks = by_rank[self.ranks.rank] or [Group(round, clients[:0])]

        nested = self._looks_into_state(max(group.round.number for group in groups))
        seed, stamps = self.chain.settings.seed, self.chain.state_stamps(nested)

        def heartbeat() -> bool:
            return self.watchdog.heartbeat() or evaluating

        def run(seeded: bool, trainer: LocalTrainer, group: Group) -> tuple[T, StackEffects]:
            round, ids = group
            if seeded:
                keys = round.number, round.repeat, *ids[:1]
                seed_generators(round.x.device, derive_seed(seed, f"hooks: {purpose}", *keys))
            with deferring_effects(ids) as effects:
                return function(LiveStack(round, ids, trainer, heartbeat)), effects

        for result, effects in self._in_order(run, stacks, heartbeat):
            for effect in effects.logs if evaluating else effects.deferred + effects.logs:
                effect()
            yield result
        self._has_trained |= purpose == TRAINING and not self.watchdog.signal
        after = self.chain.state_stamps(nested)
        for part, then, now in zip(self.chain.users_parts, stamps, after, strict=True):
            if then != now:
                raise mistake(
                    part,
                    "",
                    "a client's hook changed `state`, so the result would depend on the ranks and "
                    "the engine. Use `client.state` or `memory`, or send the values to the server.",
                )

    def _looks_into_state(self, number: int) -> bool:
        """Look ever more rarely in a round, which may have a call and a value for each client."""
        calls = self._calls[1] + 1 if self._calls[0] == number else 1
        self._calls = number, calls
        return calls <= _WATCHED_CALLS or calls.bit_count() == 1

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

    def _stacks_by_rank(self, clients: np.ndarray, number: int) -> list[list[np.ndarray]]:
        """Return each rank's list of stacks. A stack is an array of client ids."""
        size, chain = self.choice.stack_size, self.chain
        # In a stack of all clients, one that reads another's `memory` would go unnoticed.
        is_watched = chain.names_memory or (number <= _WATCHED_ROUNDS and chain.users_parts)
        if is_watched and Way.MEMORY in chain.ruled_out:
            size = max(1, min(size, -(-len(clients) // 2)))
        if (key := (size, clients.tobytes())) != self._last_stacks[0]:
            steps, exact = self.batches.steps(clients), chain.settings.deterministic
            by_rank = assign_stacks(steps, self.ranks.world_size, size, exact)
            self._last_stacks = key, by_rank
        return [[clients[stack] for stack in stacks] for stacks in self._last_stacks[1]]
