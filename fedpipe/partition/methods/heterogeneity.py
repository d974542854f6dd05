"""The split of SCAFFOLD (arXiv:1910.06378) and the EPISODE papers: an iid and a sorted pool."""

import numpy as np
from numpy.typing import ArrayLike

from fedpipe.errors import FedpipeError
from fedpipe.options import Flag, Number, Option, Options
from fedpipe.partition.arrays import commonest_labels, encode, even_sizes, group_rows, places
from fedpipe.partition.clients import Clients
from fedpipe.partition.method import Dial, Method, checked
from fedpipe.partition.min_size import check_room, expand_users
from fedpipe.randomness import seeded_rng
from fedpipe.store.ragged import Ragged

OPTIONS: Options = {
    "heterogeneity": Option(
        Number(at_least=0, at_most=1), "The share of the data that is dealt in label order.", 0.0
    ),
    "drop_remainder": Option(Flag(), "Leave out the remainder, so that clients are equal.", False),
}


@checked(OPTIONS)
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
    """Each client gets a slice of a shuffled pool and a slice of a pool sorted by label.

    The sorted pool holds the share `heterogeneity` of the rows. With `users`, the user of each
    row, whole users are dealt instead.
    """
    codes = encode(labels)
    check_room(len(codes), clients, min_size)
    rng = seeded_rng(seed, "heterogeneity")
    if users is None:
        held = _slices(*_row_pools(codes, heterogeneity, rng), clients, drop_remainder, rng)
        return Clients(held.values, held.offsets)

    user_codes = encode(users, "users")
    count = int(user_codes.max()) + 1
    if len(user_codes) != len(codes):
        raise FedpipeError(f"there are {len(codes):,} labels but {len(user_codes):,} users.")
    if count < clients:
        raise FedpipeError(
            f"{count:,} users are too few for {clients:,} clients, because users are kept whole. "
            "Lower `clients`, or choose a partition that splits rows, such as `shards`."
        )
    pools = _user_pools(codes, user_codes, count, heterogeneity, rng)
    held = _slices(*pools, clients, drop_remainder, rng)
    return expand_users(held, group_rows(user_codes, count), min_size)


def _row_pools(
    labels: np.ndarray, share: float, rng: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray]:
    rows = group_rows(labels, 0, rng)
    mixed = places(rows.sizes) < np.repeat(np.rint((1 - share) * rows.sizes), rows.sizes)
    return rng.permutation(rows.values[mixed]), rows.values[~mixed]


def _user_pools(
    labels: np.ndarray, users: np.ndarray, count: int, share: float, rng: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray]:
    mixed, rest = np.split(rng.permutation(count), [round((1 - share) * count)])
    if len(rest) == 0:
        return mixed, rest
    if labels.max() < 2:
        leaning = np.bincount(users, labels) / np.bincount(users)
    else:
        leaning = commonest_labels(users, labels, count)
    return mixed, rest[np.argsort(leaning[rest], kind="stable")]


def _slices(
    mixed: np.ndarray, ordered: np.ndarray, clients: int, equal: bool, rng: np.random.RandomState
) -> Ragged:
    if equal:
        extra = (len(mixed) + len(ordered)) % clients
        of_mixed = min(extra, len(mixed) % clients)
        mixed, ordered = mixed[: len(mixed) - of_mixed], ordered[: len(ordered) - extra + of_mixed]
    # The pools' remainders go to opposite ends, so that the sums still differ by at most one.
    sizes = even_sizes(len(mixed), clients)[::-1], even_sizes(len(ordered), clients)
    owners = np.concatenate([np.repeat(np.arange(clients), of_pool) for of_pool in sizes])
    held = group_rows(owners, clients, rng)
    return Ragged(np.concatenate([mixed, ordered])[held.values], held.offsets)


METHOD = Method(
    heterogeneity,
    OPTIONS,
    whole_users=True,
    dial=Dial("heterogeneity", float, slope=0.8),
    needs_labels=lambda settings: settings.get("heterogeneity") != 0,
    left_out="drop_remainder",
)
