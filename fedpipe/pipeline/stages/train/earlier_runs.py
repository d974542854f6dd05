"""Runs that exist already: setting stale ones aside, restoring them, and extending short ones."""

import glob
import logging
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from fedpipe.errors import FedpipeError
from fedpipe.pipeline.folder_names import may_differ_in_rounds_alone
from fedpipe.pipeline.job import Params
from fedpipe.pipeline.origin import first_difference
from fedpipe.pretrained.names import is_pretrained
from fedpipe.store.artifact import NewerFormatError
from fedpipe.store.locks import folder_lock
from fedpipe.store.run import CANDIDATES, FILES, JOB, LOCK, RECORD, STALE, RunFolder
from fedpipe.store.split import SplitFile
from fedpipe.training.runtime.staleness import changed_built_ins, reads_rounds
from fedpipe.training.runtime.upgrade import in_effect, is_old
from fedpipe.training.settings.combinations import depends_on_rounds
from fedpipe.training.settings.flags import OPTIONS
from fedpipe.user_code.modules import UserFiles

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class WantedRun:
    params: Params
    split: Path
    user_files: UserFiles = field(default_factory=UserFiles)

    def stale_reason(self, run: RunFolder) -> str | None:
        """Say why the folder, finished or not, does not hold this run."""
        if not (run.path / JOB).exists():
            return "it is not from a build" if (run.path / RECORD).exists() else None
        try:
            run.has_ended()  # a damaged run.json would stop every later build
            if file := self.user_files.changed(run.code()):
                return f"{file} changed"
            if key := self._differing_key(run.job()["params"]):
                inputs = "split or its model" if is_pretrained(self.params["model"]) else "split"
                return f"its {inputs} changed" if key == "built_from" else f"`{key}` changed"
            if not ((run.path / RECORD).exists() or run.job()["files"]):  # it has not begun
                return None
            _, record = run.verified(every_file=True)
            return changed_built_ins(run, record, lambda: SplitFile(self.split))
        except NewerFormatError:
            raise
        except FedpipeError:
            return "it is damaged"

    def _differing_key(self, stored: Params) -> str | None:
        split = SplitFile(self.split)
        return first_difference(in_effect(stored, split), in_effect(self.params, split), [OPTIONS])


def settle(run: RunFolder, wanted: WantedRun, other_folders: Mapping[str, bool]) -> None:
    """Leave in `run` the furthest state of the wanted run that there is, and nothing else.

    `other_folders` says for each other `<setting>/<run>` that may have it whether it is in use.
    """
    runs = run.path.parents[2]
    others = {runs / name / run.path.name: in_use for name, in_use in other_folders.items()}
    # The jobs of those folders may be running at the same time.
    with folder_lock(runs.with_name("logs")) if others else nullcontext():
        if reason := wanted.stale_reason(run):
            move_to_stale(run, reason)
        for other in map(RunFolder, others if not run.has_ended() else ()):
            with suppress(FedpipeError):  # a damaged run is left as it is
                _bring_to_stale(other, wanted, in_use=others[other.path])
        if not run.has_ended():
            _restore_from_stale(run, wanted, [run.path, *others])


def _bring_to_stale(other: RunFolder, wanted: WantedRun, in_use: bool) -> None:
    """Put the run under another name among the stale ones, if it is the wanted one or its past."""
    if not (other.path / RECORD).exists() or other.is_running():
        return
    reason = wanted.stale_reason(other)
    if reason and not in_use and is_old(other.record()):
        move_to_stale(other, reason)
    elif not reason and not in_use:
        other.path.rename(_new_stale_path(other.path))
    elif not reason:
        shutil.copytree(other.path, _new_stale_path(other.path))


def may_hold_a_run(folder: Path) -> bool:
    return folder.exists() or _stale_path(folder).parent.exists()


def has_progress(run: RunFolder) -> bool:
    """Whether the run got past its first round, and so left something worth keeping."""
    files = {file.name for file in run.path.iterdir() if file.stat().st_size}
    return bool(files - {JOB, RECORD, LOCK})


def move_to_stale(run: RunFolder, reason: str) -> None:
    if not has_progress(run):
        return shutil.rmtree(run.path)
    run.path.rename(path := _new_stale_path(run.path))
    _log.warning("%s is out of date: %s. It is kept as %s.", run.path, reason, path)


def _restore_from_stale(run: RunFolder, wanted: WantedRun, folders: Iterable[Path]) -> None:
    """Move the wanted run back from stale/, if it has come further there than in `run`."""
    matching = [
        old
        for folder in folders
        for old in _stale_versions(_stale_path(folder))
        if (old.path / JOB).exists() and not wanted.stale_reason(old)
    ]
    if (best := max([run, *matching], key=_progress)) is not run:
        if run.path.exists():
            move_to_stale(run, "an earlier attempt came further")
        run.path.parent.mkdir(parents=True, exist_ok=True)
        best.path.rename(run.path)
        for file in filter(Path.exists, (run.path / name for name in FILES)):
            file.touch()  # or a user's rule would keep what it made of the run that was here
        _log.info("took %s back", best.path)


def shorter_runs(run: RunFolder, wanted: WantedRun) -> list[RunFolder]:
    """Return the runs that `run` can continue from, longest first.

    They are the same but for `rounds`, or the same and paused by a search.
    """
    paused, params = RunFolder(candidate_path(run.path)), wanted.params
    found = [paused] if paused.checkpoints() and not wanted.stale_reason(paused) else []
    for other in _similar_runs(run.path):
        with suppress(FedpipeError, KeyError):
            rounds = other.job()["params"]["rounds"]
            if (
                rounds < params["rounds"]
                and not depends_on_rounds(params)
                and other.checkpoints()
                and not replace(wanted, params={**params, "rounds": rounds}).stale_reason(other)
                and not reads_rounds(other.record())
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


def candidate_path(folder: Path) -> Path:
    """Return where a search tries out the run of this folder."""
    return folder.parents[3].joinpath(CANDIDATES, *folder.parts[-3:])


def _stale_path(folder: Path) -> Path:
    return folder.parents[3].joinpath(STALE, *folder.parts[-3:])


def _new_stale_path(folder: Path) -> Path:
    (path := _stale_path(folder)).parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f"{path.name}.{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}")


def _stale_versions(path: Path) -> list[RunFolder]:
    return list(map(RunFolder, sorted(path.parent.glob(f"{glob.escape(path.name)}.*"))))
