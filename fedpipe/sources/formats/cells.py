"""A block of a table's rows, column by column, without a Python object for each cell."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from fedpipe.sources.names import Numbering

_USUAL_GAPS = "", "NA", "?"
_TRIAL_CELLS = 16  # pyarrow is slow to fail on a whole column of words


class Cells:
    """One column of a block: a pyarrow array, or a sequence of Python values. None is no cell."""

    def __init__(self, values: Any) -> None:
        self.values, self._is_arrow = values, not isinstance(values, list | tuple)
        self._floats: dict[str, np.ndarray | None] = {}

    def __getitem__(self, row: int) -> Any:
        return self.values[row].as_py() if self._is_arrow else self.values[row]

    def take(self, rows: np.ndarray) -> "Cells":
        values = self.values
        return Cells(values.take(rows) if self._is_arrow else [values[n] for n in rows.tolist()])

    def tolist(self) -> Sequence[Any]:
        if not self._is_arrow:
            return self.values
        if self._is_arrow_text or "binary" in str(self.values.type)[:12]:
            return self.values.to_numpy(zero_copy_only=False).tolist()  # faster than `to_pylist`
        return self.values.to_pylist()

    @cached_property
    def distinct(self) -> tuple[Sequence[Any], np.ndarray]:
        """The cells with few repeats or none, and the index of each row's cell among them."""
        if self._is_arrow and (self._is_arrow_text or str(self.values.type).startswith("int")):
            encoded = self.values.dictionary_encode("encode")
            return Cells(encoded.dictionary).tolist(), encoded.indices.to_numpy()
        cells = self.tolist()
        if set(map(type, cells)) - {type(None)} in ({str}, {int}):  # as a key, True is 1
            return list(dict.fromkeys(cells)), Numbering().ids(cells)
        return cells, np.arange(len(cells))

    def map(self, function: Callable[[Any], Any]) -> list[Any]:
        cells, indices = self.distinct
        return list(map(list(map(function, cells)).__getitem__, indices.tolist()))

    def where(self, test: Callable[[Any], object]) -> np.ndarray:
        """Return bool `(rows,)`."""
        cells, indices = self.distinct
        return np.fromiter(map(bool, map(test, cells)), bool, len(cells))[indices]

    def has(self, character: str) -> bool:
        """Return False only if no text among the cells has the ASCII `character`."""
        if self._is_arrow:
            return self._is_arrow_text and character.encode() in self._bytes
        texts = self.distinct[0] if self.has_text else ()
        return any(type(one) is str and character in one for one in texts)

    @cached_property
    def has_text(self) -> bool:
        return self._is_arrow_text if self._is_arrow else str in set(map(type, self.values))

    def floats(self, mark: str = ".") -> np.ndarray | None:
        """Return float64 `(rows,)` with NaN for gaps, if a library can read all cells at once."""
        if mark not in self._floats:
            self._floats[mark] = None
            with suppress(ValueError, OverflowError):
                self._floats[mark] = self._to_floats(mark)
        return self._floats[mark]

    def _to_floats(self, mark: str) -> np.ndarray | None:
        if not self._is_arrow:
            is_plain = set(map(type, self.values)) <= {int, float, bool, type(None)}
            return np.array(self.values, np.float64) if is_plain else None
        import pyarrow
        from pyarrow import compute

        if not self._is_arrow_text:
            is_plain = pyarrow.types.is_primitive(self.values.type)
            return np.asarray(self.values, np.float64) if is_plain else None
        if mark == "," and self.has("."):
            return None
        for texts in (self.values[:_TRIAL_CELLS], self.values):
            texts = compute.replace_substring(texts, ",", ".") if mark == "," else texts
            gaps = compute.is_in(texts, pyarrow.array(_USUAL_GAPS, texts.type))
            floats = compute.if_else(gaps, pyarrow.scalar(None, texts.type), texts).cast("float64")
        return floats.to_numpy(zero_copy_only=False)

    @cached_property
    def _is_arrow_text(self) -> bool:
        return self._is_arrow and str(self.values.type) in ("string", "large_string")

    @cached_property
    def _bytes(self) -> bytes:
        return bytes(self.values.buffers()[2] or b"")


@dataclass(frozen=True)
class Block:
    lines: np.ndarray  # each row's position in its file, for messages
    columns: list[Cells]

    def __len__(self) -> int:
        return len(self.lines)

    @classmethod
    def of_rows(cls, rows: Sequence[tuple[int, Sequence[Any]]]) -> Self:
        lines, cells = zip(*rows, strict=True)
        return cls(np.array(lines), list(map(Cells, zip(*cells, strict=True))))

    def without(self, rows: np.ndarray | Sequence[int]) -> "Block":
        if not len(rows):
            return self
        kept = np.delete(np.arange(len(self)), rows)
        return Block(self.lines[kept], [cells.take(kept) for cells in self.columns])

    def rows_where(self, tests: Iterable[tuple[int, Callable[[Any], object]]]) -> np.ndarray:
        """Return the rows in which, for each (column, test), the column's cell passes the test."""
        rows = np.arange(len(self))
        for index, test in tests:
            cells = (
                self.columns[index] if len(rows) == len(self) else self.columns[index].take(rows)
            )
            if not len(rows := rows[cells.where(test)]):
                break
        return rows


def is_blank(cell: Any) -> bool:
    return cell is None or (type(cell) is str and not cell.strip().strip("\x1a"))  # DOS's end mark
