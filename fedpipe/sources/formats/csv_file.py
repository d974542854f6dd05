"""The CSV parser, on pyarrow, for tables, the catalog's files and listings of clients.

Files that have been through a spreadsheet have titles above the header, and any of several
delimiters. So a reader takes a layout from `find_columns` or `header_candidates`, and gives it to
`read_rows`.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, pairwise
from typing import Any

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.sources.archives.members import MAX_LINE_BYTES
from fedpipe.sources.archives.memory import capped
from fedpipe.sources.formats.cells import Block, Cells, is_blank
from fedpipe.sources.formats.text_file import EMPTY, REPEATED_HEADER, TextFile, count_lines
from fedpipe.sources.names import normalize_column

# In the order in which they are tried. Texts seldom contain a tab, and often a comma.
DELIMITERS = "\t,;|"
HEAD_LINES = 100  # how many lines are searched for the header

_LINE_END = r"\r\n|\r|\n"
_OPENED = r'"[^"]*(?:""[^"]*)*'


@dataclass(frozen=True)
class Layout:
    """How one file is written."""

    delimiter: str
    header: list[str]
    above: int = 0  # the number of lines above the header, or above the rows if there is none
    header_lines: int = 1
    quotes: bool = True  # whether quote marks enclose cells
    trim: bool = True  # whether spaces after a delimiter are padding
    last_takes_rest: bool = False  # whether the last cell may hold delimiters without quote marks


def head_of(file: TextFile) -> list[str]:
    return list(islice(file.lines(), HEAD_LINES))


def header_candidates(
    head: Sequence[str], delimiters: str = DELIMITERS, quotes: bool = True
) -> Iterator[Layout]:
    """Yield the layout for each line as the header, with each delimiter."""
    for above, line in enumerate(head):
        for delimiter in delimiters:
            text = line
            if quotes and line.count('"') % 2:  # a name may hold a line break
                row = re.match(_possessive(_row(delimiter, " *")), "".join(head[above:]))
                text = row[0] if row else line
            cells = split_row(text, delimiter, quotes)
            yield Layout(delimiter, cells, above, count_lines(text.rstrip("\r\n")) + 1, quotes)


def find_columns(file: TextFile, names: Sequence[Sequence[str]]) -> tuple[Layout, list[int]] | None:
    """Return the layout and the indices of a format's fixed columns, if a header has them all.

    `names` lists the accepted spellings of each column, in the form that `normalize_column` gives.
    """
    for layout in header_candidates(head_of(file)):
        cells = list(map(normalize_column, layout.header))
        found = [[cells.index(name) for name in spellings if name in cells] for spellings in names]
        if all(found):
            return layout, [indices[0] for indices in found]
    return None


def split_row(text: str, delimiter: str, quotes: bool = True) -> list[str]:
    """Return the cells of one row. If it is not valid CSV, its quote marks are plain text."""
    text = _trimmed(text.rstrip("\r\n"), delimiter, quotes)
    if quotes and '"' in text and re.fullmatch(_possessive(_row(delimiter)), text):
        return [cells[0].as_py() for cells in _parse(text + "\n", delimiter, True, 1)]
    return text.split(delimiter)


def detect_quotes(file: TextFile, layout: Layout) -> bool | int:
    """Return whether quote marks enclose cells, as Excel writes them, or are plain text.

    Taking plain text for quoting would merge the rows between two quote marks. The first line that
    only one of the two conventions could have produced decides. If none does, return the number of
    a line that both could.
    """
    mark, width, ambiguous = re.escape(layout.delimiter), len(layout.header), 0
    cell = f' *(?:{_OPENED}"|[^"{mark}]*)'
    closed, opened = (re.compile(_possessive(f"(?:{cell}{mark})*{end}")) for end in (cell, _OPENED))
    lines = islice(enumerate(chain(file.lines(), [""]), 1), layout.above, None)
    for (number, line), (_, after) in pairwise(lines):
        if '"' not in line:
            continue
        plain = (line := line.rstrip("\r\n")).split(layout.delimiter)
        if not closed.fullmatch(line):
            are_rows = len(plain) >= width and (
                not after or after.count(layout.delimiter) >= width - 1
            )
            return bool(opened.fullmatch(line)) and not are_rows
        if len(cells := split_row(line, layout.delimiter)) != len(plain):
            return len(plain) != width
        if any(cells[width:]) and not line.startswith('"'):
            return False
        if number == layout.above + layout.header_lines or any('"' in one for one in cells):
            return True
        if all(one.startswith('"') for one in plain):
            return True
        ambiguous = ambiguous or number
    return ambiguous or False


def read_rows(file: TextFile, layout: Layout, wanted: Sequence[int]) -> Iterator[Block]:
    """Yield the data rows, with the columns at `wanted` and then the header's other columns."""
    width, needed, usual = len(layout.header), max(wanted) + 1, 0
    order = [*wanted, *sorted(set(range(width)).difference(wanted))]
    for records in read_records(file, layout):
        block = without_layout_rows(file, records, layout.header, wanted)
        if len(block) and (len(block.columns) > width or block.columns[-1].values.null_count):
            sizes = np.sum([np.asarray(cells.values.is_valid()) for cells in block.columns], 0)
            usual = usual or sizes[0]
            # Spreadsheets add or omit empty cells at a row's end. But an empty cell too many can
            # also be an unused last column, pushed along by a stray delimiter.
            is_odd = (sizes < needed) | ((sizes > width) & (needed != width) & (sizes != usual))
            for cells in block.columns[width:]:
                is_odd |= cells.where(bool)
            advice = "; else check `delimiter` and `quotes`" * ("quotes" in file.options)
            for row in np.flatnonzero(is_odd):
                file.reject(
                    block.lines[row],
                    "wrong number of cells",
                    f"{sizes[row]} cells, but the table has {width} columns. A text that holds "
                    f"{layout.delimiter!r} or a line break needs quote marks around it{advice}.",
                )
            block = block.without(np.flatnonzero(is_odd).tolist())
        if len(block):
            usual = usual or width
            yield Block(block.lines, [block.columns[index] for index in order])


def without_layout_rows(
    file: TextFile, block: Block, header: Sequence[str], wanted: Sequence[int]
) -> Block:
    """Return `block` without its empty rows and repeated headers, which are counted."""
    floats = block.columns[wanted[0]].floats()
    if floats is not None and not np.isnan(floats).any() and not header[wanted[0]].isdecimal():
        return block
    empty = block.rows_where((k, is_blank) for k in (wanted[0], *range(len(block.columns))))
    headers = block.rows_where((k, partial(_is_name, normalize_column(header[k]))) for k in wanted)
    file.dropped.update({EMPTY: len(empty), REPEATED_HEADER: len(headers)})
    return block.without([*empty, *headers])


def _is_name(name: str, cell: Any) -> bool:
    return type(cell) is str and len(cell) < 4 * len(name) + 64 and normalize_column(cell) == name


def read_records(file: TextFile, layout: Layout) -> Iterator[Block]:
    """Yield all rows below the header, as wide as the widest. A shorter row ends in None."""
    import pyarrow
    from pyarrow import compute

    delimiter, quotes, width = layout.delimiter, layout.quotes, len(layout.header)
    skipped, line, rest = layout.above + layout.header_lines, 1, ""
    mark = re.escape(delimiter)
    cell = rf'(?:{_OPENED}"|[^"{" " * layout.trim}{mark}\r\n][^{mark}\r\n]*|)'
    tidy_rows = rf"\A{cell}(?:[{mark}\r\n]{cell})*\z"
    for text in file.chunks(_chunk_size(width)):
        if line <= skipped:
            *top, text = re.split(_LINE_END, text, maxsplit=skipped + 1 - line)
            text, line = text if line + len(top) > skipped else "", line + len(top)
        text, rest = rest + text, ""
        text = text.replace("\t", " ") if delimiter == " " else text  # as in UCI's aligned columns
        # pyarrow accepts any misplaced quote mark, and keeps padding. Its regular expressions
        # quickly show that there is neither, and Python's find the place.
        is_tidy = '"' not in text and " " not in text
        if not is_tidy and delimiter != " ":
            is_tidy = compute.match_substring_regex(pyarrow.scalar(text), tidy_rows).as_py()
        if not is_tidy:
            text = _trimmed(text, delimiter, quotes) if layout.trim else text
            if quotes and (whole := re.match(_possessive(f"(?:{_row(delimiter)})*"), text)):
                text, rest = text[: whole.end()], text[whole.end() :]
        if text:
            with capped(file.member, "CSV", "Check `delimiter`."):
                columns = _parse(text, delimiter, quotes, width)
            if layout.last_takes_rest and len(columns) > width:
                rests = columns[width - 1].fill_null(""), *columns[width:], delimiter
                last = compute.binary_join_element_wise(*rests, null_handling="skip")
                columns[width - 1 :] = [compute.if_else(columns[width - 1].is_valid(), last, None)]
            spans = np.ones(len(columns[0]), np.int64)
            if count_lines(text) + (text[-1] not in "\r\n") > len(spans):
                for cells in columns:
                    spans += compute.count_substring_regex(cells, _LINE_END).fill_null(0).to_numpy()
            yield Block(line + spans.cumsum() - spans, list(map(Cells, columns)))
            line += int(spans.sum())
        is_open = re.fullmatch(_possessive(f"(?:{_cell(delimiter)}{mark})*{_OPENED}"), rest)
        if rest and (not is_open or len(rest) > MAX_LINE_BYTES):
            break
    pyarrow.default_memory_pool().release_unused()
    if rest:
        # `bad_rows: drop` does not apply: an unclosed quote may have swallowed any number of rows.
        advice = " If quote marks are part of the texts, set `quotes: false`."
        advice = advice if "quotes" in file.options else ""
        raise FedpipeError(
            f"{file.at(line)}: a cell opens with a quote mark that does not close at its end, or "
            f"is longer than the limit of {MAX_LINE_BYTES:,} characters.{advice}"
        )


def _chunk_size(width: int) -> int:
    """Each column of a chunk costs some Python, so a wide table gets larger chunks."""
    return min(max(1 << 20, 4096 * width), 1 << 25)


def _parse(text: str, delimiter: str, quotes: bool, width: int) -> list[Any]:
    """Return at least `width` pyarrow arrays of strings."""
    from pyarrow import compute, csv, py_buffer, string

    if not delimiter.isascii():  # pyarrow takes only a byte
        columns = _parse(text.replace(delimiter, "\x1f"), "\x1f", quotes, width)
        return [compute.replace_substring(cells, "\x1f", delimiter) for cells in columns]
    content, names, widths = text.encode(errors="replace"), list(map(str, range(width))), []

    def note_width(row: Any) -> str:
        widths.append(row.actual_columns)
        return "skip"

    table = csv.read_csv(
        py_buffer(content),
        csv.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=names),
        csv.ParseOptions(
            delimiter=delimiter,
            quote_char=quotes and '"',
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=note_width,
            pad_short_rows=True,
        ),
        csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, string())),
    )
    if widths:
        return _parse(text, delimiter, quotes, max(widths))
    return [cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks() for cells in table]


def _cell(delimiter: str, padding: str = "") -> str:
    mark = re.escape(delimiter)
    return rf'(?:{padding * (delimiter != " ")}{_OPENED}"|[^"{mark}\r\n][^{mark}\r\n]*|)'


def _row(delimiter: str, padding: str = "") -> str:
    cell = _cell(delimiter, padding)
    return rf"{cell}(?:{re.escape(delimiter)}{cell})*(?:{_LINE_END}|\Z)"


def _possessive(pattern: str) -> str:
    """Python's `re` would otherwise remember every cell, in case it has to go back."""
    return re.sub(r"(?<=[])])\*", "*+", pattern)


def _trimmed(text: str, delimiter: str, quotes: bool) -> str:
    """Return `text` without the spaces that start a cell. Those within quote marks stay."""
    quoted = _possessive(f'({_OPENED}"?)?') * quotes
    pieces = re.split(rf'([{re.escape(delimiter)}\r\n])(?=[ "]) *{quoted}', "\n" + text)
    return "".join(filter(None, pieces))[1:]
