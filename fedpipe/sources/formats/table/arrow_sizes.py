"""Checks the sizes that an Arrow file claims, since pyarrow allocates them without a limit.

pyarrow does not show them before it decompresses. They are read here from the file's metadata,
whose layout is given by Message.fbs and File.fbs in Arrow's specification.
"""

import io
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from fedpipe.errors import FedpipeError
from fedpipe.sources.archives.decompression import check_inflation
from fedpipe.sources.archives.members import Member

FILE_MARK = b"ARROW1"

_MAX_METADATA_BYTES = 64 << 20
_DICTIONARY_BATCH, _RECORD_BATCH = 2, 3


@dataclass(frozen=True)
class _Fields:
    """A table of a flatbuffer. Its fields are known by their position in the specification."""

    data: bytes
    start: int

    @classmethod
    def at(cls, data: bytes, pointer: int = 0) -> "_Fields":
        return cls(data, pointer + struct.unpack_from("<I", data, pointer)[0])

    def find(self, field: int) -> int:
        """Return the field's place in `data`, or 0 if it is absent."""
        index = self.start - struct.unpack_from("<i", self.data, self.start)[0]
        if 4 + 2 * field >= struct.unpack_from("<H", self.data, index)[0]:
            return 0
        (offset,) = struct.unpack_from("<H", self.data, index + 4 + 2 * field)
        return int(offset and self.start + offset)

    def number(self, field: int, form: str) -> int:
        return struct.unpack_from(form, self.data, place)[0] if (place := self.find(field)) else 0

    def table(self, field: int) -> "_Fields":
        return self.at(self.data, self.find(field))

    def structs(self, field: int, form: str) -> Iterator[tuple[int, ...]]:
        if not self.find(field):
            return iter(())
        start = self.table(field).start
        size = struct.unpack_from("<I", self.data, start)[0] * struct.calcsize(form)
        return struct.iter_unpack(form, self.data[start + 4 : start + 4 + size])


def check_sizes(stream: IO[bytes], member: Member, is_file: bool) -> None:
    """Raise if the batches of an Arrow file or stream are cut short, or inflate past the limit."""
    end, inflated = stream.seek(0, io.SEEK_END), 0
    try:
        for size in (_file_sizes if is_file else _stream_sizes)(stream, end):
            check_inflation(member.label, member.size, inflated := inflated + size)
    except struct.error as error:
        raise FedpipeError(
            f"{member.label} cannot be read as Arrow: it is cut short or damaged. Copy or write it "
            "again."
        ) from error


def _file_sizes(stream: IO[bytes], end: int) -> Iterator[int]:
    tail = end - len(FILE_MARK) - 4
    (length,) = struct.unpack("<I", _read(stream, tail, 4))
    footer = _Fields.at(_read(stream, tail - length, length))
    for field in (2, 3):  # the blocks of dictionaries and of record batches
        for start, metadata, body in footer.structs(field, "<QI4xQ"):
            if start + metadata + body > end:
                raise struct.error
            message, _ = _message(stream, start)
            yield _inflated(stream, message, start + metadata) if message else 0


def _stream_sizes(stream: IO[bytes], end: int) -> Iterator[int]:
    start = 0
    while start < end:
        message, body = _message(stream, start)
        if message is None:
            return
        if (start := body + message.number(3, "<Q")) > end:
            raise struct.error
        yield _inflated(stream, message, body)


def _message(stream: IO[bytes], start: int) -> tuple[_Fields | None, int]:
    """Return the message at `start`, or None for the end mark, and where its body starts."""
    if _read(stream, start, 4) == b"\xff\xff\xff\xff":  # absent before Arrow 0.15
        start += 4
    (length,) = struct.unpack("<I", _read(stream, start, 4))
    return _Fields.at(_read(stream, start + 4, length)) if length else None, start + 4 + length


def _inflated(stream: IO[bytes], message: _Fields, body: int) -> int:
    if (kind := message.number(1, "B")) not in (_DICTIONARY_BATCH, _RECORD_BATCH):
        return 0
    batch = message.table(2) if kind == _RECORD_BATCH else message.table(2).table(1)
    # A column of nulls has no buffer, however long it is.
    longest = max((length for length, _ in batch.structs(1, "<QQ")), default=0)
    buffers = [(start, length) for start, length in batch.structs(2, "<QQ") if length]
    if not batch.find(3):
        return max(longest, sum(length for _, length in buffers))
    # A compressed buffer starts with its full length, or with -1 if it is stored as it is.
    claims = (struct.unpack("<q", _read(stream, body + start, 8))[0] for start, _ in buffers)
    return max(longest, sum(max(0, claim) for claim in claims))


def _read(stream: IO[bytes], start: int, length: int) -> bytes:
    if not 0 <= start < 1 << 62 or length > _MAX_METADATA_BYTES:
        raise struct.error
    stream.seek(start)
    return stream.read(length)
