"""Reads a listing from a JSON file: row numbers by client position, by name, or in records."""

import json
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from fedpipe.errors import FedpipeError
from fedpipe.options import normalize_name
from fedpipe.partition.listing.fields import (
    CLIENT,
    ROW,
    ListedRows,
    RowNumbers,
    client_name,
    matching_names,
    row_numbers,
    whole_number,
)

_log = logging.getLogger(__name__)

_EXPECTED = 'Expected [[0, 5], [1, 2]] or {"ann": [0, 5], "bob": [1, 2]}, alone or under "train".'


def read_json_listing(path: Path) -> ListedRows:
    """Return the file's row numbers by client name."""
    try:
        return _lists(json.loads(path.read_bytes(), object_pairs_hook=_without_repeats))
    except FedpipeError as error:
        raise FedpipeError(f"{path}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise FedpipeError(f"{path} is not valid JSON: {error}.") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return a dict, but refuse a repeated key: `json` would silently lose the first's rows."""
    if len(mapping := dict(pairs)) < len(pairs):
        repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise FedpipeError(f"the key {repeated!r} occurs twice. Merge the two, or rename one.")
    return mapping


def _lists(document: Any) -> ListedRows:
    fields = _fields(document)
    wrappers = [
        key for key in ("train", *matching_names(CLIENT, fields)) if _is_nested(fields.get(key))
    ]
    if not wrappers:
        if "train" in fields:
            raise FedpipeError(f'"train" is not divided into clients. {_EXPECTED}')
        return ListedRows(_clients(document))
    test = _clients(fields["test"]) if _is_nested(fields.get("test")) else None
    val = fields.get("val") if fields.get("valpart", "train") == "train" else None
    return ListedRows(_clients(fields[wrappers[0]]), test, _rows(val or [], '"val"'))


def _fields(value: Any) -> dict[str, Any]:
    pairs = value.items() if isinstance(value, dict) else ()
    return {normalize_name(key): item for key, item in pairs}


def _is_nested(value: Any) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return isinstance(next(iter(items), None), list | dict)


def _clients(value: Any) -> Mapping[str, RowNumbers]:
    if not _is_nested(value):
        raise FedpipeError(f"found no lists of rows. {_EXPECTED}")
    entries: Iterable[tuple[Any, Any]]
    entries = value.items() if isinstance(value, dict) else enumerate(value)
    clients: dict[str, RowNumbers] = defaultdict(row_numbers)
    has_own_tests = False
    for name, rows in entries:
        if fields := _fields(rows):
            has_own_tests |= "test" in fields
            name, rows = _name_and_rows(name, fields)
        clients[client_name(name)].extend(_rows(rows, f"client {name!r}"))
    if has_own_tests:
        # Tools disagree on whether these count rows of the test part or of both parts together.
        _log.warning('A "test" list inside a client is not used: test rows are split by label.')
    return clients


def _name_and_rows(name: Any, fields: dict[str, Any]) -> tuple[Any, list[Any]]:
    keys = ["train"] if "train" in fields else matching_names(ROW, fields)
    if len(keys) != 1:
        raise FedpipeError(f'client {name!r} needs its rows under one key, "rows". {_EXPECTED}')
    rows = fields[keys[0]]
    names = [fields[key] for key in matching_names(CLIENT, fields)]
    if not names and not isinstance(rows, list):
        raise FedpipeError(f'entry {name!r} has a row, but no key "client".')
    return names[0] if names else name, rows if isinstance(rows, list) else [rows]


def _rows(value: Any, owner: str) -> RowNumbers:
    if not isinstance(value, list):
        raise FedpipeError(f"{owner} has {value!r:.40} for its list of rows. {_EXPECTED}")
    rows = row_numbers()
    if set(map(type, value)) == {int}:
        with suppress(OverflowError):
            return row_numbers(value)
    for item in value:
        if (row := whole_number(item)) is None:
            raise FedpipeError(f"{owner} has {item!r:.40} where a whole row number belongs.")
        rows.append(row)
    return rows
