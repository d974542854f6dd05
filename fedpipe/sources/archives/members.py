"""Lists and opens the files in a folder, a zip or a tar through one interface, `Member`."""

import bz2
import gzip
import io
import lzma
import os
import re
import shutil
import tarfile
import tempfile
import weakref
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

from fedpipe.sources.archives.decompression import (
    GuardedStream,
    check_inflation,
    explain_read_errors,
    open_zstd,
)

MAX_LINE_BYTES = 64 << 20

_DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": open_zstd,
}
_TARS = ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst"
# What operating systems and editors leave behind: hidden files, thumbnails, backups, locks.
_IGNORED_NAMES = re.compile(
    r"\..*|__macosx|@eadir|thumbs\.db|desktop\.ini|icon\r|.*~|~\$.*", re.I | re.S
)


@dataclass(frozen=True, slots=True)
class Member:
    """One file, on disk or inside an archive.

    The members of a tar share one file object, so finish reading one before opening the next.
    """

    name: str  # the posix path inside the archive or folder; a lone file's own name
    label: str  # the file's full location, for messages
    size: int  # in bytes, before a .gz, .bz2, .xz or .zst is decompressed
    _open: Callable[[], IO[bytes]]
    position: int = 0  # in its archive; a compressed tar is cheapest to read in this order
    archive: Path | None = None  # None for a file on disk, whose path is `label`

    @property
    def basename(self) -> str:
        """The file's name without folders, in lower case and without a suffix such as `.gz`."""
        return unpacked(self.name.rpartition("/")[2].lower())

    @contextmanager
    def open(self) -> Iterator[io.BufferedReader]:
        """Open the file as a seekable binary stream, decompressed if its name says so."""
        with ExitStack() as stack:
            with explain_read_errors(self.label):
                stored = stack.enter_context(self._open())
            unpack = _DECOMPRESSORS.get(_suffix(self.name))
            stream = stack.enter_context(unpack(stored)) if unpack else stored
            yield io.BufferedReader(GuardedStream(stream, self.label, self.size), 1 << 18)

    @contextmanager
    def on_disk(self) -> Iterator[str]:
        """Yield the path of the plain file, which is a temporary copy if it is packed."""
        if self.archive is None and unpacked(self.name) == self.name:
            yield self.label
            return
        with self.open() as stream, tempfile.NamedTemporaryFile() as copy:
            with explain_read_errors(f"{self.label} into {tempfile.gettempdir()}"):
                shutil.copyfileobj(stream, copy, 1 << 20)
                copy.flush()
            yield copy.name


def members(
    paths: Iterable[Path], wanted: Callable[[Member], object] = lambda member: True
) -> list[Member]:
    """Return the files under each path that pass `wanted`, sorted by name within each path.

    Hidden and system files are skipped. Archives inside a folder are searched only if no other file
    there is wanted, since people keep an archive next to the files that they extracted from it.
    """
    found: list[Member] = []
    for path in paths:
        files = list(walk(path)) if path.is_dir() else [(path.name, os.fspath(path))]
        loose = [file_member(name, file) for name, file in files if not is_archive(name)]
        archived = (one for name, file in files if is_archive(name) for one in _archive(Path(file)))
        chosen = list(filter(wanted, loose)) or list(filter(wanted, archived))
        found += sorted(chosen, key=lambda member: (member.name, member.label))
    return found


def walk(folder: Path) -> Iterator[tuple[str, str]]:
    """Yield the relative posix name and the path of each file under `folder`, unless ignored."""

    def visit(path: str, prefix: str, above: tuple[str, ...]) -> Iterator[tuple[str, str]]:
        real = os.path.realpath(path)
        if real in above:  # a symbolic link to a parent folder
            return
        with explain_read_errors(path), os.scandir(path) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        for entry in entries:
            if _IGNORED_NAMES.fullmatch(entry.name):
                continue
            if entry.is_dir():
                yield from visit(entry.path, f"{prefix}{entry.name}/", (*above, real))
            elif entry.is_file() or entry.is_symlink():  # a dead link is reported when read
                yield prefix + entry.name, entry.path

    return visit(os.fspath(folder), "", ())


def is_archive(name: str) -> bool:
    return name.lower().endswith((".zip", *_TARS))


def unpacked(name: str) -> str:
    """Return a file's name without its `.gz`, `.bz2`, `.xz` or `.zst`."""
    return name.rpartition(".")[0] if _suffix(name) in _DECOMPRESSORS else name


def _suffix(name: str) -> str:
    return name[name.rfind(".") :].lower()


def file_member(name: str, path: str) -> Member:
    with explain_read_errors(path):
        size = os.stat(path).st_size  # noqa: PTH116 (a Path for each of a million files is slow)
    return Member(name, path, size, partial(io.FileIO, path))


def _archive(path: Path) -> Iterator[Member]:
    archive = _zip(path) if path.name.lower().endswith(".zip") else _Tar(path).entries()
    inflated = 0
    with explain_read_errors(str(path)):
        packed = path.stat().st_size
        for position, (stored_name, size, opener) in enumerate(archive):
            inflated += size
            check_inflation(str(path), packed, inflated)
            # Nothing is extracted under these names, so ".." is harmless and is just removed.
            pieces = [piece for piece in re.split(r"[/\\]", stored_name) if piece.strip(".")]
            if pieces and not any(map(_IGNORED_NAMES.fullmatch, pieces)):
                name = "/".join(pieces)
                yield Member(name, f"{name} in {path}", size, opener, position, path)


_Entry = tuple[str, int, Callable[[], IO[bytes]]]


def _zip(path: Path) -> Iterator[_Entry]:
    archive = zipfile.ZipFile(path)  # shared by its members, and closed with the last of them
    for entry in archive.infolist():
        if not entry.filename.endswith(("/", "\\")):
            yield entry.filename, entry.file_size, partial(archive.open, entry)


class _TarEntry(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        """Refuse an oversized name header, which tarfile would load. This is tarfile's hook."""
        if self.type in b"KLXgx" and self.size > MAX_LINE_BYTES:
            raise tarfile.ReadError(f"a member's header claims {self.size:,} bytes")
        return super()._proc_member(archive)  # type: ignore[misc]


class _Tar:
    """A tar whose members can be read in any order in linear time.

    Seeking backwards in a compressed tar decompresses it again from the start. After `_REWINDS`
    such seeks, the tar is decompressed once into an unnamed temporary file.
    """

    _REWINDS = 4

    def __init__(self, path: Path) -> None:
        self._stack = ExitStack()
        weakref.finalize(self, self._stack.close)
        self._path = path
        self._rewinds = 0

    def entries(self) -> Iterator[_Entry]:
        if _suffix(self._path.name) == ".zst":
            packed = self._stack.enter_context(self._path.open("rb"))
            stream = self._stack.enter_context(open_zstd(packed))
            self._tar = tarfile.TarFile(fileobj=stream, tarinfo=_TarEntry)
        else:
            self._tar = tarfile.TarFile.open(self._path, tarinfo=_TarEntry)
        self._stack.enter_context(self._tar)
        for entry in self._tar:
            if entry.isfile() or entry.islnk() or entry.issym():
                yield entry.name, entry.size, partial(self._open, entry)
        # Read on to gzip's checksum, which comes after the end mark where tarfile stops.
        self._stream.read(1 << 20)

    @property
    def _stream(self) -> IO[bytes]:
        return self._tar.fileobj  # type: ignore[return-value]

    def _open(self, entry: tarfile.TarInfo) -> IO[bytes]:
        packed = not isinstance(self._stream, io.BufferedReader | io.BufferedRandom)
        if packed and entry.offset_data < self._stream.tell():
            self._rewinds += 1
            if self._rewinds > self._REWINDS:
                self._decompress_to_disk()
        try:
            stream = self._tar.extractfile(entry)
        except KeyError:
            stream = None
        if stream is None:
            raise tarfile.ReadError("a link to a file that the archive does not hold")
        return stream

    def _decompress_to_disk(self) -> None:
        copy = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._stream.seek(0)
        shutil.copyfileobj(
            GuardedStream(self._stream, str(self._path), self._path.stat().st_size), copy
        )
        copy.seek(0)
        self._tar = tarfile.TarFile(fileobj=copy, tarinfo=_TarEntry)
