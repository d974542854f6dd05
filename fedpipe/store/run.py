"""A run's folder, as the workflow and the report see it: without torch."""

import fcntl
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedpipe.errors import FedpipeError
from fedpipe.store.atomic import read_json, tail, write_json
from fedpipe.store.digest import file_sha256

FILES = RECORD, METRICS, MODEL = "run.json", "metrics.jsonl", "model.pt"
# Only in the workflow's runs: what was asked for and, once the run has ended, its files' hashes.
JOB = "job.json"
CHECKPOINTS = "checkpoint.pt", "checkpoint.previous.pt"
LOCK = ".lock"  # held while the run trains


def is_locked(descriptor: int, mode: int = fcntl.LOCK_EX) -> bool:
    """Whether another process holds a file's lock. If not, this one does until it closes it."""
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except OSError as error:
        # Any other error is a file system without locks, where training must still be possible.
        return isinstance(error, BlockingIOError)
    return False


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def record(self) -> dict[str, Any]:
        return read_json(self.path / RECORD)

    def has_ended(self) -> bool:
        if not (self.path / RECORD).exists():
            return False
        match self.record():
            case {"status": status}:
                return status != "running"
        raise FedpipeError(f"{self.path / RECORD} is damaged. Building again trains the run anew.")

    def is_running(self) -> bool:
        try:
            with (self.path / LOCK).open() as file:
                return is_locked(file.fileno(), fcntl.LOCK_SH)
        except FileNotFoundError:
            return False

    def code(self) -> dict[str, str]:
        """The hashes of the user's files that it ran. The first release kept none."""
        return self.record().get("code", {}) if (self.path / RECORD).exists() else {}

    def checkpoints(self) -> list[Path]:
        return [path for name in CHECKPOINTS if (path := self.path / name).exists()]

    def rounds_done(self) -> int:
        """Quick, and safe to ask while the run writes."""
        try:
            lines = tail(self.path / METRICS).split("\n")
            return int(json.loads(lines[-2])["round"])
        except (ValueError, LookupError, TypeError):
            return 0

    def metrics(self) -> list[dict[str, Any]]:
        path = self.path / METRICS
        try:
            return [json.loads(line) for line in path.read_bytes().splitlines()]
        except FileNotFoundError:
            return []
        except ValueError as error:
            raise FedpipeError(f"{path} is damaged: {error}.") from error

    def job(self) -> dict[str, Any]:
        match job := read_json(self.path / JOB):
            case {"params": dict(), "files": dict()}:
                return job
        raise FedpipeError(f"{self.path / JOB} is damaged. Building again trains the run anew.")

    def write_job(self, params: dict[str, Any]) -> None:
        names = FILES if self.has_ended() else ()
        files = {name: file_sha256(path) for name in names if (path := self.path / name).exists()}
        write_json(self.path / JOB, {"params": params, "files": files})

    def altered(self, *names: str) -> list[Path]:
        """The files that have gone since the run ended, and those of `names` that have changed."""
        return [
            path
            for name, sha256 in self.job()["files"].items()
            if not (path := self.path / name).exists()
            or (name in names and file_sha256(path) != sha256)
        ]
