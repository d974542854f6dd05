"""Label skew from Dirichlet draws (Yurochkin et al. 2019; Hsu et al. 2019; NIID-Bench)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fedpipe.options import Choice, Option, Options
from fedpipe.partition.arrays import encode, even_sizes, group_rows
from fedpipe.partition.clients import Clients
from fedpipe.partition.method import ALPHA, Dial, Method, always, check_pairs, checked, require
from fedpipe.partition.min_size import check_room, mend_rows
from fedpipe.partition.proportions import from_logs, grant_wishes, log_gamma, round_shares
from fedpipe.randomness import seeded_rng

OPTIONS: Options = {
    "alpha": ALPHA,
    "sizes": Option(
        Choice("free", "capped", "equal"), "What `dirichlet` does about client sizes.", "free"
    ),
}

# Below this every mix is a single label already, and fitting would only take longer.
_SMALLEST_EQUAL_ALPHA = 1e-6
_COOLING = 4
_SWEEPS = 16


@checked(OPTIONS)
def dirichlet(
    labels: ArrayLike,
    clients: int,
    alpha: float,
    *,
    sizes: str = "free",
    seed: int = 0,
    min_size: int = 1,
) -> Clients:
    """Label mixes that are the more skewed the smaller `alpha` is.

    `free`: each label's shares over the clients are Dir(α). `capped`: the same, but a client
    that holds its n/N rows gets no share of later labels. `equal`: sizes differ by at most one,
    and each client's mix is Dir(α, …, α), fitted to the rows that there are.
    """
    codes = encode(labels)
    check_room(len(codes), clients, min_size)
    check_pairs(clients, int(codes.max()) + 1)
    rng = seeded_rng(seed, "dirichlet")
    if sizes == "equal":
        owners = _equal_owners(codes, clients, max(alpha, _SMALLEST_EQUAL_ALPHA), rng)
    else:
        owners = _owners_by_label(codes, clients, alpha, sizes == "capped", seed)
    return mend_rows(group_rows(owners, clients, rng), codes, min_size, rng)


def _owners_by_label(
    labels: np.ndarray, clients: int, alpha: float, capped: bool, seed: int
) -> np.ndarray:
    owners = np.empty(len(labels), np.int64)
    held = np.zeros(clients, np.int64)
    takers = np.arange(clients)
    for label, rows in enumerate(group_rows(labels, 0, seeded_rng(seed, "dirichlet rows"))):
        # A stream for each label keeps the split nearly continuous in α, for `target_hellinger`.
        logs = log_gamma(seeded_rng(seed, "dirichlet shares", label), alpha, (clients,))
        if capped:
            takers = np.flatnonzero(held * clients < len(labels))
        rounding = seeded_rng(seed, "dirichlet rounding", label)
        counts = round_shares(from_logs(logs[takers]), len(rows), rounding)
        owners[rows] = np.repeat(takers, counts)
        held[takers] += counts
    return owners


def _equal_owners(
    labels: np.ndarray, clients: int, alpha: float, rng: np.random.RandomState
) -> np.ndarray:
    supply = np.bincount(labels)
    sizes = even_sizes(len(labels), clients)
    # The few wishes that rounding leaves unmet are the last ones, so the order must be random.
    queue = rng.permutation(clients)
    mixes = _fit(log_gamma(rng, alpha, (len(supply), clients)), sizes, supply, alpha)
    counts = round_shares(mixes.T, sizes, rng).ravel()
    cells = np.flatnonzero(counts)
    wishes = np.repeat(cells % len(supply), counts[cells])
    owners = np.empty(len(labels), np.int64)
    owners[grant_wishes(wishes, labels, rng)] = np.repeat(queue, sizes)
    return owners


def _fit(logs: np.ndarray, sizes: np.ndarray, supply: np.ndarray, alpha: float) -> np.ndarray:
    """The label-by-client weights nearest to exp(logs) that use up each label's `supply`.

    Serving clients one by one would leave the last with whatever remains. Sinkhorn's scaling
    treats all alike. It crawls when the logarithms spread as widely as 1/α, so it starts on
    flattened weights and sharpens them in steps (Schmitzer, arXiv:1610.06519).
    """
    temperatures = [1.0]
    while temperatures[-1] * alpha < 1:
        temperatures.append(temperatures[-1] * _COOLING)
    for temperature in reversed(temperatures):
        weights = from_logs(logs / temperature, axis=0)
        scale = np.ones(len(supply))
        for _ in range(_SWEEPS):
            # Not `@`: the order in which BLAS adds depends on the number of threads.
            per_weight = sizes / np.einsum("kc,k->c", weights, scale)
            scale = supply / np.einsum("kc,c->k", weights, per_weight)
        logs += temperature * np.log(scale)[:, None]
    return from_logs(logs, axis=0)


def _settle(settings: Mapping[str, Any]) -> dict[str, Any]:
    require(settings, "clients")
    if "target_hellinger" not in settings:
        require(settings, "alpha", ", such as 0.5, or `target_hellinger`")
    return dict(settings)


METHOD = Method(
    dirichlet,
    OPTIONS,
    dial=Dial("alpha", lambda turn: 10 ** (5 - 11 * turn), slope=3.5),
    settle=_settle,
    needs_labels=always,
)
