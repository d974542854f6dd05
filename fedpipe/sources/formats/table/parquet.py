"""Reads a table from a Parquet file, through pyarrow."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.sources.formats.table.file import NumberedRow, TableFile

if TYPE_CHECKING:
    import pyarrow

_CELLS_AT_ONCE = 1 << 20
_ROWS_AT_ONCE = 1024


def read_parquet(file: TableFile) -> Iterator[NumberedRow]:
    """Yield each row's number and wanted cells."""
    import pyarrow
    import pyarrow.parquet

    file.unit = "row"
    with file.member.open() as stream:
        try:
            parquet = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)
            stored = parquet.schema_arrow.names
            from_folders = _partition_values(file.member.name, stored)
            file.columns.locate([*stored, *from_folders], file.member.label)
            names = file.columns.names
            string_columns = len(names) if file.options["text"] else file.columns.first_input
            size, done = max(1, min(_ROWS_AT_ONCE, _CELLS_AT_ONCE // len(names))), 0
            for batch in parquet.iter_batches(size, columns=names, use_threads=False):
                for name, value in from_folders.items():
                    batch = batch.append_column(name, pyarrow.repeat(value, len(batch)))
                columns = [_strings(batch[name], name, file) for name in names[:string_columns]]
                columns += [_numbers(batch[name]) for name in names[string_columns:]]
                yield from enumerate(zip(*columns, strict=True), done + 1)
                done += len(batch)
        except FedpipeError:
            raise
        except (pyarrow.ArrowException, OSError, UnicodeError) as error:
            raise FedpipeError(
                f"{file.member.label} cannot be read as Parquet ({error}). Copy or write it again."
            ) from error


def _partition_values(name: str, stored: list[str]) -> dict[str, str]:
    """Return the columns that pandas and Spark store as folder names, such as user=ann/."""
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
    """Return a column as Python values, through numpy, which is much faster than `to_pylist`."""
    import pyarrow

    if pyarrow.types.is_temporal(column.type):  # numpy would pass nanoseconds off as numbers
        return column.cast(pyarrow.string()).to_pylist()
    cells = column.to_numpy(zero_copy_only=False).tolist()
    if pyarrow.types.is_nested(column.type):
        return [cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in cells]
    return cells
