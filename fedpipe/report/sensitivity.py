"""The plot of the validation score against each tuned key."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedpipe.report.cell import Cell
from fedpipe.report.conditions import sort_key, varying_keys
from fedpipe.report.curves import MAX_PANELS, Panel, Style, draw_panels, evenly_spaced
from fedpipe.report.table import Table
from fedpipe.report.tuning import is_number

_FINAL: Style = {"marker": "o"}
_EARLY: Style = {"marker": "o", "markerfacecolor": "white", "markersize": 4, "linewidth": 0.7}


def swept_keys(table: Table) -> list[str]:
    cells = _tuned(table).cells.values()
    return sorted({key for cell in cells for key in varying_keys(t.params for t in cell.trials)})


def sensitivity(table: Table, keys: Sequence[str]) -> Figure:
    """Plot a panel for each key and split, with a line for each row that was tuned."""
    table, keys = _tuned(table), keys[:MAX_PANELS]
    trials = [trial for cell in table.cells.values() for trial in cell.trials]
    columns = list(dict.fromkeys(column for _, column in table.cells))
    panels = []
    for key in keys:
        values = [trial.params[key] for trial in trials if key in trial.params]
        ordered = sorted(values, key=lambda value: sort_key({key: value}))
        draw = partial(_draw, key, list({repr(value): value for value in ordered}.values()))
        panels += [Panel(one, draw, key) for one in evenly_spaced(columns, MAX_PANELS // len(keys))]
    marks = {"at the end, over seeds": _FINAL, "at the search's first pause": _EARLY}
    grey = {name: style | {"color": "grey", "linestyle": ""} for name, style in marks.items()}
    has_early = any(trial.early is not None for trial in trials)
    metric = min((c.tuned_on for c in table.cells.values() if c.tuned_on), key=lambda m: m.name)
    title = metric.tuned_title + " (%)" * (metric.scale == 100)
    return draw_panels(table, panels, title, grey if has_early else None)


def _tuned(table: Table) -> Table:
    """Return the cells that were tuned on the most usual metric, as one axis can show only one."""
    cells = {place: cell for place, cell in table.cells.items() if cell.tuned_on and cell.values}
    # A row that is not personalised has the same score under both names.
    kinds = {
        p: c.tuned_on.name.replace("personal_", "test_") for p, c in cells.items() if c.tuned_on
    }
    usual = [name for name, _ in Counter(kinds.values()).most_common(1)]
    cells = {place: cell for place, cell in cells.items() if kinds[place] in usual}
    rows = [row for row in table.rows if any(row == one for one, _ in cells)]
    return replace(table, cells=cells, rows=rows)


def _draw(key: str, values: Sequence[Any], panel: Axes, cell: Cell, style: Style) -> None:
    """`values` are all that the key has in the table, in order."""
    if key not in varying_keys(trial.params for trial in cell.trials) or not cell.tuned_on:
        return
    if all(map(is_number, values)):
        panel.set_xscale("log" if values[-1] >= 10 * values[0] > 0 else "linear")
        places = list(values)
    else:
        places = list(range(len(values)))
        panel.set_xticks(places, [str(value) for value in values], parse_math=False)
    best = max if cell.tuned_on.sign > 0 else min
    for when, mark in (("early", _EARLY), ("final", _FINAL)):
        points = []
        for place, value in zip(places, values, strict=True):
            scores = [getattr(t, when) for t in cell.trials if t.params.get(key) == value]
            if scores := [score for score in scores if score is not None]:
                points.append((place, best(scores)))
        if points:
            panel.plot(*zip(*points, strict=True), **style | mark)
