"""The container that all of fedpipe's HDF5 files share: named arrays, attributes and a digest."""

import json
import mmap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Self

import h5py
import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.store.digest import Entry, blocks, content_digest
from fedpipe.store.hdf5 import new_hdf5

# The versions are laid out alike, and each has more kinds of data. A file is written in version 2
# unless it needs more, so that a release that can read it does.
FORMAT_VERSION = 3

_HEADER = ("format", "format_version", "params", "info", "digest")
_REBUILD = "Delete it and build again."


def write_artifact(
    path: Path,
    kind: str,
    entries: Mapping[str, Entry],
    *,
    params: Mapping[str, Any],
    info: Mapping[str, Any],
    attributes: Mapping[str, str] | None = None,
    version: int = 2,
) -> str:
    """Write an HDF5 file atomically and return its digest.

    The digest covers `entries` and `attributes`. An attribute is named `key`, or `entry@key` if it
    belongs to an entry. The digest leaves out `params`, the settings that were requested, and
    `info`, the statistics that were collected during the build.
    """
    attributes = attributes or {}
    digest = content_digest(kind, attributes, entries)
    with new_hdf5(path) as file:
        file.attrs["format"] = kind
        file.attrs["format_version"] = version
        file.attrs["params"] = json.dumps(params, sort_keys=True, allow_nan=False)
        file.attrs["info"] = json.dumps(info, sort_keys=True, allow_nan=False)
        file.attrs["digest"] = digest
        for name, entry in sorted(entries.items()):
            _write_entry(file, name, entry)
        for name, value in sorted(attributes.items()):
            owner, _, key = name.rpartition("@")
            file[owner or "/"].attrs[key] = value
    return digest


def settings_of(params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the config keys in `params`, without `built_from`, which records the file's inputs."""
    return {key: value for key, value in params.items() if key != "built_from"}


def _write_entry(file: h5py.File, name: str, entry: Entry) -> None:
    if isinstance(entry, np.ndarray):
        stored = file.create_dataset(name, entry.shape, entry.dtype.newbyteorder("<"))
        for block in blocks(entry):
            stored[block] = entry[block]
        return
    for text in entry:
        if "\0" in text:
            raise FedpipeError(
                f"{text[:40]!r} in `{name}` holds a NUL character, which HDF5 cannot store. "
                "If the source is UTF-16, set its `encoding`."
            )
    file.create_dataset(name, data=np.array(entry, object), dtype=h5py.string_dtype())


class Artifact:
    """An HDF5 file of fedpipe, open for reading. Its arrays are read-only views of a memory map.

    Processes on a host therefore share the pages, forking is safe, and rebuilding the file does not
    change what its readers see. Pickling stores only the path and the digest.

    `digest` says which data this is, and `content_digest` whether the file is intact. They differ
    only for a network's outputs, whose floats vary between machines: their `digest` is a recipe's.
    """

    KIND: ClassVar[str | None] = None

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).absolute()
        self.arrays: dict[str, np.ndarray] = {}
        self.attributes: dict[str, str] = {}
        self._string_names: list[str] = []
        self._verified = False
        try:
            with self.path.open("rb") as raw:
                self._mapped = mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError as error:
            raise FedpipeError(f"cannot open {path}: {error.strerror}.") from error
        except ValueError as error:
            raise FedpipeError(f"{path} is empty. {_REBUILD}") from error
        with self._open() as file:
            self._check_format(file.attrs)
            self.kind: str = file.attrs["format"]
            self.content_digest: str = file.attrs["digest"]
            self.digest: str = file.attrs.get("recipe", self.content_digest)
            self.params: dict[str, Any] = json.loads(file.attrs["params"])
            self.info: dict[str, Any] = json.loads(file.attrs.get("info", "{}"))
            self.attributes |= {key: file.attrs[key] for key in file.attrs if key not in _HEADER}
            file.visititems(self._map_entry)

    @property
    def settings(self) -> dict[str, Any]:
        return settings_of(self.params)

    @contextmanager
    def _open(self) -> Iterator[h5py.File]:
        try:
            with h5py.File(self._mapped, "r") as file:
                yield file
        except FedpipeError:
            raise
        # h5py turns the HDF5 library's errors into any of these.
        except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError) as error:
            raise FedpipeError(
                f"{self.path} is damaged, or is not one of fedpipe's HDF5 files ({error}). "
                "If fedpipe built it, delete it and build again."
            ) from error

    def _check_format(self, header: Mapping[str, Any]) -> None:
        if self.KIND not in (None, header["format"]):
            raise FedpipeError(
                f"{self.path} is a {header['format']} file, but a {self.KIND} file is needed."
            )
        if header["format_version"] > FORMAT_VERSION:
            raise NewerFormatError(
                f"{self.path} has format version {header['format_version']}, and this fedpipe "
                f"reads up to {FORMAT_VERSION}. Upgrade fedpipe."
            )

    def _map_entry(self, name: str, node: h5py.HLObject) -> None:
        self.attributes |= {f"{name}@{key}": value for key, value in node.attrs.items()}
        if not isinstance(node, h5py.Dataset):
            return
        if h5py.check_string_dtype(node.dtype):
            self._string_names.append(name)
        elif node.size == 0:
            self.arrays[name] = np.empty(node.shape, node.dtype)
        elif (offset := node.id.get_offset()) is None:
            raise FedpipeError(f"`{name}` in {self.path} was compressed or chunked. {_REBUILD}")
        else:
            flat = np.frombuffer(self._mapped, node.dtype, node.size, offset)
            self.arrays[name] = flat.reshape(node.shape)

    def strings(self, name: str) -> list[str] | None:
        """Read the string entry `name` from the file, or return None if there is no such entry.

        The result is not cached.
        """
        if name not in self._string_names:
            return None
        with self._open() as file:
            return file[name].asstr()[()].tolist()

    def verify(self) -> None:
        """Read the whole file, and raise unless its contents match the recorded digest."""
        if self._verified:
            return
        strings = {name: self.strings(name) or [] for name in self._string_names}
        entries: dict[str, Entry] = {**self.arrays, **strings}
        if content_digest(self.kind, self.attributes, entries) != self.content_digest:
            raise FedpipeError(f"{self.path} is damaged: it does not match its digest. {_REBUILD}")

    def verify_once(self) -> None:
        """Verify a file that many jobs share, and skip later calls of `verify` on this object."""
        self.verify()
        self._verified = True

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self)._reopen, (self.path, self.content_digest)

    @classmethod
    def _reopen(cls, path: Path, digest: str) -> Self:
        artifact = cls(path)
        if artifact.content_digest != digest:
            raise FedpipeError(f"{path} was rebuilt with other contents while in use. Start again.")
        return artifact


class NewerFormatError(FedpipeError):
    """A later release wrote the file. Unlike a damaged file, such a file must not be rebuilt."""
