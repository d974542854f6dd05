"""Reads numpy's .npy and .npz files in blocks of rows, and never unpickles."""

import io
import math
import sys
import tokenize
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath
from typing import BinaryIO, Self

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.sources.archives.decompression import check_inflation, explain_read_errors
from fedpipe.sources.archives.members import Member
from fedpipe.sources.formats.blocks import rows_per_block

MAX_ROW_BYTES = 256 << 20

# numpy would read a header of any claimed length, so it is passed only this many bytes.
_HEAD_BYTES = 1 << 14
_HEADERS = {1: np.lib.format.read_array_header_1_0, 2: np.lib.format.read_array_header_2_0}


@dataclass(frozen=True)
class StoredArray:
    """An array in an .npy file, whose data starts at byte `start`. Axis 0 counts the rows."""

    member: Member
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran: bool
    start: int

    @classmethod
    def open(cls, member: Member) -> Self:
        """Read and check the file's header, without reading its data."""
        with member.open() as stream:
            head = io.BytesIO(stream.read(_HEAD_BYTES))
        shape, fortran, dtype = _header(head, member)
        array = cls(member, shape, dtype, fortran, head.tell())
        if dtype.hasobject:
            raise FedpipeError(
                f"{member.label} holds Python objects, and reading them could run code. Save it "
                "with a plain type, such as array.astype(str) or np.stack(array)."
            )
        if dtype.kind not in "biufSU" or not shape or min(shape) < 0:
            raise FedpipeError(
                f"{member.label} holds {dtype} of shape {shape}, not rows of numbers or names."
            )
        if not 0 < array.row_bytes <= MAX_ROW_BYTES:
            raise FedpipeError(
                f"{member.label} has rows of {array.row_bytes:,} bytes, and a row must have 1 to "
                f"{MAX_ROW_BYTES:,}. Check that its first axis counts the rows."
            )
        if array.start + shape[0] * array.row_bytes > member.size:
            raise FedpipeError(f"{member.label} holds less than its header claims. Save it again.")
        return array

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def whole(self) -> np.ndarray:
        with self.member.open() as stream:
            stream.seek(self.start)
            return self._read(stream, self.shape[0])

    def blocks(self) -> Iterator[np.ndarray]:
        """Yield the array in consecutive blocks of shape (block_rows, *shape[1:])."""
        step = rows_per_block(self.row_bytes)
        starts = range(0, self.shape[0], step)
        if self.fortran:  # a row's numbers are spread over the whole file
            whole = self.whole()
            yield from (whole[start : start + step] for start in starts)
            return
        with self.member.open() as stream:
            stream.seek(self.start)
            yield from (self._read(stream, min(step, self.shape[0] - start)) for start in starts)

    def _read(self, stream: BinaryIO, rows: int) -> np.ndarray:
        data = stream.read(rows * self.row_bytes)
        if len(data) != rows * self.row_bytes:
            raise FedpipeError(f"{self.member.label} is cut short. Save it again.")
        values = np.frombuffer(data, self.dtype)
        if self.dtype.kind == "U":
            codes = values.view(f"{self.dtype.byteorder}u4")
            if (codes > sys.maxunicode).any():
                raise FedpipeError(f"{self.member.label} holds damaged text. Save it again.")
        return values.reshape(rows, *self.shape[1:], order="F" if self.fortran else "C")


def npz_members(member: Member, stack: ExitStack) -> dict[str, Member]:
    """Return the .npy files inside an .npz by key. They can be read until `stack` closes."""
    with explain_read_errors(member.label):
        archive = stack.enter_context(zipfile.ZipFile(stack.enter_context(member.open())))
    entries = archive.infolist()
    check_inflation(member.label, member.size, sum(entry.file_size for entry in entries))
    return {
        (key := PurePosixPath(entry.filename).name.removesuffix(".npy")): Member(
            key, f"{key} in {member.label}", entry.file_size, partial(archive.open, entry)
        )
        for entry in entries
    }


def _header(stream: BinaryIO, member: Member) -> tuple[tuple[int, ...], bool, np.dtype]:
    try:
        return _HEADERS[np.lib.format.read_magic(stream)[0]](stream)
    except (ValueError, TypeError, KeyError, SyntaxError, tokenize.TokenError) as error:
        raise FedpipeError(
            f"{member.label} is not a plain numpy array. Save it with np.save or np.savez."
        ) from error
