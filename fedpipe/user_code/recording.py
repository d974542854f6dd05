"""Hashing the user's files as they are imported, from the same bytes that Python compiles.

Reading the imports from the source would miss dynamic imports, and hashing the files before or
after a job would miss an edit in between.
"""

import hashlib
import importlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from pkgutil import resolve_name
from types import CodeType, FrameType, ModuleType
from typing import Any

from fedpipe.errors import error_context
from fedpipe.user_code.modules import (
    CodeHashes,
    ObserverHook,
    import_finders,
    importing,
    is_user_file,
    locate_module,
    search_path,
    working_directory_first,
)
from fedpipe.user_code.opened_files import OpenedFiles, install_hook


class ImportRecorder(ObserverHook):
    """An import hook that hashes the user's imported files, and the files that these read."""

    def __init__(self) -> None:
        self.opened = OpenedFiles()
        self._imported: dict[str, str] = {}
        self.modules: list[str] = []
        self._search = search_path()  # as it is before the user's code can add to it

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = next(
            filter(None, (finder.find_spec(name, path, target) for finder in import_finders())),
            None,
        )
        if (
            spec
            and spec.origin
            and type(spec.loader) is SourceFileLoader
            and is_user_file(spec.origin)
        ):
            # Libraries also import temporary files that they generate, which must not be recorded.
            key = self._key(name, spec.origin)
            if key == name or _imported_by_user(sys._getframe(1)):
                spec.loader = _Loader(name, spec.origin, self, key)
        return spec

    @property
    def code(self) -> dict[str, str]:
        return merge_hashes(self._imported, self.opened.hashes())

    def record(self, key: str, source: bytes) -> None:
        install_hook()
        self._imported = merge_hashes(self._imported, {key: hashlib.sha256(source).hexdigest()})

    def record_already_imported(self, names: Iterable[str]) -> None:
        """Hash, from disk, those of these modules that were imported before this hook was added."""
        install_hook()
        for name in set(names) - set(self.modules):
            file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
            if isinstance(file, str) and is_user_file(file) and self._key(name, file) == name:
                self.record(name, Path(file).read_bytes())

    def _key(self, name: str, file: str) -> str:
        """Return the file's key in `CodeHashes`."""
        found = locate_module(name, self._search)
        return name if found and found.samefile(file) else f"./{os.path.relpath(file)}"


class _Loader(SourceFileLoader):
    """Compiles a module from its source, and gives the same bytes to the recorder."""

    def __init__(self, name: str, path: str, recorder: ImportRecorder, key: str) -> None:
        super().__init__(name, path)
        self._recorder, self._key = recorder, key

    def get_code(self, fullname: str) -> CodeType:
        # Cached bytecode is not used: it survives an edit of equal size within the same second.
        source = self.get_data(self.path)
        self._recorder.record(self._key, source)
        self._recorder.modules.append(fullname)
        return self.source_to_code(source, self.path)


def _imported_by_user(frame: FrameType | None) -> bool:
    while frame and frame.f_globals.get("__name__", "").startswith(("importlib", "_frozen")):
        frame = frame.f_back
    return frame is not None and is_user_file(frame.f_code.co_filename)


@contextmanager
def record_imports(unload: bool = True) -> Iterator[ImportRecorder]:
    """Record the user's modules that the block imports. Unloading them lets edits be seen."""
    importlib.invalidate_caches()
    sys.meta_path.insert(0, recorder := ImportRecorder())
    try:
        with recorder.opened.watching():
            yield recorder
    finally:
        sys.meta_path.remove(recorder)
        for name in recorder.modules if unload else ():
            sys.modules.pop(name, None)


@contextmanager
def user_function(key: str, name: str, info: dict[str, Any]) -> Iterator[Callable[..., Any]]:
    """Import and yield the function `name`, which is the value of the config's `key`.

    After the block, `info["code"]` holds the hashes of the user's files that ran.
    """
    with record_imports() as recorder, working_directory_first():
        if name.partition(":")[0] in sys.modules:
            recorder.record_already_imported(list(sys.modules))
        with error_context(f"`{key}`"), importing(name):
            function = resolve_name(name)
        yield function
    info["code"] = recorder.code


def active_recorder() -> ImportRecorder | None:
    """Return the recorder of the `record_imports` block that this call is in, if any."""
    return next((hook for hook in sys.meta_path if isinstance(hook, ImportRecorder)), None)


def merge_hashes(*codes: CodeHashes) -> dict[str, str]:
    """Return the union of several `CodeHashes`.

    A file that ran in several versions gets their hashes joined by "+", which matches no file.
    """
    versions: dict[str, set[str]] = {}
    for code in codes:
        for key, hashes in code.items():
            versions.setdefault(key, set()).update(hashes.split("+"))
    return {key: "+".join(sorted(hashes)) for key, hashes in sorted(versions.items())}


def edited_files(code: CodeHashes) -> list[str]:
    """Return the keys of the files that ran in several versions."""
    return [key for key, hashes in code.items() if "+" in hashes]
