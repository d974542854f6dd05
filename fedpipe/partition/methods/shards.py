"""The pathological non-IID partition of McMahan et al. (arXiv:1602.05629)."""

import numpy as np
from numpy.typing import ArrayLike

from fedpipe.errors import FedpipeError
from fedpipe.options import Count, Option, Options
from fedpipe.partition.arrays import group_rows, order_by, to_codes
from fedpipe.partition.clients import Clients
from fedpipe.partition.method import Method, check_arguments
from fedpipe.partition.min_size import check_enough_rows, top_up_rows
from fedpipe.randomness import seeded_rng

OPTIONS: Options = {
    "shards_per_client": Option(Count, "How many shards each client gets.", 2),
}


@check_arguments(OPTIONS)
def shards(
    labels: ArrayLike, clients: int, shards_per_client: int = 2, *, seed: int = 0, min_size: int = 1
) -> Clients:
    """Sort the rows by label, cut them into even shards, and give each client random shards."""
    codes = to_codes(labels)
    check_enough_rows(len(codes), clients, min_size)
    count = clients * shards_per_client
    if count > len(codes):
        raise FedpipeError(
            f"{len(codes):,} rows cannot be cut into {clients:,} × {shards_per_client:,} shards. "
            "Lower `clients` or `shards_per_client`."
        )
    rng = seeded_rng(seed, "shards")
    # The longer shards are spread out, so that shards end where labels do, if possible.
    lengths = np.diff(np.arange(count + 1) * len(codes) // count)
    owners = np.empty(len(codes), np.int64)
    owners[order_by(codes, rng)] = np.repeat(rng.permutation(count) % clients, lengths)
    return top_up_rows(group_rows(owners, clients, rng), codes, min_size, rng)


METHOD = Method(shards, OPTIONS, needs_labels=lambda settings: True)
