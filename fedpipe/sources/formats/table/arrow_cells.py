"""Turns pyarrow's record batches, from Parquet or Arrow files, into a table's cells."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.sources.formats.table.file import NumberedRow, TableFile

if TYPE_CHECKING:
    import pyarrow

_CELLS_AT_ONCE = 1 << 20
_ROWS_AT_ONCE = 1024
_BYTES_AT_ONCE = 16 << 20

# The names that a column's numbers stand for, by column.
ClassNames = dict[str, list[str]]


@contextmanager
def explain_arrow_errors(file: TableFile, kind: str) -> Iterator[None]:
    import pyarrow

    try:
        yield
    except FedpipeError:
        raise
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise FedpipeError(
            f"{file.member.label} cannot be read as {kind} ({error}). Copy or write it again."
        ) from error


def rows_at_once(columns: int, row_bytes: int) -> int:
    return max(1, min(_ROWS_AT_ONCE, _CELLS_AT_ONCE // columns, _BYTES_AT_ONCE // (row_bytes + 1)))


def class_names(schema: "pyarrow.Schema", file: TableFile) -> ClassNames:
    """Return the names of the wanted `ClassLabel` columns, and set `file.classes` to the label's.

    `datasets` keeps them in the schema's metadata. Without them, the numbers are the names.
    """
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        found = {name: _names(features.get(name)) for name in file.columns.names}
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError):
        return {}
    task, labels = file.options.get("task"), file.columns.names[: file.columns.count("label")]
    for label in labels:
        # A target, or a column that says yes or no to one label, is wanted as a number.
        is_list = found[label] and _is_list(schema.field(label).type)
        if task == "regression" or (
            task == "multilabel" and file.columns.has_label_columns and not is_list
        ):
            found[label] = []
    file.classes = found[labels[0]] or None
    return {name: names for name, names in found.items() if names}


def _names(feature: Any) -> list[str]:
    if isinstance(feature, list):
        feature = feature[0]
    feature = feature.get("feature", feature) if isinstance(feature, dict) else None
    if not isinstance(feature, dict) or feature.get("_type") != "ClassLabel":
        return []
    names = [str(name).strip() for name in feature.get("names") or ()]
    # As rows.py spells these labels in any table.
    names = [name.lower() if name in ("True", "TRUE", "False", "FALSE") else name for name in names]
    # Two classes may share a name, as ImageNet's cranes do.
    counts = Counter(names)
    return [
        name if name and counts[name] == 1 else f"{name} ({number})".strip()
        for number, name in enumerate(names)
    ]


def batch_rows(
    batches: Iterable["pyarrow.RecordBatch"], file: TableFile, classes: ClassNames
) -> Iterator[NumberedRow]:
    """Yield each row's number and wanted cells."""
    names, done = file.columns.names, 0
    strings = len(names) if file.options["text"] else file.columns.first_input
    inputs = _images if file.options.get("image") else _numbers
    for batch in batches:
        columns = []
        for index, name in enumerate(names):
            column = _plain(batch[name])
            if name in classes:
                columns.append(_named(column.to_pylist(), classes[name], name, file))
            elif index < file.columns.count("label") and _is_list(column.type):
                columns.append(column.to_pylist())
            else:
                columns.append((_strings if index < strings else inputs)(column, name, file))
        yield from enumerate(zip(*columns, strict=True), done + 1)
        done += len(batch)


def _plain(column: "pyarrow.Array") -> "pyarrow.Array":
    """Return a column of categories or of an extension's type as the values that it stores."""
    import pyarrow

    if isinstance(column, pyarrow.ExtensionArray) and pyarrow.types.is_nested(column.storage.type):
        return column.storage
    if pyarrow.types.is_dictionary(column.type):
        values = column.dictionary
        if values.type == pyarrow.string_view():  # as polars writes them; `take` has no such kernel
            values = values.cast(pyarrow.large_string())
        fields = values.type if pyarrow.types.is_struct(values.type) else ()
        if [field.name for field in fields] == ["left", "right"]:
            bins = values.to_pylist()  # of pandas' `cut`
            values = pyarrow.array([f"{one['left']} to {one['right']}" for one in bins], "string")
        return values.take(column.indices)
    return column


def _is_list(kind: "pyarrow.DataType") -> bool:
    from pyarrow import types

    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def _named(cells: list[Any], names: list[str], column: str, file: TableFile) -> list[Any]:
    by_number: dict[int | None, str | None] = {None: None, -1: None}
    by_number.update(enumerate(names))
    try:
        return [
            [by_number[item] for item in cell] if type(cell) is list else by_number[cell]
            for cell in cells
        ]
    except (KeyError, TypeError) as error:
        raise FedpipeError(
            f"{file.member.label}: the column {column!r} holds {error}, but the file names only "
            f"the classes 0 to {len(names) - 1}. Write it again with all their names."
        ) from error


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


def _numbers(column: "pyarrow.Array", name: str, file: TableFile) -> list[Any]:
    """Return a column as Python values, through numpy, which is much faster than `to_pylist`."""
    import pyarrow

    if pyarrow.types.is_temporal(column.type):  # numpy would pass nanoseconds off as numbers
        return column.cast(pyarrow.string()).to_pylist()
    if pyarrow.types.is_struct(column.type) and column.type.get_field_index("bytes") >= 0:
        raise FedpipeError(
            f"{file.member.label}: the column {name!r} holds files, not numbers. If they are "
            f"images, set `image: {name}` in place of `features`."
        )
    cells = column.to_numpy(zero_copy_only=False).tolist()
    if pyarrow.types.is_nested(column.type):
        return [cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in cells]
    return cells


def _images(column: "pyarrow.Array", name: str, file: TableFile) -> list[Any]:
    """Return each image's bytes or, where the file has none, its path."""
    import pyarrow

    if not pyarrow.types.is_struct(column.type) or column.type.get_field_index("bytes") < 0:
        return column.to_pylist()
    contents = column.flatten()[column.type.get_field_index("bytes")]
    if contents.null_count:
        return [cell and (cell["bytes"] or cell.get("path")) for cell in column.to_pylist()]
    return contents.to_numpy(zero_copy_only=False).tolist()
