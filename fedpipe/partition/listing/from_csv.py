"""Reads a listing from a CSV file, which has a line for each row or for each client."""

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
    RowNumbers,
    client_name,
    matching_names,
    row_numbers,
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
_HEAD_LINES = 50
_CELL_LIMIT = 2**31 - 1
_UNSUPPORTED_SUFFIXES = ".xls", ".xlsx", ".npy", ".npz", ".pkl", ".pt", ".gz", ".zip", ".parquet"
_HEADER_HINT = "Start the file with the header `client,row`, or end its name in .json."


@dataclass(frozen=True)
class _ListingLayout:
    """How one file is written. `client`, `row` and `part` are column indices."""

    delimiter: str
    header: list[str]
    skipped_lines: int
    client: int
    row: int | None  # None: the n-th data line is row n
    part: int | None = None


def read_csv_listing(path: Path, rows: int) -> Mapping[str, RowNumbers]:
    """Return the row numbers of each client by name, for a train part of `rows` rows."""
    if path.suffix.lower() in _UNSUPPORTED_SUFFIXES:
        raise FedpipeError(f"{path} must be a JSON or CSV file. Save the listing as either.")
    # One cell may hold all of a client's rows.
    csv.field_size_limit(_CELL_LIMIT)
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as lines:
        head = list(islice(lines, _HEAD_LINES))
        if any("\0" in line for line in head):
            raise FedpipeError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.")
        layout = _layout_from_header(path, head) or _layout_without_header(path, head)
        data_lines = chain(head[layout.skipped_lines :], lines)
        return _read_with_numpy(path, layout) or _read_with_csv(path, data_lines, layout, rows)


def _split_lines(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    """Yield each line's stripped cells, so that a quote in a title cannot swallow the header."""
    for line in lines:
        yield [cell.strip() for cell in next(split_csv_rows([line.strip(" ")], delimiter), [])]


def _column_names(header: Header) -> list[str]:
    return [cell.lstrip("#") for cell in header.cells]


def _match_header(row: Header) -> HeaderMatch:
    """Accept a client column beside a row column. A lone "client" may also be a title."""
    names = _column_names(row)
    if not matching_names(CLIENT, names):
        return HeaderMatch.NO
    if matching_names(ROW, names):
        return HeaderMatch.YES
    return HeaderMatch.MAYBE if sum(map(bool, names)) == 1 else HeaderMatch.NO


def _layout_from_header(path: Path, head: list[str]) -> _ListingLayout | None:
    """Return the layout that the file's header gives, or None if there is no header."""
    uncommented = [line.removeprefix("# ") for line in head]  # numpy.savetxt adds the "# "
    header = find_header(uncommented, _match_header, _split_lines, _DELIMITERS)
    if header is None:
        return None
    names, line_number = _column_names(header), header.lines_above + 1
    clients, rows, parts = (
        matching_names(CLIENT, names),
        matching_names(ROW, names),
        matching_names(PART, names),
    )
    if rows and max(len(clients), len(rows)) > 1:
        raise FedpipeError(
            f"{path}, line {line_number}: cannot tell which of {', '.join(clients + rows)} "
            "are the client and the row. Keep one column for each."
        )
    client = names.index(clients[0])
    # pandas and R leave the column of row numbers unnamed.
    row = names.index(rows[0]) if rows else 0 if client == 1 else None
    part = names.index(parts[0]) if parts else None
    return _ListingLayout(header.delimiter, header.cells, line_number, client, row, part)


def _layout_without_header(path: Path, head: list[str]) -> _ListingLayout:
    """Return the layout of a file whose every line is a client and then a row number."""

    def all_are_pairs(rows: Iterator[list[str]]) -> bool:
        filled = list(filter(any, rows))
        return bool(filled) and all(
            len(cells) == 2 and whole_number(cells[1]) is not None for cells in filled
        )

    if delimiters := find_delimiters(head, all_are_pairs, _split_lines, _DELIMITERS):
        return _ListingLayout(delimiters[0], ["client", "row"], 0, client=0, row=1)
    raise FedpipeError(f"{path}: found no columns of clients and row numbers. {_HEADER_HINT}")


def _read_with_numpy(path: Path, layout: _ListingLayout) -> Mapping[str, RowNumbers] | None:
    """Read a file of unquoted names and integers quickly. Return None for any other file."""
    if layout.row is None or layout.part is not None:
        return None
    raw_names: dict[str, int] = defaultdict(count().__next__)
    try:
        with warnings.catch_warnings(action="error"):  # an older numpy only warns of a row 1.5
            table = np.loadtxt(
                path,
                np.int64,
                comments=None,
                delimiter=layout.delimiter,
                converters={layout.client: raw_names.__getitem__},
                skiprows=layout.skipped_lines,
                ndmin=2,
                encoding="utf-8-sig",
            )
    except (ValueError, Warning):
        return None
    if table.shape[1] != len(layout.header) or any(
        '"' in name or not name.strip() for name in raw_names
    ):
        return None
    names = Numbering()
    owners = names.ids(map(client_name, raw_names))[table[:, layout.client]]
    lines, rows = group_rows(owners, owners.max() + 1), table[:, layout.row]
    client_rows = (row_numbers(rows[client_lines].tobytes()) for client_lines in lines)
    return dict(zip(names.names(), client_rows, strict=True))


def _read_with_csv(
    path: Path, lines: Iterable[str], layout: _ListingLayout, rows: int
) -> Mapping[str, RowNumbers]:
    reader = csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=True, strict=True)
    clients: dict[str, RowNumbers] = defaultdict(row_numbers)
    by_raw_name: dict[str, RowNumbers] = {}
    client_at, row_at = layout.client, layout.row or 0
    plain_width = len(layout.header) if layout.part is None and layout.row is not None else -1
    position = 0
    try:
        for raw_cells in reader:
            # Nearly every line has plain digits and a client met before, and needs no other check.
            if len(raw_cells) == plain_width:
                try:
                    by_raw_name[raw_cells[client_at]].append(int(raw_cells[row_at]))
                    continue
                except (KeyError, ValueError, OverflowError):
                    pass
            cells = [cell.strip() for cell in raw_cells]
            if any(cells) and cells != layout.header:
                client, listed = _parse_line(cells, layout)
                if (client_rows := by_raw_name.get(client)) is None:
                    client_rows = by_raw_name[client] = clients[client_name(client)]
                client_rows.extend([position] if listed is None else listed)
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


def _parse_line(cells: list[str], layout: _ListingLayout) -> tuple[str, list[int] | None]:
    """Return a line's client and row numbers; None for the numbers if there is no row column."""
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
