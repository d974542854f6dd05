"""Writing a run's folder: run.json, metrics.jsonl, checkpoints and model.pt."""

import hashlib
import json
import logging
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedpipe.errors import FedpipeError
from fedpipe.store import tensorboard
from fedpipe.store.atomic import explain_write_errors, remove_leftovers, write_json, write_text
from fedpipe.store.run import (
    ADAPTER,
    CLIENT_FILES,
    FORMAT,
    FORMAT_VERSION,
    LOCK,
    METRICS,
    MODEL,
    RECORD,
    is_locked,
)
from fedpipe.training.models.pretrained.base import PretrainedModel
from fedpipe.training.models.tensor_digest import tensor_digest
from fedpipe.training.runtime import checkpoint
from fedpipe.training.runtime.outcome import Outcome

_log = logging.getLogger(__name__)

# How long to wait for the lock. After torchrun is killed, its ranks take a moment to save and exit.
_LOCK_SECONDS = 3.0


class RunWriter:
    """Writes the folder `path`, on rank 0. `record` is the content of run.json, which may grow."""

    def __init__(self, path: Path, record: Mapping[str, Any]) -> None:
        self.path = path
        header = {"format": FORMAT, "format_version": FORMAT_VERSION, "status": "running"}
        self.record: dict[str, Any] = {**header, **record}
        self._written: dict[str, Any] | None = None
        self._lines = hashlib.sha256()  # of metrics.jsonl
        self._events: tensorboard.EventFile | None = None
        self._wants_events = record["settings"].get("tensorboard", False)
        if self._wants_events:
            tensorboard.require_tensorboard()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder's lock. The operating system releases it however this process ends."""
        with explain_write_errors(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            file = (self.path / LOCK).open("a")
        with file:
            deadline = time.monotonic() + _LOCK_SECONDS
            while is_locked(file.fileno()):
                if time.monotonic() > deadline:
                    raise FedpipeError(
                        f"another run is writing to {self.path}. Wait for it, or choose another "
                        "--out."
                    )
                time.sleep(0.1)
            yield

    def start(self, metrics: Sequence[Mapping[str, Any]], damaged: Sequence[Path]) -> None:
        """Go on after the rounds in `metrics`. A shorter run's model stays until the end."""
        self._write_record()
        with explain_write_errors(self.path):
            for name in (RECORD, METRICS, MODEL, *CLIENT_FILES, checkpoint.LATEST):
                remove_leftovers(self.path / name)
            for path in damaged:
                path.unlink()
        self.write_metrics(metrics)

    def write_metrics(self, metrics: Sequence[Mapping[str, Any]]) -> None:
        write_text(self.path / METRICS, text := "".join(map(_json_line, metrics)))
        self._lines = hashlib.sha256(text.encode())
        self.close()
        if self._wants_events:
            with self._giving_up_on_events():
                self._events = tensorboard.EventFile(self.path / tensorboard.FOLDER, metrics)

    def add_missing_events(self, metrics: Sequence[Mapping[str, Any]]) -> None:
        """Give a complete run its event file, if the settings ask for one."""
        if self._wants_events:
            with self._giving_up_on_events():
                tensorboard.write_event_file(self.path / tensorboard.FOLDER, metrics)

    def close(self) -> None:
        if self._events:
            with self._giving_up_on_events():
                self._events.close()

    @contextmanager
    def _giving_up_on_events(self) -> Iterator[None]:
        # The events only copy metrics.jsonl, so losing them must not end the training.
        try:
            yield
        except FedpipeError as error:
            self._events = None
            _log.warning("%s The run goes on without its event file.", error)

    def append_metrics(self, line: Mapping[str, Any]) -> None:
        with explain_write_errors(self.path / METRICS), (self.path / METRICS).open("a") as file:
            file.write(text := _json_line(line))
        self._lines.update(text.encode())
        if self._events:
            with self._giving_up_on_events():
                self._events.append(line)

    def save_checkpoint(self, state: checkpoint.Checkpoint, is_last: bool) -> None:
        # run.json comes first, so that it names all the code that the checkpoint results from.
        self._write_record()
        with explain_write_errors(self.path / METRICS), (self.path / METRICS).open("ab") as file:
            os.fsync(file.fileno())
            lines = checkpoint.Lines(file.tell(), self._lines.hexdigest())
        checkpoint.write_checkpoint(self.path, state, None if is_last else lines)

    def _write_record(self) -> None:
        if self.record != self._written:
            write_json(self.path / RECORD, self.record)
            self._written = dict(self.record)

    def complete(self, outcome: Outcome, exploded: bool) -> None:
        """Write model.pt, any adapter and the clients' files, and mark the run as complete."""
        outcome.write_client_files(self.path)
        if isinstance(outcome.model, PretrainedModel) and outcome.model.has_adapter:
            outcome.model.save_adapter(self.path / ADAPTER)
        state = outcome.model.state_dict()
        checkpoint.torch_save_atomically(self.path / MODEL, state)
        (self.path / checkpoint.PREVIOUS).unlink(missing_ok=True)
        self.write_status("complete", model_digest=tensor_digest(state), exploded=exploded)

    def write_status(self, status: str, **entries: Any) -> None:
        write_json(self.path / RECORD, self.record | {"status": status, **entries})


def _json_line(metrics: Mapping[str, Any]) -> str:
    return json.dumps(metrics, allow_nan=False) + "\n"
