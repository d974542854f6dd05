"""Quantity skew: clients that differ in size only."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import AfterValidator, Field

from fedpipe.errors import FedpipeError
from fedpipe.options import Option, Options, one_of
from fedpipe.partition.arrays import to_codes
from fedpipe.partition.clients import Clients
from fedpipe.partition.method import ALPHA, Method, check_arguments
from fedpipe.partition.min_size import check_enough_rows, top_up_sizes
from fedpipe.partition.proportions import log_gamma, round_shares, weights_from_logs
from fedpipe.randomness import seeded_rng
from fedpipe.store.ragged import Ragged

# The logarithm of the weight of client number 1, 2, ...; Flower Datasets has the same three.
_LOG_WEIGHTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "linear": np.log,
    "square": lambda number: 2 * np.log(number),
    "exponential": np.positive,
}
# Lets thirds be typed as 0.33.
_SHARE_TOLERANCE = 0.02


def _rows_or_share(size: float) -> float:
    return int(size) if size.is_integer() else size


_Size = Annotated[float, Field(gt=0, lt=2**32), AfterValidator(_rows_or_share)]


OPTIONS: Options = {
    "alpha": ALPHA,
    "client_sizes": Option(
        one_of([*_LOG_WEIGHTS, "lognormal"]) | list[_Size],
        "A distribution of sizes; or each client's number of rows; or shares that add up to 1.",
    ),
    "size_sigma": Option(
        Annotated[float, Field(ge=0, le=100)],
        "The standard deviation of log sizes under `lognormal`.",
        1.0,
    ),
}


@check_arguments(OPTIONS)
def quantity(
    labels: ArrayLike,
    clients: int | None = None,
    alpha: float | None = None,
    *,
    client_sizes: str | Sequence[float] | None = None,
    size_sigma: float = 1.0,
    seed: int = 0,
    min_size: int = 1,
) -> Clients:
    """Give each client random rows, in amounts drawn from Dir(`alpha`) or set by `client_sizes`.

    `client_sizes` is `linear`, `square`, `exponential` or `lognormal`; or a list of shares that add
    up to 1; or a list of numbers of rows, which need not use every row.
    """
    rows = len(to_codes(labels))
    clients = _count_clients(clients, alpha, client_sizes)
    check_enough_rows(rows, clients, min_size)
    rng = seeded_rng(seed, "quantity")
    if alpha is not None:
        sizes = round_shares(weights_from_logs(log_gamma(rng, alpha, (clients,))), rows, rng)
    elif client_sizes == "lognormal":
        logs = size_sigma * rng.standard_normal(clients)
        sizes = round_shares(weights_from_logs(logs), rows, rng)
    elif isinstance(client_sizes, str):
        logs = _LOG_WEIGHTS[client_sizes](np.arange(1.0, clients + 1))
        sizes = np.sort(round_shares(weights_from_logs(logs), rows, rng))
    elif (listed := np.array(client_sizes)).dtype.kind == "f":
        sizes = round_shares(listed, rows, rng)
    elif listed.sum() > rows:
        raise FedpipeError(
            f"`client_sizes` add up to {listed.sum():,}, but there are {rows:,} rows to split. "
            "Lower the sizes, or give shares that add up to 1."
        )
    else:
        sizes = listed
        check_enough_rows(sizes.sum(), clients, min_size)
    sizes, moved = top_up_sizes(sizes, min_size, rng)
    assigned = Ragged.from_sizes(rng.permutation(rows)[: sizes.sum()], sizes)
    return Clients(assigned.values, assigned.offsets, moved)


def _count_clients(
    clients: int | None, alpha: float | None, client_sizes: str | Sequence[float] | None
) -> int:
    """Return the number of clients, after checking that the three arguments agree."""
    if (alpha is None) == (client_sizes is None):
        raise FedpipeError("partition `quantity` needs either `alpha` or `client_sizes`.")
    if client_sizes is None or isinstance(client_sizes, str):
        if clients is None:
            raise FedpipeError("partition `quantity` needs `clients`.")
        return clients
    if not client_sizes or clients not in (None, len(client_sizes)):
        raise FedpipeError(
            f"`client_sizes` lists {len(client_sizes):,} sizes, and must have one for each of the "
            "`clients`. With a list, `clients` can be left out."
        )
    total = sum(client_sizes)
    if isinstance(total, float) and abs(total - 1) > _SHARE_TOLERANCE:
        raise FedpipeError(
            f"`client_sizes` add up to {total:g}. Give whole numbers of rows, or shares that add "
            "up to 1."
        )
    return len(client_sizes)


def _option_applies(key: str, values: Mapping[str, Any]) -> bool:
    sizes = values.get("client_sizes")
    return {"alpha": sizes is None, "size_sigma": sizes == "lognormal"}.get(key, True)


def _resolve(settings: Mapping[str, Any]) -> dict[str, Any]:
    values = (settings.get(key) for key in ("clients", "alpha", "client_sizes"))
    return {**settings, "clients": _count_clients(*values)}


METHOD = Method(
    quantity,
    OPTIONS,
    option_applies=_option_applies,
    resolve=_resolve,
    drop_reason="beyond client_sizes",
)
