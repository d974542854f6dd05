"""Enforcing `min_size`: moving rows to the clients that a partition left too small."""

from bisect import bisect_left

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.partition.arrays import group_rows, narrow, order_by, places
from fedpipe.partition.clients import Clients
from fedpipe.partition.proportions import grant_wishes, round_shares
from fedpipe.store.ragged import Ragged


def check_room(rows: int, clients: int, min_size: int) -> None:
    if rows < clients * min_size:
        raise FedpipeError(
            f"{rows:,} rows are too few for {clients:,} clients of at least {min_size:,} each. "
            "Lower `clients` or `min_size`."
        )


def mend_sizes(
    sizes: np.ndarray, min_size: int, rng: np.random.RandomState
) -> tuple[np.ndarray, int]:
    """Sizes of at least `min_size` with the same sum, and the number of rows that this moves."""
    moved = int(np.maximum(min_size - sizes, 0).sum())
    if moved == 0:
        return sizes, 0
    raised = np.maximum(sizes, min_size)
    return raised - round_shares(raised - min_size, moved, rng), moved


def mend_rows(
    held: Ragged, labels: np.ndarray, min_size: int, rng: np.random.RandomState
) -> Clients:
    """Move the fewest rows that bring every client to `min_size`.

    To keep the skew, a client is topped up with labels drawn from its own mix, and an empty one
    with a single label. Donors give random rows, so their mixes stay too.
    """
    sizes = held.sizes
    needy = np.flatnonzero(sizes < min_size)
    if len(needy) == 0:
        return Clients(held.values, held.offsets)
    owners, held_labels = held.owners, narrow(labels)[held.values]
    spare = order_by(owners, rng)[places(sizes) >= min_size]

    needy = rng.permutation(needy)
    lacks = min_size - sizes[needy]
    takers = np.repeat(needy, lacks)
    own_row = held.offsets[takers] + (rng.random_sample(len(takers)) * sizes[takers]).astype(int)
    any_row = np.repeat(spare[rng.randint(len(spare), size=len(needy), dtype=np.int64)], lacks)
    wishes = held_labels[np.where(sizes[takers] > 0, own_row, any_row)]
    owners[spare[grant_wishes(wishes, held_labels[spare], rng)]] = takers

    mended = group_rows(owners, len(held))
    return Clients(held.values[mended.values], mended.offsets, len(takers))


def expand_users(held: Ragged, user_rows: Ragged, min_size: int) -> Clients:
    """The rows of the users that each client holds, after mending sizes by moving whole users."""
    weights = user_rows.sizes[held.values]
    owners = _mend_users(held, weights, min_size)
    sizes = np.bincount(owners, weights, len(held)).astype(np.int64)
    rows = user_rows.take(held.values[order_by(owners)]).values
    moved = int(weights[owners != held.owners].sum())
    return Clients(rows, Ragged.from_sizes(rows, sizes).offsets, moved)


def _mend_users(held: Ragged, weights: np.ndarray, min_size: int) -> np.ndarray:
    """New owners for `held.values`. The smallest users that a client can spare move first."""
    owners = held.owners
    surplus = np.bincount(owners, weights, len(held)).astype(np.int64) - min_size
    needy = np.flatnonzero(surplus < 0)
    if len(needy) == 0:
        return owners
    by_weight = order_by(weights)
    by_client = by_weight[order_by(owners[by_weight])]
    running = np.concatenate([[0], np.cumsum(weights[by_client])])
    can_go = np.empty(len(weights), bool)
    can_go[by_client] = running[1:] - running[held.offsets[owners]] <= surplus[owners]
    spare = by_weight[can_go[by_weight]]

    supply = [0, *np.cumsum(weights[spare]).tolist()]
    cuts = [0]
    for lack in (-surplus[needy]).tolist():
        cuts.append(bisect_left(supply, supply[cuts[-1]] + lack))
        if cuts[-1] == len(supply):
            raise FedpipeError(
                f"found no way to give each of {len(held):,} clients {min_size:,} rows while "
                f"keeping {len(weights):,} users whole. Lower `clients` or `min_size`, or choose "
                "a partition that splits rows, such as `shards`."
            )
    owners[spare[: cuts[-1]]] = np.repeat(needy, np.diff(cuts))
    return owners
