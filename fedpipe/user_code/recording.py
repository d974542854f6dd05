"""Noting the user's files as they are imported, by the very bytes that are compiled.

Reading the imports from the source would miss those that are computed, and hashing the files
before or after a job would miss an edit in between.
"""

import hashlib
import importlib
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, FrameType, ModuleType

from fedpipe.user_code.modules import Bystander, CodeHashes, finders, is_own, locate, search_path


class ImportRecorder(Bystander):
    """An import hook. `code` is what it has seen."""

    def __init__(self) -> None:
        self.code: dict[str, str] = {}
        self.modules: list[str] = []
        self._search = search_path()  # as it is before the user's code can add to it

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = next(filter(None, (one.find_spec(name, path, target) for one in finders())), None)
        if spec and spec.origin and type(spec.loader) is SourceFileLoader and is_own(spec.origin):
            # Libraries import files that they have just written, and that soon are gone.
            key = self._key(name, spec.origin)
            if key == name or _imported_by_user(sys._getframe(1)):
                spec.loader = _Loader(name, spec.origin, self, key)
        return spec

    def note(self, key: str, source: bytes) -> None:
        self.code = merge_hashes(self.code, {key: hashlib.sha256(source).hexdigest()})

    def note_all_imported(self) -> None:
        """For code that was imported before the hook, of which only the files can tell."""
        for name, module in list(sys.modules.items()):
            file = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(file, str) and is_own(file) and self._key(name, file) == name:
                self.note(name, Path(file).read_bytes())

    def _key(self, name: str, file: str) -> str:
        found = locate(name, self._search)
        return name if found and found.samefile(file) else f"./{os.path.relpath(file)}"


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, recorder: ImportRecorder, key: str) -> None:
        super().__init__(name, path)
        self._recorder, self._key = recorder, key

    def get_code(self, fullname: str) -> CodeType:
        # Never the cached bytecode, which survives an edit that keeps the size and the second.
        source = self.get_data(self.path)
        self._recorder.note(self._key, source)
        self._recorder.modules.append(fullname)
        return self.source_to_code(source, self.path)


def _imported_by_user(frame: FrameType | None) -> bool:
    while frame and frame.f_globals.get("__name__", "").startswith(("importlib", "_frozen")):
        frame = frame.f_back
    return frame is not None and is_own(frame.f_code.co_filename)


@contextmanager
def record_imports() -> Iterator[ImportRecorder]:
    """Notes what the block imports, and then forgets those modules, so that an edit is seen."""
    importlib.invalidate_caches()
    sys.meta_path.insert(0, recorder := ImportRecorder())
    try:
        yield recorder
    finally:
        sys.meta_path.remove(recorder)
        for name in recorder.modules:
            sys.modules.pop(name, None)


def recorded_hashes() -> CodeHashes:
    """What has been imported since `record_imports` began. Nothing, outside of it."""
    return next((one.code for one in sys.meta_path if isinstance(one, ImportRecorder)), {})


def merge_hashes(*records: CodeHashes) -> dict[str, str]:
    """A file that ran in several versions gets their hashes joined by +, which no file has."""
    versions: dict[str, set[str]] = {}
    for record in records:
        for key, hashes in record.items():
            versions.setdefault(key, set()).update(hashes.split("+"))
    return {key: "+".join(sorted(hashes)) for key, hashes in sorted(versions.items())}


def edited_files(code: CodeHashes) -> list[str]:
    """The keys of the files that ran in several versions."""
    return [key for key, hashes in code.items() if "+" in hashes]
