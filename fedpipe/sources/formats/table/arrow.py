"""Reads a table from an Arrow file or stream, such as Feather's or those of `save_to_disk`."""

from collections.abc import Iterable, Iterator
from typing import IO, TYPE_CHECKING

from fedpipe.sources.formats.table.arrow_cells import (
    batch_rows,
    class_names,
    explain_arrow_errors,
    rows_at_once,
)
from fedpipe.sources.formats.table.arrow_sizes import FILE_MARK, check_sizes
from fedpipe.sources.formats.table.file import NumberedRow, TableFile

if TYPE_CHECKING:
    import pyarrow

_FIRST_FEATHER = b"FEA1"  # as R's package feather writes; it has no compression
ARROW_MARKS = FILE_MARK + b"\0", _FIRST_FEATHER + b"\0", b"\xff\xff\xff\xff"


def read_arrow(file: TableFile) -> Iterator[NumberedRow]:
    """Yield each row's number and wanted cells."""
    file.unit = "row"
    with file.member.open() as stream, explain_arrow_errors(file, "Arrow"):
        schema, batches = _open(stream, file)
        file.columns.locate(schema.names, file.member.label)
        yield from batch_rows(_slices(batches, file.columns.names), file, class_names(schema, file))


def _open(
    stream: IO[bytes], file: TableFile
) -> tuple["pyarrow.Schema", Iterable["pyarrow.RecordBatch"]]:
    from pyarrow import feather, ipc

    mark = stream.read(len(FILE_MARK))
    if mark.startswith(_FIRST_FEATHER):
        table = feather.read_table(stream, use_threads=False)
        return table.schema, table.to_batches()
    check_sizes(stream, file.member, is_file=mark == FILE_MARK)
    stream.seek(0)
    options = ipc.IpcReadOptions(use_threads=False)
    if mark == FILE_MARK:
        reader = ipc.open_file(stream, options=options)
        return reader.schema, map(reader.get_batch, range(reader.num_record_batches))
    reader = ipc.open_stream(stream, options=options)
    return reader.schema, reader


def _slices(
    batches: Iterable["pyarrow.RecordBatch"], names: list[str]
) -> Iterator["pyarrow.RecordBatch"]:
    for stored in batches:
        batch = stored.select(names)
        batch.validate(full=True)  # pyarrow follows a damaged offset out of its buffer
        size = rows_at_once(len(names), batch.get_total_buffer_size() // max(1, len(batch)))
        yield from (batch.slice(start, size) for start in range(0, len(batch), size))
