"""An array that grows on disk, for readers that do not know their number of rows in advance."""

import math
import mmap
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, DTypeLike


class Spool:
    """Appends rows to an unnamed file in `folder`, so that a killed job leaves nothing behind."""

    def __init__(self, folder: Path, dtype: DTypeLike, row_shape: tuple[int, ...] = ()) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (`finish` closes it)
        self._dtype = np.dtype(dtype)
        self._row_shape = row_shape
        self.rows = 0

    def extend(self, rows: ArrayLike) -> None:
        block = np.ascontiguousarray(rows, self._dtype).reshape(-1, *self._row_shape)
        self._file.write(block.data)
        self.rows += len(block)

    def finish(self) -> np.ndarray:
        """Close the file and return all rows, `(rows, *row_shape)`, as a read-only memory map."""
        shape = (self.rows, *self._row_shape)
        with self._file as file:
            file.flush()
            if math.prod(shape) == 0:
                return np.empty(shape, self._dtype)
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.frombuffer(mapped, self._dtype).reshape(shape)
