"""Keeping the files that a build is about to replace, in case it fails.

Snakemake deletes a job's outputs before the job starts. Its `update` flag would keep them, but
puts a backup back by overwriting in place, which kills a run that has the file mapped.
"""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_FOLDER = ".previous"


def save(results: Path, outputs: Iterable[Path]) -> None:
    """Make a hard link to each existing output, which takes no space and no time."""
    for output in filter(Path.exists, outputs):
        link = results / _FOLDER / output.relative_to(results)
        # A file system without hard links still builds, only without a backup.
        with suppress(OSError):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.hardlink_to(output)


def restore(results: Path) -> None:
    """Put back each output that was not rebuilt, and delete the other links."""
    folder = results / _FOLDER
    for link in filter(Path.is_file, list(folder.rglob("*"))):
        output = results / link.relative_to(folder)
        if output.parent.is_dir() and not output.exists():
            link.rename(output)
    shutil.rmtree(folder, ignore_errors=True)
