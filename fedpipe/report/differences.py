"""Each row's difference from a baseline, paired by seed, with its confidence interval."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fedpipe.options import normalize_name
from fedpipe.report.cell import Cell
from fedpipe.report.table import Place, Table

_STATISTIC = (
    "as the mean difference from {}, paired by seed, with its 95% t interval (number of pairs)"
)


@dataclass(frozen=True)
class Difference(Cell):
    """`values` has a difference for each seed in which both rows have a result."""

    like: float = 0  # the baseline's mean, whose decimals it is shown with
    unpaired: int = 0

    @property
    def contends(self) -> bool:
        return False

    @property
    def interval(self) -> tuple[float, float] | None:
        from scipy.special import stdtrit  # late, as most reports have no baseline

        if (pairs := len(self.values)) < 2:
            return None
        half = float(stdtrit(pairs - 1, 0.975)) * self.std / math.sqrt(pairs)
        return self.mean - half, self.mean + half

    def __str__(self) -> str:
        if not self.values:
            return "no pairs"
        ends = f" [{', '.join(map(self._signed, self.interval))}]" if self.interval else ""
        lost = f"; {self.unpaired} unpaired" * bool(self.unpaired)
        return f"{self._signed(self.mean)}{ends} ({len(self.values)}{lost})"

    def _signed(self, value: float) -> str:
        return f"{'−' if value < 0 else '+' * (value > 0)}{self.metric.text(abs(value), self.like)}"


def differences(table: Table, baseline: str) -> Table | None:
    """Return the table of differences, or None if no row is the baseline or none has one.

    If the name fits several rows, each other row is compared with the one under its conditions.
    """
    named = _rows_named(table, baseline)
    cells: dict[Place, Cell] = {}
    for (row, column), cell in table.cells.items():
        base = table.cells.get((_partner(table, row, named), column))
        if base and row not in named and cell.is_scored and base.is_scored:
            cells[row, column] = _difference(cell, base)
    if not cells:
        return None
    name = named[0] if len(named) == 1 else f"{table.words[named[0]][0]} under the same conditions"
    rows = list(dict.fromkeys(row for row, _ in cells))
    statistic = _STATISTIC.format(name)
    return replace(table, rows=rows, cells=cells, notes=[], statistic=statistic)


def _rows_named(table: Table, name: str) -> list[str]:
    """Return the row of this name, or else all those with this label or algorithm."""
    wanted = normalize_name(name)
    if exact := [row for row in table.rows if normalize_name(row) == wanted]:
        return exact[:1]
    if headed := [row for row in table.rows if normalize_name(table.words[row][0]) == wanted]:
        return headed
    algorithms = {row: cell.runs[0].params["algorithm"] for (row, _), cell in table.cells.items()}
    return [row for row in table.rows if normalize_name(algorithms[row]) == wanted]


def _partner(table: Table, row: str, named: Sequence[str]) -> str:
    if len(named) == 1:
        return named[0]
    fitting = [one for one in named if {*table.words[one][1:]} <= {*table.words[row][1:]}]
    most = max((len(table.words[one]) for one in fitting), default=0)
    closest = [one for one in fitting if len(table.words[one]) == most]
    return closest[0] if len(closest) == 1 else ""


def _difference(cell: Cell, base: Cell) -> Difference:
    ours, theirs = (
        {r.seed: cell.metric.value_in(r.reported) for r in c.runs} for c in (cell, base)
    )
    pairs = ((value, theirs.get(seed)) for seed, value in ours.items())
    values = [one - other for one, other in pairs if one is not None and other is not None]
    like, unpaired = base.mean if base.values else 0, len(ours | theirs) - len(values)
    return Difference(**vars(replace(cell, values=values, chosen="")), like=like, unpaired=unpaired)
