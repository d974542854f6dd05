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
from benchmarks.gpu.outcomes import Check, CheckContext, CheckGroup, Outcome, Status
from benchmarks.gpu.supervisor import CheckWorker, run_groups
from benchmarks.gpu.table import ReportTable

# Kept back from the budget, for killing a last hung check and removing the inputs.
_CLEANUP_SECONDS = 10
_DEFAULT_SECONDS = 480
_MACHINE = Check("find the hardware", "benchmarks.gpu.machine:describe", seconds=120)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--out", type=Path, default="runs/gpu.md", help="Default: %(default)s.")
    parser.add_argument("--only", default="", metavar="TEXT", help="Checks whose name holds TEXT.")
    parser.add_argument(
        "--seconds",
        type=float,
        default=_DEFAULT_SECONDS,
        help="The time budget. Default: %(default)s.",
    )
    args = parser.parse_args(argv)
    # A larger budget is for a slower machine, where a working check takes longer too.
    time_factor = max(1, args.seconds / _DEFAULT_SECONDS)
    groups = [
        CheckGroup(share, [check._replace(seconds=check.seconds * time_factor) for check in chosen])
        for share, listed in checks.groups()
        if (chosen := [check for check in listed if args.only in check.name])
    ]
    if not groups:
        parser.error(f"no check's name holds {args.only!r}")
    try:
        args.out.parent.mkdir(parents=True, exist_ok=True)
        file = args.out.open("w", encoding="utf-8")
    except OSError as error:
        parser.error(f"cannot write {args.out}: {error.strerror}")
    # The CPU's share of the work is tiny, and on a busy host threads wait longer than they work.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    with file:
        outcomes = run_checks(groups, ReportTable(file), args.seconds)
    print(f"This table is in {args.out}.")
    return int(any(outcome.status in (Status.FAILED, Status.NO_TIME) for outcome in outcomes))


def run_checks(groups: Sequence[CheckGroup], table: ReportTable, seconds: float) -> list[Outcome]:
    start, outcomes = time.monotonic(), []
    with TemporaryDirectory() as scratch, closing(CheckWorker(preload=["torch"])) as worker:
        folder = Path(scratch)
        status, found = worker.call(
            _MACHINE, CheckContext(0, folder), min(_MACHINE.seconds, seconds)
        )
        if status is Status.FAILED:
            table.head({"GPUs": "unknown"}, rehearsal=False)
            results = iter([Outcome(_MACHINE.name, status, found, time.monotonic() - start)])
        else:
            gpus, facts = found
            table.head(facts, rehearsal=not gpus)
            left = start + seconds - _CLEANUP_SECONDS - time.monotonic()
            results = run_groups(groups, worker, CheckContext(gpus, folder), left)
        for outcome in results:
            table.row(outcome)
            outcomes.append(outcome)
    table.foot(outcomes, time.monotonic() - start)
    return outcomes


if __name__ == "__main__":
    sys.exit(main())
