"""Atomic writes, which leave a complete file or none, and reads of small text files."""

import glob
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedpipe.errors import FedpipeError


@contextmanager
def explain_write_errors(path: Path) -> Iterator[None]:
    """Turn an OSError in the block, such as a full disk, into a FedpipeError that names `path`."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise FedpipeError(
            f"cannot write {path}: {cause}. Check the folder's free space and permissions."
        ) from error


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` if the block does not raise.

    Readers that have the old file open or memory-mapped keep the old contents.
    """
    # Not made by `tempfile`, whose mode 0600 would lock colleagues out of a shared folder.
    temporary = path.with_name(f".{path.stem}.{secrets.token_hex(4)}.tmp{path.suffix}")
    with explain_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            with temporary.open("rb") as written:
                os.fsync(written.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def remove_leftovers(path: Path) -> None:
    """Delete the temporary files that killed writers of `path` left behind.

    The caller must be the only writer of `path`.
    """
    for leftover in path.parent.glob(f".{glob.escape(path.stem)}.*.tmp{path.suffix}"):
        leftover.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise FedpipeError(f"cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise FedpipeError(f"{path} is not valid JSON: {error}.") from error


def tail(path: Path, size: int = 1 << 16) -> str:
    """Return the last `size` bytes of a growing text file, or "" if the file does not exist."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - size))
            return file.read().decode(errors="replace")
    except FileNotFoundError:
        return ""
