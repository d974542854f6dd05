"""Turns the cells of a table's files into blocks of rows."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import Any
from unicodedata import normalize

import numpy as np

from fedpipe.sources.file_users import users_of
from fedpipe.sources.formats.blocks import in_blocks
from fedpipe.sources.formats.table import suspects
from fedpipe.sources.formats.table.columns import WantedColumns
from fedpipe.sources.formats.table.encoding import encode_parts
from fedpipe.sources.formats.table.features import FeatureColumns, number_in
from fedpipe.sources.formats.table.file import Block, NumberedRow, TableFile
from fedpipe.sources.formats.table.files import read_cells, table_files
from fedpipe.sources.formats.table.json_jsonl import JSON_HINT
from fedpipe.sources.formats.text_file import warn_of_dropped
from fedpipe.sources.names import lower_boolean
from fedpipe.sources.raw import Paths, RawDataset, Rows

_FLOAT_ID = re.compile(r"-?(0|[1-9][0-9]*)\.0")
_COMMA_NUMBER = re.compile(r"[+-]?\d+,\d+")
# Larger blocks outgrow the cache while they are turned into columns.
_ROWS_AT_ONCE = 512


def read_tables(paths: Paths, options: Mapping[str, Any]) -> RawDataset:
    return _TableReader(paths, options).raw


class _TableReader:
    def __init__(self, paths: Paths, options: Mapping[str, Any]) -> None:
        self._paths, self._options, self._wanted = paths, options, WantedColumns(options)
        self._has_classes = options.get("task") in (None, "classification")
        self.raw = RawDataset(self._all_rows())
        self._features: FeatureColumns | None = None
        self._images: Any = None
        self._labels: Counter[str] = Counter()
        self._edges: list[suspects.EdgeRow] = []

    def _all_rows(self) -> Iterator[Rows]:
        self._files = list(table_files(self._paths, self._options))
        self._users = users_of(self._files, self._options.get("user_from"))
        if self._options["image"]:
            from fedpipe.sources.formats.table.images import ImageColumn

            self._images = ImageColumn(self._options, self.raw.named_files)
            self._images.measure((file, cells[-1]) for file, (_, cells) in self._preview())
        for part, member in self._files:
            yield from self._file_rows(part, self._open(member, self.raw.dropped))
        warn_of_dropped(self.raw.dropped, harmless=("above the header", "repeated header"))
        suspects.warn_of_edge_rows(self._edges, self._labels)

    def _open(self, member: Any, dropped: Counter[str]) -> TableFile:
        options = self._options
        return TableFile(member, options, dropped, self._wanted, decimal=options["decimal"])

    def _preview(self) -> Iterator[tuple[TableFile, NumberedRow]]:
        """Yield the rows of all files, without counting any as dropped."""
        for _, member in self._files:
            file = self._open(member, Counter())
            yield from ((file, row) for row in read_cells(file))

    def _blocks(self, file: TableFile) -> Iterator[Block]:
        rows = read_cells(file)
        yield from file.first_blocks
        for numbered in in_blocks(() if file.is_read else rows, self._size, _ROWS_AT_ONCE):
            lines, cells = zip(*numbered, strict=True)
            yield Block(lines, list(zip(*cells, strict=True)))

    def _file_rows(self, part: str, file: TableFile) -> Iterator[Rows]:
        last, totals, count, has_subtotal = None, np.zeros(1), 0, False
        for cells in self._blocks(file):
            block = self._with_labels(file, cells)
            if block.lines:
                block, rows = self._with_inputs(part, file, block)
            if not block.lines:
                continue
            if last is None:
                self._edges.append(self._edge(file, block, 0, self._names_a_summary(block, 0)))
            if rows.users and not has_subtotal and (row := suspects.first_subtotal(rows.users)):
                self._edges.append(suspects.EdgeRow(file.at(block.lines[row]), None, True))
                has_subtotal = True
            last, count = (block, rows), count + len(block.lines)
            if rows.features is not None:
                totals = totals + np.nansum(rows.features, 0, np.float64)
            self._labels.update(rows.labels if self._has_classes else ())
            yield rows
        if last:
            block, rows = last
            is_summary = count > 1 and self._names_a_summary(block, -1)
            if self._features and rows.features is not None:
                numeric = np.repeat(
                    [column.categories is None for column in self._features.columns],
                    [column.width for column in self._features.columns],
                )
                sums = totals[numeric]
                is_summary |= suspects.is_sum_of_others(rows.features[-1, numeric], sums, count)
            self._edges.append(self._edge(file, block, -1, is_summary))

    def _names_a_summary(self, block: Block, row: int) -> bool:
        """Return whether a cell says so that no other row has: a site may be called Total."""
        columns = block.columns[: self._wanted.first_input if self._options["text"] else None]
        own = [cells for cells in columns if suspects.names_a_summary(cells[row])]
        is_telling = bool(own) and (row < 0 or len(block.lines) >= suspects.ENOUGH_ROWS)
        return is_telling and all(cells.count(cells[row]) == 1 for cells in own)

    def _edge(self, file: TableFile, block: Block, row: int, summary: bool) -> suspects.EdgeRow:
        label = block.columns[0][row] if self._has_classes else None
        return suspects.EdgeRow(file.at(block.lines[row]), label, summary)

    def _size(self, row: NumberedRow) -> int:
        last = row[1][-1]
        return len(row[1]) + (len(last) if type(last) in (str, list, bytes) else 0)

    def _with_labels(self, file: TableFile, block: Block) -> Block:
        """Return the rows that have a label and a user, with those and any texts in plain form."""
        wanted, labels = self._wanted, self._wanted.count("label")
        texts = len(block.columns) if self._options["text"] else wanted.first_input
        faults: dict[int, str] = {}
        for index in range(0 if self._has_classes else labels, texts):
            if set(map(type, cells := block.columns[index])) != {str}:
                cells = block.columns[index] = list(map(_string, cells))
                faults = {r: wanted.names[index] for r, c in enumerate(cells) if c is None} | faults
        for row, name in sorted(faults.items()):
            hint = JSON_HINT + " For lists of labels, set `task`." * (name == wanted.names[0])
            message = f"{name!r} holds a list or an object, not a text. {hint}"
            file.reject(block.lines[row], "not a text", message)
        if faults:
            block = block.take([row for row in range(len(block.lines)) if row not in faults])

        label = cache(partial(_label, decimal=file.decimal)) if self._has_classes else None
        for index in range(wanted.first_input):
            tidy = cache(_user) if index >= labels else label or partial(self._target, file)
            block.columns[index] = list(map(tidy, block.columns[index]))
        required = {"no label": 0} if self._has_classes else {}
        for reason, index in (
            required | ({"no user": labels} if wanted.count("user") else {})
        ).items():
            if "" in (cells := block.columns[index]):
                file.dropped[reason] += cells.count("")
                block = block.take([row for row, cell in enumerate(cells) if cell])
        return block

    def _target(self, file: TableFile, cell: Any) -> Any:
        """Return a regression's cell as a number if it is one. labels.py does the rest."""
        if isinstance(cell, list):
            return [self._target(file, item) for item in cell]
        text = _name(cell if isinstance(cell, str) else _string(cell) or "")
        is_number = self._options["task"] == "regression" or self._wanted.has_label_columns
        return numbers[0] if is_number and (numbers := number_in(text, file.decimal)) else text

    def _with_inputs(self, part: str, file: TableFile, block: Block) -> tuple[Block, Rows]:
        wanted, inputs = self._wanted, block.columns[self._wanted.first_input :]
        found: dict[str, Any] = {"texts": tuple(inputs)}
        if self._images:
            images, kept, files = self._images.decode(file, inputs[0])
            block, found = block.take(kept), {"images": images, "files": files}
        elif not self._options["text"]:
            self._features = self._features or self._feature_columns()
            features, kept = self._features.parse(file, block.lines, inputs)
            block, found = block.take(kept), {"features": features}
            if not self._edges and len(features):
                suspects.warn_of_ids(
                    self._features.columns, wanted.by_pattern, features[:_ROWS_AT_ONCE]
                )

        count, labels = wanted.count("label"), block.columns[0]
        if wanted.has_label_columns:
            labels = list(map(list, zip(*block.columns[:count], strict=True)))
        if wanted.has_label_columns or self._options.get("task") == "regression":
            self.raw.label_columns = self.raw.label_columns or wanted.names[:count]
        if file.classes and not self._edges:
            self.raw.classes = self.raw.classes or file.classes
        users = block.columns[count] if wanted.count("user") else None
        if user := self._users.get(file.member.label):
            users = [user] * len(block.lines)
        groups = slice(wanted.first_input - wanted.count("groups"), wanted.first_input)
        by_name = dict(zip(wanted.names[groups], block.columns[groups], strict=True))
        return block, Rows(part, labels, users, groups=by_name, **found)

    def _feature_columns(self) -> FeatureColumns:
        names = self._wanted.names[self._wanted.first_input :]
        features = FeatureColumns(names, self._wanted.categorical, self._options)
        self.raw.finish = partial(encode_parts, features.columns)
        if self._options["bad_rows"] == "drop":
            # Then a column with any number in it is one of numbers, however late the first comes.
            for file, (_, cells) in self._preview():
                for column, cell in zip(features.columns, cells[-len(names) :], strict=True):
                    column.observe([cell], file.decimal)
                if all(column.is_settled for column in features.columns):
                    break
        return features


def _string(cell: Any) -> Any:
    """Return a JSON value as the text that a CSV cell would have; None for a list or an object."""
    if isinstance(cell, str):
        return cell
    return "" if cell is None else None if isinstance(cell, list | dict) else str(cell).lower()


def _name(cell: str) -> str:
    """Return a cell without surrounding spaces, or the NULs of a fixed-width export."""
    return cell.strip("\0").strip()


def _user(cell: str) -> str:
    """Return a user's name, with 7.0 as 7: pandas writes floats if the column has an empty cell."""
    user = _name(cell)
    return user.removesuffix(".0") if _FLOAT_ID.fullmatch(user) else user


def _label(cell: str, decimal: str | None) -> str:
    label = _name(cell)
    if label.isdecimal():  # full-width digits, as typed on an East Asian keyboard
        return normalize("NFKC", label)
    if decimal == "," and _COMMA_NUMBER.fullmatch(label):
        return label.replace(",", ".")
    return lower_boolean(label)
