"""A split that was made elsewhere, read from a file of clients and their rows."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fedpipe.errors import FedpipeError
from fedpipe.options import Option, Options, Text
from fedpipe.partition.arrays import encode
from fedpipe.partition.clients import Clients
from fedpipe.partition.listing import read_listing
from fedpipe.partition.method import Method, checked, require
from fedpipe.partition.min_size import check_room, mend_rows
from fedpipe.randomness import seeded_rng
from fedpipe.store.ragged import Ragged

OPTIONS: Options = {
    "file": Option(Text("a path"), "A JSON or CSV file that lists the rows of each client."),
}


@checked(OPTIONS)
def from_file(
    labels: ArrayLike,
    file: str | Path,
    *,
    clients: int | None = None,
    seed: int = 0,
    min_size: int = 1,
) -> Clients:
    """The clients that a JSON or CSV file lists, by row numbers from 0. Rows may be left out."""
    codes = encode(labels)
    listed = read_listing(Path(file), len(codes)).train
    return _adopt(codes, listed, clients, seed, min_size)


def _adopt(
    labels: np.ndarray, file: Ragged, clients: int | None = None, seed: int = 0, min_size: int = 1
) -> Clients:
    if clients not in (None, len(file)):
        raise FedpipeError(
            f"`clients` is {clients:,}, but the `file` lists {len(file):,}. Leave `clients` out."
        )
    check_room(len(file.values), len(file), min_size)
    return mend_rows(file, encode(labels), min_size, seeded_rng(seed, "file"))


def _settle(settings: Mapping[str, Any]) -> dict[str, Any]:
    require(settings, "file", ", the path of a JSON or CSV file that lists each client's rows")
    return dict(settings)


METHOD = Method(_adopt, OPTIONS, settle=_settle, left_out="not in the file")
