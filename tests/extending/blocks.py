"""A partition that gives consecutive blocks of rows to the clients in turn."""

import numpy as np
from numpy.typing import ArrayLike

from fedpipe.options import Count, Option, Options
from fedpipe.partition.arrays import group_rows, to_codes
from fedpipe.partition.clients import Clients
from fedpipe.partition.method import Method
from fedpipe.partition.min_size import check_enough_rows, top_up_rows
from fedpipe.randomness import seeded_rng

OPTIONS: Options = {"block_size": Option(Count, "The rows in each block.", 10)}


def blocks(labels: ArrayLike, clients: int, block_size: int, seed: int, min_size: int) -> Clients:
    """Return each client's row numbers, given a label for each row."""
    codes = to_codes(labels)  # the labels as integers from 0, shaped (rows,)
    check_enough_rows(len(codes), clients, min_size)
    rng = seeded_rng(seed, "blocks")
    client_of_row = np.arange(len(codes)) // block_size % clients
    rows_by_client = group_rows(client_of_row, clients, rng)
    # A client with fewer than `min_size` rows gets some from the others.
    return top_up_rows(rows_by_client, codes, min_size, rng)


# A partition that skews labels also sets `needs_labels`, so that data without labels is refused.
METHOD = Method(blocks, OPTIONS)
