"""Runs that are there already: whether one still holds, can be taken back or can be extended."""

import glob
import logging
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fedpipe.errors import FedpipeError
from fedpipe.pipeline.layout import STALE, may_differ_in_rounds_alone
from fedpipe.pipeline.staleness import first_difference
from fedpipe.store.run import FILES, JOB, LOCK, RECORD, RunFolder
from fedpipe.training.algorithms import ALGORITHMS
from fedpipe.user_code.modules import UserFiles

_log = logging.getLogger(__name__)

Params = Mapping[str, Any]


def why_stale(run: RunFolder, params: Params, sources: UserFiles) -> str | None:
    """Why the folder's contents, finished or not, are not the run that `params` ask for."""
    if not (run.path / JOB).exists():
        return "it is not from a build" if (run.path / RECORD).exists() else None
    try:
        run.has_ended()  # a damaged run.json would stop every later build
        if file := sources.changed(run.code()):
            return f"{file} changed"
        if key := first_difference(run.job()["params"], params):
            return "its split changed" if key == "built_from" else f"`{key}` changed"
        return "it is damaged" if run.altered(*FILES) else None
    except FedpipeError:
        return "it is damaged"


def holds_work(run: RunFolder) -> bool:
    """False for what an attempt leaves that ends before its first round does."""
    files = {file.name for file in run.path.iterdir() if file.stat().st_size}
    return bool(files - {JOB, RECORD, LOCK})


def move_aside(run: RunFolder, why: str) -> None:
    if not holds_work(run):
        return shutil.rmtree(run.path)
    place = _in_stale(run.path)
    place = place.with_name(f"{place.name}.{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}")
    place.parent.mkdir(parents=True, exist_ok=True)
    run.path.rename(place)
    _log.warning("%s is out of date: %s. It is kept as %s.", run.path, why, place)


def take_back(run: RunFolder, params: Params, sources: UserFiles) -> None:
    """Moves this very run back from stale/, if it is there and has come further than `run`."""
    fitting = [
        old
        for old in _set_aside(_in_stale(run.path))
        if (old.path / JOB).exists() and not why_stale(old, params, sources)
    ]
    if (best := max([run, *fitting], key=_progress)) is not run:
        if run.path.exists():
            move_aside(run, "an earlier attempt came further")
        best.path.rename(run.path)
        _log.info("took %s back", best.path)


def shorter_runs(run: RunFolder, params: Params, sources: UserFiles) -> list[RunFolder]:
    """Those that this run is the same as, up to their checkpoint. The longest is first."""
    found = []
    for other in _namesakes(run.path):
        with suppress(FedpipeError, KeyError):
            rounds = other.job()["params"]["rounds"]
            if (
                rounds < params["rounds"]
                and other.checkpoints()
                and not why_stale(other, {**params, "rounds": rounds}, sources)
                and not other.record().get("reads_rounds", params["algorithm"] not in ALGORITHMS)
            ):
                found.append(other)
    return sorted(found, key=RunFolder.rounds_done, reverse=True)


def _progress(run: RunFolder) -> tuple[bool, int]:
    return run.has_ended(), run.rounds_done() if run.checkpoints() else 0


def _namesakes(folder: Path) -> Iterator[RunFolder]:
    """The runs on the same split, current or set aside, whose names suggest the same settings."""
    name, seed = folder.parent.name, folder.name
    for setting in (folder.parents[1], _in_stale(folder).parents[1]):
        for other in setting.iterdir() if setting.exists() else ():
            if other.name != name and may_differ_in_rounds_alone(name, other.name):
                yield from (RunFolder(other / seed), *_set_aside(other / seed))


def _in_stale(folder: Path) -> Path:
    dataset = folder.parents[3]
    return dataset / STALE / folder.relative_to(dataset / "runs")


def _set_aside(place: Path) -> list[RunFolder]:
    return list(map(RunFolder, sorted(place.parent.glob(f"{glob.escape(place.name)}.*"))))
