"""JSON and Parquet, whose cells come with types."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.sources.formats.incremental_json import pieces
from fedpipe.sources.formats.table.columns import HEAD_LINES, Record, TableFile, folded
from fedpipe.sources.formats.text_file import EMPTY, JsonError, json_value

if TYPE_CHECKING:
    import pyarrow

JSON_HINT = (
    "A table in JSON has an object for each row, in one array or each on its own line, as pandas "
    "writes with to_json(orient='records')."
)

_Objects = Iterator[tuple[int, dict[str, Any]]]

_CELLS_AT_ONCE = 1 << 20
_ROWS_AT_ONCE = 1024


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


def read_parquet(file: TableFile) -> Iterator[Record]:
    import pyarrow
    import pyarrow.parquet

    file.unit = "row"
    with file.member.open() as stream:
        try:
            parquet = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)
            stored = parquet.schema_arrow.names
            shared = _partition_values(file.member.name, stored)
            file.columns.locate([*stored, *shared], file.member.label)
            names = file.columns.names
            worded = len(names) if file.options["text"] else file.columns.first_input
            size, done = max(1, min(_ROWS_AT_ONCE, _CELLS_AT_ONCE // len(names))), 0
            for batch in parquet.iter_batches(size, columns=names, use_threads=False):
                for name, value in shared.items():
                    batch = batch.append_column(name, pyarrow.repeat(value, len(batch)))
                columns = [_strings(batch[name], name, file) for name in names[:worded]]
                columns += [_numbers(batch[name]) for name in names[worded:]]
                yield from enumerate(zip(*columns, strict=True), done + 1)
                done += len(batch)
        except FedpipeError:
            raise
        except (pyarrow.ArrowException, OSError, UnicodeError) as error:
            raise FedpipeError(
                f"{file.member.label} cannot be read as Parquet ({error}). Copy or write it again."
            ) from error


def _partition_values(name: str, stored: list[str]) -> dict[str, str]:
    """The columns that pandas's `partition_cols` and Spark keep as folders, such as user=ann/."""
    folders = (unquote(folder).partition("=") for folder in name.split("/")[:-1])
    return {
        column: "" if value == "__HIVE_DEFAULT_PARTITION__" else value
        for column, mark, value in folders
        if mark and column not in stored
    }


def _strings(column: "pyarrow.Array", name: str, file: TableFile) -> list[str | None]:
    import pyarrow

    try:
        strings = column.cast(pyarrow.large_string()).to_pylist()
    except pyarrow.ArrowException as error:
        raise FedpipeError(
            f"{file.member.label}: the column {name!r} holds {column.type}, not text or numbers. "
            "Name another in `text`, `label` or `user`."
        ) from error
    if pyarrow.types.is_floating(column.type):
        return [None if string == "nan" else string for string in strings]
    return strings


def _numbers(column: "pyarrow.Array") -> list[Any]:
    """Through numpy, which makes Python's numbers many times faster than `to_pylist`."""
    import pyarrow

    if pyarrow.types.is_temporal(column.type):  # numpy would pass nanoseconds off as numbers
        return column.cast(pyarrow.string()).to_pylist()
    cells = column.to_numpy(zero_copy_only=False).tolist()
    if pyarrow.types.is_nested(column.type):
        return [cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in cells]
    return cells
