"""A partition that gives consecutive blocks of rows to the clients in turn."""

import numpy as np
from numpy.typing import ArrayLike

from fedpipe.options import Integer, Option, Options
from fedpipe.partition.arrays import group_rows, to_codes
from fedpipe.partition.clients import Clients
from fedpipe.partition.method import Method
from fedpipe.partition.min_size import check_enough_rows, top_up_rows
from fedpipe.randomness import seeded_rng

OPTIONS: Options = {"block_size": Option(Integer(at_least=1), "The rows in each block.", 10)}


def blocks(labels: ArrayLike, clients: int, block_size: int, seed: int, min_size: int) -> Clients:
    codes = to_codes(labels)
    check_enough_rows(len(codes), clients, min_size)
    rng = seeded_rng(seed, "blocks")
    owners = np.arange(len(codes)) // block_size % clients
    return top_up_rows(group_rows(owners, clients, rng), codes, min_size, rng)


METHOD = Method(blocks, OPTIONS)
