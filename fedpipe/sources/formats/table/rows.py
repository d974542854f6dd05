"""Turns the cells of a table's files into blocks of rows."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any

from fedpipe.sources.file_users import users_of
from fedpipe.sources.formats.cells import Block, Cells
from fedpipe.sources.formats.table.columns import WantedColumns
from fedpipe.sources.formats.table.decimal_marks import DecimalMarks
from fedpipe.sources.formats.table.features import Features
from fedpipe.sources.formats.table.file import TableFile
from fedpipe.sources.formats.table.files import read_cells, table_files
from fedpipe.sources.formats.table.json_jsonl import JSON_HINT
from fedpipe.sources.formats.table.strays import Strays
from fedpipe.sources.formats.text_file import warn_of_dropped
from fedpipe.sources.hub_location import HubPaths
from fedpipe.sources.names import is_missing, name_of
from fedpipe.sources.numbers import numbers_in
from fedpipe.sources.raw import Paths, RawDataset, Rows


def read_tables(paths: Paths, options: Mapping[str, Any]) -> RawDataset:
    return _TableReader(paths, options).raw


class _TableReader:
    def __init__(self, paths: Paths, options: Mapping[str, Any]) -> None:
        self._options, self._wanted = options, WantedColumns(options)
        self._has_classes = options.get("task") in (None, "classification")
        self.raw, self._strays = RawDataset(self._all_rows(paths)), Strays(self._has_classes)
        self._features: Features | None = None
        self._images: Any = None

    def _all_rows(self, paths: Paths) -> Iterator[Rows]:
        raw, options, wanted = self.raw, self._options, self._wanted
        files = table_files(paths, options)
        self._users = users_of(files, options.get("user_from"))
        raw.users_are_text = bool(self._users)
        if options["image"]:
            from fedpipe.sources.formats.table.images import ImageColumn

            self._images = ImageColumn(raw.named_files, isinstance(paths, HubPaths))
            again = (TableFile(member, options, columns=wanted) for _, member in files)
            self._images.measure(((f, block) for f in again for block in read_cells(f)), options)
        for part, member in files:
            file = TableFile(member, options, raw.dropped, columns=wanted)
            yield from self._strays.without_totals(self._file_rows(part, file), file)
        wanted.check_excluded()
        self._strays.check_edges(options.get("label_map") or {})
        raw.columns = self._features.columns() if self._features else None
        warn_of_dropped(raw.dropped)

    def _file_rows(self, part: str, file: TableFile) -> Iterator[tuple[Block, Rows]]:
        wanted, decimal_marks = self._wanted, DecimalMarks(file)
        for cells in read_cells(file):
            if not len(block := self._strays.without_notes(self._usable(cells, file), file)):
                continue
            has_targets = wanted.has_label_columns or self._options.get("task") == "regression"
            numeric = dict(enumerate(wanted.names[: wanted.count("label") * has_targets]))
            if self._options["features"]:
                self._features = self._features or Features(block, file)
                numeric |= self._features.numeric_columns(block, file)
            marks, found = decimal_marks.of(block, numeric), dict[str, Any]()
            if self._images:
                found["images"], found["files"], faults = self._images.decode(file, block)
            elif self._features:
                found["features"], faults = self._features.parse(block, marks, file)
            else:
                texts = block.columns[wanted.first_input : len(wanted.names)]
                found["texts"], faults = tuple(map(_texts, texts)), []
            if len(block := block.without(faults)):
                found |= self._owners(block, file)
                yield block, Rows(part, self._labels(block, file, marks), **found)

    def _usable(self, block: Block, file: TableFile) -> Block:
        """Return the rows that have a label and a user, and no list where a text belongs."""
        wanted, labels = self._wanted, self._wanted.count("label")
        texts = len(wanted.names) if self._options["text"] else wanted.first_input
        for index in range(0 if self._has_classes else labels, 0 if file.delimiter else texts):
            nested = block.rows_where([(index, lambda cell: type(cell) in (list, dict))])
            hint = JSON_HINT + " For lists of labels, set `task`." * (index == 0)
            for row in nested:
                message = f"{wanted.names[index]!r} holds a list or an object, not a text. {hint}"
                file.reject(block.lines[row], "not a text", message)
            block = block.without(nested)
        required = {"no label": 0} if self._has_classes else {}
        required |= {"no user": labels} if wanted.count("user") else {}
        for reason, index in required.items():
            absent = block.rows_where([(index, lambda cell: not name_of(cell))])
            file.dropped[reason] += len(absent)
            block = block.without(absent)
        return block

    def _labels(self, block: Block, file: TableFile, marks: Mapping[int, str]) -> list[Any]:
        raw, wanted, count = self.raw, self._wanted, self._wanted.count("label")
        if file.classes and not self._strays.labels:
            raw.classes, raw.classes_are_numbered = raw.classes or file.classes, True
        if 0 not in marks:
            lists = (x if type(x) in (list, dict) else [x] for x in block.columns[0].distinct[0])
            raw.labels_are_text |= not file.delimiter and _are_text(chain.from_iterable(lists))
            return block.columns[0].map(partial(_label, None))
        raw.label_columns = raw.label_columns or wanted.names[:count]
        columns = [block.columns[k].map(partial(_label, marks[k])) for k in range(count)]
        return [*map(list, zip(*columns, strict=True))] if wanted.has_label_columns else columns[0]

    def _owners(self, block: Block, file: TableFile) -> dict[str, Any]:
        """Return the rows' users and groups."""
        wanted = self._wanted
        columns = block.columns[wanted.count("label") : wanted.first_input]
        if not file.delimiter:
            self.raw.users_are_text |= any(_are_text(cells.distinct[0]) for cells in columns)
        names = [cells.map(name_of) for cells in columns]
        users = names.pop(0) if wanted.count("user") else None
        users = [user] * len(block) if (user := self._users.get(file.member.label)) else users
        groups = wanted.names[wanted.first_input - len(names) : wanted.first_input]
        return {"users": users, "groups": dict(zip(groups, names, strict=True))}


def _are_text(cells: Iterable[Any]) -> bool:
    return any(type(cell) is str and not is_missing(cell) for cell in cells)


def _texts(cells: Cells) -> list[str]:
    return [text if type(text) is str else name_of(text) for text in cells.tolist()]


def _label(mark: str | None, cell: Any) -> Any:
    """Return a name or, given a decimal `mark`, a number if it is one. labels.py does the rest."""
    if isinstance(cell, list | dict):
        return cell if isinstance(cell, dict) else [_label(mark, item) for item in cell]
    return numbers[0] if mark and (numbers := numbers_in(cell, mark)) else name_of(cell)
