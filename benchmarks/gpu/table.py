"""The report, in Markdown. It is printed and written row by row, so Ctrl-C loses no result."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TextIO

from benchmarks.gpu.outcomes import Outcome, Status

_REHEARSAL = (
    "**This is a rehearsal: torch finds no GPU.** The checks run at a small size on the CPU, where "
    "a tape of operations stands in for graphs. Nothing here exercises CUDA graphs, streams, "
    "cuDNN, pinned memory, TF32 or NCCL, and no speed is measured."
)
_MAX_CELL_LENGTH = 400


class ReportTable:
    def __init__(self, file: TextIO) -> None:
        self._file = file

    def head(self, facts: Mapping[str, str], rehearsal: bool) -> None:
        self._write("# fedpipe on a GPU", "")
        self._write(*(f"- {name}: {value}" for name, value in facts.items()), "")
        if rehearsal:
            self._write(_REHEARSAL, "")
        self._write("| Check | Result | Found | Seconds |", "|---|---|---|---|")

    def row(self, outcome: Outcome) -> None:
        found = " ".join(outcome.found.split())[:_MAX_CELL_LENGTH].replace("|", r"\|")
        self._write(f"| {outcome.name} | {outcome.status} | {found} | {outcome.seconds:.1f} |")

    def foot(self, outcomes: Sequence[Outcome], seconds: float) -> None:
        counts = Counter(outcome.status for outcome in outcomes)
        summary = ", ".join(f"{counts[status]} {status}" for status in Status if counts[status])
        self._write("", f"{summary}, in {seconds:.0f} s.")

    def _write(self, *lines: str) -> None:
        for file in (self._file, None):
            print(*lines, sep="\n", file=file, flush=True)
