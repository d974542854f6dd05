"""`fedpipe clean`: deleting stale runs and checkpoints, which no report reads."""

import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from tqdm import tqdm

from fedpipe.errors import FedpipeError
from fedpipe.store.atomic import explain_write_errors
from fedpipe.store.locks import build_lock
from fedpipe.store.run import CANDIDATES, RECORD, STALE, RunFolder


def clean(results: Path, checkpoints: bool, agreed: Callable[[], bool]) -> None:
    """Print what can be deleted, and delete it if `agreed()` is true."""
    if not results.is_dir():
        raise FedpipeError(f"there is no {results}, and so nothing to clean.")
    with build_lock(results):
        # Matched at this exact depth, so that a user's own folder named `stale` is left alone.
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
        to_delete = [*stale, *files * checkpoints]
        if not to_delete:
            print("Nothing to delete.")
        elif agreed():
            size = _size(to_delete)
            _delete(to_delete)
            print(f"Freed {size}.")
        else:
            print("Nothing was deleted.")


def _finished(results: Path) -> list[RunFolder]:
    found = []
    for record in sorted(results.glob(f"*/runs/*/*/*/{RECORD}")):
        with suppress(FedpipeError):  # a damaged run keeps its checkpoint, which may be intact
            if (run := RunFolder(record.parent)).has_ended() and not run.is_running():
                found.append(run)
    paused = map(RunFolder, sorted(results.glob(f"*/{CANDIDATES}/*/*/seed-*")))
    return found + [run for run in paused if not run.is_running()]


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
