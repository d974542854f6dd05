"""Reads a listing: the user's own file of each client's row numbers, for `partition: file`.

- from_csv.py, from_json.py: parse the two file types.
- fields.py: the column names and number formats that both accept.

`read_listing`, in this module, checks the parsed row numbers against the dataset.
"""

import logging
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.partition.listing.fields import ListedRows, RowNumbers, row_numbers
from fedpipe.partition.listing.from_csv import read_csv_listing
from fedpipe.partition.listing.from_json import read_json_listing
from fedpipe.sources.names import folded, is_missing, look_alikes
from fedpipe.store.ragged import Ragged

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Listing:
    """Each client's row numbers, all in range and listed once. `val` indexes the train part."""

    train: Ragged
    test: Ragged | None = None
    val: np.ndarray | None = None


def read_listing(path: Path, rows: int, test_rows: int | None = None) -> Listing:
    """Read and check a listing, and return its clients sorted by name.

    `rows` and `test_rows` are the sizes of the train and test parts. Without `test_rows`, the
    clients' test sets are not read.
    """
    try:
        is_json = path.suffix.lower() == ".json"
        lists = read_json_listing(path) if is_json else ListedRows(read_csv_listing(path, rows))
    except OSError as error:
        raise FedpipeError(f"cannot read {path}: {error.strerror}. Check `file`.") from error
    if not any(lists.train.values()):
        raise FedpipeError(f"{path} lists no rows. Check that it is the right `file`.")
    names = sorted(lists.train, key=_natural_order)
    _warn_of_lookalikes(path, names)
    _refuse_odd_names(path, names)
    train = _checked(
        path, names, [*(lists.train[name] for name in names), lists.val], rows, "train"
    )
    test = None
    if lists.test is not None and test_rows is not None:
        if unknown := lists.test.keys() - lists.train.keys():
            raise FedpipeError(f"{path}: client {min(unknown)!r} is in `test` but not `train`.")
        test = _checked(
            path, names, [lists.test.get(name, row_numbers()) for name in names], test_rows, "test"
        )
    clients = Ragged(train.values[: train.offsets[-2]], train.offsets[:-1])
    return Listing(clients, test, train[-1] if lists.val else None)


def _natural_order(name: str) -> tuple[list[str | int], str]:
    """Return a sort key that puts client_2 before client_10."""
    pieces = re.split(r"([0-9]{1,30})", name.casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name


def _warn_of_lookalikes(path: Path, names: list[str]) -> None:
    """Warn of names such as Ann and ann, which may be a typo or two clients. Both are kept."""
    if alike := look_alikes(names, lambda name: folded(name).rstrip(".")):
        _log.warning("%s: %r and %r look alike, but are read as two clients.", path, *alike)


def _refuse_odd_names(path: Path, names: list[str]) -> None:
    """Refuse a line of totals, and NaN or -1 among numbered clients."""
    odd = [name for name in names if not name.isdecimal()]
    for name in odd:
        is_gap = (is_missing(name) or name == "-1") and len(odd) < len(names) - len(odd)
        if is_gap or name.casefold() in ("total", "grand total", "sum"):
            raise FedpipeError(
                f"{path}: {name!r} looks like no client. Delete its lines, or else rename it."
            )


def _checked(path: Path, names: list[str], lists: list[RowNumbers], rows: int, part: str) -> Ragged:
    """Return `lists` as a Ragged, and raise if a row number is out of range or repeated.

    `lists` has the rows of each client in `names`, optionally followed by the validation rows.
    """
    sizes = list(map(len, lists))
    listed = Ragged.from_sizes(np.frombuffer(bytearray().join(lists), np.int64), sizes)

    def owners_of(row: int) -> list[str]:
        owners = listed.owners[listed.values == row][:2]
        return [f"client {names[at]!r}" if at < len(names) else "`val`" for at in owners]

    if len(out_of_range := listed.values[(listed.values < 0) | (listed.values >= rows)]):
        raise FedpipeError(
            f"{path}: {owners_of(out_of_range[0])[0]} has row {out_of_range[0]}, but the {part} "
            f"part has rows 0 to {rows - 1}. Count from 0, and without the rows that building the "
            "dataset dropped or held out."
        )
    if len(twice := np.flatnonzero(np.bincount(listed.values) > 1)):
        first, second = owners_of(twice[0])
        raise FedpipeError(
            f"{path}: {part} row {twice[0]} is listed for {first} and again for {second} "
            f"(rows listed more than once: {len(twice):,}). A row can be in one place only."
        )
    return listed
