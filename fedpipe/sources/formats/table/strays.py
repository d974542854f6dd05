"""Finds what stands beside a table's data and looks like a row: a note, a total or a header."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, pairwise, takewhile
from typing import Any

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.sources.formats.cells import Block, Cells, is_blank
from fedpipe.sources.formats.table.file import TableFile
from fedpipe.sources.names import folded, name_of
from fedpipe.sources.numbers import is_gap
from fedpipe.sources.raw import Rows

_TOTAL = r"totals?|totale?|sum|summe|somme|gesamt|ergebnis|合[计計]|[总總][计計]|итого"
_SUMMARY = re.compile(
    rf"(grand |sub-?)?({_TOTAL}|mean|average|avg|median|std|sd|min|max|count|overall):?", re.I
)
_SUBTOTAL = re.compile(rf"sub-?total|(.+) (?:{_TOTAL})", re.I)  # Excel's `north Total`
_PROSE = re.compile(r"[^\W\d]{2}:? +\w")
_ENOUGH_ROWS = 10


class Strays:
    """Watches all files of a source. `labels` counts the rows of each class so far."""

    def __init__(self, has_classes: bool) -> None:
        self.has_classes, self.labels = has_classes, Counter[str]()
        self._edges: dict[str, Any] = {}  # the label of each file's first and last text

    def without_notes(self, block: Block, file: TableFile) -> Block:
        """Leave out the rows that have no input, and a label that no row with an input has."""
        wanted, is_long = file.columns, len(block) + self.labels.total() >= _ENOUGH_ROWS
        if wanted.has_label_columns or file.options["image"]:
            return block

        def may_be_note(cell: Any) -> bool:
            if not self.has_classes:
                return type(cell) is str and bool(_PROSE.search(cell))
            return name_of(cell) not in self.labels and (is_long or bool(_PROSE.search(str(cell))))

        is_empty = is_gap if file.options["features"] else is_blank
        inputs = ((index, is_empty) for index in range(wanted.first_input, len(wanted.names)))
        rows = block.rows_where([(0, may_be_note), *inputs])
        if not len(rows) or (len(rows) == len(block) and not self.labels):
            return block
        labels = block.columns[0].map(name_of)
        known = set(np.delete(np.array(labels, object), rows))
        notes = [row for row in rows if labels[row] not in known]
        file.dropped["a note beside the table"] += len(notes)
        return block.without(notes)

    def without_totals(
        self, blocks: Iterable[tuple[Block, Rows]], file: TableFile
    ) -> Iterator[Rows]:
        """Yield a file's rows without its totals, which are counted."""
        before, sums, count = None, np.zeros(1), 0
        padded: Iterable[Any] = chain(blocks, [None])
        for (block, rows), after in pairwise(padded):
            features = np.zeros((len(block), 1)) if rows.features is None else rows.features
            sums, count = sums + np.nansum(features, 0, np.float64), count + len(block)
            edges = [0] * (before is None) + [len(block) - 1] * (after is None)
            totals = _named_totals(block, before or block, edges * (count >= _ENOUGH_ROWS), file)
            if after is None and count >= _ENOUGH_ROWS and _is_sum_of_others(features[-1], sums):
                totals.add(len(block) - 1)
            if self.has_classes and rows.texts:
                for row in set(edges) - totals:
                    self._edges[file.at(block.lines[row])] = rows.labels[row]
            file.dropped["a total"] += len(totals)
            before, rows = block, rows.take(np.delete(np.arange(len(rows)), list(totals)).tolist())
            self.labels.update(rows.labels if self.has_classes else ())
            yield rows

    def check_edges(self, label_map: Mapping[str, Any]) -> None:
        """Refuse a first or last row whose class no other row has, where the others are common."""
        at_edges = Counter(self._edges.values())
        inner = list((self.labels - at_edges).values())
        if len(inner) < 2 or min(inner) < 3 or sum(inner) < 2 * _ENOUGH_ROWS:
            return
        known = {folded(label).rstrip(".") for label in self.labels - at_edges}
        for place, label in self._edges.items():
            if folded(label).rstrip(".") not in known and label not in label_map:
                raise FedpipeError(
                    f"{place} has the label {label!r}, which no row within a file has. If the line "
                    "is a header, remove `columns`; if it is a note, leave it out with "
                    f"`label_map: {{{label!r}: null}}`; else map the label to itself."
                )


def _named_totals(block: Block, before: Block, edges: list[int], file: TableFile) -> set[int]:
    """Return the rows that a cell calls a total: subtotals, and a run of them at the `edges`."""
    wanted, found = file.columns, set[int]()
    inputs = range(wanted.first_input, 0 if file.options["features"] else len(wanted.names))
    columns = [k for k, cells in enumerate(block.columns) if k not in inputs and cells.has_text]

    def says_so(row: int, k: int) -> bool:
        """A word that other rows have too is a name: a site may be called Total."""
        if type(cell := block.columns[k][row]) is not str or not _SUMMARY.fullmatch(cell.strip()):
            return False
        others = before is not block and cell in before.columns[k].tolist()
        return not others and block.columns[k].tolist().count(cell) == 1

    for edge in edges:
        run = range(edge, -1, -1)
        found.update(takewhile(lambda row: any(says_so(row, k) for k in columns), run))
    for k in columns:
        if k < len(wanted.names) and (block.columns[k].has(" ") or block.columns[k].has("b")):
            found.update(_subtotals(block.columns[k], before.columns[k]))
    return found


def _subtotals(cells: Cells, before: Cells) -> list[int]:
    names = {name for name in (*cells.distinct[0], *before.distinct[0]) if type(name) is str}
    matches = filter(None, map(_SUBTOTAL.fullmatch, names))
    found = {match[0] for match in matches if not match[1] or match[1] in names}
    rows = np.flatnonzero(cells.where(lambda cell: type(cell) is str and cell in found)).tolist()
    # A group has one subtotal. `protein` and `protein total` may both be names, of many rows.
    is_bare = any(" " not in name for name in found) and len(rows) < len(cells.values) / 3
    return rows if is_bare or len(rows) <= len(found) else []


def _is_sum_of_others(last: np.ndarray, sums: np.ndarray) -> bool:
    """`sums` are those of all rows, the `last` included. Small numbers may fit by chance."""
    fits = np.isclose(2 * last, sums, rtol=1e-5, atol=0)[np.abs(last) > 2]
    return bool(len(fits) and fits.mean() >= 0.5)
