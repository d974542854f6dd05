"""Sampling each round's clients. The cost grows with the cohort, not with the population."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from fedpipe.data.arguments import client_ids
from fedpipe.errors import FedpipeError, error_context
from fedpipe.randomness import seeded_rng
from fedpipe.store.ragged import Ragged
from fedpipe.training.settings import Settings


def check_sampling(settings: Settings, num_clients: int) -> None:
    """Raise an error if the settings ask for more clients than the split has."""
    block = settings.sampling_param[0] if settings.sampling_param else None
    for key, requested in (
        ("clients_per_round", settings.clients_per_round),
        ("sampling_param", block),
    ):
        if requested and requested > num_clients:
            raise FedpipeError(
                f"`{key}` asks for {requested} clients, and the split has {num_clients}. Lower it."
            )


def fixed_cohorts(cohorts: Iterable[ArrayLike], num_clients: int) -> list[np.ndarray]:
    """Check the `cohorts` argument of `run`, and return each round's sorted client ids."""
    with error_context("`cohorts`"):
        arrays = [np.sort(client_ids(cohort, num_clients)) for cohort in cohorts]
        if not arrays or any(not len(ids) or (np.diff(ids) == 0).any() for ids in arrays):
            raise FedpipeError("give a list for each round, of one or more different clients.")
    return arrays


def sample_cohort(settings: Settings, rows_by_client: Ragged, number: int) -> np.ndarray:
    """Return the sorted client ids of round `number`, `(cohort,)`. Rounds count from 1."""
    first, count = 0, len(rows_by_client)
    if settings.sampling_param:
        block, rounds_per_block = settings.sampling_param
        first = (number - 1) // rounds_per_block % -(-count // block) * block
        count = min(block, count - first)
    size = settings.clients_per_round or count
    if size >= count:
        return np.arange(first, first + count)
    # Sampling by size picks a random row, and takes the client whose offsets enclose that row.
    edges = rows_by_client.offsets if settings.sampling == "size" else None
    return first + np.sort(
        _sample_without_replacement(seeded_rng(settings.seed, "cohort", number), count, size, edges)
    )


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
