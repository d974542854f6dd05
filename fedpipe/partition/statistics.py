"""One scale for skew: how far clients' label mixes are from the mix of all their rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fedpipe.errors import FedpipeError
from fedpipe.partition.arrays import cells, encode, narrow
from fedpipe.randomness import seeded_rng
from fedpipe.store.ragged import Ragged

# The IID values are means over shuffles, until either budget is spent.
_IID_CLIENTS = 500
_IID_ROWS = 1_000_000
# Coarse enough to hide the last bits, in which CPUs differ.
_DIGITS = 6


def skew(labels: ArrayLike, clients: Ragged | Sequence[Sequence[int]]) -> dict[str, float]:
    """What a split achieved. Distances are on 0..1, and are means over clients that have rows.

    `iid_*` is what shuffling the same rows among clients of the same sizes gives.
    """
    held = clients if isinstance(clients, Ragged) else Ragged.from_lists(clients)
    if len(held.values) == 0:
        raise FedpipeError("no client has any rows, so there is no skew to measure.")
    owners, codes, sizes = held.owners, narrow(encode(labels))[held.values], held.sizes
    hellinger, jensen_shannon, labels_per_client = _measure(owners, codes, sizes)
    rng = seeded_rng(0, "iid skew")
    shuffles = max(1, min(_IID_CLIENTS // len(held), _IID_ROWS // len(codes)))
    iid = np.mean([_measure(owners, rng.permutation(codes), sizes) for _ in range(shuffles)], 0)
    measures = {
        "hellinger": hellinger,
        "jensen_shannon": jensen_shannon,
        "iid_hellinger": iid[0],
        "iid_jensen_shannon": iid[1],
        "labels_per_client": labels_per_client,
    }
    return _rounded(measures) | size_skew(sizes)


def size_skew(sizes: np.ndarray) -> dict[str, float]:
    """The part of `skew` that needs no labels."""
    measures = {
        "size_gini": _gini(sizes),
        "size_min": sizes.min(),
        "size_median": np.median(sizes),
        "size_max": sizes.max(),
    }
    return _rounded(measures)


def _rounded(measures: Mapping[str, Any]) -> dict[str, float]:
    return {name: round(value.item(), _DIGITS) for name, value in measures.items()}


def mean_hellinger(labels: np.ndarray, held: Ragged) -> float:
    """`skew(...)["hellinger"]` alone, for integer labels."""
    mixes = _mixes(held.owners, narrow(labels)[held.values], held.sizes)
    return round(_hellinger(*mixes, len(held))[held.sizes > 0].mean().item(), _DIGITS)


def _mixes(
    owners: np.ndarray, labels: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each label that a client has: the client, the label's share there, and overall."""
    table = cells(owners, labels)
    whole = np.bincount(table.label, table.rows) / len(labels)
    return table.owner, table.rows / sizes[table.owner], whole[table.label]


def _hellinger(owner: np.ndarray, own: np.ndarray, whole: np.ndarray, count: int) -> np.ndarray:
    return np.sqrt(np.maximum(1 - np.bincount(owner, np.sqrt(own * whole), count), 0))


def _measure(owners: np.ndarray, labels: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    owner, own, whole = _mixes(owners, labels, sizes)
    middle = (own + whole) / 2
    # A label that the client lacks adds half its overall share: hence the 1, less those it has.
    terms = own * np.log2(own / middle) + whole * (np.log2(whole / middle) - 1)
    divergence = (1 + np.bincount(owner, terms, len(sizes))) / 2
    per_client = (
        _hellinger(owner, own, whole, len(sizes)),
        np.sqrt(np.maximum(divergence, 0)),
        np.bincount(owner, minlength=len(sizes)),
    )
    return np.array([values[sizes > 0].mean() for values in per_client])


def _gini(sizes: np.ndarray) -> np.floating:
    """0 for equal sizes; near 1 where one client has everything."""
    count = len(sizes)
    return (np.sort(sizes) * np.arange(1 - count, count, 2)).sum() / (count * sizes.sum())
