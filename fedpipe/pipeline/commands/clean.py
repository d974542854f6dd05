"""`fedpipe clean`: freeing the space of what no report reads."""

import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from tqdm import tqdm

from fedpipe.errors import FedpipeError
from fedpipe.pipeline.layout import STALE
from fedpipe.store.atomic import explain_write_errors
from fedpipe.store.locks import build_lock
from fedpipe.store.run import RECORD, RunFolder


def clean(results: Path, checkpoints: bool, agreed: Callable[[], bool]) -> None:
    """Says what it would delete, and does so if `agreed`."""
    if not results.is_dir():
        raise FedpipeError(f"there is no {results}, and so nothing to clean.")
    with build_lock(results):
        # By their depth, so that a folder of the user's that is also called so is left alone.
        stale = sorted(results.glob(f"*/{STALE}/*/*/seed-*.*"))
        finished = _finished(results)
        files = [file for run in finished for file in run.checkpoints()]
        _describe(stale, "stale run(s)", results, STALE)
        if stale:
            print("  Going back to the config or code that they are from will train them again.")
        if checkpoints:
            _describe(files, "checkpoint(s) of finished runs", results, "runs")
        if checkpoints and files:
            print(
                "  Their models and metrics stay, but they cannot be continued: more `rounds` will "
                "train from round 1."
            )
        elif files:
            print(f"--checkpoints would free {_size(files)} more, in finished runs' checkpoints.")
        doomed = [*stale, *files * checkpoints]
        if not doomed:
            print("Nothing to delete.")
        elif agreed():
            size = _size(doomed)
            _delete(doomed)
            print(f"Freed {size}.")
        else:
            print("Nothing was deleted.")


def _finished(results: Path) -> list[RunFolder]:
    found = []
    for record in sorted(results.glob(f"*/runs/*/*/*/{RECORD}")):
        with suppress(FedpipeError):  # of a damaged run, the checkpoint may be the best part
            if (run := RunFolder(record.parent)).has_ended() and not run.is_running():
                found.append(run)
    return found


def _describe(paths: Sequence[Path], what: str, results: Path, folder: str) -> None:
    for dataset in sorted({path.relative_to(results).parts[0] for path in paths}):
        there = [path for path in paths if path.is_relative_to(results / dataset)]
        print(f"{results / dataset / folder}: {len(there):,} {what}, {_size(there)}")


def _size(paths: Iterable[Path]) -> str:
    files = (file for path in paths for file in (path.rglob("*") if path.is_dir() else [path]))
    size = sum(file.lstat().st_size for file in files if not file.is_dir())
    return tqdm.format_sizeof(size, "B")


def _delete(paths: Iterable[Path]) -> None:
    for path in paths:
        with explain_write_errors(path):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
                for folder in path.parents[:3]:
                    with suppress(OSError):  # it holds more
                        folder.rmdir()
            else:
                path.unlink()
