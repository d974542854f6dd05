"""The files that the user's code reads, which are inputs of its job as much as the code is.

Python's audit hook sees every `open` from Python, and none from a library's C code.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from types import FrameType
from typing import Any

from fedpipe.store.digest import file_sha256
from fedpipe.user_code.modules import FEDPIPE, is_user_file, is_user_frame, path_key

_SYSTEM = "/proc", "/sys", "/dev", "/etc", "/usr", "/lib", "/var/lib", "/var/cache"
_CACHE_VARIABLES = "XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "TORCH_HOME", "TRITON_CACHE_DIR"
_CACHE_NAMES = ".cache", ".triton", "torchinductor_"
_SHOWING_SOURCE = "linecache", "inspect"  # for a warning or a traceback

_watching: list["OpenedFiles"] = []


class OpenedFiles:
    def __init__(self) -> None:
        self.ignored: list[Path] = []  # folders of fedpipe's own outputs
        self._read: dict[Path, dict[tuple[int, int], str]] = {}  # hashes, by size and time
        self._written: set[Path] = set()

    @contextmanager
    def watching(self) -> Iterator[None]:
        _watching.append(self)
        try:
            yield
        finally:
            _watching.remove(self)

    def hashes(self) -> dict[str, str]:
        """Return `CodeHashes`. A file that the job itself writes or deletes is no input."""
        return {
            path_key(path): "+".join(sorted(set(versions.values())))
            for path, versions in list(self._read.items())
            if path not in self._written and path.exists()
        }

    def note(self, path: Path, writes: bool, frame: FrameType | None) -> None:
        if writes:
            self._written.add(path)
        elif _opened_by_user(frame):
            if path.parent.name == "__pycache__":  # Python reads this in place of the source
                path = Path(source_from_cache(path))
            if self._is_input(path):
                self.add(path)

    def add(self, path: Path) -> None:
        """Record an input, by its absolute path."""
        stat, versions = path.stat(), self._read.setdefault(path, {})
        if (version := (stat.st_size, stat.st_mtime_ns)) not in versions:
            versions[version] = file_sha256(path)

    def _is_input(self, path: Path) -> bool:
        folders: list[str | Path] = [*self.ignored, sys.prefix, sys.base_prefix, *_SYSTEM]
        folders += filter(None, map(os.environ.get, _CACHE_VARIABLES))
        # A project may itself lie in such a folder, as in a container's /usr/src/app.
        outside = (folder for folder in folders if not Path.cwd().is_relative_to(folder))
        is_cached = any(part.startswith(_CACHE_NAMES) for part in Path(path_key(path)).parts)
        return (
            is_user_file(str(path)) and not is_cached and not any(map(path.is_relative_to, outside))
        )


@cache
def install_hook() -> None:
    """Call this once there is user code, as a hook slows Python a little and cannot be removed."""
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in ("open", "os.rename") or not _watching:
        return
    name = arguments[0 if event == "open" else 1]
    writes = event != "open" or bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
    # An error here would come out of the user's own call of `open`.
    with suppress(OSError, TypeError, ValueError):
        path = Path(os.path.abspath(os.fsdecode(name)))  # noqa: PTH100 (links stay links)
        for watcher in _watching:
            watcher.note(path, writes, sys._getframe(1))


def _opened_by_user(frame: FrameType | None) -> bool:
    """Return whether the user's code is nearer to the call than fedpipe's."""
    while frame and not is_user_frame(frame):
        is_ours = frame.f_code.co_filename.startswith(f"{FEDPIPE}{os.sep}")
        if is_ours or frame.f_globals.get("__name__") in _SHOWING_SOURCE:
            return False
        frame = frame.f_back
    return frame is not None
