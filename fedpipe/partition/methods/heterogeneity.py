"""The partition of SCAFFOLD (arXiv:1910.06378) and EPISODE: an IID pool and a sorted pool."""

from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from fedpipe.errors import FedpipeError
from fedpipe.options import Option, Options
from fedpipe.partition.arrays import (
    even_sizes,
    group_rows,
    most_common_labels,
    positions_in_groups,
    to_codes,
)
from fedpipe.partition.clients import Clients
from fedpipe.partition.method import Method, SkewParameter, check_arguments
from fedpipe.partition.min_size import check_enough_rows, top_up_with_users
from fedpipe.randomness import seeded_rng
from fedpipe.store.ragged import Ragged

OPTIONS: Options = {
    "heterogeneity": Option(
        Annotated[float, Field(ge=0, le=1)],
        "The share of the data that is sorted by label before it is divided among clients.",
        0.0,
    ),
    "drop_remainder": Option(
        bool, "Drop the remainder, so that all clients have equally many rows, or users.", False
    ),
}


@check_arguments(OPTIONS)
def heterogeneity(
    labels: ArrayLike,
    clients: int,
    heterogeneity: float = 0.0,
    *,
    users: ArrayLike | None = None,
    drop_remainder: bool = False,
    seed: int = 0,
    min_size: int = 1,
) -> Clients:
    """Give each client a slice of a shuffled pool of rows and a slice of a pool sorted by label.

    The sorted pool holds the share `heterogeneity` of the rows. `users`, shape `(rows,)`, names the
    user of each row; with `users`, the pools hold whole users instead of rows.
    """
    codes = to_codes(labels)
    check_enough_rows(len(codes), clients, min_size)
    rng = seeded_rng(seed, "heterogeneity")
    if users is None:
        assigned = _slice_pools(_row_pools(codes, heterogeneity, rng), clients, drop_remainder, rng)
        return Clients(assigned.values, assigned.offsets)

    user_codes = to_codes(users, "users")
    count = int(user_codes.max()) + 1
    if len(user_codes) != len(codes):
        raise FedpipeError(f"there are {len(codes):,} labels but {len(user_codes):,} users.")
    if count < clients:
        raise FedpipeError(
            f"{count:,} users are too few for {clients:,} clients, because users are kept whole. "
            "Lower `clients`, or choose a partition that splits rows, such as `shards`."
        )
    pools = _user_pools(codes, user_codes, count, heterogeneity, rng)
    assigned = _slice_pools(pools, clients, drop_remainder, rng)
    return top_up_with_users(assigned, group_rows(user_codes, count), min_size)


def _row_pools(
    labels: np.ndarray, share: float, rng: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """Return the shuffled pool of rows, and the sorted pool, which has `share` of each label."""
    rows = group_rows(labels, 0, rng)
    shuffled_per_label = np.rint((1 - share) * rows.sizes)
    shuffled = positions_in_groups(rows.sizes) < np.repeat(shuffled_per_label, rows.sizes)
    return rng.permutation(rows.values[shuffled]), rows.values[~shuffled]


def _user_pools(
    labels: np.ndarray, users: np.ndarray, count: int, share: float, rng: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """Return the shuffled pool of users, and the sorted pool, which has `share` of the users.

    Users are sorted by their mean label or, with more than two classes, by their most common label.
    """
    shuffled, rest = np.split(rng.permutation(count), [round((1 - share) * count)])
    if len(rest) == 0:
        return shuffled, rest
    if labels.max() < 2:
        user_label = np.bincount(users, labels) / np.bincount(users)
    else:
        user_label = most_common_labels(users, labels, count)
    return shuffled, rest[np.argsort(user_label[rest], kind="stable")]


def _slice_pools(
    pools: tuple[np.ndarray, np.ndarray], clients: int, equal: bool, rng: np.random.RandomState
) -> Ragged:
    """Return, for each client, an even slice of each pool. `equal` drops the remainder first."""
    shuffled, ordered = pools
    if equal:
        extra = (len(shuffled) + len(ordered)) % clients
        of_shuffled = min(extra, len(shuffled) % clients)
        shuffled = shuffled[: len(shuffled) - of_shuffled]
        ordered = ordered[: len(ordered) - extra + of_shuffled]
    # The pools' remainders go to opposite ends, so that the sums still differ by at most one.
    sizes = even_sizes(len(shuffled), clients)[::-1], even_sizes(len(ordered), clients)
    owners = np.concatenate([np.repeat(np.arange(clients), of_pool) for of_pool in sizes])
    assigned = group_rows(owners, clients, rng)
    return Ragged(np.concatenate([shuffled, ordered])[assigned.values], assigned.offsets)


METHOD = Method(
    heterogeneity,
    OPTIONS,
    keeps_users_whole=True,
    skew_parameter=SkewParameter("heterogeneity", float, slope=0.8),
    needs_labels=lambda settings: settings.get("heterogeneity") != 0,
    drop_reason="drop_remainder",
)
