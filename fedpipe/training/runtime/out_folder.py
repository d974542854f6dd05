"""What `out` holds already: the run that is wanted, an earlier state of it, or another run.

A run that cannot go on is moved to `stale/` within the folder, and is taken back if it is wanted
again. A finished run is kept there too while it is extended, as the extension may not end.
"""

import glob
import logging
import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fedpipe.errors import FedpipeError
from fedpipe.store.atomic import atomic_path, explain_write_errors, write_json
from fedpipe.store.digest import json_digest
from fedpipe.store.run import (
    CHECKPOINTS,
    JOB,
    METRICS,
    MODEL,
    OPTIONAL_FILES,
    RECORD,
    STALE,
    RunFolder,
)
from fedpipe.store.split import SplitFile
from fedpipe.training.runtime import upgrade
from fedpipe.training.runtime.identity import stored_objects
from fedpipe.training.runtime.staleness import changed_built_ins, reads_rounds
from fedpipe.training.settings.combinations import depends_on_rounds, model_names
from fedpipe.training.settings.flags import FREE_ON_RESUME, OPTIONS, flag_name, identifying_settings
from fedpipe.user_code.modules import UserFiles

_log = logging.getLogger(__name__)

Record = Mapping[str, Any]

# run.json is last, so that a folder which a kill left half moved is moved on.
_FILES = METRICS, MODEL, *OPTIONAL_FILES, *CHECKPOINTS, RECORD


@dataclass
class OutFolder:
    path: Path
    wanted: Record  # the run.json of the run to be made
    split: SplitFile

    def is_complete(self) -> bool:
        """Return whether the run is complete. Raise if it diverged, or the folder has another."""
        if not (self.path / RECORD).exists():
            for name in (METRICS, MODEL, *CHECKPOINTS):
                if (self.path / name).exists():
                    raise FedpipeError(
                        f"{self.path} holds a {name} but no {RECORD} to identify its run. "
                        "Choose another --out, or empty this one."
                    )
            return False
        if self._why_unusable(run := RunFolder(self.path)):
            return False
        if (stored := run.record())["status"] == "diverged":
            raise divergence_error(stored["diverged_in_round"], stored["settings"])
        return self._is_finished(run)

    def make_room(self) -> None:
        """Leave in the folder, which must be locked, only what the run can go on from."""
        run, earlier = RunFolder(self.path), self._best_earlier()
        with explain_write_errors(self.path):
            if (self.path / RECORD).exists():
                if reason := self._why_unusable(run):
                    self._set_aside(run, reason)
                elif earlier and self._is_finished(earlier) and not self._is_finished(run):
                    self._set_aside(run, "a finished run has these `rounds`")
            if earlier and not (self.path / RECORD).exists():
                _link(earlier.path, self.path, (RECORD, *_FILES))
                shutil.rmtree(earlier.path)
            if run.has_ended() and not self._is_finished(run) and (self.path / MODEL).exists():
                _link(self.path, self._place(run), _FILES)

    def drop_shorter_runs(self) -> None:
        """Once the run is complete, delete the copies that were kept in case it would not be."""
        for run in self._earlier():
            with suppress(FedpipeError, OSError):
                stored = run.record()
                is_shorter = stored["settings"]["rounds"] < self.wanted["settings"]["rounds"]
                if is_shorter and stored["status"] == "complete" and not self._why_unusable(run):
                    shutil.rmtree(run.path)
                    run.path.parent.rmdir()

    def adopt_code(self) -> None:
        """Record the code of a complete run that recorded none, so that the next edit is seen."""
        run, code = RunFolder(self.path), {k: self.wanted.get(k) for k in ("code", "definitions")}
        if code["definitions"] and not {*code} & {*run.record()} and not (run.path / JOB).exists():
            with suppress(FedpipeError):  # a finished folder may be read-only
                write_json(self.path / RECORD, run.record() | code)

    def _is_finished(self, run: RunFolder) -> bool:
        if not all((run.path / name).exists() for name in (RECORD, MODEL, METRICS)):
            return False
        stored, rounds = run.record(), self.wanted["settings"]["rounds"]
        return stored["status"] == "complete" and stored["settings"]["rounds"] == rounds

    def _why_unusable(self, run: RunFolder) -> str | None:
        """Say why the wanted run cannot go on from `run`. Raise if that is another run."""
        stored, wanted = run.checked_record(), self.wanted
        flags = _differing_flags(stored, wanted, self.split)
        new_defaults = upgrade.other_spellings(wanted["settings"]) if upgrade.is_old(stored) else {}
        self._refuse(run, [text for key, text in flags.items() if key not in new_defaults])
        if flags:
            return f"`{min(flags)}` has another default now"
        if file := UserFiles().changed(stored.get("code", {})):
            return f"{file} changed"
        if reason := changed_built_ins(run, stored, lambda: self.split):
            return reason
        then, now = stored.get("definitions", {}), wanted.get("definitions", {})
        if edited := [name for name in now if then.get(name, now[name]) != now[name]]:
            return f"{edited[0]} changed"
        self._refuse(run, _differing_objects(stored, wanted))
        was, rounds = stored["settings"]["rounds"], wanted["settings"]["rounds"]
        if was != rounds and reads_rounds(stored):
            return "its method reads `rounds`, which changed"
        if stored["status"] == "diverged" and rounds < stored["diverged_in_round"]:
            return "it diverged after these `rounds`"
        if (done := was if stored["status"] == "complete" else run.rounds_done()) <= rounds:
            return None
        if run.path != self.path or not self._best_earlier():
            self._refuse(run, [f"--rounds was {was} and is now {rounds}, with {done} done"])
        return "it has gone past these `rounds`"

    def _refuse(self, run: RunFolder, differences: list[str]) -> None:
        if differences:
            raise FedpipeError(
                f"{run.path} holds a run with other settings: {'; '.join(differences)}. Give the "
                "same settings to resume it, or choose another --out."
            )

    def _earlier(self) -> list[RunFolder]:
        return [RunFolder(file.parent) for file in sorted(self.path.glob(f"{STALE}/*/{RECORD}"))]

    def _best_earlier(self) -> RunFolder | None:
        """Return the run in `stale/` that has come furthest on the way to the wanted one."""
        usable = []
        for run in self._earlier():
            with suppress(FedpipeError):
                usable += [] if self._why_unusable(run) else [run]
        return max(
            usable, key=lambda run: (self._is_finished(run), run.rounds_done()), default=None
        )

    def _set_aside(self, run: RunFolder, reason: str) -> None:
        _link(self.path, place := self._place(run), _FILES)
        for name in _FILES:
            (self.path / name).unlink(missing_ok=True)
        _log.warning("%s is out of date: %s. It is kept as %s.", self.path, reason, place)

    def _place(self, run: RunFolder) -> Path:
        # Not named after the present, so that a move which a kill cut short ends in one folder.
        written = datetime.fromtimestamp((run.path / RECORD).stat().st_mtime, UTC)
        return self.path / STALE / f"{written:%Y%m%dT%H%M%SZ}-{json_digest(run.record())[:8]}"


def default_out(record: Record, split: SplitFile) -> Path:
    """Return the folder under runs/ that has the run already, or else a name for a new one."""
    identity = identifying_settings(record["settings"])
    words = (
        split.params.get("dataset", "data"),
        *model_names(record["settings"]),
        record["settings"]["algorithm"],
    )
    name = re.sub(r"[^\w-]+", "_", "-".join(words))[:100]
    own = Path("runs", f"{name}-{json_digest([split.digest, identity, record['objects']])[:8]}")
    # Another release, or a spelt-out default, gives the same run another hash.
    for file in (
        () if own.exists() else sorted(Path("runs").glob(f"{glob.escape(name)}-*/{RECORD}"))
    ):
        with suppress(FedpipeError):
            stored = RunFolder(file.parent).checked_record()
            if not _differing_flags(stored, record, split) and not _differing_objects(
                stored, record
            ):
                return file.parent
    return own


def divergence_error(round: int, settings: Record) -> FedpipeError:
    own = next((name for key in ("loss", "task") if ":" in (name := settings.get(key) or "")), "")
    hint = f" Or the loss of {own} is undefined for some batch, as 0/0 is." if own else ""
    return FedpipeError(
        f"the run diverged in round {round}: its loss or weights are NaN or infinite. Start a new "
        f"run with a lower --lr, or with --clip.{hint}"
    )


def _differing_flags(stored: Record, wanted: Record, split: SplitFile) -> dict[str, str]:
    """Describe, by its key, each difference in the flags that forbids resuming."""
    if stored["split_digest"] != wanted["split_digest"]:
        return {"split": "--split names another split"}
    # A key that a release lacked had its default there.
    defaults = {key: option.default for key, option in OPTIONS.items()}
    old, new = (upgrade.in_effect(defaults | one["settings"], split) for one in (stored, wanted))
    free = FREE_ON_RESUME if depends_on_rounds(new) else (*FREE_ON_RESUME, "rounds")
    return {
        key: f"{flag_name(key)} was {old.get(key)} and is now {new.get(key)}"
        for key in sorted((old.keys() | new.keys()) - set(free))
        if old.get(key) != new.get(key)
    }


def _differing_objects(stored: Record, wanted: Record) -> list[str]:
    old, new = stored_objects(stored, wanted["objects"]), wanted["objects"]
    keys = (key for key in sorted(old.keys() | new.keys()) if old.get(key) != new.get(key))
    found = [f"{key} was {old.get(key)} and is now {new.get(key)}" for key in keys]
    if len({stored.get("frozen_digest"), wanted.get("frozen_digest")} - {None}) > 1:
        found.append("the model's frozen weights have changed")
    return found


def _link(source: Path, target: Path, names: tuple[str, ...]) -> None:
    """Give `target` those of these files that it lacks. No run changes such a file in place."""
    for name in names:
        if (source / name).exists() and not (target / name).exists():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(source / name, target / name)
            except OSError:  # a file system without hard links
                with atomic_path(target / name) as copy:
                    copy.touch((source / name).stat().st_mode)
                    shutil.copyfile(source / name, copy)
