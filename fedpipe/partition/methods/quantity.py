"""Clients that differ in size only."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fedpipe.errors import FedpipeError
from fedpipe.options import Choice, Either, ListOf, Number, Option, Options
from fedpipe.partition.arrays import encode
from fedpipe.partition.clients import Clients
from fedpipe.partition.method import ALPHA, Method, checked
from fedpipe.partition.min_size import check_room, mend_sizes
from fedpipe.partition.proportions import from_logs, log_gamma, round_shares
from fedpipe.randomness import seeded_rng
from fedpipe.store.ragged import Ragged

# The logarithm of the weight of client number 1, 2, ...; Flower Datasets has the same laws.
_LAWS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "linear": np.log,
    "square": lambda number: 2 * np.log(number),
    "exponential": np.positive,
}
# Lets thirds be typed as 0.33.
_SHARE_SLACK = 0.02


@dataclass(frozen=True)
class _Size(Number):
    def parse(self, value: Any) -> float:
        number = super().parse(value)
        return int(number) if number.is_integer() else number


OPTIONS: Options = {
    "alpha": ALPHA,
    "client_sizes": Option(
        Either(Choice(*_LAWS, "lognormal"), ListOf(_Size(above=0, below=2**32))),
        "A law for the sizes; or each client's number of rows; or shares that add up to 1.",
    ),
    "size_sigma": Option(
        Number(at_least=0, at_most=100), "The deviation of log sizes under `lognormal`.", 1.0
    ),
}


@checked(OPTIONS)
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
    """Random rows, in amounts from Dir(`alpha`) or from `client_sizes`.

    That is `linear`, `square`, `exponential` or `lognormal`; or shares that add up to 1; or
    numbers of rows, which may leave rows over.
    """
    rows = len(encode(labels))
    clients = _count_clients(clients, alpha, client_sizes)
    check_room(rows, clients, min_size)
    rng = seeded_rng(seed, "quantity")
    if alpha is not None:
        sizes = round_shares(from_logs(log_gamma(rng, alpha, (clients,))), rows, rng)
    elif client_sizes == "lognormal":
        sizes = round_shares(from_logs(size_sigma * rng.standard_normal(clients)), rows, rng)
    elif isinstance(client_sizes, str):
        logs = _LAWS[client_sizes](np.arange(1.0, clients + 1))
        sizes = np.sort(round_shares(from_logs(logs), rows, rng))
    elif (listed := np.array(client_sizes)).dtype.kind == "f":
        sizes = round_shares(listed, rows, rng)
    elif listed.sum() > rows:
        raise FedpipeError(
            f"`client_sizes` add up to {listed.sum():,}, but there are {rows:,} rows to split. "
            "Lower them, or give shares that add up to 1."
        )
    else:
        sizes = listed
        check_room(sizes.sum(), clients, min_size)
    sizes, moved = mend_sizes(sizes, min_size, rng)
    held = Ragged.from_sizes(rng.permutation(rows)[: sizes.sum()], sizes)
    return Clients(held.values, held.offsets, moved)


def _count_clients(
    clients: int | None, alpha: float | None, client_sizes: str | Sequence[float] | None
) -> int:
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
    if isinstance(total, float) and abs(total - 1) > _SHARE_SLACK:
        raise FedpipeError(
            f"`client_sizes` add up to {total:g}. Give whole numbers of rows, or shares that add "
            "up to 1."
        )
    return len(client_sizes)


def _uses(key: str, given: Mapping[str, Any]) -> bool:
    law = given.get("client_sizes")
    return {"alpha": law is None, "size_sigma": law == "lognormal"}.get(key, True)


def _settle(settings: Mapping[str, Any]) -> dict[str, Any]:
    given = (settings.get(key) for key in ("clients", "alpha", "client_sizes"))
    return {**settings, "clients": _count_clients(*given)}


METHOD = Method(quantity, OPTIONS, uses=_uses, settle=_settle, left_out="beyond client_sizes")
