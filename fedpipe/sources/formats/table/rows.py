"""Turns the cells of a table's files into blocks of rows."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from unicodedata import normalize

import numpy as np

from fedpipe.sources.formats.blocks import in_blocks
from fedpipe.sources.formats.table.columns import WantedColumns
from fedpipe.sources.formats.table.file import TableFile
from fedpipe.sources.formats.table.files import read_cells, table_files
from fedpipe.sources.formats.table.json_jsonl import JSON_HINT
from fedpipe.sources.formats.table.numbers import NotANumberError, parse_numbers
from fedpipe.sources.formats.text_file import warn_of_dropped
from fedpipe.sources.raw import Paths, RawDataset, Rows

log = logging.getLogger(__name__)

_FLOAT_ID = re.compile(r"-?(0|[1-9][0-9]*)\.0")
_MISSING = "na", "n/a", "#n/a", "nan", "null", "<na>", "\\n", "?"
_COMMA_NUMBER = re.compile(r"[+-]?\d+,\d+")

# A label, a user or "", and the texts or features.
_Row = tuple[str, str, Sequence[Any]]


def read_tables(paths: Paths, options: Mapping[str, Any]) -> RawDataset:
    dropped: Counter[str] = Counter()
    return RawDataset(_blocks(paths, options, dropped), dropped=dropped)


def _blocks(paths: Paths, options: Mapping[str, Any], dropped: Counter[str]) -> Iterator[Rows]:
    columns = WantedColumns(options)
    labels: set[str] = set()
    for part, member in table_files(paths, options):
        file = TableFile(member, options, dropped, columns, decimal=options["decimal"])
        for rows in in_blocks(_rows(file), _size):
            names, users, inputs = zip(*rows, strict=True)
            labels.update(names)
            user_names = users if options["user"] else None
            if options["text"]:
                yield Rows(part, names, user_names, texts=tuple(zip(*inputs, strict=True)))
            else:
                yield Rows(part, names, user_names, features=np.array(inputs, np.float32))
    warn_of_dropped(dropped, harmless=("above the header", "repeated header"))
    _warn_of_odd_labels(labels)


def _rows(file: TableFile) -> Iterator[_Row]:
    first_input, is_text = file.columns.first_input, bool(file.options["text"])
    width = None
    for line, cells in read_cells(file):
        string_cells = cells if is_text else cells[:first_input]
        strings = [cell if type(cell) is str else _string(cell) for cell in string_cells]
        if None in strings:
            name = file.columns.names[strings.index(None)]
            message = f"{name!r} holds a list or an object, not a text. {JSON_HINT}"
            file.reject(line, "not a text", message)
            continue
        label, user = _label(strings[0], file), _user(strings[1]) if first_input > 1 else ""
        if not label or (first_input > 1 and not user):
            file.dropped["no user" if label else "no label"] += 1
        elif is_text:
            yield label, user, strings[first_input:]
        elif (features := _features(cells[first_input:], width, file, line)) is not None:
            width = len(features)
            yield label, user, features


def _string(cell: Any) -> Any:
    """Return a JSON value as the text that a CSV cell would have; None for a list or an object."""
    return "" if cell is None else None if isinstance(cell, list | dict) else str(cell).lower()


def _name(cell: str) -> str:
    """Return a cell without surrounding spaces, or the NULs of a fixed-width export."""
    return cell.strip("\0").strip()


def _user(cell: str) -> str:
    """Return a user's name, with 7.0 as 7: pandas writes floats if the column has an empty cell."""
    user = _name(cell)
    return user.removesuffix(".0") if _FLOAT_ID.fullmatch(user) else user


def _label(cell: str, file: TableFile) -> str:
    label = _name(cell)
    if label.isdecimal():  # full-width digits, as typed on an East Asian keyboard
        return normalize("NFKC", label)
    if file.decimal == "," and _COMMA_NUMBER.fullmatch(label):
        return label.replace(",", ".")
    return label.lower() if label in ("True", "TRUE", "False", "FALSE") else label


def _features(
    cells: Sequence[Any], width: int | None, file: TableFile, line: int
) -> list[float] | None:
    try:
        features = parse_numbers(cells, file.decimal)
    except NotANumberError as error:
        name = file.columns.names[file.columns.first_input + error.index]
        content = "nothing" if error.cell in (None, "") else repr(error.cell)[:40]
        file.reject(
            line,
            "not a number",
            f"{name!r} holds {content}, which is not a finite number (with the decimal mark "
            f"{file.decimal or '.'!r}). Check `features` and `decimal`.",
        )
        return None
    if features and width in (None, len(features)):
        return features
    before = f", where the rows before have {width}" if width else ""
    file.reject(line, "wrong number of features", f"{len(features)} features{before}.")
    return None


def _size(row: _Row) -> int:
    inputs = row[2]
    return sum(map(len, inputs)) if isinstance(inputs[0], str) else len(inputs)


def _warn_of_odd_labels(labels: set[str]) -> None:
    """Warn of labels that look like missing values or differ only in letter case.

    The labels are not changed, since NA can be North America, and `a` and `A` can be two classes.
    """
    if missing := [label for label in labels if label.lower() in _MISSING]:
        log.warning(
            f"The label {min(missing)!r} is read as a class. If it means no label, empty its cells."
        )
    seen: dict[str, str] = {}
    for label in sorted(labels):
        if (other := seen.setdefault(label.casefold(), label)) != label:
            log.warning(
                f"The labels {other!r} and {label!r} differ only in letter case, and are two "
                "classes. If they are one, spell them alike in the table."
            )
            return
