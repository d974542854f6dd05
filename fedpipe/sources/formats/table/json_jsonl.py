"""Reads a table from JSON Lines, or from one JSON array of objects."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from fedpipe.sources.formats.cells import Block
from fedpipe.sources.formats.incremental_json import parse_incrementally
from fedpipe.sources.formats.table.file import TableFile, blocks_of
from fedpipe.sources.formats.text_file import EMPTY
from fedpipe.sources.names import normalize_column

JSON_HINT = (
    "A table in JSON has an object for each row, in one array or each on its own line, as pandas "
    "writes with to_json(orient='records')."
)

_DECODER = json.JSONDecoder(strict=False)
_Objects = Iterator[tuple[int, dict[str, Any]]]


def read_json(file: TableFile, is_array: bool) -> Iterator[Block]:
    file.unit, wanted = "row" if is_array else "line", file.columns
    # Writers may leave out a key whose value is null, so any row may be the first to show a column.
    keys, lines, seen = dict[str, None](), list[int](), set[str]()
    for line, parsed in _objects(replace(file, dropped=Counter()), is_array):
        lines += [line] * (len(lines) < 2)
        if not seen.issuperset(parsed):
            # Two spellings are two columns only if one row has both.
            others = {normalize_column(key) for key in keys if key not in parsed}
            keys |= {key: None for key in parsed if normalize_column(key) not in others}
            seen.update(parsed)
            if not wanted.has_patterns and wanted.are_all_in(list(keys)):
                break
    # One object may be a whole table, as pandas writes it with orient="split" or "table".
    wanted.locate(list(keys), file.at(min(lines, default=1)), f" {JSON_HINT}" * (len(lines) == 1))
    return blocks_of(_wanted_values(file, _objects(file, is_array)))


def _wanted_values(file: TableFile, objects: _Objects) -> Iterator[tuple[int, list[Any]]]:
    names, first_input = file.columns.names, file.columns.first_input
    # A feature that is left out is a gap, unless bad rows are dropped.
    is_gap = file.options["features"] and file.options["bad_rows"] != "drop"
    for line, parsed in objects:
        try:
            yield line, [parsed[name] for name in names]
        except KeyError:
            by_name = {normalize_column(key): value for key, value in parsed.items()}
            absent = [name for name in names[first_input:] if normalize_column(name) not in by_name]
            if absent and not is_gap:
                file.reject(line, "missing key", f"there is no key {absent[0]!r}.")
            else:
                yield line, [parsed.get(key, by_name.get(normalize_column(key))) for key in names]


def _objects(file: TableFile, is_array: bool) -> _Objects:
    items = parse_incrementally(file, "items", "item") if is_array else file.lines()
    for line, item in enumerate(items, 1):
        if not is_array and not item.strip():
            file.dropped[EMPTY] += 1
            continue
        try:
            parsed, cause = item if is_array else _DECODER.decode(item), "another kind of value"
        except (ValueError, RecursionError) as error:
            parsed, cause = None, getattr(error, "msg", "too deep, or with too long a number")
        if isinstance(parsed, dict):
            yield line, parsed
        else:
            file.reject(line, "not a JSON object", f"not a JSON object ({cause}). {JSON_HINT}")
