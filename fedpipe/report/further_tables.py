"""Tables of the runs that the main table chose: in other metrics, and on the way to a target."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from fedpipe.report.cell import Cell, values_of
from fedpipe.report.metrics import (
    ATTACK_SUCCESS,
    BYTES,
    BYTES_UP,
    CLOCK,
    COSTS,
    EPSILON,
    ROUND,
    Metric,
)
from fedpipe.report.reported import line_at_target
from fedpipe.report.table import Table


def suitable_metrics(table: Table) -> list[Metric]:
    """Return what is shown without `report.metrics`. The runs may lack some of it."""
    of_task = next(iter(table.cells.values())).runs[0].metrics
    over_clients = of_task[0].over_clients(table.is_personal)
    return [ATTACK_SUCCESS, *of_task[1:], *over_clients, EPSILON, BYTES]


def in_metrics(table: Table, metrics: Iterable[Metric]) -> list[Table]:
    """Return a table for each of `metrics` that the runs have, other than the table's own."""
    tables = []
    for metric in metrics:
        cells = {
            place: replace(cell, metric=metric, values=values_of(cell.runs, metric), chosen="")
            for place, cell in table.cells.items()
            if cell.is_scored or metric in COSTS or table.metric.is_logged
            # A run may lack the metric, as one without privacy does ε, and not have diverged.
            if all(metric.value_in(run.reported) is not None for run in cell.runs if run.reported)
        }
        if metric != table.metric and any(cell.values for cell in cells.values()):
            tables.append(replace(table, metric=metric, cells=cells, notes=[]))
    return tables


@dataclass(frozen=True)
class _CellToTarget(Cell):
    """`values` are of the runs that reached the target."""

    def __str__(self) -> str:
        if not (finished := len(self.runs) - self.diverged):
            return super().__str__()
        if not self.values:
            return f"never ({finished}{self.absent})"
        if never := finished - len(self.values):
            # No mean, which would be that of the lucky seeds alone.
            least, most = (self.metric.text(pick(self.values)) for pick in (min, max))
            span = least if least == most else f"{least} to {most}"
            return f"never in {never} of {finished}; else {span}{self.absent}"
        return super().__str__()


def until_target(table: Table, score: Metric, target: float) -> list[Table]:
    """Return tables of the rounds, bytes and simulated time until `score` reaches `target`."""
    reached = {
        place: [line for run in cell.runs if (line := line_at_target(run, score, target))]
        for place, cell in table.cells.items()
        if cell.is_scored
        if any(score.value_in(run.reported) is not None for run in cell.runs) or cell.diverged
    }
    when, tables = f"until {score.title} first reaches {target * score.scale:.10g}", []
    costs = [ROUND, BYTES, BYTES_UP, CLOCK] if table.compresses_uploads else [ROUND, BYTES, CLOCK]
    for cost in costs if any(reached.values()) else [ROUND]:
        cells: dict[tuple[str, str], Cell] = {}
        for place, lines in reached.items():
            cell = table.cells[place]
            values: Sequence[float] = [v for x in lines if (v := cost.value_in(x)) is not None]
            if len(values) == len(lines):  # an old run may have counted neither bytes nor time
                cell = replace(cell, values=values, metric=cost, chosen="")
                cells[place] = _CellToTarget(**vars(cell))
        if cost is ROUND or any(cell.values for cell in cells.values()):
            tables.append(replace(table, metric=cost, cells=cells, notes=[], when=when))
    return tables
