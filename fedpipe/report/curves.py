"""Plots of a table's runs: learning curves, and the final result against measured skew."""

import math
import textwrap
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from fedpipe.report.metrics import Metric
from fedpipe.report.table import Cell, Table

MAX_PANELS = 12
MAX_LINES = 30
_MEASURES = {
    "hellinger": "mean Hellinger distance of clients from the whole",
    "rotation_gap": "mean angle between two clients' images, in degrees",
}


def learning_curves(table: Table) -> Figure:
    """Plot a panel for each split, with each table row's mean ± one standard deviation by round."""
    columns = evenly_spaced(table.columns, MAX_PANELS)
    ncols = min(3, len(columns))
    nrows = math.ceil(len(columns) / ncols)
    figure = Figure(figsize=(3.2 * max(ncols, 1.5) + 0.4, 2.7 * nrows + 0.5), layout="constrained")
    panels = figure.subplots(nrows, ncols, sharey=True, squeeze=False).ravel()
    for panel, column in zip(panels, columns, strict=False):
        for row, style in _styles(table).items():
            if (cell := table.cells.get((row, column))) and cell.values:
                rounds, values = _curves(cell, table.metric)
                mean = values.mean(axis=0)
                panel.plot(rounds, mean, marker="o" if len(rounds) == 1 else None, **style)
                if len(values) > 1:
                    band = values.std(axis=0, ddof=1)
                    shade = {"color": style["color"], "alpha": 0.2, "linewidth": 0}
                    panel.fill_between(rounds, mean - band, mean + band, **shade)
        panel.set_title(textwrap.fill(column, 40), fontsize=10, parse_math=False)
        panel.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        _style_axes(panel, "round", table.metric.title if panel in panels[::ncols] else "")
    for panel in panels[len(columns) :]:
        panel.remove()
    _add_legend(figure, table)
    return figure


def against_skew(table: Table, measure: str = "hellinger") -> Figure:
    """Plot each table row's final result against a measure of the splits' skew."""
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
    _add_legend(figure, table)
    return figure


def evenly_spaced(items: list[Any], limit: int) -> list[Any]:
    """Return at most `limit` evenly spaced items, including the first and the last."""
    return [items[i] for i in np.unique(np.linspace(0, len(items) - 1, limit).round().astype(int))]


def _curves(cell: Cell, metric: Metric) -> tuple[list[int], np.ndarray]:
    """Return the rounds that all finished seeds evaluated, and values, shape `(seeds, rounds)`."""
    seeds = [
        {
            line["round"]: value
            for line in run.rounds
            if (value := metric.value_in(line)) is not None
        }
        for run in cell.runs
        if run.final
    ]
    rounds = sorted(set.intersection(*map(set, seeds)))
    return rounds, np.array([[seed[r] for r in rounds] for seed in seeds])


def _styles(table: Table) -> dict[str, dict[str, Any]]:
    return {
        row: {"color": colormaps["tab10"](i % 10), "linestyle": ("-", "--", ":")[i // 10]}
        for i, row in enumerate(evenly_spaced(table.rows, MAX_LINES))
    }


def _style_axes(panel: Axes, x: str, y: str) -> None:
    panel.set(xlabel=x, ylabel=y)
    panel.grid(alpha=0.25)
    panel.spines[["top", "right"]].set_visible(False)


def _add_legend(figure: Figure, table: Table) -> None:
    styles = _styles(table)
    labels = [textwrap.fill(row, 70) for row in styles]
    ncols = max(1, int(figure.get_figwidth() // (0.7 + 0.075 * min(70, max(map(len, labels))))))
    figure.set_figheight(figure.get_figheight() + 0.22 * math.ceil(len(labels) / ncols))
    handles = [Line2D([], [], **style) for style in styles.values()]
    legend = figure.legend(handles, labels, loc="outside lower center", ncols=ncols, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
