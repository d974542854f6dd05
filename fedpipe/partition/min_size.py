"""Enforcing `min_size`: moving rows to the clients that a partition left too small."""

from bisect import bisect_left

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.partition.arrays import downcast, group_rows, order_by, positions_in_groups
from fedpipe.partition.clients import Clients
from fedpipe.partition.proportions import match_requests, round_shares
from fedpipe.store.ragged import Ragged


def check_enough_rows(rows: int, clients: int, min_size: int) -> None:
    """Raise an error if there are too few rows to give every client `min_size`."""
    if rows < clients * min_size:
        raise FedpipeError(
            f"{rows:,} rows are too few for {clients:,} clients of at least {min_size:,} each. "
            "Lower `clients` or `min_size`."
        )


def top_up_sizes(
    sizes: np.ndarray, min_size: int, rng: np.random.RandomState
) -> tuple[np.ndarray, int]:
    """Raise the client `sizes` to `min_size`, at the cost of the larger clients.

    Returns the new sizes, shape `(clients,)`, and the number of rows that this moves.
    """
    moved = int(np.maximum(min_size - sizes, 0).sum())
    if moved == 0:
        return sizes, 0
    raised = np.maximum(sizes, min_size)
    return raised - round_shares(raised - min_size, moved, rng), moved


def top_up_rows(
    clients: Ragged, labels: np.ndarray, min_size: int, rng: np.random.RandomState
) -> Clients:
    """Return `clients` after moving the fewest rows that bring every client to `min_size`.

    `labels` has shape `(rows,)`. To keep the label skew, a client receives labels drawn from its
    own label distribution, and an empty client receives a single label. The other clients give up
    random rows, so their distributions are kept too.
    """
    sizes = clients.sizes
    too_small = np.flatnonzero(sizes < min_size)
    if len(too_small) == 0:
        return Clients(clients.values, clients.offsets)
    owners, row_labels = clients.owners, downcast(labels)[clients.values]
    spare = order_by(owners, rng)[positions_in_groups(sizes) >= min_size]

    too_small = rng.permutation(too_small)
    shortfalls = min_size - sizes[too_small]
    receivers = np.repeat(too_small, shortfalls)
    # A receiver requests the label of one of its own rows or, if it is empty, of one spare row.
    own_position = (rng.random_sample(len(receivers)) * sizes[receivers]).astype(int)
    own_row = clients.offsets[receivers] + own_position
    spare_row = spare[rng.randint(len(spare), size=len(too_small), dtype=np.int64)]
    any_row = np.repeat(spare_row, shortfalls)
    requests = row_labels[np.where(sizes[receivers] > 0, own_row, any_row)]
    owners[spare[match_requests(requests, row_labels[spare], rng)]] = receivers

    regrouped = group_rows(owners, len(clients))
    return Clients(clients.values[regrouped.values], regrouped.offsets, len(receivers))


def top_up_with_users(client_users: Ragged, user_rows: Ragged, min_size: int) -> Clients:
    """Return the rows of each client, after moving whole users to the clients below `min_size`.

    `client_users[c]` lists the users of client c, and `user_rows[u]` the rows of user u.
    """
    user_sizes = user_rows.sizes[client_users.values]
    owners = _reassign_users(client_users, user_sizes, min_size)
    sizes = np.bincount(owners, user_sizes, len(client_users)).astype(np.int64)
    rows = user_rows.take(client_users.values[order_by(owners)]).values
    moved = int(user_sizes[owners != client_users.owners].sum())
    return Clients(rows, Ragged.from_sizes(rows, sizes).offsets, moved)


def _reassign_users(client_users: Ragged, user_sizes: np.ndarray, min_size: int) -> np.ndarray:
    """Return the new client of each user in `client_users.values`.

    The smallest users that their clients can spare are moved first.
    """
    owners = client_users.owners
    surplus = np.bincount(owners, user_sizes, len(client_users)).astype(np.int64) - min_size
    too_small = np.flatnonzero(surplus < 0)
    if len(too_small) == 0:
        return owners
    by_size = order_by(user_sizes)
    by_client = by_size[order_by(owners[by_size])]
    cumulative = np.concatenate([[0], np.cumsum(user_sizes[by_client])])
    can_move = np.empty(len(user_sizes), bool)
    can_move[by_client] = (
        cumulative[1:] - cumulative[client_users.offsets[owners]] <= surplus[owners]
    )
    spare = by_size[can_move[by_size]]

    supply = [0, *np.cumsum(user_sizes[spare]).tolist()]
    cuts = [0]
    for shortfall in (-surplus[too_small]).tolist():
        cuts.append(bisect_left(supply, supply[cuts[-1]] + shortfall))
        if cuts[-1] == len(supply):
            raise FedpipeError(
                f"found no way to give each of {len(client_users):,} clients {min_size:,} rows "
                f"while keeping {len(user_sizes):,} users whole. Lower `clients` or `min_size`, or "
                "choose a partition that splits rows, such as `shards`."
            )
    owners[spare[: cuts[-1]]] = np.repeat(too_small, np.diff(cuts))
    return owners
