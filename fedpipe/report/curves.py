"""Plots of a table's runs: learning curves, the result against skew, and the clients' scores."""

import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from fedpipe.report.cell import Cell
from fedpipe.report.metrics import ROUND, Metric
from fedpipe.report.runs import Run
from fedpipe.report.table import Table

MAX_PANELS = 12
MAX_LINES = 30
_REFERENCE = "reference"
_QUANTILES = 201
_DASHES = "-", "--", ":"
_MEASURES = {
    "hellinger": "mean Hellinger distance of clients from the whole",
    "rotation_gap": "mean angle between two clients' images, in degrees",
}

Style = dict[str, Any]
Draw = Callable[[Axes, Cell, Style], None]


class Panel(NamedTuple):
    column: str
    draw: Draw  # each of the column's cells
    x: str


def learning_curves(table: Table, cost: Metric = ROUND) -> Figure:
    """Plot a panel for each split, with each table row's mean ± one deviation against `cost`."""

    def draw(panel: Axes, cell: Cell, style: Style) -> None:
        if cell.runs[0].is_reference and cost is not ROUND:  # it spends nothing
            panel.axhline(cell.mean, **style, gid=_REFERENCE)
            return
        costs, values = curve(cell, table.metric, cost)
        mean = values.mean(axis=0)
        panel.plot(costs, mean, marker="o" if len(costs) == 1 else None, **style)
        if len(values) > 1:
            band = values.std(axis=0, ddof=1)
            shade = {"color": style["color"], "alpha": 0.2, "linewidth": 0}
            panel.fill_between(costs, mean - band, mean + band, **shade)

    figure = _by_column(table, draw, "round" if cost is ROUND else cost.title, table.metric.title)
    for panel in figure.axes:
        panel.xaxis.set_major_locator(MaxNLocator(6, integer=cost is ROUND, steps=[1, 2, 5, 10]))
        lines = (line for line in panel.lines if line.get_gid() != _REFERENCE)
        ends = [end for line in lines for end in np.asarray(line.get_xdata())[-1:]]
        if cost is not ROUND and ends and max(ends) > 10 * min(ends) > 0:
            panel.set_xscale("log")  # or the cheapest run would be a line along the axis
    return figure


def client_spread(table: Table, metric: Metric, scores: Callable[[Run], list[float]]) -> Figure:
    """Plot each row's clients from the worst to the best, pooled over seeds."""

    def draw(panel: Axes, cell: Cell, style: Style) -> None:
        pooled = [score for run in cell.runs if run.reported for score in scores(run)]
        if pooled:
            shares = np.linspace(0, 1, _QUANTILES)
            values = np.quantile(pooled, shares, method="inverted_cdf") * metric.scale
            panel.plot(100 * shares, values[:: metric.sign], **style)

    return _by_column(table, draw, "clients from worst to best (%)", metric.title)


def _by_column(table: Table, draw: Draw, x: str, y: str) -> Figure:
    columns = evenly_spaced(table.columns, MAX_PANELS)
    return draw_panels(table, [Panel(column, draw, x) for column in columns], y)


def draw_panels(
    table: Table, wanted: Sequence[Panel], y: str, marks: Mapping[str, Style] | None = None
) -> Figure:
    """Return a figure of panels that share their y axis. `marks` are added to its legend."""
    ncols, styles = min(3, len(wanted)), _styles(table)
    nrows = math.ceil(len(wanted) / ncols)
    figure = Figure(figsize=(3.2 * max(ncols, 1.5) + 0.4, 2.7 * nrows + 0.5), layout="constrained")
    panels = figure.subplots(nrows, ncols, sharey=True, squeeze=False).ravel()
    for panel, (column, draw, x) in zip(panels, wanted, strict=False):
        for row, style in styles.items():
            if (cell := table.cells.get((row, column))) and cell.values:
                draw(panel, cell, style)
        if len(table.columns) > 1:
            panel.set_title(textwrap.fill(column, 40), fontsize=10, parse_math=False)
        _style_axes(panel, x, y if panel in panels[::ncols] else "")
    for panel in panels[len(wanted) :]:
        panel.remove()
    _add_legend(figure, {**styles, **(marks or {})})
    return figure


def against_skew(table: Table, measure: str = "hellinger") -> Figure:
    """Plot each table row's result against a measure of the splits' skew."""
    figure = Figure(figsize=(5.2, 3.4), layout="constrained")
    panel = figure.subplots()
    for row, style in _styles(table).items():
        cells = [cell for (r, _), cell in table.cells.items() if r == row and cell.values]
        points = sorted((cell.skew(measure), cell.mean, cell.std) for cell in cells)
        if points:
            skews, means, deviations = zip(*points, strict=True)
            panel.errorbar(skews, means, deviations, marker="o", capsize=3, **style)
    panel.set_xlim(left=0)
    _style_axes(panel, _MEASURES[measure], table.metric.title)
    _add_legend(figure, _styles(table))
    return figure


def evenly_spaced(items: list[Any], limit: int) -> list[Any]:
    """Return at most `limit` evenly spaced items, including the first and the last."""
    return [items[i] for i in np.unique(np.linspace(0, len(items) - 1, limit).round().astype(int))]


def curve(cell: Cell, metric: Metric, cost: Metric) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean cost `(rounds,)` and the values `(seeds, rounds)` of the finished seeds.

    Only the rounds count in which all of them have both.
    """
    seeds = [
        {
            line["round"]: point
            for line in run.lines
            if None not in (point := (cost.value_in(line), metric.value_in(line)))
        }
        for run in cell.runs
        if run.reported
    ]
    rounds = sorted(set.intersection(*map(set, seeds)))
    points = np.array([[seed[r] for r in rounds] for seed in seeds]).reshape(
        len(seeds), len(rounds), 2
    )
    return points[..., 0].mean(0), points[..., 1]


def _styles(table: Table) -> dict[str, Style]:
    shown = evenly_spaced(table.rows, MAX_LINES)
    order = list(table.all_rows) if 0 < len(table.all_rows) <= MAX_LINES else shown
    # Neighbours differ in their dashes too, so that they show in grey, and where they coincide.
    styles: dict[str, Style] = {
        row: {"color": colormaps["tab10"](i % 10), "linestyle": _DASHES[(i % 10 + i // 10) % 3]}
        for row, i in ((row, order.index(row)) for row in shown)
    }
    references = {row: 0 for (row, _), cell in table.cells.items() if cell.runs[0].is_reference}
    for number, row in enumerate(row for row in references if row in styles):
        styles[row] = {"color": "black", "linestyle": (0, (6, *(2, 1) * (number + 1), 2))}
    return styles


def _style_axes(panel: Axes, x: str, y: str) -> None:
    panel.set_xlabel(x, parse_math=False)
    panel.set_ylabel(y, parse_math=False)
    panel.grid(alpha=0.25)
    panel.spines[["top", "right"]].set_visible(False)


def _add_legend(figure: Figure, styles: Mapping[str, Style]) -> None:
    labels = [textwrap.fill(row, 70) for row in styles]
    ncols = max(1, int(figure.get_figwidth() // (0.7 + 0.075 * min(70, max(map(len, labels))))))
    figure.set_figheight(figure.get_figheight() + 0.22 * math.ceil(len(labels) / ncols))
    handles = [Line2D([], [], **style) for style in styles.values()]
    legend = figure.legend(handles, labels, loc="outside lower center", ncols=ncols, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
