"""Reads Sentiment140's CSV file, as published and as editors and spreadsheets save it.

Many copies have lost their quotes, so that a tweet may contain the delimiter or start with a quote.
A CSV reader would merge such a tweet with the next rows, so each row is parsed on its own.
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


def read_csv_tweets(member: Member, encoding: str) -> Iterator[tuple[Member, int, str, str, str]]:
    """Yield (member, line number, label, user, text) for each row of the file."""
    numbered = enumerate(text_lines(member, encoding, "replace"), 1)
    columns, lines = find_columns(numbered, _NAMES, _from_data_row)
    if columns is None:
        raise FedpipeError(
            f"{member.label} does not start with rows of polarity, id, date, query, user and text. "
            "If it is not UTF-8, set `encoding`. For other columns use `format: table`."
        )
    label, user, text = columns.indices
    for number, row_lines in _group_lines(lines, columns):
        cells = strict_csv_cells("".join(row_lines), columns.delimiter)
        if cells is None or len(cells) != columns.width:
            cells = row_lines[0].rstrip("\r\n").split(columns.delimiter, text)
            is_valid = len(cells) == columns.width and not any(
                c.startswith('"') for c in cells[:text]
            )
            extra_lines = [
                n for n, line in enumerate(row_lines[1:], number + 1) if not is_blank(line)
            ]
            if extra_lines or not is_valid:
                raise FedpipeError(
                    f"{member.label}, line {extra_lines[0] if is_valid else number}: not a row of "
                    f"{columns.width} columns. Correct the line, or download the file again."
                )
        yield member, number, cells[label], cells[user].strip(), cells[text]


def _from_data_row(row: Header) -> ColumnPositions | None:
    """Return the official columns' positions if `row` is a tweet, and else None.

    A numeric label or a numeric id is enough, so a row with a wrong label is not taken for a title.
    """
    cells = row.cells
    is_header = cells[:6] == list("012345")  # as pandas writes for unnamed columns
    if len(cells) < 6 or is_header or not any(map(_NUMBER.fullmatch, cells[:2])):
        return None
    has_empty_columns = not any(cells[6:]) and not cells[5].startswith('"')
    return ColumnPositions(row.delimiter, _OFFICIAL_INDICES, len(cells) if has_empty_columns else 6)


def _group_lines(lines: NumberedLines, columns: ColumnPositions) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's first line number and its lines.

    A line continues the row before it only if a quote is open and the line is not a row itself.
    """
    start, quotes = 0, 0
    row_lines: list[str] = []
    for number, line in lines:
        if quotes % 2 and len(row_lines) < _MAX_TWEET_LINES and not _is_row(line, columns):
            row_lines.append(line)
            quotes += line.count('"')
        elif not is_blank(line):
            if row_lines:
                yield start, row_lines
            start, row_lines, quotes = number, [line], line.count('"')
    if row_lines:
        yield start, row_lines


def _is_row(line: str, columns: ColumnPositions) -> bool:
    cells = line.split(columns.delimiter, columns.width)
    return len(cells) >= columns.width and any(map(_NUMBER.fullmatch, cells))
