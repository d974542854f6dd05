"""Reads a table from Parquet, or from an Arrow file or stream such as Feather, through pyarrow."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.sources.archives.decompression import check_inflation
from fedpipe.sources.archives.memory import each_capped
from fedpipe.sources.formats.cells import Block, Cells
from fedpipe.sources.formats.table.file import TableFile
from fedpipe.sources.names import name_of

if TYPE_CHECKING:
    import pyarrow

_FILE_MARK, _FIRST_FEATHER = b"ARROW1", b"FEA1"
ARROW_MARKS = _FILE_MARK + b"\0", _FIRST_FEATHER + b"\0", b"\xff\xff\xff\xff"

_ROWS_AT_ONCE = 8192
_IMAGES_AT_ONCE = 1024
_BYTES_AT_ONCE = 8 << 20


def read_parquet(file: TableFile) -> Iterator[Block]:
    import pyarrow.parquet

    def blocks() -> Iterator[Block]:
        with file.member.open() as stream:
            parquet = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)
            schema, about = parquet.schema_arrow, parquet.metadata
            from_folders = _partition_values(file.member.name, schema.names)
            file.columns.locate([*schema.names, *from_folders], file.member.label)
            size = sum(about.row_group(k).total_byte_size for k in range(about.num_row_groups))
            check_inflation(file.member.label, file.member.size, max(size, about.num_rows))
            step = _rows_at_once(file, about.num_rows, size)
            batches = parquet.iter_batches(step, columns=file.columns.names, use_threads=False)
            yield from _blocks(file, schema, batches, from_folders)

    return each_capped(blocks(), file.member, "Parquet")


def read_arrow(file: TableFile) -> Iterator[Block]:
    from pyarrow import feather, ipc

    def blocks() -> Iterator[Block]:
        with file.member.open() as stream:
            mark, options = stream.peek(), ipc.IpcReadOptions(use_threads=False)
            if mark.startswith(_FIRST_FEATHER):
                source = feather.read_table(stream, use_threads=False)
                batches = source.to_batches()
            elif mark.startswith(_FILE_MARK):
                source = ipc.open_file(stream, options=options)
                batches = map(source.get_batch, range(source.num_record_batches))
            else:
                source = batches = ipc.open_stream(stream, options=options)
            file.columns.locate(source.schema.names, file.member.label)
            yield from _blocks(file, source.schema, _slices(file, batches), {})

    return each_capped(blocks(), file.member, "Arrow")


def _slices(file: TableFile, batches: Iterable[Any]) -> Iterator["pyarrow.RecordBatch"]:
    inflated = 0
    for stored in batches:
        batch = stored.select(list(dict.fromkeys(file.columns.names)))
        inflated += max(stored.get_total_buffer_size(), len(batch))  # nulls need no buffer
        check_inflation(file.member.label, file.member.size, inflated)
        step = _rows_at_once(file, len(batch), batch.get_total_buffer_size())
        yield from (batch.slice(start, step) for start in range(0, len(batch), step))


def _rows_at_once(file: TableFile, rows: int, size: int) -> int:
    """Images are copied several times as they are decoded, and so come in smaller blocks."""
    most = _IMAGES_AT_ONCE if file.options["image"] else _ROWS_AT_ONCE
    return max(1, min(most, _BYTES_AT_ONCE * rows // max(size, 1)))


def _partition_values(name: str, stored: list[str]) -> dict[str, Any]:
    """Return the columns that pandas and Spark store as folder names, such as user=ann/."""
    folders = (unquote(folder).partition("=") for folder in name.split("/")[:-1])
    values = {column: value for column, mark, value in folders if mark and column not in stored}
    return {
        k: "" if value == "__HIVE_DEFAULT_PARTITION__" else value for k, value in values.items()
    }


def _blocks(
    file: TableFile, schema: "pyarrow.Schema", batches: Iterable[Any], constants: Mapping[str, Any]
) -> Iterator[Block]:
    classes, names, done = _class_names(schema, file), file.columns.names, 0
    file.unit, file.categorical = "row", set(classes)
    file.index_columns = (schema.pandas_metadata or {}).get("index_columns", ())
    first_feature = file.columns.first_input if file.options["features"] else len(names)
    for batch in filter(len, batches):
        batch.validate(full=True)  # pyarrow follows a damaged offset out of its buffer
        columns = []
        for index, name in enumerate(names):
            if name in constants:
                value = constants[name]
                is_number = index >= first_feature and value.isdecimal() and value[0] != "0"
                cells: Any = [int(value) if is_number or value == "0" else value] * len(batch)
            elif name in classes:
                cells = _named(batch[name].to_pylist(), classes[name], name, file)
            else:
                cells = _plain(batch[name], name, file, is_feature=index >= first_feature)
            columns.append(Cells(cells))
        yield Block(np.arange(done + 1, (done := done + len(batch)) + 1), columns)


def _plain(column: "pyarrow.Array", name: str, file: TableFile, is_feature: bool) -> Any:
    """Return a column as numbers, texts, lists or objects; or, of images, as bytes or paths."""
    import pyarrow
    from pyarrow import types

    is_image = file.options["image"] and name == file.columns.names[-1]
    if isinstance(column, pyarrow.ExtensionArray) and types.is_nested(column.storage.type):
        column = column.storage
    if types.is_dictionary(column.type):
        values = column.dictionary
        if types.is_struct(values.type) and values.type.names == ["left", "right"]:
            bins = values.to_pylist()  # of pandas' `cut`
            values = pyarrow.array([f"{one['left']} to {one['right']}" for one in bins], "string")
        column = pyarrow.array(_plain(values, name, file, is_feature)).take(column.indices)
        file.categorical |= {name} if Cells(column).has_text else set()
    if types.is_struct(column.type) and "bytes" in column.type.names:
        if not is_image:
            raise FedpipeError(
                f"{file.member.label}: the column {name!r} holds files, not numbers. If they are "
                f"images, set `image: {name}` in place of `features`."
            )
        contents = column.flatten()[column.type.get_field_index("bytes")]
        return column if contents.null_count else contents
    if types.is_map(column.type):
        return [None if pairs is None else dict(pairs) for pairs in column.to_pylist()]
    if types.is_nested(column.type):
        if not is_feature or types.is_struct(column.type):
            return column.to_pylist()
        return [None if cell is None else cell.tolist() for cell in column.to_numpy(False)]
    if types.is_float32(column.type) and not is_feature:  # so that the label 0.1 keeps its name
        return column.cast("string").cast("float64")
    is_number = types.is_primitive(column.type) or types.is_decimal(column.type)
    is_plain = is_image or (is_number and not types.is_temporal(column.type))
    return column if is_plain or column.type == pyarrow.null() else column.cast("large_string")


def _class_names(schema: "pyarrow.Schema", file: TableFile) -> dict[str, list[str]]:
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
        is_flag = file.columns.has_label_columns and not (
            found[label] and "list" in str(schema.field(label).type)
        )
        if task in ("regression", "survival") or (task == "multilabel" and is_flag):
            found[label] = []
    file.classes = found[labels[0]] or None
    return {name: names for name, names in found.items() if names}


def _names(feature: Any) -> list[str]:
    if isinstance(feature, list):
        feature = feature[0]
    feature = feature.get("feature", feature) if isinstance(feature, dict) else None
    if not isinstance(feature, dict) or feature.get("_type") != "ClassLabel":
        return []
    names = [name_of(str(name)) for name in feature.get("names") or ()]
    # Two classes may share a name, as ImageNet's cranes do.
    counts = Counter(names)
    return [
        name if name and counts[name] == 1 else f"{name} ({number})".strip()
        for number, name in enumerate(names)
    ]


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
