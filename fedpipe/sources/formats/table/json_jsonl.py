"""Reads a table from JSON Lines, or from one JSON array of objects."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from fedpipe.sources.formats.incremental_json import parse_incrementally
from fedpipe.sources.formats.table.columns import normalize_column
from fedpipe.sources.formats.table.file import HEAD_LINES, NumberedRow, TableFile
from fedpipe.sources.formats.text_file import EMPTY, JsonError, json_value

JSON_HINT = (
    "A table in JSON has an object for each row, in one array or each on its own line, as pandas "
    "writes with to_json(orient='records')."
)

_Objects = Iterator[tuple[int, dict[str, Any]]]


def read_json_lines(file: TableFile) -> Iterator[NumberedRow]:
    """Return the line number and wanted cells of each line's object."""
    return _json_rows(file, _line_objects)


def read_json_array(file: TableFile) -> Iterator[NumberedRow]:
    """Return the row number and wanted cells of each object in the array."""
    file.unit = "row"
    return _json_rows(file, _array_objects)


def _json_rows(file: TableFile, objects: Callable[[TableFile], _Objects]) -> Iterator[NumberedRow]:
    # Writers may leave out a key whose value is null, so one line does not show every column.
    head = list(islice(objects(replace(file, dropped=Counter())), HEAD_LINES))
    keys = {key: None for _, parsed in head for key in parsed}
    header = list(keys)
    # One object may be a whole table, as pandas writes it with orient="split" or "table".
    hint = f" {JSON_HINT}" if len(head) == 1 else ""
    file.columns.locate(header, file.at(head[0][0] if head else 1), hint)
    names, first_input = file.columns.names, file.columns.first_input
    for line, parsed in objects(file):
        try:
            yield line, [parsed[name] for name in names]
        except KeyError:
            by_name = {normalize_column(key): value for key, value in parsed.items()}
            absent = [name for name in names[first_input:] if normalize_column(name) not in by_name]
            # A feature that is left out is a gap, unless bad rows are dropped.
            is_gap = file.options["features"] and file.options["bad_rows"] != "drop"
            if absent and not is_gap:
                file.reject(line, "missing key", f"there is no key {absent[0]!r}.")
            else:
                yield (
                    line,
                    [parsed.get(name, by_name.get(normalize_column(name))) for name in names],
                )


def _array_objects(file: TableFile) -> _Objects:
    for row, parsed in enumerate(parse_incrementally(file.member, "items", "item"), 1):
        if isinstance(parsed, dict):
            yield row, parsed
        else:
            file.reject(row, "not a JSON object", f"not a JSON object. {JSON_HINT}")


def _line_objects(file: TableFile) -> _Objects:
    for line, text in enumerate(file.lines(), 1):
        if not text.strip():
            file.dropped[EMPTY] += 1
            continue
        try:
            parsed, cause = json_value(text), "it is another kind of value"
        except JsonError as error:
            parsed, cause = None, str(error)
        if isinstance(parsed, dict):
            yield line, parsed
        else:
            file.reject(line, "not a JSON object", f"not a JSON object ({cause}). {JSON_HINT}")
