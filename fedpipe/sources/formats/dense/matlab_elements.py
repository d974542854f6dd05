"""Checks the data elements of a MATLAB file of version 5 to 7, before scipy reads them.

scipy inflates a variable whatever its size, and crashes on a type of number that it does not know.
"""

import struct
import zlib
from collections.abc import Iterator
from typing import IO

from fedpipe.sources.archives.decompression import check_inflation
from fedpipe.sources.archives.members import Member

_STEP_BYTES = 1 << 14
_COMPRESSED = 15
_NUMBER_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_PLAIN_CLASSES = {4, *range(6, 16)}
_OTHER_CLASSES = {1: "cell", 2: "struct", 5: "sparse"}
_COMPLEX_FLAG = 0x800


def check_elements(stream: IO[bytes], member: Member, order: str) -> dict[int, str]:
    """Return the class of each variable that is not a plain array, by its place in the file.

    `stream` is just past the file's header. `order` is its byte order, as `struct` writes it.
    """
    odd, index, claimed, inflated = {}, 0, 0, 0
    while tag := stream.read(8):
        kind, size = struct.unpack(f"{order}2I", tag)
        end = stream.tell() + size
        if kind == _COMPRESSED:
            pieces = _inflated(stream, size)
            head = next(pieces, b"")
            claimed += struct.unpack_from(f"{order}2I", head)[1]
            check_inflation(
                member.label, member.size, max(claimed, inflated := inflated + len(head))
            )
            for piece in pieces:
                check_inflation(member.label, member.size, inflated := inflated + len(piece))
        else:
            head = tag + stream.read(min(size, _STEP_BYTES))
        if name := _odd_class(head, order):
            odd[index] = name
        stream.seek(end)
        index += 1
    return odd


def _inflated(stream: IO[bytes], size: int) -> Iterator[bytes]:
    inflater = zlib.decompressobj()
    for left in range(size, 0, -_STEP_BYTES):
        if not (packed := stream.read(min(left, _STEP_BYTES))):
            raise EOFError("it is cut short")
        yield inflater.decompress(packed)


def _odd_class(variable: bytes, order: str) -> str | None:
    """Read a variable's first bytes: its tag, flags, shape and name, and the tag of its numbers."""
    (flags,) = struct.unpack_from(f"{order}I", variable, 16)
    if flags & 0xFF not in _PLAIN_CLASSES:
        return _OTHER_CLASSES.get(flags & 0xFF, "object")
    if flags & _COMPLEX_FLAG:
        return "complex"
    start = 24
    for _ in ("shape", "name"):
        kind, size = struct.unpack_from(f"{order}2I", variable, start)
        start += 8 if kind >> 16 else 8 + size + -size % 8  # a small element is within its tag
    if struct.unpack_from(f"{order}I", variable, start)[0] & 0xFFFF not in _NUMBER_TYPES:
        raise ValueError("it holds numbers of an unknown type")
    return None
