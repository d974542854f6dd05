"""`long_tail` and `label_noise`, which thin out and corrupt the classes of the training rows."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.partition.arrays import positions_in_groups
from fedpipe.randomness import seeded_rng
from fedpipe.store.ragged import Ragged
from fedpipe.store.split import LabelNoise


def beyond_tail(labels: np.ndarray, taken: np.ndarray, ratio: float, seed: int) -> np.ndarray:
    """Return the rows to leave out, of those not `taken`, for Cui et al.'s exponential tail."""
    shuffled = seeded_rng(seed, "long tail").permutation(np.flatnonzero(~taken))
    counts = np.bincount(labels[shuffled], minlength=labels.max() + 1)
    last, largest = max(len(counts) - 1, 1), int(counts.max())
    by_class = Ragged.from_sizes(shuffled[np.argsort(labels[shuffled], kind="stable")], counts)
    # The margin keeps a whole number whole, however a machine rounds the power.
    kept = (max(1, math.floor(largest * ratio ** (-k / last) + 1e-6)) for k in range(len(counts)))
    return np.concatenate([rows[count:] for rows, count in zip(by_class, kept, strict=True)])


def noisy_labels(
    labels: np.ndarray, classes: int, clients: Ragged, settings: Mapping[str, Any]
) -> LabelNoise:
    """Give a share of each noisy client's rows another class, all others being equally likely."""
    share, of_clients = settings["label_noise"], settings.get("noisy_clients", 1)
    rng = seeded_rng(settings["seed"], "label noise")
    # Drawn alike for all shares, so that in a sweep more noise changes the same rows and others.
    is_noisy = rng.permutation(len(clients)) < round(of_clients * len(clients))
    shuffled = clients.values[np.lexsort((rng.random(len(clients.values)), clients.owners))]
    shifts = rng.randint(1, classes, len(labels))
    # Rounding carries over from client to client, or tiny ones would all get no noise.
    counts = np.diff(np.floor(share * clients.offsets + 0.5)) * is_noisy
    places = positions_in_groups(clients.sizes)
    if not len(rows := np.sort(shuffled[places < counts[clients.owners]])):
        raise FedpipeError(
            f"`label_noise` {share:g} on `noisy_clients` {of_clients:g} of {len(clients):,} "
            "clients rounds to no row. Raise one of them."
        )
    return LabelNoise(rows, (labels[rows] + shifts[rows]) % classes)
