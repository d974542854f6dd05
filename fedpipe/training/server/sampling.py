"""Which clients take part in a round. A draw costs its cohort's size, however many there are."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from fedpipe.data.arguments import client_ids
from fedpipe.errors import FedpipeError, error_context
from fedpipe.randomness import seeded_rng
from fedpipe.store.ragged import Ragged
from fedpipe.training.settings import Settings


def check_sampling(settings: Settings, num_clients: int) -> None:
    block = settings.sampling_param[0] if settings.sampling_param else None
    for key, asked in (
        ("clients_per_round", settings.clients_per_round),
        ("sampling_param", block),
    ):
        if asked and asked > num_clients:
            raise FedpipeError(
                f"`{key}` asks for {asked} clients, and the split has {num_clients}. Lower it."
            )


def fixed_cohorts(given: Iterable[ArrayLike], num_clients: int) -> list[np.ndarray]:
    with error_context("`cohorts`"):
        cohorts = [np.sort(client_ids(cohort, num_clients)) for cohort in given]
        if not cohorts or any(not len(one) or (np.diff(one) == 0).any() for one in cohorts):
            raise FedpipeError("give a list for each round, of one or more different clients.")
    return cohorts


def draw_cohort(settings: Settings, clients: Ragged, round: int) -> np.ndarray:
    """The sorted cohort of a round, counted from 1."""
    first, count = 0, len(clients)
    if settings.sampling_param:
        block, turn = settings.sampling_param
        first = (round - 1) // turn % -(-count // block) * block
        count = min(block, count - first)
    wanted = settings.clients_per_round or count
    if wanted >= count:
        return np.arange(first, first + count)
    # A client's chance is the width of its interval.
    edges = clients.offsets if settings.sampling == "size" else None
    return first + np.sort(
        _distinct(seeded_rng(settings.seed, "cohort", round), count, wanted, edges)
    )


def _distinct(
    rng: np.random.RandomState, count: int, wanted: int, edges: np.ndarray | None
) -> np.ndarray:
    """Draws with replacement and skips repeats, which is to draw without replacement."""
    draws = rng.randint(count if edges is None else edges[-1], size=4 * wanted + 64, dtype=np.int64)
    if edges is not None:
        draws = np.searchsorted(edges, draws, side="right") - 1
    chosen = draws[np.sort(np.unique(draws, return_index=True)[1])][:wanted]
    if len(chosen) == wanted:
        return chosen
    # Repeats abound, so the rest race on exponential clocks (Efraimidis and Spirakis, 2006).
    with np.errstate(divide="ignore"):
        clocks = rng.exponential(size=count) / (1 if edges is None else np.diff(edges))
    clocks[chosen] = -1
    return np.argsort(clocks, kind="stable")[:wanted]
