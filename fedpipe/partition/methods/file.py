"""The partition `file`: clients that were made elsewhere, and are listed in a file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike

from fedpipe.errors import FedpipeError
from fedpipe.options import Option, Options
from fedpipe.partition.arrays import to_codes
from fedpipe.partition.clients import Clients
from fedpipe.partition.listing import read_listing
from fedpipe.partition.method import Method, check_arguments, require_key
from fedpipe.partition.min_size import check_enough_rows, top_up_rows
from fedpipe.randomness import seeded_rng
from fedpipe.store.ragged import Ragged

OPTIONS: Options = {
    "file": Option(
        Annotated[str, "a path"], "A JSON or CSV file that lists the rows of each client."
    ),
}


@check_arguments(OPTIONS)
def from_file(
    labels: ArrayLike,
    file: str | Path,
    *,
    clients: int | None = None,
    seed: int = 0,
    min_size: int = 1,
) -> Clients:
    """Return the clients that a JSON or CSV file lists, by row numbers from 0.

    The file need not list every row.
    """
    codes = to_codes(labels)
    listed = read_listing(Path(file), len(codes)).train
    return _from_lists(codes, listed, clients, seed, min_size)


def _from_lists(
    labels: np.ndarray, file: Ragged, clients: int | None = None, seed: int = 0, min_size: int = 1
) -> Clients:
    """Check the rows that were read from the user's `file`, and enforce `min_size`."""
    if clients not in (None, len(file)):
        raise FedpipeError(
            f"`clients` is {clients:,}, but the `file` lists {len(file):,}. Leave `clients` out."
        )
    check_enough_rows(len(file.values), len(file), min_size)
    return top_up_rows(file, to_codes(labels), min_size, seeded_rng(seed, "file"))


def _resolve(settings: Mapping[str, Any]) -> dict[str, Any]:
    hint = ", the path of a JSON or CSV file that lists each client's rows"
    return require_key(settings, "file", hint)


METHOD = Method(_from_lists, OPTIONS, resolve=_resolve, drop_reason="not in the file")
