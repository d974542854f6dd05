"""Warnings, failures and tables, each cut to a number of lines."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from fedpipe.pipeline.logs import one_line

_LONGEST_MESSAGE, _LONGEST_NOTE = 700, 300
_MOST_NOTES = 2
_MIN_LINES = 6 + _MOST_NOTES  # the lines of a table that shows one row


def messages(prefix: str, logged: Iterable[tuple[str, str]], most: int) -> list[str]:
    """Return a line for each distinct message among the (job, message) pairs, `most` at most."""
    jobs: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for job, message in logged:
        # Words that name the job, or where it was moved to, are no difference.
        jobs[re.sub(r"\S*seed-\d+\S*", "", message.replace(job, ""))].append((job, message))
    lines = []
    for (job, message), *others in jobs.values():
        text = message if message.startswith(job) else f"{job}: {message}"
        more = f" (Likewise {len(others):,} more.)" * bool(others)
        lines.append(f"{prefix}{_cut(text, _LONGEST_MESSAGE)}{more}")
    if len(lines) > most:
        rest = len(lines) - most + 1
        lines[most - 1 :] = [f"{prefix}{rest:,} more of other kinds are in the logs."]
    return lines


@dataclass
class _Table:
    caption: str
    rows: list[str]  # the header and its rule first
    notes: list[str] = field(default_factory=list)

    def lines(self, max_lines: int, width: int) -> list[str]:
        """Return the table's lines, after a blank one. `max_lines` is at least `_MIN_LINES`."""
        notes = [_cut(note, _LONGEST_NOTE) for note in self.notes[-_MOST_NOTES:]]
        bars = [found.start() for found in re.finditer(r"\|", self.rows[1])]
        end = max([bars[2], *(bar for bar in bars if bar < width)])
        max_lines -= 2 + len(notes)
        whole = end == bars[-1] and len(self.rows) <= max_lines
        rows = [row[: end + 1] for row in self.rows[: max_lines - (not whole)]]
        if not whole:
            rows.append(
                f"Shown are {len(rows) - 2:,} of {len(self.rows) - 2:,} rows and "
                f"{bars.index(end) - 1:,} of {len(bars) - 2:,} columns. tables.md has all."
            )
        return ["", self.caption, *rows, *notes]


def tables(file: Path, max_lines: int, width: int) -> list[str]:
    """Return as much of a report's tables.md as fits in `max_lines` lines of `width` columns."""
    found: list[_Table] = []
    paragraphs = file.read_text(encoding="utf-8").strip().split("\n\n")
    for text, following in zip(paragraphs, [*paragraphs[1:], ""], strict=True):
        if following.startswith("|"):
            found.append(_Table(_plain(text), following.splitlines()))
        elif found and not text.startswith(("|", "Warning")):  # the console has shown those
            found[-1].notes.append(_plain(text))
    lines: list[str] = []
    for number, table in enumerate(found):
        left, to_come = max_lines - len(lines) - 1, len(found) - number
        if left < _MIN_LINES:
            return [*lines, f"{to_come:,} more table(s) are in tables.md."]
        # The first tables are the main ones, so they may take more than an even share.
        lines += table.lines(max(_MIN_LINES, left // min(to_come, 3)), width)
    return lines


def _plain(markdown: str) -> str:
    return re.sub(r"\\(.)", r"\1", markdown)


def _cut(text: str, most: int) -> str:
    line = one_line(text)
    return line if len(line) <= most else f"{line[: most - 4]} ..."
