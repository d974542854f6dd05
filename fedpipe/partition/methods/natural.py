"""The natural partition: each of the dataset's users is a client, as in LEAF (arXiv:1812.01097)."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fedpipe.errors import FedpipeError
from fedpipe.partition.arrays import group_rows, to_codes
from fedpipe.partition.clients import Clients
from fedpipe.partition.method import Method, check_arguments
from fedpipe.partition.methods.iid import iid


@check_arguments({})
def natural(
    users: ArrayLike, clients: int | None = None, *, seed: int = 0, min_size: int = 1
) -> Clients:
    """Return a client for each user, in the sorted order of the users' names.

    `users`, shape `(rows,)`, names the user of each row. Users with fewer than `min_size` rows are
    left out. With `clients`, all users are instead divided into that many random groups.
    """
    codes = to_codes(users, "users")
    if clients is not None:
        return iid(codes, clients, users=codes, seed=seed, min_size=min_size)
    rows = group_rows(codes, 0)
    kept = rows.take(np.flatnonzero(rows.sizes >= min_size))
    if len(kept) == 0:
        raise FedpipeError(
            f"no user has `min_size` = {min_size:,} rows: the largest has {rows.sizes.max():,}. "
            "Lower `min_size`, or set `clients` to group users."
        )
    return Clients(kept.values, kept.offsets)


def _split(labels: np.ndarray, users: np.ndarray | None, **settings: Any) -> Clients:
    if users is None:
        raise FedpipeError(
            "partition `natural` needs users, and this dataset has none. Name a table's `user` "
            "column, or choose another partition."
        )
    return natural(users, **settings)


METHOD = Method(_split, keeps_users_whole=True, resolve=dict, drop_reason="user below min_size")
