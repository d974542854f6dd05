"""Finding and hashing the user's modules without running them, and explaining their errors."""

import importlib
import sys
import sysconfig
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import decode_source, find_spec
from pathlib import Path
from symtable import symtable
from types import FrameType
from typing import Any

from fedpipe.errors import FedpipeError
from fedpipe.store.digest import file_sha256

# The SHA-256 of each file that ran or was read. The key is the module's name, or the `path_key` of
# a file that is no module, or that was found only because the user's code changed the search path.
CodeHashes = Mapping[str, str]

FEDPIPE = Path(__file__).parents[1]
_STDLIB_AND_FEDPIPE = (Path(sysconfig.get_path("stdlib")), FEDPIPE)
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}


class ObserverHook:
    """Base class of the import hooks that only watch, and leave finding to the other hooks."""


def import_finders() -> list[Any]:
    """Return Python's import finders, without fedpipe's observers."""
    return [finder for finder in sys.meta_path if not isinstance(finder, ObserverHook)]


def is_user_file(file: str) -> bool:
    """Return whether `file` exists and is not part of Python, fedpipe or an installed library."""
    path = Path(file)
    if _LIBRARY_FOLDERS & set(path.parts) or any(map(path.is_relative_to, _STDLIB_AND_FEDPIPE)):
        return False
    return path.is_file()


def is_user_source(file: str, module: str | None) -> bool:
    """Like `is_user_file`, but also true for a notebook's cells, which have no file."""
    return is_user_file(file) or (module == "__main__" and not Path(file).is_file())


def is_user_frame(frame: FrameType) -> bool:
    return is_user_source(frame.f_code.co_filename, frame.f_globals.get("__name__"))


def path_key(file: Path) -> str:
    """Return the key in `CodeHashes` of an absolute path. Within the project, it moves with it."""
    return f"./{file.relative_to(Path.cwd())}" if file.is_relative_to(Path.cwd()) else str(file)


def search_path() -> list[str]:
    """Return `sys.path` after the working directory, where a config's own files are."""
    return [str(Path.cwd()), *sys.path]


def locate_module(module: str, search: Sequence[str]) -> Path | None:
    """Return the file that importing `module` would run, or None.

    Unlike `importlib.util.find_spec`, this function does not import the parent packages.
    """
    top, *below = module.split(".")
    specs = (
        finder.find_spec(top, search if finder is PathFinder else None)
        for finder in import_finders()
    )
    spec: ModuleSpec | None = next(filter(None, specs), None)
    for name in below:
        spec = spec and PathFinder.find_spec(name, list(spec.submodule_search_locations or ()))
    return Path(spec.origin) if spec and spec.has_location and spec.origin else None


def module_sha256(name: str) -> str | None:
    """Return the SHA-256 of the file of `package.module:function`, the user's or a library's."""
    module = name.partition(":")[0]
    if module in sys.modules:  # this includes `__main__`, which has no spec
        file = getattr(sys.modules[module], "__file__", None)
    elif not (file := locate_module(module, search_path())):
        # A package may set the path of its modules only when it is imported.
        with working_directory_first(), importing(name):
            if (spec := find_spec(module)) is None:
                raise ModuleNotFoundError(f"No module named {module!r}")
        file = spec.origin
    return file_sha256(Path(file)) if file and Path(file).is_file() else None


def defined_names(module: str) -> list[str] | None:
    """Return what a module's source defines at its top, without running it. None if it has none."""
    if not (file := locate_module(module, search_path())) or file.suffix != ".py":
        return None
    try:
        symbols = symtable(decode_source(file.read_bytes()), str(file), "exec").get_symbols()
    except (SyntaxError, ValueError):
        return []
    return [one.get_name() for one in symbols if one.is_assigned() or one.is_imported()]


@contextmanager
def working_directory_first() -> Iterator[None]:
    """Put the working directory first on `sys.path` for the duration of the block."""
    sys.path.insert(0, folder := str(Path.cwd()))
    try:
        yield
    finally:
        sys.path.remove(folder)


@contextmanager
def importing(name: str) -> Iterator[None]:
    """Turn any exception of the block, which imports `name`, into a FedpipeError."""
    try:
        yield
    except Exception as error:
        place = user_location(error)
        hint = "" if place else f" Its module must be installed, or lie in {Path.cwd()}."
        raise FedpipeError(
            f"cannot import {name}{place} ({type(error).__name__}: {error}).{hint}"
        ) from error


def user_location(error: BaseException) -> str:
    """Return " at FILE:LINE" for the innermost user code in the traceback of `error`, or ""."""
    frames = traceback.extract_tb(error.__traceback__)
    places = [(frame.filename, frame.lineno) for frame in frames]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
    return next((f" at {file}:{line}" for file, line in reversed(places) if is_user_file(file)), "")


@contextmanager
def explain_user_errors() -> Iterator[None]:
    """Print the traceback of an exception from the user's code, and raise a FedpipeError."""
    try:
        yield
    except FedpipeError:
        raise
    except (Exception, SystemExit) as error:
        if not (place := user_location(error)):
            raise
        traceback.print_exception(error)
        raise FedpipeError(f"your code failed{place}: {type(error).__name__}: {error}") from error


class UserFiles:
    """The current hashes of the user's files. Each file is read only once."""

    def __init__(self) -> None:
        self._found: dict[str, tuple[Path | None, str | None]] = {}

    def changed(self, code: CodeHashes) -> str | None:
        """Return the name of a file whose hash is no longer as in `code`, or None."""
        return next((self.name(key) for key in code if code[key] != self._find(key)[1]), None)

    def name(self, key: str) -> str:
        """Return the path to show for a key of `CodeHashes`, or the key if no file is found."""
        file = self._find(key)[0]
        return key if file is None else str(file.absolute()).removeprefix(f"{Path.cwd()}/")

    def _find(self, key: str) -> tuple[Path | None, str | None]:
        if key not in self._found:
            importlib.invalidate_caches()
            file = Path(key) if key.startswith(("./", "/")) else locate_module(key, search_path())
            self._found[key] = file, file_sha256(file) if file and file.is_file() else None
        return self._found[key]
