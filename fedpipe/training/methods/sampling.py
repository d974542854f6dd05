"""Sampling each round's clients. The cost grows with the cohort, not with the population."""

import numpy as np

from fedpipe.randomness import seeded_rng
from fedpipe.store.ragged import Ragged
from fedpipe.training.api.part import Part


class Sampler(Part):
    """Samples `clients_per_round` different clients, each as likely as any other."""

    with_replacement = False  # if True, a client may come several times, and that is its weight

    def sample(self, number: int, rows_by_client: Ragged) -> np.ndarray:
        """Return the cohort of round `number`, counted from 1, as positions in `rows_by_client`.

        `rows_by_client` lists the training rows of each client that may train.
        """
        return self._choose(number, len(rows_by_client))

    def rng(self, number: int) -> np.random.RandomState:
        """Return a new generator that depends only on the run's seed and on the round."""
        return seeded_rng(self.settings.seed, "cohort", number)

    def _choose(self, number: int, count: int) -> np.ndarray:
        size = self.settings.clients_per_round or count
        if size >= count:
            return np.arange(count)
        return np.sort(_sample_without_replacement(self.rng(number), count, size))


class BySize(Sampler):
    """Draws rows with replacement, and takes their clients (Li et al., arXiv:1907.02189)."""

    with_replacement = True

    def sample(self, number: int, rows_by_client: Ragged) -> np.ndarray:
        if not (draws := self.settings.clients_per_round):
            return np.arange(len(rows_by_client))
        rows = self.rng(number).randint(rows_by_client.offsets[-1], size=draws, dtype=np.int64)
        return np.sort(rows_by_client.offsets.searchsorted(rows, side="right") - 1)


class Periodic(Sampler):
    """Blocks of clients take turns, and each round samples within the current block."""

    def sample(self, number: int, rows_by_client: Ragged) -> np.ndarray:
        (block, rounds_per_block), count = self.settings.sampling_param, len(rows_by_client)
        first = (number - 1) // rounds_per_block % -(-count // block) * block
        return first + self._choose(number, min(block, count - first))


class Poisson(Sampler):
    """Each client joins independently, so `clients_per_round` is the cohort's expected size."""

    def sample(self, number: int, rows_by_client: Ragged) -> np.ndarray:
        # A binomial size and a uniform subset of that size have the same distribution as a coin
        # for each client, and cost nothing for the clients that stay out.
        rng, count = self.rng(number), len(rows_by_client)
        size = rng.binomial(count, (self.settings.clients_per_round or count) / count)
        return np.sort(_sample_without_replacement(rng, count, size))


def _sample_without_replacement(rng: np.random.RandomState, count: int, size: int) -> np.ndarray:
    """Return `size` distinct numbers below `count`, by drawing and skipping the repeats."""
    sampled = rng.randint(count, size=4 * size + 64, dtype=np.int64)
    chosen = sampled[np.sort(np.unique(sampled, return_index=True)[1])][:size]
    if len(chosen) == size:
        return chosen
    # Too many draws were repeats. Ranking the others by random keys gives the same distribution.
    keys = rng.exponential(size=count)
    keys[chosen] = -1
    return np.argsort(keys, kind="stable")[:size]
