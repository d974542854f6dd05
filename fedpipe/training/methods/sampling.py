"""Sampling each round's clients. The cost grows with the cohort, not with the population."""

from dataclasses import dataclass

import numpy as np

from fedpipe.options import Count
from fedpipe.randomness import derive_seed, keyed_bits, seeded_rng
from fedpipe.store.ragged import Ragged
from fedpipe.training.api.part import Part, argument
from fedpipe.training.api.round import Round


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
        return np.sort(_owners_of_rows(self.rng(number), rows_by_client, draws))


@dataclass(eq=False)
class PowerOfChoice(Sampler):
    """Keeps the candidates with the highest loss at x (Cho, Wang and Joshi, arXiv:2010.01243)."""

    candidates: Count | None = argument(
        "Clients drawn by size, and asked for their loss. By default twice `clients_per_round`.",
        None,
    )

    def sample(self, number: int, rows_by_client: Ragged) -> np.ndarray:
        count = len(rows_by_client)
        size = min(count, self.candidates or 2 * self.settings.clients_per_round)
        return np.sort(_sample_without_replacement(self.rng(number), count, size, rows_by_client))

    def prepare(self, round: Round) -> None:
        # Shuffled, so that equal losses favour no client.
        clients = seeded_rng(self.settings.seed, "ties", round.number).permutation(round.cohort)
        losses = np.array(round.ask(lambda client: client.loss_on_rows().item(), clients))
        round.drop(clients[np.argsort(-losses, kind="stable")[self.settings.clients_per_round :]])


class Periodic(Sampler):
    """Blocks of clients take turns, and each round samples within the current block."""

    def sample(self, number: int, rows_by_client: Ragged) -> np.ndarray:
        (block, rounds_per_block), count = self.settings.sampling_param, len(rows_by_client)
        first = (number - 1) // rounds_per_block % -(-count // block) * block
        return first + self._choose(number, min(block, count - first))


class Poisson(Sampler):
    """Each client joins independently, so `clients_per_round` is the cohort's expected size."""

    def sample(self, number: int, rows_by_client: Ragged) -> np.ndarray:
        count = len(rows_by_client)
        rate = (self.settings.clients_per_round or count) / count
        return poisson_subset(self.rng(number), count, rate)


class ClientDropout(Part):
    """Each client of the cohort fails with the probability `client_dropout`, after its download."""

    def prepare(self, round: Round) -> None:
        draws = keyed_bits(derive_seed(self.settings.seed, "dropout", round.number), round.cohort)
        round.drop(round.cohort[draws / 2**64 < self.settings.client_dropout], downloaded=True)


def poisson_subset(rng: np.random.RandomState, count: int, rate: float) -> np.ndarray:
    """Return the numbers below `count` that win a toss with the probability `rate`."""
    # A binomial size and a uniform subset of that size have the same distribution as a coin for
    # each, and cost nothing for those that stay out.
    return np.sort(_sample_without_replacement(rng, count, rng.binomial(count, rate)))


def _owners_of_rows(rng: np.random.RandomState, rows_by_client: Ragged, draws: int) -> np.ndarray:
    rows = rng.randint(rows_by_client.offsets[-1], size=draws, dtype=np.int64)
    return rows_by_client.offsets.searchsorted(rows, side="right") - 1


def _sample_without_replacement(
    rng: np.random.RandomState, count: int, size: int, by_size: Ragged | None = None
) -> np.ndarray:
    """Return `size` distinct numbers below `count`, by drawing and skipping the repeats."""
    if by_size is None:
        sampled = rng.randint(count, size=4 * size + 64, dtype=np.int64)
    else:
        sampled = _owners_of_rows(rng, by_size, 4 * size + 64)
    chosen = sampled[np.sort(np.unique(sampled, return_index=True)[1])][:size]
    if len(chosen) == size:
        return chosen
    # Too many draws were repeats. Ranking the others by random keys gives the same distribution.
    with np.errstate(divide="ignore"):
        keys = rng.exponential(size=count) / (1 if by_size is None else by_size.sizes)
    keys[chosen] = -1
    return np.argsort(keys, kind="stable")[:size]
