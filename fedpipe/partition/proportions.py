"""Random shares, and ways of turning shares into whole rows.

The last bit of `exp` and `log` differs between CPUs. Every rounding here therefore has a random
threshold, which no share can sit on by construction, as it can on a half or a whole.
"""

import numpy as np
from numpy.typing import ArrayLike

from fedpipe.partition.arrays import group_rows, order_by, places

# Shares are already all-or-nothing, or all equal, well inside this range.
_ALPHA_RANGE = 1e-12, 1e18


def log_gamma(rng: np.random.RandomState, alpha: float, shape: tuple[int, ...]) -> np.ndarray:
    """Logarithms of Gamma(α) draws, which underflow to zero themselves when α is small.

    Gamma(α) is distributed as Gamma(α + 1)·U^(1/α) (Marsaglia and Tsang, 2000).
    """
    alpha = float(np.clip(alpha, *_ALPHA_RANGE))
    logs = np.log1p(-rng.random_sample(shape)) / alpha
    logs += np.log(rng.standard_gamma(alpha + 1, shape))
    return logs


def from_logs(logs: np.ndarray, axis: int = -1) -> np.ndarray:
    """Weights in the proportions exp(logs), of which the largest is 1."""
    # The floor keeps clear of subnormal numbers, which are slow.
    return np.exp(np.maximum(logs - logs.max(axis, keepdims=True), -300))


def round_shares(weights: np.ndarray, total: ArrayLike, rng: np.random.RandomState) -> np.ndarray:
    """Counts that add up to `total` along the last axis, each its share rounded up or down.

    A count's expectation is its share, so no position is favoured (systematic sampling).
    """
    totals = np.asarray(total)[..., None]
    edges = np.cumsum(weights, axis=-1, dtype=np.float64)
    edges /= edges[..., -1:].copy()
    edges *= totals
    edges += rng.random_sample(totals.shape)
    return np.diff(np.minimum(edges.astype(np.int64), totals), prepend=0)


def deal_by_claims(
    labels: np.ndarray, claimed: np.ndarray, claimants: np.ndarray, rng: np.random.RandomState
) -> np.ndarray:
    """An owner for each row: a label's rows are divided evenly among the claims on that label.

    Claim j is that of client `claimants[j]`, in ascending order, on label `claimed[j]`. Rows of a
    label without claims get −1.
    """
    count = int(max(labels.max(initial=0), claimed.max())) + 1
    rows, claims = group_rows(labels, count, rng), group_rows(claimed, count)
    label = rows.owners
    phase = (rng.random_sample(count) * claims.sizes).astype(np.int64)
    claim = (places(rows.sizes) * claims.sizes[label] + phase[label]) // rows.sizes[label]
    claim += claims.offsets[label]
    dealt = claims.sizes[label] > 0
    owners = np.full(len(labels), -1)
    owners[rows.values[dealt]] = claimants[claims.values[claim[dealt]]]
    return owners


def grant_wishes(wishes: np.ndarray, labels: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """A random row of its own for each wish for a label, earlier wishes first.

    Wishes that come too late get the rows that are left, in label order, so that neighbouring
    wishes still get one label. There must be at least as many rows as wishes.
    """
    count = int(max(labels.max(), wishes.max())) + 1
    rows = group_rows(labels, count, rng)
    demand = np.bincount(wishes, minlength=count)
    queue = order_by(wishes)
    met = np.minimum(demand, rows.sizes)
    in_time = places(demand) < np.repeat(met, demand)
    taken = places(rows.sizes) < np.repeat(met, rows.sizes)
    granted = np.empty(len(wishes), np.int64)
    granted[queue[in_time]] = rows.values[taken]
    late = np.sort(queue[~in_time])
    granted[late] = rows.values[~taken][: len(late)]
    return granted
