"""Runs that exist already: setting stale ones aside, restoring them, and extending short ones."""

import glob
import logging
import shutil
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from fedpipe.errors import FedpipeError
from fedpipe.pipeline.folder_names import may_differ_in_rounds_alone
from fedpipe.pipeline.job import Params
from fedpipe.pipeline.origin import first_difference
from fedpipe.pretrained.names import is_pretrained
from fedpipe.store.run import FILES, JOB, LOCK, OPTIONAL_FILES, RECORD, RunFolder
from fedpipe.training.algorithms import ALGORITHMS
from fedpipe.training.settings import OPTIONS
from fedpipe.user_code.modules import UserFiles

_log = logging.getLogger(__name__)

STALE = "stale"  # the folder beside a dataset's `runs`


def stale_reason(run: RunFolder, params: Params, user_files: UserFiles) -> str | None:
    """Say why the folder, finished or not, does not hold the run that `params` describe."""
    if not (run.path / JOB).exists():
        return "it is not from a build" if (run.path / RECORD).exists() else None
    try:
        run.has_ended()  # a damaged run.json would stop every later build
        if file := user_files.changed(run.code()):
            return f"{file} changed"
        if key := first_difference(run.job()["params"], params, [OPTIONS]):
            inputs = "split or its model" if is_pretrained(params["model"]) else "split"
            return f"its {inputs} changed" if key == "built_from" else f"`{key}` changed"
        return "it is damaged" if run.altered(*FILES, *OPTIONAL_FILES) else None
    except FedpipeError:
        return "it is damaged"


def has_progress(run: RunFolder) -> bool:
    """Whether the run got past its first round, and so left something worth keeping."""
    files = {file.name for file in run.path.iterdir() if file.stat().st_size}
    return bool(files - {JOB, RECORD, LOCK})


def move_to_stale(run: RunFolder, reason: str) -> None:
    if not has_progress(run):
        return shutil.rmtree(run.path)
    path = _stale_path(run.path)
    path = path.with_name(f"{path.name}.{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}")
    path.parent.mkdir(parents=True, exist_ok=True)
    run.path.rename(path)
    _log.warning("%s is out of date: %s. It is kept as %s.", run.path, reason, path)


def restore_from_stale(run: RunFolder, params: Params, user_files: UserFiles) -> None:
    """Move a run with these params back from stale/, if it has come further than `run`."""
    matching = [
        old
        for old in _stale_versions(_stale_path(run.path))
        if (old.path / JOB).exists() and not stale_reason(old, params, user_files)
    ]
    if (best := max([run, *matching], key=_progress)) is not run:
        if run.path.exists():
            move_to_stale(run, "an earlier attempt came further")
        best.path.rename(run.path)
        _log.info("took %s back", best.path)


def shorter_runs(run: RunFolder, params: Params, user_files: UserFiles) -> list[RunFolder]:
    """Return the runs that `run` can continue from: the same but for `rounds`. Longest first."""
    found = []
    for other in _similar_runs(run.path):
        with suppress(FedpipeError, KeyError):
            rounds = other.job()["params"]["rounds"]
            if (
                rounds < params["rounds"]
                and not params.get("dp_epsilon")  # its noise depends on the rounds
                and other.checkpoints()
                and not stale_reason(other, {**params, "rounds": rounds}, user_files)
                and not other.record().get("reads_rounds", params["algorithm"] not in ALGORITHMS)
            ):
                found.append(other)
    return sorted(found, key=RunFolder.rounds_done, reverse=True)


def _progress(run: RunFolder) -> tuple[bool, int]:
    return run.has_ended(), run.rounds_done() if run.checkpoints() else 0


def _similar_runs(folder: Path) -> Iterator[RunFolder]:
    """Yield the runs on the same split, current or stale, whose names suggest the same settings."""
    name, seed = folder.parent.name, folder.name
    for setting in (folder.parents[1], _stale_path(folder).parents[1]):
        for other in setting.iterdir() if setting.exists() else ():
            if other.name != name and may_differ_in_rounds_alone(name, other.name):
                yield from (RunFolder(other / seed), *_stale_versions(other / seed))


def _stale_path(folder: Path) -> Path:
    dataset = folder.parents[3]
    return dataset / STALE / folder.relative_to(dataset / "runs")


def _stale_versions(path: Path) -> list[RunFolder]:
    return list(map(RunFolder, sorted(path.parent.glob(f"{glob.escape(path.name)}.*"))))
