"""A run's metrics as a TensorBoard event file, in which the step is the round."""

import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from fedpipe.extras import require_extra
from fedpipe.store.atomic import explain_write_errors, write_text
from fedpipe.store.digest import json_digest

FOLDER = "tensorboard"
# Beside a closed event file: the digest of its lines. Writing events is slow enough to skip.
_DIGEST = ".digest"

Lines = Sequence[Mapping[str, Any]]  # a run's metrics, with a line for each round


def require_tensorboard() -> None:
    require_extra("tensorboard", "event files", "tensorboard")


def remove_event_files(folder: Path, keep: Collection[Path] = ()) -> None:
    """Delete the event files below `folder` but not in the folders `keep`, and empty folders."""
    for path in sorted(folder.rglob("*"), reverse=True):
        is_ours = path.name == _DIGEST or path.name.startswith("events.out.tfevents.")
        if is_ours and path.parent not in keep:
            path.unlink()
        elif path.is_dir() and not any(path.iterdir()):
            path.rmdir()


def write_event_file(folder: Path, lines: Lines) -> None:
    """Write `lines` as the event file of `folder`, unless it holds them already."""
    with suppress(OSError):
        if (folder / _DIGEST).read_text() == json_digest(lines) and any(folder.glob("events.*")):
            return
    EventFile(folder, lines).close()


class EventFile:
    """Replaces the event files in `folder` with one that holds `lines`, and takes further lines.

    A killed run has written rounds past its checkpoint, and trains them again. Starting the file
    anew from the checkpoint's lines keeps those steps from appearing twice.
    """

    def __init__(self, folder: Path, lines: Lines) -> None:
        require_tensorboard()
        from torch.utils.tensorboard import SummaryWriter

        self._folder = folder
        self._lines: list[Mapping[str, Any]] = []
        with explain_write_errors(folder):
            remove_event_files(folder)
            # `purge_step` makes a TensorBoard that is already running forget the deleted file.
            self._writer = SummaryWriter(str(folder), purge_step=1)
            # The lines have durations and no dates, so they are taken to have ended just now.
            when = time.time() - sum(line["seconds"] for line in lines)
            for line in lines:
                self._add(line, when := when + line["seconds"])
            self._writer.flush()

    def append(self, line: Mapping[str, Any]) -> None:
        with explain_write_errors(self._folder):
            self._add(line, time.time())
            self._writer.flush()

    def close(self) -> None:
        with explain_write_errors(self._folder):
            self._writer.close()
        write_text(self._folder / _DIGEST, json_digest(self._lines))

    def _add(self, line: Mapping[str, Any], when: float) -> None:
        self._lines.append(line)
        for name, value in line.items():
            if name != "round" and not isinstance(value, bool | None):
                self._writer.add_scalar(name, value, line["round"], when)
