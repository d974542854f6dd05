"""A job's log: writing it, and reading from it how the job went."""

import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from fedpipe.store.atomic import tail

# The prefixes of a log's lines. train.py prints the first three as well.
FAILED, STOPPED, WARNED, WROTE = "error: ", "stopped: ", "warning: ", "wrote "
DONE, TRAINING = "done: ", "training "


class _Formatter(logging.Formatter):
    def __init__(self, start: str) -> None:
        super().__init__()
        self._prefixes = {logging.WARNING: start + WARNED, logging.ERROR: start + FAILED}

    def format(self, record: logging.LogRecord) -> str:
        return self._prefixes.get(record.levelno, "") + super().format(record)


@contextmanager
def logging_to(log: Path) -> Iterator[None]:
    """Send all log messages to the file `log`, and warnings and errors to the terminal too."""
    log.parent.mkdir(parents=True, exist_ok=True)
    root = logging.getLogger()
    logging.getLogger("fedpipe").setLevel(logging.INFO)
    with ExitStack() as undo:
        # A duplicate of stderr, so that `printing_to` does not redirect it.
        terminal = logging.StreamHandler(undo.enter_context(os.fdopen(os.dup(2), "w")))
        terminal.setLevel(logging.WARNING)
        file = undo.enter_context(closing(logging.FileHandler(log, encoding="utf-8")))
        # In the file, a progress bar may have left its line open.
        for handler, start in ((terminal, ""), (file, "\n")):
            handler.setFormatter(_Formatter(start))
            root.addHandler(handler)
            undo.callback(root.removeHandler, handler)
        yield


@contextmanager
def printing_to(log: Path) -> Iterator[None]:
    """Append to `log` all that this process and its children print, from Python or from C."""
    with ExitStack() as undo:
        file = undo.enter_context(log.open("ab"))
        for number, stream in ((1, sys.stdout), (2, sys.stderr)):
            stream.flush()
            undo.callback(os.close, kept := os.dup(number))
            undo.callback(os.dup2, kept, number)
            undo.callback(stream.flush)
            os.dup2(file.fileno(), number)
        yield


def has_ended(log: Path) -> bool:
    text = tail(log)
    return any(f"\n{prefix}" in text for prefix in (WROTE, FAILED, STOPPED))


def share_done(log: Path) -> float:
    """Return how far a job has come that logs `DONE` with a percentage."""
    return int(_last(log, DONE, r"\d+%").removesuffix("%") or 0) / 100


def run_in_training(log: Path) -> Path | None:
    """Return the folder of the run that the job has begun last."""
    return Path(folder) if (folder := _last(log, TRAINING, r".*/seed-\d+")) else None


def _last(log: Path, prefix: str, pattern: str) -> str:
    text = ""
    with suppress(OSError):
        text = log.read_text(encoding="utf-8", errors="replace")
    return "".join(re.findall(rf"^{prefix}({pattern})$", text, re.MULTILINE)[-1:])


def failure(log: Path, prefix: str = FAILED) -> str | None:
    """Return the message with which the job failed, or with the prefix was `STOPPED`, or None."""
    _, found, message = tail(log).rpartition(f"\n{prefix}")
    return message.strip() if found and f"\n{WROTE}" not in message else None


def warnings(log: Path) -> list[str]:
    if not log.exists():
        return []
    with log.open(encoding="utf-8", errors="replace") as lines:
        return [line.removeprefix(WARNED).strip() for line in lines if line.startswith(WARNED)]


def one_line(message: str) -> str:
    """Join the lines, and drop the control characters that a terminal would take for commands."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", message).split())
