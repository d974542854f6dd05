"""Keeping Snakemake's output, and its jobs', off the terminal."""

import os
import sys
import tempfile
from datetime import datetime
from pathlib import Path


class Capture:
    """Holds back standard error until it is known whether Snakemake builds or only prints."""

    def __init__(self) -> None:
        self._originals = {number: os.dup(number) for number in (1, 2)}
        self.terminal = os.fdopen(self._originals[2], "w", errors="replace", closefd=False)
        self.log: Path | None = None
        self._held = tempfile.TemporaryFile()  # noqa: SIM115 (it lives until `_take`)
        _redirect(2, self._held.fileno())

    def to_log(self) -> None:
        """Send what was held back, and all later output on stdout and stderr, to a log file."""
        self.log = Path(f".snakemake/log/{datetime.now():%Y-%m-%dT%H%M%S.%f}.output.log").absolute()
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as file:
            file.write(self._take())
            file.flush()
            for number in self._originals:
                _redirect(number, file.fileno())

    def end(self, replay: bool = True) -> None:
        held = self._take()
        for number, original in self._originals.items():
            _redirect(number, original)
        if replay:
            print(held.decode(errors="replace"), end="", file=self.terminal, flush=True)

    def _take(self) -> bytes:
        if self._held.closed:
            return b""
        sys.stderr.flush()
        with self._held as file:
            file.seek(0)
            return file.read()


def _redirect(number: int, target: int) -> None:
    (sys.stdout if number == 1 else sys.stderr).flush()
    os.dup2(target, number)
