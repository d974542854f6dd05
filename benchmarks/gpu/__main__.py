"""Checks and times fedpipe's GPU path. Without a GPU it rehearses the same checks on the CPU.

The exit status is 1 if a check failed, or was left without time.
"""

import argparse
import os
import sys
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.gpu import checks
from benchmarks.gpu.outcomes import Check, Group, Outcome, Setting, Status
from benchmarks.gpu.supervisor import Worker, run_groups
from benchmarks.gpu.table import Table

# Kept back from the budget, for killing a last hung check and removing the inputs.
_TIDYING_SECONDS = 10
_USUAL_SECONDS = 480
_MACHINE = Check("find the hardware", "benchmarks.gpu.machine:describe", seconds=120)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--out", type=Path, default="runs/gpu.md", help="Default: %(default)s.")
    parser.add_argument("--only", default="", metavar="TEXT", help="Checks whose name holds TEXT.")
    parser.add_argument(
        "--seconds",
        type=float,
        default=_USUAL_SECONDS,
        help="The time budget. Default: %(default)s.",
    )
    given = parser.parse_args(argv)
    # A larger budget is for a slower machine, where a sound check takes longer too.
    patience = max(1, given.seconds / _USUAL_SECONDS)
    groups = [
        Group(share, [check._replace(seconds=check.seconds * patience) for check in chosen])
        for share, listed in checks.groups()
        if (chosen := [check for check in listed if given.only in check.name])
    ]
    if not groups:
        parser.error(f"no check's name holds {given.only!r}")
    try:
        given.out.parent.mkdir(parents=True, exist_ok=True)
        file = given.out.open("w", encoding="utf-8")
    except OSError as error:
        parser.error(f"cannot write {given.out}: {error.strerror}")
    # The CPU's share of the work is tiny, and on a busy host threads wait longer than they work.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    with file:
        outcomes = report(groups, Table(file), given.seconds)
    print(f"This table is in {given.out}.")
    return int(any(one.status in (Status.FAILED, Status.NO_TIME) for one in outcomes))


def report(groups: Sequence[Group], table: Table, seconds: float) -> list[Outcome]:
    start, outcomes = time.monotonic(), []
    with TemporaryDirectory() as scratch, closing(Worker(preload=["torch"])) as worker:
        folder = Path(scratch)
        status, found = worker.call(_MACHINE, Setting(0, folder), min(_MACHINE.seconds, seconds))
        if status is Status.FAILED:
            table.head({"GPUs": "unknown"}, rehearsal=False)
            results = iter([Outcome(_MACHINE.name, status, found, time.monotonic() - start)])
        else:
            gpus, facts = found
            table.head(facts, rehearsal=not gpus)
            left = start + seconds - _TIDYING_SECONDS - time.monotonic()
            results = run_groups(groups, worker, Setting(gpus, folder), left)
        for outcome in results:
            table.row(outcome)
            outcomes.append(outcome)
    table.foot(outcomes, time.monotonic() - start)
    return outcomes


if __name__ == "__main__":
    sys.exit(main())
