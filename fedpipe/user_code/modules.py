"""Finding the user's modules, and hashing them, without running them."""

import importlib
import sys
import sysconfig
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fedpipe.errors import FedpipeError
from fedpipe.store.digest import file_sha256

# The SHA-256 of each file that ran. The key is its module's name or, where only the user's code
# knew where to look, its path from the working directory, after "./".
CodeHashes = Mapping[str, str]

_NOT_OWN = (Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1])
_INSTALLED = {"site-packages", "dist-packages"}


class Bystander:
    """An import hook that finds nothing by itself."""


def finders() -> list[Any]:
    return [finder for finder in sys.meta_path if not isinstance(finder, Bystander)]


def is_own(file: str) -> bool:
    """Whether a file is part neither of Python, nor of fedpipe, nor of an installed library."""
    path = Path(file)
    if _INSTALLED & set(path.parts) or any(map(path.is_relative_to, _NOT_OWN)):
        return False
    return path.is_file()


def search_path() -> list[str]:
    """The working directory is first, since that is where a config's own files lie."""
    return [str(Path.cwd()), *sys.path]


def locate(module: str, search: Sequence[str]) -> Path | None:
    """The file that importing `module` would run. `find_spec` runs its packages to learn that."""
    top, *below = module.split(".")
    specs = (one.find_spec(top, search if one is PathFinder else None) for one in finders())
    spec: ModuleSpec | None = next(filter(None, specs), None)
    for name in below:
        spec = spec and PathFinder.find_spec(name, list(spec.submodule_search_locations or ()))
    return Path(spec.origin) if spec and spec.has_location and spec.origin else None


def module_sha256(name: str) -> str | None:
    """Of the one file that `package.module:function` names, be it the user's or a library's."""
    module = name.partition(":")[0]
    if module in sys.modules:  # as is `__main__`, which has no spec
        file = getattr(sys.modules[module], "__file__", None)
    elif not (file := locate(module, search_path())):
        # A package may decide only as it runs where its modules are.
        with working_directory_first(), importing(name):
            if (spec := find_spec(module)) is None:
                raise ModuleNotFoundError(f"No module named {module!r}")
        file = spec.origin
    return file_sha256(Path(file)) if file and Path(file).is_file() else None


@contextmanager
def working_directory_first() -> Iterator[None]:
    sys.path.insert(0, folder := str(Path.cwd()))
    try:
        yield
    finally:
        sys.path.remove(folder)


@contextmanager
def importing(name: str) -> Iterator[None]:
    """Turns whatever the user's module raises into a message."""
    try:
        yield
    except Exception as error:
        place = user_location(error)
        hint = "" if place else f" Its module must be installed, or lie in {Path.cwd()}."
        raise FedpipeError(
            f"cannot import {name}{place} ({type(error).__name__}: {error}).{hint}"
        ) from error


def user_location(error: BaseException) -> str:
    """` at FILE:LINE` for the last of the user's lines that an error passed, if it passed any."""
    frames = traceback.extract_tb(error.__traceback__)
    places = [(frame.filename, frame.lineno) for frame in frames]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
    return next((f" at {file}:{line}" for file, line in reversed(places) if is_own(file)), "")


@contextmanager
def explain_user_errors() -> Iterator[None]:
    """For a command: an exception out of the user's code is printed, and becomes a message."""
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
    """The user's files as they are now. Each is read once."""

    def __init__(self) -> None:
        self._found: dict[str, tuple[Path | None, str | None]] = {}

    def changed(self, code: CodeHashes) -> str | None:
        """One of the files of `code` that is no longer what ran."""
        return next((self.name(key) for key in code if code[key] != self._find(key)[1]), None)

    def name(self, key: str) -> str:
        file = self._find(key)[0]
        return key if file is None else str(file.absolute()).removeprefix(f"{Path.cwd()}/")

    def _find(self, key: str) -> tuple[Path | None, str | None]:
        if key not in self._found:
            importlib.invalidate_caches()
            file = Path(key) if key.startswith("./") else locate(key, search_path())
            self._found[key] = file, file_sha256(file) if file and file.is_file() else None
        return self._found[key]
