"""How Snakemake learns that an output is stale: through an input that is newer than it.

File times and `.snakemake/` cannot tell, since a copy loses both. So staleness is judged from the
outputs' own records, and each job has a status file among its inputs. The file says why the output
is out of date, and is empty and old if it is not.

No input may be marked `ancient`: past one, Snakemake overlooks every job whose ancestor it repeats.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from fedpipe.store.atomic import explain_write_errors

_LONG_AGO = (10**9, 10**9)
_CURRENT = ".current"


def write_status(path: Path, reason: str | None, builds: bool) -> None:
    with explain_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        # With the time, as Snakemake ignores a newer input whose contents it has seen before.
        path.write_text(f"{datetime.now(UTC)}: {reason}\n" if reason else "", encoding="utf-8")
        if not reason:
            os.utime(path, _LONG_AGO)
        # The jobs go by another file, which a dry run during their build leaves alone.
        if builds and reason:
            path.with_suffix(_CURRENT).unlink(missing_ok=True)
        elif builds:
            path.with_suffix(_CURRENT).touch()


def is_current(status: Path) -> bool:
    """Whether the build that is under way has found the output up to date."""
    return status.with_suffix(_CURRENT).exists()


def date_before_now(outputs: Iterable[Path], clock: Path) -> None:
    """Set back the times that lie in the future, as after a copy from another host.

    `clock` is touched to learn the time, since a file server's may not be ours.
    """
    with explain_write_errors(clock):
        clock.parent.mkdir(parents=True, exist_ok=True)
        clock.touch()
    now = clock.stat().st_mtime
    for output in outputs:
        with suppress(FileNotFoundError):
            if output.stat().st_mtime >= now:
                os.utime(output, (now - 1, now - 1))
