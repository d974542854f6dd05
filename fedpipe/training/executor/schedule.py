"""Which clients' updates arrive in each round, and when on the simulated clock.

A client's turn takes its number of local steps, times a factor that is drawn once for the client.
"""

import heapq
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fedpipe.data.arguments import client_ids
from fedpipe.errors import FedpipeError
from fedpipe.randomness import seeded_rng
from fedpipe.store.ragged import Ragged
from fedpipe.training.api.part import is_built_in
from fedpipe.training.executor.batches import ClientBatches
from fedpipe.training.executor.population import SplitPopulation
from fedpipe.training.executor.user_errors import mistake


class Wave(NamedTuple):
    """Different clients that started from one model."""

    started: int  # the round whose x they started from
    repeat: int  # how often they had started from it before
    clients: np.ndarray  # sorted


class Arrivals(NamedTuple):
    waves: list[Wave]  # in the order of their start
    clock: float  # when the last one arrived
    under_way: Collection[int] = ()  # the rounds in which the clients still at work started
    draws: np.ndarray | None = None  # if sampled with replacement: each client, once for each draw


def independent(waves: Sequence[Wave], have_memory: bool) -> Iterator[Sequence[Wave]]:
    """Yield the waves in order, in runs that can train at once: no client needs its last turn."""
    first, seen = 0, set[int]()
    for index, wave in enumerate(waves if have_memory and len(waves) > 1 else ()):
        if not seen.isdisjoint(clients := wave.clients.tolist()):
            yield waves[first:index]
            first, seen = index, set()
        seen.update(clients)
    yield waves[first:]


def positions(waves: Sequence[Wave], start: tuple[int, int], clients: np.ndarray) -> np.ndarray:
    """Return where `clients`, of the wave with this `started` and `repeat`, are in the cohort."""
    index = bisect_left(waves, start, key=lambda wave: wave[:2])
    before = sum(len(wave.clients) for wave in waves[:index])
    return before + waves[index].clients.searchsorted(clients)


class Schedule:
    """Synchronous rounds: the server waits for the slowest client of each cohort."""

    def __init__(
        self,
        sampler: Any,
        population: SplitPopulation,
        batches: ClientBatches,
        cohorts: Sequence[np.ndarray] | None,
    ) -> None:
        self._sampler, self._population, self._batches = sampler, population, batches
        self._settings, self._fixed_cohorts = sampler.settings, cohorts
        self._drawn: dict[int, np.ndarray] = {}  # the samples of rounds that have not begun
        self._slowness: np.ndarray | None = None
        if sigma := self._settings.speed_sigma:
            draws = seeded_rng(self._settings.seed, "speeds").normal(
                size=len(batches.rows_by_client)
            )
            self._slowness = np.exp(sigma * draws)

    @property
    def is_predictable(self) -> bool:
        """Whether `cohort` may be asked for a round that has not begun."""
        return is_built_in(type(self._sampler)) and not self._settings.buffer

    def largest_cohort(self) -> int:
        """Return how many clients are worth making room for in one stack."""
        settings, everyone = self._settings, len(self._population.ids)
        if self._fixed_cohorts:
            return max(map(len, self._fixed_cohorts))
        block = settings.sampling_param[0] if settings.sampling_param else everyone
        size = min(settings.clients_per_round or block, settings.buffer or everyone)
        # Three deviations more than expected, so that a Poisson cohort seldom needs a second stack.
        return min(everyone, size + int(3 * size**0.5)) if settings.sampling == "poisson" else size

    def cohort(self, number: int) -> np.ndarray:
        """Return the round's sampled clients, without those that have no training data."""
        self._drawn[number] = self._sample(number)
        return np.unique(self._drawn[number])

    def _sample(self, number: int) -> np.ndarray:
        if number in self._drawn:
            return self._drawn.pop(number)
        if self._fixed_cohorts:
            cohort = self._fixed_cohorts[number - 1]
        else:
            ids = self._population.ids
            chosen = self._sampler.sample(number, self._population.rows)
            cohort = ids[chosen if is_built_in(type(self._sampler)) else self._checked(chosen)]
        return cohort[self._batches.sizes(cohort) > 0]

    def arrivals(self, number: int, clock: float | None) -> tuple[float, Arrivals]:
        """Return when round `number` begins, which is `clock` if known, and what arrives."""
        if clock is None:  # checkpoints of format version 1 have none
            clock = sum(self._slowest(self._sample(earlier)) for earlier in range(1, number))
        cohort, draws = self._sample(number), None
        if self._sampler.with_replacement and self._settings.clients_per_round:
            cohort, draws = np.unique(cohort), cohort
        return clock, Arrivals([Wave(number, 0, cohort)], clock + self._slowest(cohort), (), draws)

    def time_of(self, turns: Mapping[int, int]) -> float:
        """Return how long a round takes in which each of some clients trains so many times."""
        clients, counts = (np.fromiter(one, np.int64) for one in (turns, turns.values()))
        return float((self._durations(clients) * counts).max(initial=0))

    def _checked(self, chosen: np.ndarray) -> np.ndarray:
        try:
            positions = np.sort(client_ids(chosen, len(self._population.ids)))
            if (np.diff(positions) == 0).any() and not self._sampler.with_replacement:
                raise FedpipeError("one came twice.")
        except FedpipeError as error:
            wanted = "`sampling` must return different positions in `rows_by_client`"
            raise mistake(self._sampler, "sample", f"{wanted}: {error}") from None
        return positions

    def _slowest(self, cohort: np.ndarray) -> float:
        return float(self._durations(cohort).max(initial=0))

    def _durations(self, clients: np.ndarray) -> np.ndarray:
        steps = self._batches.steps(clients)
        return steps * (1.0 if self._slowness is None else self._slowness[clients])


class BufferedSchedule(Schedule):
    """FedBuff's: `clients_per_round` clients are at work, and `buffer` arrivals end a round.

    Nothing here depends on the models, so a resumed run replays the arrivals so far. A client is
    trained only when it arrives, which needs its starting model to be kept but not its update.
    """

    def __init__(self, sampler: Any, population: SplitPopulation, batches: ClientBatches) -> None:
        super().__init__(sampler, population, batches, None)
        self._able = population.ids[population.rows.sizes > 0]
        self._rows: Ragged = self._batches.rows_by_client.take(self._able)
        self._at_once = min(self._settings.clients_per_round or len(self._able), len(self._able))
        self._rng = seeded_rng(self._settings.seed, "replacements")
        self._number, self._clock = 0, 0.0
        self._working: list[tuple[float, int, int, int]] = []  # arrival, client, started, repeat
        self._busy: set[int] = set()
        # Listed only where drawing until an idle client comes up could take long.
        self._idle = set(self._able.tolist()) if 2 * self._at_once > len(self._able) else None

    def arrivals(self, number: int, clock: float | None) -> tuple[float, Arrivals]:
        while self._number < number - 1:
            self._next_round()
        began, by_start = self._clock, self._next_round()
        waves = [Wave(*start, np.sort(by_start[start])) for start in sorted(by_start)]
        return began, Arrivals(waves, self._clock, {started for _, _, started, _ in self._working})

    def _next_round(self) -> dict[tuple[int, int], list[int]]:
        self._number += 1
        starts: Counter[int] = Counter()
        arrived = defaultdict(list)
        for _ in range(self._settings.buffer):
            # Replacements start only after all arrivals of an instant, and the server's steps.
            if not self._working or self._working[0][0] > self._clock:
                clients = self._draw_idle(is_first=not starts)
                ends = (self._clock + self._durations(clients)).tolist()
                for end, client in zip(ends, clients.tolist(), strict=True):
                    heapq.heappush(self._working, (end, client, self._number, starts[client]))
                    starts[client] += 1
            self._clock, client, started, repeat = heapq.heappop(self._working)
            self._busy.remove(client)
            if self._idle is not None:
                self._idle.add(client)
            arrived[started, repeat].append(client)
        return arrived

    def _draw_idle(self, is_first: bool) -> np.ndarray:
        """Return clients for all free places, and mark them as busy."""
        count = self._at_once - len(self._busy)
        # The first draw of a round from all clients is a synchronous round's, so that FedBuff with
        # equal speeds and a full buffer is FedAvg.
        if not self._busy and is_first:
            chosen = self._able[self._sampler.sample(self._number, self._rows)].tolist()
        elif self._idle is not None:
            chosen = self._rng.permutation(sorted(self._idle))[:count].tolist()
        else:
            chosen = []
            while len(chosen) < count:
                client = int(self._able[self._rng.randint(len(self._able))])
                if client not in self._busy:
                    self._busy.add(client)
                    chosen.append(client)
        self._busy.update(chosen)
        if self._idle is not None:
            self._idle.difference_update(chosen)
        return np.array(chosen, np.int64)


def schedule_for(
    sampler: Any,
    population: SplitPopulation,
    batches: ClientBatches,
    cohorts: Sequence[np.ndarray] | None,
) -> Schedule:
    if sampler.settings.buffer:
        return BufferedSchedule(sampler, population, batches)
    return Schedule(sampler, population, batches, cohorts)
