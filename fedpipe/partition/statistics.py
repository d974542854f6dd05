"""Measures of skew: how much the clients' label distributions and sizes differ."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fedpipe.errors import FedpipeError
from fedpipe.partition.arrays import count_labels, downcast, to_codes
from fedpipe.randomness import seeded_rng
from fedpipe.store.ragged import Ragged

# The IID values are averaged over as many shuffles as fit in both totals, and at least one.
_IID_CLIENTS = 500
_IID_ROWS = 1_000_000
# Coarse enough to hide the last bits, in which CPUs differ.
_DIGITS = 6


def skew(labels: ArrayLike, clients: Ragged | Sequence[Sequence[int]]) -> dict[str, float]:
    """Return measures of the label skew and the size skew of `clients`, by name.

    A distance compares a client's label distribution with that of all clients' rows together. It
    lies in 0..1, and is averaged over the clients that have rows. `iid_*` is the distance after
    shuffling the same rows among clients of the same sizes.
    """
    client_rows = clients if isinstance(clients, Ragged) else Ragged.from_lists(clients)
    if len(client_rows.values) == 0:
        raise FedpipeError("no client has any rows, so there is no skew to measure.")
    owners, sizes = client_rows.owners, client_rows.sizes
    codes = downcast(to_codes(labels))[client_rows.values]
    hellinger, jensen_shannon, labels_per_client = _mean_measures(owners, codes, sizes)
    shuffles = max(1, min(_IID_CLIENTS // len(client_rows), _IID_ROWS // len(codes)))
    iid = np.mean([_mean_measures(owners, one, sizes) for one in _shuffled(codes, shuffles)], 0)
    measures = {
        "hellinger": hellinger,
        "jensen_shannon": jensen_shannon,
        "iid_hellinger": iid[0],
        "iid_jensen_shannon": iid[1],
        "labels_per_client": labels_per_client,
    }
    return _rounded(measures) | size_skew(sizes)


def _shuffled(codes: np.ndarray, times: int) -> Iterable[np.ndarray]:
    if times == 1:  # the rows may be too many to keep an order of
        return [seeded_rng(0, "iid skew").permutation(codes)]
    return (codes[order] for order in _orders(len(codes), times))


@lru_cache(maxsize=1)
def _orders(rows: int, times: int) -> list[np.ndarray]:
    """Cached, as a sweep's splits all shuffle the same number of rows."""
    rng = seeded_rng(0, "iid skew")
    return [rng.permutation(rows) for _ in range(times)]


def size_skew(sizes: np.ndarray) -> dict[str, float]:
    """Return the measures of `skew` that need only the sizes, shape `(clients,)`."""
    measures = {
        "size_gini": _gini(sizes),
        "size_min": sizes.min(),
        "size_median": np.median(sizes),
        "size_max": sizes.max(),
    }
    return _rounded(measures)


def rotation_skew(degrees: np.ndarray) -> dict[str, float]:
    """Return the mean, over the clients, of the angle between a client's images and another's.

    `degrees`, shape `(clients,)`, has evenly spaced values. An angle is the short way round.
    """
    angles, counts = np.unique(degrees, return_counts=True)
    gaps = 180 - np.abs(180 - angles[1:] % 360)
    pairs = np.arange(len(gaps), 0, -1)  # how many pairs of clients are each gap apart
    if counts.max() > 1:
        pairs = np.correlate(counts, counts, "full")[len(counts) :]
    return _rounded({"rotation_gap": (gaps * pairs).sum() / max(math.comb(len(degrees), 2), 1)})


def _rounded(measures: Mapping[str, Any]) -> dict[str, float]:
    return {name: round(value.item(), _DIGITS) for name, value in measures.items()}


def mean_hellinger(labels: np.ndarray, client_rows: Ragged) -> float:
    """Return `skew(...)["hellinger"]` without computing the rest. `labels` must be integers."""
    codes, sizes = downcast(labels)[client_rows.values], client_rows.sizes
    distances = _hellinger(*_label_shares(client_rows.owners, codes, sizes), len(sizes))
    return round(distances[sizes > 0].mean().item(), _DIGITS)


def _label_shares(
    owners: np.ndarray, labels: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each label of each client, return the client and the label's local and overall shares."""
    table = count_labels(owners, labels)
    overall = np.bincount(table.label, table.rows) / len(labels)
    return table.owner, table.rows / sizes[table.owner], overall[table.label]


def _hellinger(owner: np.ndarray, local: np.ndarray, overall: np.ndarray, count: int) -> np.ndarray:
    """Return each client's Hellinger distance, shape `(count,)`, from `_label_shares`."""
    return np.sqrt(np.maximum(1 - np.bincount(owner, np.sqrt(local * overall), count), 0))


def _mean_measures(owners: np.ndarray, labels: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the mean Hellinger distance, Jensen-Shannon distance and number of labels."""
    owner, local, overall = _label_shares(owners, labels, sizes)
    middle = (local + overall) / 2
    # A label that the client lacks adds half its overall share. The overall shares add up to 1, so
    # `divergence` starts from 1, and `terms` subtracts the shares of the client's own labels.
    terms = local * np.log2(local / middle) + overall * (np.log2(overall / middle) - 1)
    divergence = (1 + np.bincount(owner, terms, len(sizes))) / 2
    per_client = (
        _hellinger(owner, local, overall, len(sizes)),
        np.sqrt(np.maximum(divergence, 0)),
        np.bincount(owner, minlength=len(sizes)),
    )
    return np.array([values[sizes > 0].mean() for values in per_client])


def _gini(sizes: np.ndarray) -> np.floating:
    """Return the Gini coefficient: 0 for equal sizes, near 1 where one client has every row."""
    count = len(sizes)
    return (np.sort(sizes) * np.arange(1 - count, count, 2)).sum() / (count * sizes.sum())
