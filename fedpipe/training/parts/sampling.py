"""Sampling each round's clients. The cost grows with the cohort, not with the population."""

import numpy as np

from fedpipe.randomness import seeded_rng
from fedpipe.store.ragged import Ragged
from fedpipe.training.parts.base import Part


class Sampler(Part):
    """Samples `clients_per_round` different clients, each as likely as any other."""

    def sample(self, number: int, rows_by_client: Ragged) -> np.ndarray:
        """Return the cohort of round `number`, counted from 1, as positions in `rows_by_client`.

        `rows_by_client` lists the training rows of each client that may train.
        """
        return self._choose(number, len(rows_by_client))

    def rng(self, number: int) -> np.random.RandomState:
        """Return a new generator that depends only on the run's seed and on the round."""
        return seeded_rng(self.settings.seed, "cohort", number)

    def _choose(self, number: int, count: int, edges: np.ndarray | None = None) -> np.ndarray:
        size = self.settings.clients_per_round or count
        if size >= count:
            return np.arange(count)
        return np.sort(_sample_without_replacement(self.rng(number), count, size, edges))


class BySize(Sampler):
    """Picks a random row, and takes the client whose offsets enclose that row."""

    def sample(self, number: int, rows_by_client: Ragged) -> np.ndarray:
        return self._choose(number, len(rows_by_client), rows_by_client.offsets)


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
        return np.sort(_sample_without_replacement(rng, count, size, None))


def _sample_without_replacement(
    rng: np.random.RandomState, count: int, size: int, edges: np.ndarray | None
) -> np.ndarray:
    """Return `size` distinct numbers below `count`, by drawing and skipping the repeats."""
    sampled = rng.randint(count if edges is None else edges[-1], size=4 * size + 64, dtype=np.int64)
    if edges is not None:
        sampled = np.searchsorted(edges, sampled, side="right") - 1
    chosen = sampled[np.sort(np.unique(sampled, return_index=True)[1])][:size]
    if len(chosen) == size:
        return chosen
    # Too many draws were repeats. The other clients are ranked by exponential random keys, which
    # gives the same distribution (Efraimidis and Spirakis, 2006).
    with np.errstate(divide="ignore"):
        keys = rng.exponential(size=count) / (1 if edges is None else np.diff(edges))
    keys[chosen] = -1
    return np.argsort(keys, kind="stable")[:size]
