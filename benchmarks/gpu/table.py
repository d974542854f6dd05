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
_MOST_LETTERS = 400


class Table:
    def __init__(self, file: TextIO) -> None:
        self._file = file

    def head(self, facts: Mapping[str, str], rehearsal: bool) -> None:
        self._say("# fedpipe on a GPU", "")
        self._say(*(f"- {name}: {value}" for name, value in facts.items()), "")
        if rehearsal:
            self._say(_REHEARSAL, "")
        self._say("| Check | Result | Found | Seconds |", "|---|---|---|---|")

    def row(self, outcome: Outcome) -> None:
        found = " ".join(outcome.found.split())[:_MOST_LETTERS].replace("|", r"\|")
        self._say(f"| {outcome.name} | {outcome.status} | {found} | {outcome.seconds:.1f} |")

    def foot(self, outcomes: Sequence[Outcome], seconds: float) -> None:
        counts = Counter(outcome.status for outcome in outcomes)
        summary = ", ".join(f"{counts[status]} {status}" for status in Status if counts[status])
        self._say("", f"{summary}, in {seconds:.0f} s.")

    def _say(self, *lines: str) -> None:
        for file in (self._file, None):
            print(*lines, sep="\n", file=file, flush=True)
