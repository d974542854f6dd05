"""Drawing random proportions, and turning proportions into whole numbers of rows.

The last bit of `exp` and `log` differs between CPUs. A proportion can fall exactly on a fixed
rounding threshold, such as a half, where that bit would decide the result. Every rounding here
therefore uses a random threshold.
"""

import numpy as np
from numpy.typing import ArrayLike

from fedpipe.partition.arrays import group_rows, order_by, positions_in_groups

# Well inside this range of α, proportions are already one-hot, or all equal.
_ALPHA_RANGE = 1e-12, 1e18


def log_gamma(rng: np.random.RandomState, alpha: float, shape: tuple[int, ...]) -> np.ndarray:
    """Return the logarithms of Gamma(α) draws. For small α, the draws would underflow to zero.

    Gamma(α) is distributed as Gamma(α + 1)·U^(1/α) (Marsaglia and Tsang, 2000).
    """
    alpha = float(np.clip(alpha, *_ALPHA_RANGE))
    logs = np.log1p(-rng.random_sample(shape)) / alpha
    logs += np.log(rng.standard_gamma(alpha + 1, shape))
    return logs


def weights_from_logs(logs: np.ndarray, axis: int = -1) -> np.ndarray:
    """Return weights proportional to `exp(logs)`, scaled so that the largest along `axis` is 1."""
    # The floor keeps clear of subnormal numbers, which are slow.
    return np.exp(np.maximum(logs - logs.max(axis, keepdims=True), -300))


def round_shares(weights: np.ndarray, total: ArrayLike, rng: np.random.RandomState) -> np.ndarray:
    """Divide `total` in proportion to `weights`, shape `(..., n)`, into counts of the same shape.

    `total` is a number, or has shape `(...)`. Each count is its exact share rounded up or down, and
    equals the share in expectation, so no position is favoured (systematic sampling).
    """
    totals = np.asarray(total)[..., None]
    edges = np.cumsum(weights, axis=-1, dtype=np.float64)
    edges /= edges[..., -1:].copy()
    edges *= totals
    edges += rng.random_sample(totals.shape)
    return np.diff(np.minimum(edges.astype(np.int64), totals), prepend=0)


def divide_by_claims(
    labels: np.ndarray, claimed: np.ndarray, claimants: np.ndarray, rng: np.random.RandomState
) -> np.ndarray:
    """Divide each label's rows evenly among the claims on that label.

    Claim j says that client `claimants[j]` wants a share of label `claimed[j]`; `claimants` is
    ascending. Returns the client of each row, shape `(rows,)`, or −1 where nobody claims its label.
    """
    count = int(max(labels.max(initial=0), claimed.max())) + 1
    rows, claims = group_rows(labels, count, rng), group_rows(claimed, count)
    label = rows.owners
    phase = (rng.random_sample(count) * claims.sizes).astype(np.int64)
    claim = (positions_in_groups(rows.sizes) * claims.sizes[label] + phase[label]) // rows.sizes[
        label
    ]
    claim += claims.offsets[label]
    is_claimed = claims.sizes[label] > 0
    owners = np.full(len(labels), -1)
    owners[rows.values[is_claimed]] = claimants[claims.values[claim[is_claimed]]]
    return owners


def match_requests(
    requests: np.ndarray, labels: np.ndarray, rng: np.random.RandomState
) -> np.ndarray:
    """Return a different random row for each requested label, shape `(requests,)`.

    Earlier requests are served first. Once a label has run out, requests for that label get the
    leftover rows in label order, so that consecutive requests still share a label. `labels` has
    shape `(rows,)`, and there must be at least as many rows as requests.
    """
    count = int(max(labels.max(), requests.max())) + 1
    rows = group_rows(labels, count, rng)
    demand = np.bincount(requests, minlength=count)
    queue = order_by(requests)
    met = np.minimum(demand, rows.sizes)
    in_time = positions_in_groups(demand) < np.repeat(met, demand)
    taken = positions_in_groups(rows.sizes) < np.repeat(met, rows.sizes)
    matched = np.empty(len(requests), np.int64)
    matched[queue[in_time]] = rows.values[taken]
    late = np.sort(queue[~in_time])
    matched[late] = rows.values[~taken][: len(late)]
    return matched
