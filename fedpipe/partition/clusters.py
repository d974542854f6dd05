"""k-means on the rows' features or pixels, for `skew_by: clusters:K`."""

import math

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.randomness import seeded_rng

# The centres are fitted on a sample of at most this many rows and numbers.
_SAMPLE_ROWS, _SAMPLE_NUMBERS = 20_000, 1 << 23
_BLOCK_NUMBERS = 1 << 22
_STARTS, _MAX_STEPS = 3, 50
# A squared distance below this share of the squared norm is only rounding: the rows are equal.
_ROUNDING = 1e-12


def fit_centres(rows: np.ndarray, count: int) -> np.ndarray:
    """Return `count` centres of `rows`, `(count, numbers)`, with the largest cluster's first.

    The draws ignore the split's seed: like labels, the clusters belong to the data.
    """
    rng = seeded_rng(0, "clusters")
    size = max(min(_SAMPLE_ROWS, _SAMPLE_NUMBERS // rows[0].size), 10 * count)
    sample = rows[np.sort(rng.permutation(len(rows))[:size])]
    sample = sample.reshape(len(sample), -1).astype(np.float64)
    middle = sample.mean(0)  # removed, so that a large common offset costs no digits
    sample -= middle
    fits = (_refined(sample, _first_centres(sample, count, rng)) for _ in range(_STARTS))
    centres = min(fits, key=lambda fit: _remoteness(sample, fit).min(1).sum())
    sizes = np.bincount(_remoteness(sample, centres).argmin(1), minlength=count)
    return centres[np.argsort(-sizes, kind="stable")] + middle


def nearest(rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return the number of each row's nearest centre, shape `(rows,)`."""
    middle = centres.mean(0)
    found, step = np.empty(len(rows), np.int64), max(1, _BLOCK_NUMBERS // max(centres.shape))
    for start in range(0, len(rows), step):
        block = rows[start : start + step].reshape(-1, len(middle)) - middle
        found[start : start + step] = _remoteness(block, centres - middle).argmin(1)
    return found


def _remoteness(rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return the squared distances `(rows, centres)`, less each row's own squared norm."""
    return np.square(centres).sum(1) - rows @ (2 * centres.T)


def _first_centres(sample: np.ndarray, count: int, rng: np.random.RandomState) -> np.ndarray:
    """Draw rows by greedy k-means++: the best of a few that are far from the centres so far."""
    norms = np.square(sample).sum(1, keepdims=True)

    def distances_to(rows: np.ndarray) -> np.ndarray:
        found = norms + _remoteness(sample, sample[rows])
        return np.where(found > _ROUNDING * norms, found, 0)

    chosen = [rng.randint(len(sample))]
    distances = distances_to(np.array(chosen))[:, 0]
    while len(chosen) < count:
        if not distances.any():
            raise FedpipeError(
                f"`skew_by` asks for {count:,} clusters, and only {len(chosen):,} different rows "
                "were found. Ask for fewer."
            )
        drawn = rng.choice(len(sample), 2 + int(math.log(count)), p=distances / distances.sum())
        tried = np.minimum(distances[:, None], distances_to(drawn))
        best = tried.sum(0).argmin()
        distances = tried[:, best]
        chosen.append(drawn[best])
    return sample[chosen]


def _refined(sample: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Take Lloyd's steps until no row changes its cluster. An empty cluster keeps its centre."""
    members = np.full(len(sample), -1)
    for _ in range(_MAX_STEPS):
        previous, members = members, _remoteness(sample, centres).argmin(1)
        if (members == previous).all():
            break
        filled, sizes = np.unique(members, return_counts=True)
        centres[filled] = (filled[:, None] == members).astype(float) @ sample / sizes[:, None]
    return centres
