"""Reading a user's own file of clients and their rows."""

import logging
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.partition.listing.fields import Lists, Rows, new_rows
from fedpipe.partition.listing.from_csv import read_csv
from fedpipe.partition.listing.from_json import read_json
from fedpipe.store.ragged import Ragged

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Listing:
    """Row numbers that exist and occur once. `val` holds rows of the train part."""

    train: Ragged
    test: Ragged | None = None
    val: np.ndarray | None = None


def read_listing(path: Path, rows: int, test_rows: int | None = None) -> Listing:
    """The clients in the order of their names. Without `test_rows`, test sets are not read."""
    try:
        lists = read_json(path) if path.suffix.lower() == ".json" else Lists(read_csv(path, rows))
    except OSError as error:
        raise FedpipeError(f"cannot read {path}: {error.strerror}. Check `file`.") from error
    if not any(lists.train.values()):
        raise FedpipeError(f"{path} lists no rows. Check that it is the right `file`.")
    names = sorted(lists.train, key=_natural_order)
    _warn_of_lookalikes(path, names)
    _warn_of_odd_names(path, names)
    train = _checked(
        path, names, [*(lists.train[name] for name in names), lists.val], rows, "train"
    )
    test = None
    if lists.test is not None and test_rows is not None:
        if strangers := lists.test.keys() - lists.train.keys():
            raise FedpipeError(f"{path}: client {min(strangers)!r} is in `test` but not `train`.")
        test = _checked(
            path, names, [lists.test.get(name, new_rows()) for name in names], test_rows, "test"
        )
    clients = Ragged(train.values[: train.offsets[-2]], train.offsets[:-1])
    return Listing(clients, test, train[-1] if lists.val else None)


def _natural_order(name: str) -> tuple[list[str | int], str]:
    """Puts client_2 before client_10."""
    pieces = re.split(r"([0-9]{1,30})", name.casefold())
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)], name


def _warn_of_lookalikes(path: Path, names: list[str]) -> None:
    """Ann and ann may be a slip of the hand, or two accounts: keep both, and say so."""
    seen: dict[str, str] = {}
    for name in names:
        twin = seen.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
        if twin != name:
            _log.warning("%s: %r and %r look alike, but are read as two clients.", path, twin, name)
            return


def _warn_of_odd_names(path: Path, names: list[str]) -> None:
    """Among numbered clients, NaN, -1 or Total most likely stands for no client."""
    odd = [name for name in names if not name.isdecimal()]
    if 0 < len(odd) < len(names) - len(odd):
        _log.warning("%s: %r is read as a client, though most are numbered.", path, odd[0])
    elif sums := [name for name in odd if name.casefold() in ("total", "grand total", "sum")]:
        _log.warning("%s: %r is read as a client. If it is a sum, delete its line.", path, sums[0])


def _checked(path: Path, names: list[str], lists: list[Rows], rows: int, part: str) -> Ragged:
    """The `lists` of the clients with these `names`, and after them perhaps that of `val`."""
    sizes = list(map(len, lists))
    held = Ragged.from_sizes(np.frombuffer(bytearray().join(lists), np.int64), sizes)

    def holders(row: int) -> list[str]:
        owners = held.owners[held.values == row][:2]
        return [f"client {names[at]!r}" if at < len(names) else "`val`" for at in owners]

    if len(strays := held.values[(held.values < 0) | (held.values >= rows)]):
        raise FedpipeError(
            f"{path}: {holders(strays[0])[0]} has row {strays[0]}, but the {part} part has rows 0 "
            f"to {rows - 1}. Count from 0, and without the rows that building the dataset dropped "
            "or held out."
        )
    if len(twice := np.flatnonzero(np.bincount(held.values) > 1)):
        first, second = holders(twice[0])
        raise FedpipeError(
            f"{path}: {part} row {twice[0]} is listed for {first} and again for {second} "
            f"(rows listed more than once: {len(twice):,}). A row can be in one place only."
        )
    return held
