"""Keeping the files that Snakemake deletes before their jobs start.

A job may then fail, or find that its file was up to date. Snakemake's `update` flag would keep the
file, but puts a backup back by overwriting in place, which kills a run that has the file mapped.
"""

import shutil
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from fedpipe.store.atomic import atomic_path

_FOLDER = ".previous"


def _backup(results: Path, output: Path) -> Path:
    return results / _FOLDER / output.relative_to(results)


def link(results: Path, outputs: Iterable[Path]) -> None:
    """Make a hard link to each existing output, which takes no space and no time."""
    for output in filter(Path.exists, outputs):
        with suppress(OSError):
            _backup(results, output).parent.mkdir(parents=True, exist_ok=True)
            _backup(results, output).hardlink_to(output)


def copy_unlinked(results: Path, outputs: Iterable[Path]) -> None:
    """For a file system without hard links, once it is known that there are jobs to run."""
    for output in filter(Path.exists, outputs):
        if not _backup(results, output).exists():
            with atomic_path(_backup(results, output)) as temporary:
                shutil.copyfile(output, temporary)


def put_back(results: Path, outputs: Sequence[Path]) -> bool:
    """Put back one job's outputs, and return True, if all of them were saved."""
    if not all(_backup(results, output).exists() for output in outputs):
        return False
    for output in outputs:
        _backup(results, output).replace(output)
    return True


def restore(results: Path, temporary: Container[Path]) -> None:
    """Put back each output that is missing and not `temporary`, and delete the other backups."""
    folder = results / _FOLDER
    for kept in filter(Path.is_file, list(folder.rglob("[!.]*"))):
        output = results / kept.relative_to(folder)
        # Unless the user has deleted the whole dataset. Snakemake removes folders that it emptied.
        is_wanted = (
            output.parent == results or (results / kept.relative_to(folder).parts[0]).exists()
        )
        if is_wanted and not output.exists() and output not in temporary:
            output.parent.mkdir(parents=True, exist_ok=True)
            kept.rename(output)
    shutil.rmtree(folder, ignore_errors=True)
