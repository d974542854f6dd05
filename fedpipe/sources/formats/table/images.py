"""Decodes a table's column of images: their files' bytes, or paths relative to the table."""

import io
import logging
import os
import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, partial
from itertools import chain, compress, starmap
from pathlib import Path
from typing import Any

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.sources.archives.members import Member, file_member, members
from fedpipe.sources.formats.cells import Block
from fedpipe.sources.formats.dense.image_decoder import ImageDecoder
from fedpipe.sources.formats.dense.small_pngs import decode_small_pngs, png_headers
from fedpipe.sources.formats.table.file import TableFile

log = logging.getLogger(__name__)

_MAX_WARNINGS = 10


class ImageColumn:
    """The image cells of one source. Call `measure` first, and then `decode` for each block."""

    def __init__(self, named_files: set[str], on_hub: bool) -> None:
        """The path of each file that a cell names is added to `named_files`."""
        self._named_files, self._on_hub = named_files, on_hub
        self._archived = cache(lambda path: {member.name: member for member in members([path])})

    def measure(
        self, blocks: Iterable[tuple[TableFile, Block]], options: Mapping[str, Any]
    ) -> None:
        """Settle the size and channels that the options leave open, as the `images` format does."""

        def counted(file: TableFile, block: Block) -> Iterator[tuple[Member, int]]:
            counts = Counter(headers := png_headers(contents := _contents(file, block)))
            for header, content in zip(headers, contents, strict=True):
                count = counts.pop(header, 0) if header else 1
                if count and (member := self._member(file, content)):
                    yield member, count

        self._decoder = ImageDecoder.for_files(
            chain.from_iterable(starmap(counted, blocks)), options
        )

    def decode(self, file: TableFile, block: Block) -> tuple[np.ndarray, list[Any], list[int]]:
        """Return `Rows.images` and `Rows.files`, and the rows that are left out and counted."""
        images, done = decode_small_pngs(contents := _contents(file, block), self._decoder)
        for row in np.flatnonzero(~done).tolist():
            if (member := self._member(file, contents[row])) is None:
                _count_absent(file, contents[row])
            elif (image := self._decoder.decode(member, file.dropped)) is not None:
                images[row], contents[row], done[row] = image, member, True
        return images[done], list(compress(contents, done)), np.flatnonzero(~done).tolist()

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
        if self._on_hub and name.startswith(("/", "../")):
            return None  # a stranger's table may not choose among the files of this machine
        self._named_files.add(path := os.fspath(Path(table.label).parent / name))
        return file_member(name, path) if os.path.isfile(path) else None  # noqa: PTH113


def _contents(file: TableFile, block: Block) -> list[Any]:
    """Return the image cells. Those of `datasets` are objects, with bytes or else a path."""
    cells = block.columns[file.columns.first_input].tolist()
    return [x.get("bytes") or x.get("path") if type(x) is dict else x for x in cells]


def _count_absent(file: TableFile, path: Any) -> None:
    reason = "image file not found" if path else "no image"
    file.dropped[reason] += 1
    if path and file.dropped[reason] <= _MAX_WARNINGS:
        log.warning(
            f"{file.member.label}: there is no file {path[:200]!r}. Paths start at the table's "
            "folder."
        )
