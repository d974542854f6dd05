"""Finds the decimal mark of each column of numbers in one file."""

import re
from collections.abc import Mapping

from fedpipe.errors import FedpipeError
from fedpipe.sources.formats.cells import Block, Cells
from fedpipe.sources.formats.table.file import TableFile
from fedpipe.sources.numbers import is_gap, numbers_in

_UNCLEAR = re.compile(r"\s*[-+−]?[1-9]\d{0,2}[.,]\d{3}\s*")


class DecimalMarks:
    """A column is read on its own evidence, such as `0,5`. One with only `1,125` has to borrow."""

    def __init__(self, file: TableFile) -> None:
        self._file = file
        self._shown: dict[int, str] = {}  # by column
        self._borrowed: dict[int, tuple[str, FedpipeError]] = {}
        self._lent: set[str] = set()

    def of(self, block: Block, numeric: Mapping[int, str]) -> dict[int, str]:
        """Return the mark of each column that `numeric` names, by its index in `block`."""
        if given := self._file.options["decimal"]:
            return dict.fromkeys(numeric, given)
        unclear = {}
        for index in (k for k in numeric if k not in self._shown):
            cells = block.columns[index]
            if index in self._borrowed and cells.floats(self._borrowed[index][0]) is not None:
                continue
            if isinstance(found := self._evidence(cells), str):
                self._shown[index] = found
            elif found is not None and index not in self._borrowed:
                unclear[index] = found
        for index, row in unclear.items():
            cell = block.columns[index][row]
            error = FedpipeError(
                f"{self._file.at(block.lines[row])}: {cell!r} in {numeric[index]!r} may have a "
                "decimal mark or a separator of thousands, and the other numbers do not settle "
                'which. Set `decimal: ","` or `decimal: "."`.'
            )
            if not self._lent and ("," in cell or self._file.delimiter == ";"):
                raise error
            self._borrowed[index] = min(self._lent, default="."), error
        for index, (mark, error) in self._borrowed.items():
            # Between commas, a quoted 1,2 is as likely a list as a number.
            is_doubtful = self._lent - {mark} or (mark == "," == self._file.delimiter)
            if self._shown[index] != mark if index in self._shown else is_doubtful:
                raise error
        borrowed = {index: mark for index, (mark, _) in self._borrowed.items()}
        return dict.fromkeys(numeric, ".") | borrowed | self._shown

    def _evidence(self, cells: Cells) -> str | int | None:
        """Return the mark that a cell shows; or else a row that could have either; or None."""
        unclear = None
        for row, cell in enumerate(cells.tolist() if cells.has(".") or cells.has(",") else ()):
            if type(cell) is not str or ("." not in cell and "," not in cell):
                continue
            if _UNCLEAR.fullmatch(cell):
                unclear = row if unclear is None else unclear
            elif mark := next((mark for mark in ".," if numbers_in(cell, mark)), None):
                # 1.234.567 shows a column's own mark, but may be a code, and so lends none.
                if mark in cell and (cells.floats(mark) is not None or _are_numbers(cells, mark)):
                    self._lent.add(mark)
                return mark
        return unclear


def _are_numbers(cells: Cells, mark: str) -> bool:
    return all(
        is_gap(one, among_numbers=True) or numbers_in(one, mark) for one in cells.distinct[0]
    )
