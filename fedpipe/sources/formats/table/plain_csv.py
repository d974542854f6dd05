"""Reads the plain start of a large CSV file through pyarrow, several times faster than row by row.

Plain lines have no quote mark, and each has all cells and a label. From the first block that is not
plain, csv_tsv.py reads the rest, and finds what is wrong with it.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from fedpipe.sources.formats.blocks import in_blocks
from fedpipe.sources.formats.table.columns import normalize_column
from fedpipe.sources.formats.table.file import Block, TableFile

_LINES_AT_ONCE = 8192
_SMALL_FILE_BYTES = 1 << 18  # read sooner than pyarrow is imported
_GAPS = "", "NA", "?"


class TextColumn(Sequence[str]):
    """A block's cells of one column, without a Python object for each."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __len__(self) -> int:
        return len(self._array)

    def __getitem__(self, row: Any) -> Any:
        return self._array[row].to_pylist() if isinstance(row, slice) else self._array[row].as_py()

    def __iter__(self) -> Iterator[str]:
        cells, indices = self.distinct()
        return map(cells.__getitem__, indices.tolist())

    def distinct(self) -> tuple[list[str], np.ndarray]:
        """Return the distinct cells, and the index of each cell among them."""
        encoded = self._array.dictionary_encode()
        return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()

    def numbers(self) -> np.ndarray:
        """Return float64 with NaN for the usual gaps, or raise ValueError."""
        import pyarrow
        from pyarrow import compute

        gaps = compute.is_in(self._array, pyarrow.array(_GAPS))
        return compute.if_else(gaps, None, self._array).cast("float64").to_numpy(False)


def plain_blocks(
    file: TableFile, delimiter: str, header: Sequence[str], indices: Sequence[int]
) -> Iterator[Block]:
    """Yield blocks from line `file.lines_done` on, and count their lines there."""
    if file.member.size < _SMALL_FILE_BYTES or not delimiter.isascii() or delimiter == " ":
        return
    import pyarrow
    from pyarrow import csv

    names, label = list(map(str, range(len(header)))), normalize_column(header[indices[0]])
    parsing = csv.ParseOptions(delimiter=delimiter, quote_char=False, ignore_empty_lines=False)
    typing = csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.string()))
    for lines in in_blocks(islice(file.lines(), file.lines_done, None), len, _LINES_AT_ONCE):
        if b'"' in (text := "".join(lines).encode(errors="replace")):
            return
        reading = csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names)
        try:
            table = csv.read_csv(pyarrow.py_buffer(text), reading, parsing, typing)
        except pyarrow.ArrowInvalid:
            return
        columns = [TextColumn(table[index].combine_chunks()) for index in indices]
        # An empty row or a repeated header shows in its label.
        labels = set(map(normalize_column, columns[0].distinct()[0]))
        if len(table) != len(lines) or labels & {"", label}:
            return
        first, file.lines_done = file.lines_done + 1, file.lines_done + len(lines)
        yield Block(range(first, first + len(lines)), [*columns])
    file.is_read = True
