"""Label skew from Dirichlet draws (Yurochkin et al. 2019; Hsu et al. 2019; NIID-Bench)."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from fedpipe.options import Option, Options
from fedpipe.partition.arrays import even_sizes, group_rows, to_codes
from fedpipe.partition.clients import Clients
from fedpipe.partition.method import (
    ALPHA,
    Method,
    SkewParameter,
    check_arguments,
    check_pair_limit,
    require_key,
)
from fedpipe.partition.min_size import check_enough_rows, top_up_rows
from fedpipe.partition.proportions import log_gamma, match_requests, round_shares, weights_from_logs
from fedpipe.randomness import seeded_rng

OPTIONS: Options = {
    "alpha": ALPHA,
    "sizes": Option(
        Literal["free", "capped", "equal"],
        "Whether the client sizes of `dirichlet` are free, capped, or all equal.",
        "free",
    ),
}

# Below this α every client has a single label already, and fitting would only take longer.
_SMALLEST_EQUAL_ALPHA = 1e-6
_TEMPERATURE_FACTOR = 4
_SINKHORN_ITERATIONS = 16


@check_arguments(OPTIONS)
def dirichlet(
    labels: ArrayLike,
    clients: int,
    alpha: float,
    *,
    sizes: str = "free",
    seed: int = 0,
    min_size: int = 1,
) -> Clients:
    """Return clients with Dirichlet label skew. A smaller `alpha` gives more skew.

    With `sizes="free"`, each label's shares over the clients are Dir(α). `capped` is the same, but
    a client that has reached the mean size gets no share of later labels. With `equal`, sizes
    differ by at most one, and each client's label distribution is Dir(α, …, α), adjusted to the
    number of rows that each label has.
    """
    codes = to_codes(labels)
    check_enough_rows(len(codes), clients, min_size)
    check_pair_limit(clients, int(codes.max()) + 1)
    rng = seeded_rng(seed, "dirichlet")
    if sizes == "equal":
        owners = _equal_owners(codes, clients, max(alpha, _SMALLEST_EQUAL_ALPHA), rng)
    else:
        owners = _owners_by_label(codes, clients, alpha, sizes == "capped", seed)
    return top_up_rows(group_rows(owners, clients, rng), codes, min_size, rng)


def _owners_by_label(
    labels: np.ndarray, clients: int, alpha: float, capped: bool, seed: int
) -> np.ndarray:
    """Return the client of each row, shape `(rows,)`, for the sizes `free` and `capped`."""
    owners = np.empty(len(labels), np.int64)
    sizes = np.zeros(clients, np.int64)
    receivers = np.arange(clients)
    for label, rows in enumerate(group_rows(labels, 0, seeded_rng(seed, "dirichlet rows"))):
        # A generator per label keeps the split nearly continuous in α, for `target_hellinger`.
        logs = log_gamma(seeded_rng(seed, "dirichlet shares", label), alpha, (clients,))
        if capped:
            receivers = np.flatnonzero(sizes * clients < len(labels))
        rounding = seeded_rng(seed, "dirichlet rounding", label)
        counts = round_shares(weights_from_logs(logs[receivers]), len(rows), rounding)
        owners[rows] = np.repeat(receivers, counts)
        sizes[receivers] += counts
    return owners


def _equal_owners(
    labels: np.ndarray, clients: int, alpha: float, rng: np.random.RandomState
) -> np.ndarray:
    """Return the client of each row, shape `(rows,)`, for the sizes `equal`."""
    label_counts = np.bincount(labels)
    sizes = even_sizes(len(labels), clients)
    # Rounding leaves a few requests unmet, always the last, so clients queue in random order.
    queue = rng.permutation(clients)
    weights = _fit_label_weights(
        log_gamma(rng, alpha, (len(label_counts), clients)), sizes, label_counts, alpha
    )
    counts = round_shares(weights.T, sizes, rng).ravel()
    nonzero = np.flatnonzero(counts)
    requests = np.repeat(nonzero % len(label_counts), counts[nonzero])
    owners = np.empty(len(labels), np.int64)
    owners[match_requests(requests, labels, rng)] = np.repeat(queue, sizes)
    return owners


def _fit_label_weights(
    logs: np.ndarray, sizes: np.ndarray, label_counts: np.ndarray, alpha: float
) -> np.ndarray:
    """Return the `(labels, clients)` weights nearest to `exp(logs)` that use up `label_counts`.

    Serving clients one by one would leave the last client with whatever remains, whereas Sinkhorn's
    scaling treats all clients alike. The scaling converges slowly when the logarithms spread as
    widely as 1/α, so it starts at a high temperature and cools in steps (Schmitzer,
    arXiv:1610.06519).
    """
    temperatures = [1.0]
    while temperatures[-1] * alpha < 1:
        temperatures.append(temperatures[-1] * _TEMPERATURE_FACTOR)
    for temperature in reversed(temperatures):
        weights = weights_from_logs(logs / temperature, axis=0)
        scale = np.ones(len(label_counts))
        for _ in range(_SINKHORN_ITERATIONS):
            # Not `@`: the order in which BLAS adds depends on the number of threads.
            per_weight = sizes / np.einsum("kc,k->c", weights, scale)
            scale = label_counts / np.einsum("kc,c->k", weights, per_weight)
        logs += temperature * np.log(scale)[:, None]
    return weights_from_logs(logs, axis=0)


def _resolve(settings: Mapping[str, Any]) -> dict[str, Any]:
    require_key(settings, "clients")
    if "target_hellinger" not in settings:
        require_key(settings, "alpha", ", such as 0.5, or `target_hellinger`")
    return dict(settings)


METHOD = Method(
    dirichlet,
    OPTIONS,
    skew_parameter=SkewParameter("alpha", lambda level: 10 ** (5 - 11 * level), slope=3.5),
    resolve=_resolve,
    needs_labels=lambda settings: True,
)
