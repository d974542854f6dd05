"""Sentiment140's CSV, as published and as it comes back from editors and spreadsheets.

Many copies have lost their quotes, so that a tweet may hold the delimiter or start with a quote.
A CSV reader would run such a tweet into the next rows. Here each record is parsed on its own.
"""

import re
from collections.abc import Iterator

from fedpipe.errors import FedpipeError
from fedpipe.sources.archives.members import Member
from fedpipe.sources.formats.header import (
    ColumnPositions,
    Header,
    NumberedLines,
    find_columns,
    is_blank,
    strict_csv_cells,
)
from fedpipe.sources.formats.text_file import text_lines

_NAMES = (
    ("polarity", "target", "sentiment", "label"),
    ("user", "username", "userid", "author"),
    ("text", "tweet", "sentimenttext", "tweettext"),
)
_OFFICIAL_INDICES = 0, 4, 5  # of polarity, id, date, query, user, text
_MAX_TWEET_LINES = 200
_NUMBER = re.compile(r'"?\s*[0-9]+(\.0)?\s*"?')


def csv_tweets(member: Member, encoding: str) -> Iterator[tuple[Member, int, str, str, str]]:
    """The member, and each row's line number, label, user and text."""
    numbered = enumerate(text_lines(member, encoding, "replace"), 1)
    columns, lines = find_columns(numbered, _NAMES, _from_data_row)
    if columns is None:
        raise FedpipeError(
            f"{member.label} does not start with rows of polarity, id, date, query, user and text. "
            "If it is not UTF-8, set `encoding`. For other columns use `format: table`."
        )
    label, user, text = columns.indices
    for number, record in _records(lines, columns):
        cells = strict_csv_cells("".join(record), columns.delimiter)
        if cells is None or len(cells) != columns.width:
            cells = record[0].rstrip("\r\n").split(columns.delimiter, text)
            sound = len(cells) == columns.width and not any(c.startswith('"') for c in cells[:text])
            strays = [n for n, line in enumerate(record[1:], number + 1) if not is_blank(line)]
            if strays or not sound:
                raise FedpipeError(
                    f"{member.label}, line {strays[0] if sound else number}: not a row of "
                    f"{columns.width} columns. Mend the line, or download the file again."
                )
        yield member, number, cells[label], cells[user].strip(), cells[text]


def _from_data_row(row: Header) -> ColumnPositions | None:
    """Known by its label or its id, so that a row with a faulty label is not taken for a title."""
    cells = row.cells
    is_header = cells[:6] == list("012345")  # pandas's
    if len(cells) < 6 or is_header or not any(map(_NUMBER.fullmatch, cells[:2])):
        return None
    has_empty_columns = not any(cells[6:]) and not cells[5].startswith('"')
    return ColumnPositions(row.delimiter, _OFFICIAL_INDICES, len(cells) if has_empty_columns else 6)


def _records(lines: NumberedLines, columns: ColumnPositions) -> Iterator[tuple[int, list[str]]]:
    """A line continues those before only if they left a quote open and it is no row itself."""
    start, quotes = 0, 0
    record: list[str] = []
    for number, line in lines:
        if quotes % 2 and len(record) < _MAX_TWEET_LINES and not _is_row(line, columns):
            record.append(line)
            quotes += line.count('"')
        elif not is_blank(line):
            if record:
                yield start, record
            start, record, quotes = number, [line], line.count('"')
    if record:
        yield start, record


def _is_row(line: str, columns: ColumnPositions) -> bool:
    cells = line.split(columns.delimiter, columns.width)
    return len(cells) >= columns.width and any(map(_NUMBER.fullmatch, cells))
