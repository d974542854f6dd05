"""Decodes a table's column of images: their files' bytes, or paths relative to the table."""

import io
import logging
import os
import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, overload

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.sources.archives.members import Member, file_member, members
from fedpipe.sources.formats.dense.image_decoder import ImageDecoder
from fedpipe.sources.formats.dense.small_pngs import SmallPngs, png_header
from fedpipe.sources.formats.table.file import TableFile
from fedpipe.sources.formats.table.files import TableMember

log = logging.getLogger(__name__)

_MAX_HEADERS = 1024
_MAX_WARNINGS = 10


class ImageColumn:
    """The image cells of one source. Call `measure` first, and then `decode` for each block."""

    def __init__(self, options: Mapping[str, Any], named_files: set[str]) -> None:
        """The path of each file that a cell names is added to `named_files`."""
        self._options, self._named_files = options, named_files
        self._archived = cache(lambda path: {member.name: member for member in members([path])})

    def measure(self, cells: Iterable[tuple[TableFile, Any]]) -> None:
        """Settle the size and channels that the options leave open, as the `images` format does."""
        self._decoder = ImageDecoder.for_files(self._distinct(cells), self._options)
        self._small_pngs = SmallPngs(self._decoder)

    def _distinct(self, cells: Iterable[tuple[TableFile, Any]]) -> Iterator[Member]:
        """Yield the cells' files, but of the PNGs that share a header only the first."""
        seen: set[bytes] = set()
        last: tuple[bytes, ...] = ()
        for file, cell in cells:
            if type(cell) is bytes and cell.startswith(last):
                continue
            if header := png_header(content := _content(cell)):
                last = (header,)
                if header in seen:
                    continue
                if len(seen) < _MAX_HEADERS:
                    seen.add(header)
            if member := self._member(file, content):
                yield member

    def decode(
        self, file: TableFile, cells: Sequence[Any]
    ) -> tuple[np.ndarray, np.ndarray, Sequence[Member]]:
        """Return the images, the indices of their cells, and their files.

        The images are uint8, (kept, channels, height, width). Cells without a readable image are
        counted in `file.dropped`.
        """
        contents = [cell if type(cell) is bytes else _content(cell) for cell in cells]
        decoder = self._decoder
        images = np.empty((len(cells), decoder.channels, decoder.height, decoder.width), np.uint8)
        done = self._small_pngs.decode(contents, images)
        for row in np.flatnonzero(~done).tolist():
            if (member := self._member(file, contents[row])) is None:
                _count_absent(file, contents[row])
            elif (image := decoder.decode(member, file.dropped)) is not None:
                images[row], done[row] = image, True
        kept = np.flatnonzero(done)
        if len(kept) < len(cells):
            images, contents = images[kept], [contents[row] for row in kept]
        return images, kept, _LazyMembers(contents, partial(self._member, file))

    def _member(self, file: TableFile, content: Any) -> Member | None:
        """Return the file that a cell holds or names, or None if there is none."""
        table = file.member
        if not content:
            return None
        if isinstance(content, bytes):
            label = f"an image in {table.label}"
            return Member("image", label, len(content), partial(io.BytesIO, content))
        if not isinstance(content, str):
            raise FedpipeError(
                f"{table.label}: the column {file.columns.names[-1]!r} holds "
                f"{repr(content)[:40]}, which is neither an image file nor its path. For numbers, "
                "use `features`."
            )
        name = posixpath.normpath(content.strip().replace("\\", "/"))
        if table.archive:
            inside = posixpath.normpath(posixpath.join(posixpath.dirname(table.name), name))
            return self._archived(table.archive).get(inside)
        if isinstance(table, TableMember) and table.on_hub and name.startswith(("/", "../")):
            return None  # a stranger's table may not choose among the files of this machine
        self._named_files.add(path := os.fspath(Path(table.label).parent / name))
        return file_member(name, path) if os.path.isfile(path) else None  # noqa: PTH113


def _content(cell: Any) -> Any:
    """Return the bytes or else the path of a cell that has both, as those of `datasets` do."""
    if isinstance(cell, dict) and cell.keys() & {"bytes", "path"}:
        return cell.get("bytes") or cell.get("path")
    return cell


def _count_absent(file: TableFile, path: Any) -> None:
    reason = "image file not found" if path else "no image"
    file.dropped[reason] += 1
    if path and file.dropped[reason] <= _MAX_WARNINGS:
        log.warning(
            f"{file.member.label}: there is no file {path[:200]!r}. Paths start at the table's "
            "folder."
        )


@dataclass(frozen=True)
class _LazyMembers(Sequence[Member]):
    """Only an encoder asks for the files, and making one costs a tenth of decoding a small PNG."""

    contents: Sequence[Any]
    member: partial[Any]

    def __len__(self) -> int:
        return len(self.contents)

    @overload
    def __getitem__(self, index: int) -> Member: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Member]: ...
    def __getitem__(self, index: int | slice) -> Member | Sequence[Member]:
        if isinstance(index, slice):
            return _LazyMembers(self.contents[index], self.member)
        return self.member(self.contents[index])
