"""Reads a listing from a CSV file, which has a line for each row or for each client."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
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
from fedpipe.sources.archives.members import file_member
from fedpipe.sources.formats.cells import Block, is_blank
from fedpipe.sources.formats.csv_file import (
    Layout,
    head_of,
    header_candidates,
    read_rows,
    split_row,
)
from fedpipe.sources.formats.text_file import TextFile
from fedpipe.sources.names import Numbering

# The comma comes first, so that in a file of one column a line such as "ann,0" is refused.
# numpy.savetxt separates cells with a space.
_DELIMITERS = ",;\t| "


def read_csv_listing(path: Path, rows: int) -> Mapping[str, RowNumbers]:
    """Return the row numbers of each client by name, for a train part of `rows` rows."""
    file = TextFile(file_member(path.name, str(path)))
    layout, columns = _find_header(file)
    clients, name = Numbering(), cache(client_name)
    owners, listed = [np.empty(0, np.int32)], [np.empty(0, np.int64)]
    for block in read_rows(file, layout, list(columns.values())):
        if len(empty := block.rows_where([(0, is_blank)])):
            line = file.at(block.lines[empty[0]])
            raise FedpipeError(f"{line}: the client is empty. Name one, or delete the line.")
        if "part" in columns:
            for row in block.rows_where([(len(columns) - 1, _is_other_part)])[:1]:
                part = block.columns[len(columns) - 1][row]
                raise FedpipeError(
                    f"{file.at(block.lines[row])}: this row is in {part!r:.40}. List training rows "
                    "only."
                )
        names, indices = block.columns[0].distinct
        ids = clients.ids(map(name, names))[indices]
        if "row" in columns:
            numbers, sizes = _row_numbers(block, file)
            listed.append(numbers)
            ids = ids.repeat(sizes)
        owners.append(ids)
    all_owners = np.concatenate(owners)
    if "row" not in columns and len(all_owners) != rows:
        raise FedpipeError(
            f"{path} has no `row` column, so it needs a line for each of the {rows:,} training "
            f"rows, but it has {len(all_owners):,}. Add that column."
        )
    numbers = np.concatenate(listed) if "row" in columns else np.arange(rows)
    names = clients.names()
    own = (row_numbers(numbers[lines].tobytes()) for lines in group_rows(all_owners, len(names)))
    return dict(zip(names, own, strict=True))


def _is_other_part(cell: str) -> bool:
    return not normalize_name(cell).startswith("train")


def _find_header(file: TextFile) -> tuple[Layout, dict[str, int]]:
    """Return the layout, and the index of the column `client`, and of any `row` and `part`."""
    head = [line.removeprefix("# ") for line in head_of(file)]  # numpy.savetxt adds the "# "
    found: dict[int, tuple[Layout, dict[str, int]]] = {}  # by line
    for layout in header_candidates(head, _DELIMITERS):
        names = [cell.strip().lstrip("#") for cell in layout.header]
        kinds = {"client": CLIENT, "row": ROW, "part": PART}
        matches = {role: matching_names(kind, names) for role, kind in kinds.items()}
        columns = {role: names.index(own[0]) for role, own in matches.items() if own}
        if "client" not in columns or layout.above in found:
            continue
        if "row" in columns:
            if len(both := matches["client"] + matches["row"]) > 2:
                raise FedpipeError(
                    f"{file.at(layout.above + 1)}: cannot tell which of {', '.join(both)} are the "
                    "client and the row. Keep one column for each."
                )
            return layout, columns
        # A lone "client" may also be a title. pandas and R leave the row numbers unnamed.
        if sum(map(bool, names)) == 1:
            found[layout.above] = layout, columns | ({"row": 0} if columns["client"] == 1 else {})
    if found:
        return found[max(found)]
    for delimiter in _DELIMITERS:
        filled = list(filter(any, (split_row(line.strip(), delimiter) for line in head)))
        if filled and all(len(row) == 2 and whole_number(row[1]) is not None for row in filled):
            return Layout(delimiter, ["client", "row"], header_lines=0), {"client": 0, "row": 1}
    raise FedpipeError(
        f"{file.member.label}: found no columns of clients and row numbers. Start the file with "
        "the header `client,row`, or end its name in .json."
    )


def _row_numbers(block: Block, file: TextFile) -> tuple[np.ndarray, int | list[int]]:
    """Return the row numbers in a block's second column, and how many each line has."""
    with suppress(ValueError):
        return block.columns[1].values.cast("int64").to_numpy(), 1
    numbers, sizes = [], []
    for line, cell in zip(block.lines, map(str.strip, block.columns[1].tolist()), strict=True):
        is_list = cell.startswith("[") and cell.endswith("]")
        sizes.append(len(items := cell[1:-1].replace(",", " ").split() if is_list else [cell]))
        for item in items:
            if (row := whole_number(item)) is None:
                raise FedpipeError(
                    f"{file.at(line)}: {item!r:.40} is not a row number. Write plain digits, as in "
                    "1234, or a list in brackets, as in [1, 234]."
                )
            numbers.append(row)
    return np.array(numbers, np.int64), sizes
