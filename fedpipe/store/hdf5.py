"""Creates an HDF5 file atomically, even on a full disk."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path
from typing import Any

import h5py

from fedpipe.store.atomic import atomic_path


class _DeferredErrorFile(FileIO):
    """A file that stores a write error in `failure` instead of raising it.

    After a failed write, HDF5 cannot close the file, and crashes Python.
    """

    failure: OSError | None = None

    def write(self, data: Any, /) -> int:
        remaining = buffer = memoryview(data).cast("B")
        while remaining and not self.failure:
            try:
                remaining = remaining[super().write(remaining) :]
            except OSError as error:
                self.failure = error
        return len(buffer)

    def truncate(self, size: int | None = None, /) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return 0


@contextmanager
def new_hdf5(path: Path) -> Iterator[h5py.File]:
    """Yield a new HDF5 file, which replaces `path` if the block and all writes succeed.

    HDF5 takes no lock on a Python file object, so this also works on file systems without locks.
    """
    with atomic_path(path) as temporary, _DeferredErrorFile(temporary, "w+") as raw:
        try:
            # Aligned, because numpy and torch are slow on arrays that start at an odd address.
            with h5py.File(raw, "w", alignment_threshold=1, alignment_interval=64) as file:
                yield file
        finally:
            if raw.failure:
                raise raw.failure
