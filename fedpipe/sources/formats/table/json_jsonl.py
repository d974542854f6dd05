"""JSON and Parquet, whose cells come with types."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from fedpipe.sources.formats.incremental_json import pieces
from fedpipe.sources.formats.table.columns import folded
from fedpipe.sources.formats.table.file import HEAD_LINES, Record, TableFile
from fedpipe.sources.formats.text_file import EMPTY, JsonError, json_value

JSON_HINT = (
    "A table in JSON has an object for each row, in one array or each on its own line, as pandas "
    "writes with to_json(orient='records')."
)

_Objects = Iterator[tuple[int, dict[str, Any]]]


def read_json_lines(file: TableFile) -> Iterator[Record]:
    return _json_records(file, _line_objects)


def read_json_array(file: TableFile) -> Iterator[Record]:
    file.unit = "row"
    return _json_records(file, _array_objects)


def _json_records(file: TableFile, objects: Callable[[TableFile], _Objects]) -> Iterator[Record]:
    # Writers may leave out a key whose value is null, so one line does not show every column.
    head = list(islice(objects(replace(file, dropped=Counter())), HEAD_LINES))
    keys = {key: None for _, record in head for key in record}
    header = list(keys)
    file.columns.locate(header, file.at(head[0][0] if head else 1))
    names, first_input = file.columns.names, file.columns.first_input
    for line, record in objects(file):
        try:
            yield line, [record[name] for name in names]
        except KeyError:
            alike = {folded(key): value for key, value in record.items()}
            if absent := [name for name in names[first_input:] if folded(name) not in alike]:
                file.reject(line, "missing key", f"there is no key {absent[0]!r}.")
            else:
                yield line, [record.get(name, alike.get(folded(name))) for name in names]


def _array_objects(file: TableFile) -> _Objects:
    for row, record in enumerate(pieces(file.member, "items", "item"), 1):
        if isinstance(record, dict):
            yield row, record
        else:
            file.reject(row, "not a JSON object", f"not a JSON object. {JSON_HINT}")


def _line_objects(file: TableFile) -> _Objects:
    for line, text in enumerate(file.lines(), 1):
        if not text.strip():
            file.dropped[EMPTY] += 1
            continue
        try:
            record, cause = json_value(text), "it is another kind of value"
        except JsonError as error:
            record, cause = None, str(error)
        if isinstance(record, dict):
            yield line, record
        else:
            file.reject(line, "not a JSON object", f"not a JSON object ({cause}). {JSON_HINT}")
