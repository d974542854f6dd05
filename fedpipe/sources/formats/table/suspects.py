"""Finds what only a table's layout shows: a header or a total as a row, and ids as features."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedpipe.sources.formats.table.features import FeatureColumn

log = logging.getLogger(__name__)

_SUMMARY = re.compile(
    r"(grand |sub)?(totals?|totale?|sum|summe|somme|gesamt|mean|average"
    r"|合[计計]|[总總][计計]|итого):?"
)
_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|idx|index|uid|uuid|row|rowid|level_0))|.*[a-z](Id|ID)")
_ENOUGH_ROWS = 10


class EdgeRow(NamedTuple):
    """A row at the top or the bottom of a file."""

    place: str
    label: str | None  # its class
    is_summary: bool  # whether a cell says so, or its numbers are the others' sums


def names_a_summary(cells: Sequence[object]) -> bool:
    return any(isinstance(c, str) and _SUMMARY.fullmatch(c.strip().casefold()) for c in cells)


def is_sum_of_others(last: np.ndarray, totals: np.ndarray, rows: int) -> bool:
    """`totals` are the numeric columns' sums over all `rows`, the `last` one included."""
    telling = np.isfinite(last) & (last != 0)
    if rows < _ENOUGH_ROWS or telling.sum() < max(1, len(last) / 2):
        return False
    return np.allclose(2 * last[telling], totals[telling], rtol=1e-5, atol=0)


def warn_of_edge_rows(rows: Sequence[EdgeRow], labels: Counter[str]) -> None:
    """Warn of a row whose class no other row has, where all other classes are common."""
    at_edges = Counter(row.label for row in rows)
    inner = [count for label, count in labels.items() if count > at_edges[label]]
    classes_are_common = len(inner) > 1 and min(inner) >= 3 and sum(inner) >= _ENOUGH_ROWS
    for row in dict.fromkeys(rows):
        if row.is_summary:
            log.warning(f"{row.place} looks like a total, and is read as a row. If so, delete it.")
        elif row.label and classes_are_common and labels[row.label] <= at_edges[row.label]:
            log.warning(
                f"{row.place} has the label {row.label!r}, which no row within a file has. If the "
                "line is a header, remove `columns`; if it is a total or a note, delete it."
            )


def warn_of_ids(columns: Sequence[FeatureColumn], chosen: Sequence[bool], head: np.ndarray) -> None:
    """Warn of ids among the columns that a pattern has `chosen`. `head` has the first rows."""
    starts = np.cumsum([0, *(column.width for column in columns)])
    whole = (head % 1 == 0).all(0) & (len(head) >= 2 * _ENOUGH_ROWS)
    for column, start, by_pattern in zip(columns, starts, chosen, strict=False):
        if not by_pattern or column.width > 1 or not whole[start]:
            continue
        values = head[:, start]
        distinct = len(np.unique(values))
        if column.categories is not None:
            is_id = distinct > 0.9 * len(values)
        else:
            is_run = distinct == len(values) and (np.ptp(values) < 1.2 * distinct)
            is_named = _ID_NAME.fullmatch(column.name) and distinct > len(values) / 10
            is_id = is_run or bool(is_named) or bool((np.diff(values) > 0).all())
        if is_id:
            log.warning(
                f"The column {column.name!r} looks like ids or row numbers, and `*` takes it as a "
                "feature. It may give the label away: list `features` without it."
            )
