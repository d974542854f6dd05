"""Listings in CSV: a line for each row, or for each client."""

import csv
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, count, islice
from pathlib import Path

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.options import normalize_name
from fedpipe.partition.arrays import group_rows
from fedpipe.partition.listing.fields import (
    CLIENT,
    PART,
    ROW,
    Rows,
    client_name,
    find,
    new_rows,
    whole_number,
)
from fedpipe.sources.formats.header import (
    Header,
    HeaderMatch,
    find_delimiters,
    find_header,
    split_csv_rows,
)
from fedpipe.sources.names import Numbering

# The comma comes first, so that in a file of one column a line such as "ann,0" is refused.
# numpy.savetxt separates cells with a space.
_DELIMITERS = ",;\t| "
_TITLE_LINES = 50
_CELL_LIMIT = 2**31 - 1
_OTHER_KINDS = ".xls", ".xlsx", ".npy", ".npz", ".pkl", ".pt", ".gz", ".zip", ".parquet"
_HEADER_HINT = "Start the file with the header `client,row`, or end its name in .json."


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    header: list[str]
    skipped_lines: int
    client: int
    row: int | None  # None: the lines stand for the rows, in order
    part: int | None = None


def read_csv(path: Path, rows: int) -> Mapping[str, Rows]:
    """The rows of each client name, for a train part of `rows` rows."""
    if path.suffix.lower() in _OTHER_KINDS:
        raise FedpipeError(f"{path} must be a JSON or CSV file. Save the listing as either.")
    # One cell may hold all of a client's rows.
    csv.field_size_limit(_CELL_LIMIT)
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as lines:
        head = list(islice(lines, _TITLE_LINES))
        if any("\0" in line for line in head):
            raise FedpipeError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.")
        layout = _layout_from_header(path, head) or _layout_without_header(path, head)
        records = chain(head[layout.skipped_lines :], lines)
        return _read_plain(path, layout) or _read_records(path, records, layout, rows)


def _split_lines(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    """Yield each line's stripped cells, so that a quote in a title cannot swallow the header."""
    for line in lines:
        yield [cell.strip() for cell in next(split_csv_rows([line.strip(" ")], delimiter), [])]


def _column_names(header: Header) -> list[str]:
    return [cell.lstrip("#") for cell in header.cells]


def _match_header(row: Header) -> HeaderMatch:
    """Accept a client column beside a row column. A lone "client" may also be a title."""
    names = _column_names(row)
    if not find(CLIENT, names):
        return HeaderMatch.NO
    if find(ROW, names):
        return HeaderMatch.YES
    return HeaderMatch.MAYBE if sum(map(bool, names)) == 1 else HeaderMatch.NO


def _layout_from_header(path: Path, head: list[str]) -> _Layout | None:
    """Return the layout that the file's header gives, or None if there is no header."""
    uncommented = [line.removeprefix("# ") for line in head]  # numpy.savetxt adds the "# "
    header = find_header(uncommented, _match_header, _split_lines, _DELIMITERS)
    if header is None:
        return None
    names, line_number = _column_names(header), header.lines_above + 1
    clients, rows, parts = find(CLIENT, names), find(ROW, names), find(PART, names)
    if rows and max(len(clients), len(rows)) > 1:
        raise FedpipeError(
            f"{path}, line {line_number}: cannot tell which of {', '.join(clients + rows)} "
            "are the client and the row. Keep one column for each."
        )
    client = names.index(clients[0])
    # pandas and R leave the column of row numbers unnamed.
    row = names.index(rows[0]) if rows else 0 if client == 1 else None
    part = names.index(parts[0]) if parts else None
    return _Layout(header.delimiter, header.cells, line_number, client, row, part)


def _layout_without_header(path: Path, head: list[str]) -> _Layout:
    """Return the layout of a file whose every line is a client and then a row number."""

    def all_are_pairs(rows: Iterator[list[str]]) -> bool:
        filled = list(filter(any, rows))
        return bool(filled) and all(
            len(cells) == 2 and whole_number(cells[1]) is not None for cells in filled
        )

    if delimiters := find_delimiters(head, all_are_pairs, _split_lines, _DELIMITERS):
        return _Layout(delimiters[0], ["client", "row"], 0, client=0, row=1)
    raise FedpipeError(f"{path}: found no columns of clients and row numbers. {_HEADER_HINT}")


def _read_plain(path: Path, layout: _Layout) -> Mapping[str, Rows] | None:
    """Unquoted clients beside whole numbers, which numpy reads faster. None for other files."""
    if layout.row is None or layout.part is not None:
        return None
    typed: dict[str, int] = defaultdict(count().__next__)
    try:
        with warnings.catch_warnings(action="error"):  # an older numpy only warns of 1.5
            table = np.loadtxt(
                path,
                np.int64,
                comments=None,
                delimiter=layout.delimiter,
                converters={layout.client: typed.__getitem__},
                skiprows=layout.skipped_lines,
                ndmin=2,
                encoding="utf-8-sig",
            )
    except (ValueError, Warning):
        return None
    if table.shape[1] != len(layout.header) or any('"' in one or not one.strip() for one in typed):
        return None
    names = Numbering()
    owners = names.ids(map(client_name, typed))[table[:, layout.client]]
    lines, rows = group_rows(owners, owners.max() + 1), table[:, layout.row]
    held = (new_rows(rows[own].tobytes()) for own in lines)
    return dict(zip(names.names(), held, strict=True))


def _read_records(
    path: Path, lines: Iterable[str], layout: _Layout, rows: int
) -> Mapping[str, Rows]:
    reader = csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=True, strict=True)
    clients: dict[str, Rows] = defaultdict(new_rows)
    as_typed: dict[str, Rows] = {}
    client_at, row_at = layout.client, layout.row or 0
    plain_width = len(layout.header) if layout.part is None and layout.row is not None else -1
    position = 0
    try:
        for record in reader:
            # Nearly every line has plain digits and a client met before, and needs no other check.
            if len(record) == plain_width:
                try:
                    as_typed[record[client_at]].append(int(record[row_at]))
                    continue
                except (KeyError, ValueError, OverflowError):
                    pass
            cells = [cell.strip() for cell in record]
            if any(cells) and cells != layout.header:
                client, listed = _entry(cells, layout)
                if (held := as_typed.get(client)) is None:
                    held = as_typed[client] = clients[client_name(client)]
                held.extend([position] if listed is None else listed)
                position += 1
    except (csv.Error, FedpipeError) as error:
        hint = ". Check the quotes." if isinstance(error, csv.Error) else ""
        number = layout.skipped_lines + reader.line_num
        raise FedpipeError(f"{path}, line {number}: {error}{hint}") from None
    if layout.row is None and position != rows:
        raise FedpipeError(
            f"{path} has no `row` column, so it needs a line for each of the {rows:,} training "
            f"rows, but it has {position:,}. Add that column."
        )
    return clients


def _entry(cells: list[str], layout: _Layout) -> tuple[str, list[int] | None]:
    if any(cells[len(layout.header) :]):
        raise FedpipeError("more cells than columns. Give each row a line of its own.")
    cells += [""] * (len(layout.header) - len(cells))
    if not (client := cells[layout.client]):
        raise FedpipeError("the client is empty. Name one, or delete the line.")
    if "\ufffd" in client:
        raise FedpipeError("the client's name is not UTF-8. Save the file as CSV UTF-8.")
    if layout.part is not None and not normalize_name(cells[layout.part]).startswith("train"):
        raise FedpipeError(f"this row is in {cells[layout.part]!r:.40}. List training rows only.")
    if layout.row is None:
        return client, None
    cell = cells[layout.row]
    is_list = cell.startswith("[") and cell.endswith("]")
    rows = []
    for item in cell[1:-1].replace(",", " ").split() if is_list else [cell]:
        if (row := whole_number(item)) is None:
            raise FedpipeError(
                f"{item!r:.40} is not a row number. Write plain digits, as in 1234, or a list in "
                "brackets, as in [1, 234]."
            )
        rows.append(row)
    return client, rows
