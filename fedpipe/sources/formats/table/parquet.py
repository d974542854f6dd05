"""Reads a table from a Parquet file, through pyarrow."""

from collections.abc import Iterator
from typing import TYPE_CHECKING
from urllib.parse import unquote

from fedpipe.sources.archives.decompression import check_inflation
from fedpipe.sources.formats.table.arrow_cells import (
    batch_rows,
    class_names,
    explain_arrow_errors,
    rows_at_once,
)
from fedpipe.sources.formats.table.file import NumberedRow, TableFile

if TYPE_CHECKING:
    import pyarrow


def read_parquet(file: TableFile) -> Iterator[NumberedRow]:
    """Yield each row's number and wanted cells, a `ClassLabel` by its name."""
    import pyarrow.parquet

    file.unit = "row"
    with file.member.open() as stream, explain_arrow_errors(file, "Parquet"):
        parquet = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)
        stored, about = parquet.schema_arrow.names, parquet.metadata
        from_folders = _partition_values(file.member.name, stored)
        file.columns.locate([*stored, *from_folders], file.member.label)
        names, inflated = file.columns.names, 0
        if file.options.get("image"):  # the one kind of cell that is often megabytes long
            inflated = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
            check_inflation(file.member.label, file.member.size, inflated)
        size = rows_at_once(len(names), max(0, inflated) // max(1, about.num_rows))
        batches = parquet.iter_batches(size, columns=names, use_threads=False)
        classes = class_names(parquet.schema_arrow, file)
        yield from batch_rows((_with(batch, from_folders) for batch in batches), file, classes)


def _with(batch: "pyarrow.RecordBatch", values: dict[str, str]) -> "pyarrow.RecordBatch":
    import pyarrow

    for name, value in values.items():
        batch = batch.append_column(name, pyarrow.repeat(value, len(batch)))
    return batch


def _partition_values(name: str, stored: list[str]) -> dict[str, str]:
    """Return the columns that pandas and Spark store as folder names, such as user=ann/."""
    folders = (unquote(folder).partition("=") for folder in name.split("/")[:-1])
    return {
        column: "" if value == "__HIVE_DEFAULT_PARTITION__" else value
        for column, mark, value in folders
        if mark and column not in stored
    }
