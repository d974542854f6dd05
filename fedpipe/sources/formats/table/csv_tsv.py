"""Finds how a table's CSV or TSV file is laid out, and reads it through the CSV parser."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile

from fedpipe.errors import FedpipeError
from fedpipe.sources.formats.cells import Block
from fedpipe.sources.formats.csv_file import (
    DELIMITERS,
    Layout,
    detect_quotes,
    head_of,
    header_candidates,
    read_rows,
    split_row,
)
from fedpipe.sources.formats.table.file import TableFile
from fedpipe.sources.formats.text_file import TITLE

_HINT = (
    " If the file has no header, name its `columns`; if it is split wrongly, set `delimiter` or "
    "`encoding`."
)


def read_csv(file: TableFile) -> Iterator[Block]:
    """The header, delimiter and quoting are detected, unless the config sets them."""
    head, quotes = head_of(file), file.options["quotes"]
    layout = (_without_header if file.options["columns"] else _find_header)(file, head)
    where = (
        file.at(layout.above + 1) if layout.header_lines else f"{file.member.label}, in `columns`"
    )
    wanted = file.columns.locate(layout.header, where, _HINT * bool(layout.header_lines))
    file.delimiter = layout.delimiter
    file.dropped[TITLE] += layout.above
    if quotes is None and layout.delimiter == "\t":
        if not isinstance(quotes := detect_quotes(file, layout), bool):
            raise FedpipeError(
                f"{file.at(quotes)}: a cell stands between quote marks, and no other row shows "
                "whether they are part of it. Set `quotes: false` to keep them, or `quotes: true`."
            )
        layout = replace(layout, quotes=quotes)
    if layout.header_lines and _has_row_names(layout, head):
        layout, wanted = replace(layout, header=["", *layout.header]), [k + 1 for k in wanted]
    return read_rows(file, layout, wanted)


def _find_header(file: TableFile, head: list[str]) -> Layout:
    """Return the first row that has every wanted column, or else the row that comes closest."""
    wanted, given, rows = file.columns, file.options["delimiter"], []
    quotes = file.options["quotes"] is not False
    # R's write.table and numpy's savetxt put spaces between cells.
    for delimiters in (given or DELIMITERS, " " * (not given and not file.options["text"])):
        for row in header_candidates(head, delimiters, quotes):
            if wanted.are_all_in(row.header):
                return _without_comment_mark(row, head)
            rows += [row] * (row.delimiter != " " or bool(given))
    return max(
        rows,
        key=lambda row: (wanted.found_in(row.header), any(row.header), -row.above, len(row.header)),
    )


def _without_comment_mark(layout: Layout, head: list[str]) -> Layout:
    """Return the layout without the `#` of numpy's savetxt, unless it heads a column."""
    if layout.delimiter == " " and layout.header[0] == "#":
        row = split_row("".join(head[layout.above + 1 :][:1]), " ")
        return replace(layout, header=layout.header[len(row) == len(layout.header) - 1 :])
    return layout


def _has_row_names(layout: Layout, head: list[str]) -> bool:
    """Return whether each row starts with a name that the header lacks, as R writes by default."""
    below = head[layout.above + layout.header_lines :]
    lines = [line for line in below if line.strip() and not line.count('"') % 2]
    rows = []
    for line in lines:
        rows.append(split_row(line, layout.delimiter, layout.quotes))
        if len(rows[-1]) != len(layout.header) + 1:
            return False
    names = [row[0] for row in rows]
    # Rows that all end in a delimiter, or whose texts all hold one, are as long.
    is_name = bool(rows) and (lines[0].startswith('"') or all(map(str.isdecimal, names)))
    return is_name and len(set(names)) == len(names) and any(row[-1] for row in rows)


def _without_header(file: TableFile, head: list[str]) -> Layout:
    """Take the delimiter that most often gives a row as many cells as there are `columns`."""
    columns, quotes = file.options["columns"], file.options["quotes"] is not False

    def fitting(delimiter: str) -> int:
        lines = [" ".join(line.split()) for line in head] if delimiter == " " else head
        return sum(len(split_row(line, delimiter, quotes)) == len(columns) for line in lines)

    if not (delimiter := file.options["delimiter"]):
        scores = {mark: fitting(mark) for mark in DELIMITERS}
        best = [mark for mark in scores if scores[mark] == max(scores.values()) > 0]
        best = best or [" "] * bool(file.options["features"] and fitting(" "))
        # Texts seldom contain a tab, and often a comma or a semicolon.
        if len(best) != 1 and "\t" not in best:
            raise FedpipeError(
                f"{file.at(1)}: {'more than one' if best else 'no usual'} delimiter gives "
                f"the {len(columns)} cells of `columns`. Set `delimiter`, and name every column."
            )
        delimiter = best[0]
    titles = list(takewhile(lambda line: delimiter not in line and '"' not in line, head))
    has_titles = len(columns) > 1 and len(titles) < len(head) and any(map(str.strip, titles))
    return Layout(delimiter, columns, len(titles) * has_titles, 0, quotes)
