"""Reads a training run's folder for the workflow and the report, without importing torch."""

import csv
import fcntl
import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedpipe.errors import FedpipeError
from fedpipe.store.artifact import NewerFormatError
from fedpipe.store.atomic import read_json, tail, write_json
from fedpipe.store.digest import file_sha256

FILES = RECORD, METRICS, MODEL = "run.json", "metrics.jsonl", "model.pt"
# Only if the clients have test rows, and only if they have models of their own.
CLIENT_FILES = CLIENT_SCORES, PERSONAL_MODELS = "clients.csv", "personal.pt"
ADAPTER = "adapter"  # only with LoRA
OPTIONAL_FILES = (
    *CLIENT_FILES,
    *(f"{ADAPTER}/adapter_{name}" for name in ("config.json", "model.safetensors")),
)
# Only in the workflow's runs: the requested settings and, once the run has ended, its file hashes.
JOB = "job.json"
CHECKPOINTS = "checkpoint.pt", "checkpoint.previous.pt"
LOCK = ".lock"  # held while the run trains
STALE = "stale"  # the folder of runs that were set aside: in a dataset's folder, or in a run's
CANDIDATES = "candidates"  # in a dataset's folder: the runs that a search has paused
FORMAT, FORMAT_VERSION = "fedpipe-run", 2  # of run.json
# How the names start of the metrics of test rows, on which nothing may be tuned.
OF_TEST_ROWS = "test_", "attack_"
EXPLODED = 100  # a run that ends with so many times its first model's loss counts as diverged


def is_locked(descriptor: int, mode: int = fcntl.LOCK_EX) -> bool:
    """Try to lock an open file, and return whether another process already holds the lock.

    If not, this process holds the lock until it closes the file.
    """
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except OSError as error:
        # Any other error is a file system without locks, where training must still be possible.
        return isinstance(error, BlockingIOError)
    return False


def altered_file_error(path: Path) -> FedpipeError:
    """Return the error for one of `CLIENT_FILES` that cannot be read."""
    return FedpipeError(
        f"{path} is not as the run wrote it. Delete {MODEL} beside it and run the same command, "
        "which writes both anew from the checkpoint."
    )


@dataclass(frozen=True)
class RunFolder:
    """The folder of one training run, which may be unstarted, running or ended."""

    path: Path

    def record(self) -> dict[str, Any]:
        """Return the contents of run.json."""
        return read_json(self.path / RECORD)

    def checked_record(self) -> dict[str, Any]:
        """Return the contents of run.json, or raise unless they are a run's that can be read."""
        return self._checked(self.record())

    def _checked(self, stored: Any) -> dict[str, Any]:
        is_run_record = isinstance(stored, dict) and stored.get("format") == FORMAT
        if is_run_record and stored.get("format_version", 0) > FORMAT_VERSION:
            raise NewerFormatError(f"a later release wrote {self.path / RECORD}. Upgrade fedpipe.")
        if not is_run_record or not stored.keys() >= {"status", "settings", "split_digest"}:
            raise FedpipeError(
                f"{self.path / RECORD} is damaged, or is not fedpipe's. Choose another --out."
            )
        return stored

    @property
    def split_path(self) -> Path:
        """The split of a run that a build has made."""
        dataset, setting = self.path.parents[3], self.path.parents[1].name
        return dataset / "splits" / setting / f"{self.path.name.partition('.')[0]}.h5"

    def has_ended(self) -> bool:
        """Return whether run.json exists and has a status other than "running"."""
        if not (self.path / RECORD).exists():
            return False
        match self.record():
            case {"status": status}:
                return status != "running"
        raise FedpipeError(f"{self.path / RECORD} is damaged. Building again trains the run anew.")

    def is_running(self) -> bool:
        """Return whether a training process holds the folder's lock."""
        try:
            with (self.path / LOCK).open() as file:
                return is_locked(file.fileno(), fcntl.LOCK_SH)
        except FileNotFoundError:
            return False

    def code(self) -> dict[str, str]:
        """Return the hashes of the user's source files that the run used."""
        return self.record().get("code", {}) if (self.path / RECORD).exists() else {}

    def checkpoints(self) -> list[Path]:
        return [path for name in CHECKPOINTS if (path := self.path / name).exists()]

    def rounds_done(self) -> int:
        """Return the round of the last complete line of metrics.jsonl, or 0 if there is none.

        This reads only the end of the file, and is safe while the run is writing.
        """
        try:
            lines = tail(self.path / METRICS).split("\n")
            return int(json.loads(lines[-2])["round"])
        except (ValueError, LookupError, TypeError):
            return 0

    def metrics(self) -> list[dict[str, Any]]:
        path = self.path / METRICS
        try:
            # A line that a running or killed run has not ended is not there yet.
            return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]]
        except FileNotFoundError:
            return []
        except ValueError as error:
            raise FedpipeError(f"{path} is damaged: {error}.") from error

    def client_scores(self) -> list[dict[str, Any]]:
        """Return the rows of clients.csv, or none if the run wrote no such file."""
        if not (path := self.path / CLIENT_SCORES).exists():
            return []
        try:
            rows = csv.DictReader(path.read_text().splitlines())
            return [{key: json.loads(cell or "null") for key, cell in row.items()} for row in rows]
        except (ValueError, TypeError) as error:
            raise altered_file_error(path) from error

    def job(self) -> dict[str, Any]:
        """Return the contents of job.json."""
        match job := read_json(self.path / JOB):
            case {"params": dict(), "files": dict()}:
                return job
        raise FedpipeError(f"{self.path / JOB} is damaged. Building again trains the run anew.")

    def write_job(self, params: dict[str, Any]) -> None:
        """Write job.json with `params` and, if the run has ended, the hashes of its files."""
        names = (*FILES, *OPTIONAL_FILES) if self.has_ended() else ()
        files = {name: file_sha256(path) for name in names if (path := self.path / name).exists()}
        write_json(self.path / JOB, {"params": params, "files": files})

    def verified(self, every_file: bool = False) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return job.json and run.json. Raise if a file is gone since the run ended, or changed.

        Without `every_file`, only those that the report reads are compared. Every build calls this
        for every run, so it then reads each file once and makes no `Path`.
        """
        job, folder, read = self.job(), str(self.path), {}
        try:
            for name, sha256 in job["files"].items():
                if name in (RECORD, METRICS):
                    with open(f"{folder}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
                        read[name] = file.read()
                    if hashlib.sha256(read[name]).hexdigest() != sha256:
                        raise OSError
                elif not every_file:
                    os.stat(f"{folder}/{name}")  # noqa: PTH116
                elif file_sha256(self.path / name) != sha256:
                    raise OSError
        except OSError:
            raise FedpipeError(
                f"{folder}/{name} is damaged or gone: it is not what the run left. Delete the "
                "run's folder and build again."
            ) from None
        return job, self._checked(json.loads(read[RECORD]) if RECORD in read else self.record())
