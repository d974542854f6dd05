"""Warnings, failures and tables, each cut to a number of lines."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from fedpipe.pipeline.logs import one_line

_LONGEST_MESSAGE, _LONGEST_NOTE = 700, 300
_MOST_NOTES = 2
_LEAST = 6 + _MOST_NOTES  # the lines of a table that shows one row


def messages(lead: str, said: Iterable[tuple[str, str]], most: int) -> list[str]:
    """A line for each message of (job, message). Jobs that said the same share it."""
    jobs: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for job, message in said:
        # Words that name the job, or where it was moved to, are no difference.
        jobs[re.sub(r"\S*seed-\d+\S*", "", message.replace(job, ""))].append((job, message))
    lines = []
    for (job, message), *others in jobs.values():
        text = message if message.startswith(job) else f"{job}: {message}"
        more = f" (Likewise {len(others):,} more.)" * bool(others)
        lines.append(f"{lead}{_cut(text, _LONGEST_MESSAGE)}{more}")
    if len(lines) > most:
        rest = len(lines) - most + 1
        lines[most - 1 :] = [f"{lead}{rest:,} more of other kinds are in the logs."]
    return lines


@dataclass
class _Table:
    caption: str
    rows: list[str]  # the header and its rule first
    notes: list[str] = field(default_factory=list)

    def lines(self, room: int, width: int) -> list[str]:
        """With the blank line before it. `room` is at least `_LEAST`."""
        notes = [_cut(note, _LONGEST_NOTE) for note in self.notes[-_MOST_NOTES:]]
        bars = [found.start() for found in re.finditer(r"\|", self.rows[1])]
        end = max([bars[2], *(bar for bar in bars if bar < width)])
        room -= 2 + len(notes)
        whole = end == bars[-1] and len(self.rows) <= room
        rows = [row[: end + 1] for row in self.rows[: room - (not whole)]]
        if not whole:
            rows.append(
                f"Shown are {len(rows) - 2:,} of {len(self.rows) - 2:,} rows and "
                f"{bars.index(end) - 1:,} of {len(bars) - 2:,} columns. tables.md has all."
            )
        return ["", self.caption, *rows, *notes]


def tables(file: Path, room: int, width: int) -> list[str]:
    """What fits of a report's tables.md."""
    found: list[_Table] = []
    paragraphs = file.read_text(encoding="utf-8").strip().split("\n\n")
    for text, following in zip(paragraphs, [*paragraphs[1:], ""], strict=True):
        if following.startswith("|"):
            found.append(_Table(_plain(text), following.splitlines()))
        elif found and not text.startswith("|"):
            found[-1].notes.append(_plain(text))
    lines: list[str] = []
    for number, table in enumerate(found):
        left, to_come = room - len(lines) - 1, len(found) - number
        if left < _LEAST:
            return [*lines, f"{to_come:,} more table(s) are in tables.md."]
        lines += table.lines(max(_LEAST, left // to_come), width)
    return lines


def _plain(markdown: str) -> str:
    return re.sub(r"\\(.)", r"\1", markdown)


def _cut(text: str, most: int) -> str:
    line = one_line(text)
    return line if len(line) <= most else f"{line[: most - 4]} ..."
