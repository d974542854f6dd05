"""Which figures a dataset's part of the report gets, and rendering them as PNG and PDF."""

import base64
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from matplotlib import rc_context
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from fedpipe.report import curves
from fedpipe.report.fonts import fonts_for
from fedpipe.report.metrics import BYTES, BYTES_UP, CLOCK, EPSILON, Metric
from fedpipe.report.pictures import split_figure
from fedpipe.report.runs import Run
from fedpipe.report.sensitivity import sensitivity, swept_keys
from fedpipe.report.table import Table
from fedpipe.store.run import CLIENT_SCORES, RunFolder
from fedpipe.store.split import SplitFile

_DPI = 140
_MAX_SPLITS = 12
_SPLITS_ACROSS = 3
_COSTS = {"bytes": BYTES, "upload": BYTES_UP, "clock": CLOCK, "epsilon": EPSILON}


@dataclass(frozen=True)
class Picture:
    caption: str
    path: str
    pdf: bytes
    png: str  # in base 64
    width: int  # of the PNG, in pixels


def result_pictures(
    table: Table, others: Sequence[Table], results: Path, stem: str
) -> list[Picture]:
    """Return the figures of a table, and of the `others` of its runs. Names start with `stem`."""
    if not any(cell.values for cell in table.cells.values()):
        return []
    return [_picture(stem, *figure) for figure in _result_figures(table, others, results)]


def _result_figures(
    table: Table, others: Sequence[Table], results: Path
) -> Iterator[tuple[str, Figure, str]]:
    """Yield each figure between its name and its caption."""
    shown = _truncation_note(len(table.columns), curves.MAX_PANELS, "splits")
    shown += _truncation_note(len(table.rows), curves.MAX_LINES, "rows")
    caption = "Learning curves: the mean over seeds, with a band of one standard deviation."
    yield "curves", curves.learning_curves(table), caption + shown
    for name, cost in _COSTS.items():
        if _tells_rows_apart(table, cost) and (cost is not BYTES_UP or table.compresses_uploads):
            caption = f"The same against the {cost.title}, as a mean over seeds."
            yield name, curves.learning_curves(table, cost), caption + shown

    for number, other in enumerate(others, 2):
        is_plain = re.fullmatch(r"[a-z0-9_]{1,40}", name := other.metric.name)
        caption = f"Learning curves of the {other.metric.title}."
        yield (
            f"curves.{name if is_plain else number}",
            curves.learning_curves(other),
            caption + shown,
        )
    if keys := swept_keys(table):
        caption = "The validation score against each tuned key, at the best values of the others."
        yield "sensitivity", sensitivity(table, keys), caption + shown

    runs = table.runs
    if len(table.columns) > 1 and runs[0].split["skew"].get("hellinger") is not None:
        caption = "The result against the label skew that each split achieved."
        yield "skew", curves.against_skew(table), caption
    if len({cell.skew("rotation_gap") for cell in table.cells.values()}) > 1:
        caption = "The result against how far the clients' images are turned apart."
        yield "rotation", curves.against_skew(table, "rotation_gap"), caption

    metric = runs[0].metrics[0].personal() if table.is_personal else runs[0].metrics[0]
    if any((results / run.entry["path"] / CLIENT_SCORES).is_file() for run in runs):
        figure = curves.client_spread(table, metric, lambda run: _scores(run, results, metric))
        caption = "Each client's score after the last round, with all seeds pooled."
        yield "clients", figure, caption + shown


def _tells_rows_apart(table: Table, cost: Metric) -> bool:
    """Return whether curves against `cost` show more than those against rounds."""
    for column in table.columns:
        cells = (c for (_, at), c in table.cells.items() if at == column and c.values)
        runs = (next(run for run in cell.runs if run.reported) for cell in cells)
        lasts = [run.lines[-1] for run in runs if not run.is_reference]
        rates = [v / line["round"] for line in lasts if (v := cost.value_in(line)) is not None]
        # ε is not proportional to the rounds, so it shows more even for one row.
        if rates and (cost is EPSILON or not np.allclose(rates, rates[0], rtol=0.01, atol=0)):
            return True
    return False


def _scores(run: Run, results: Path, metric: Metric) -> list[float]:
    """Return the last score of each honest client that has test rows and took part."""
    rows = RunFolder(results / run.entry["path"]).client_scores()
    scores = (row[metric.name] for row in rows if not (row["unseen"] or row["attacker"]))
    return [score for score in scores if score is not None]


def split_pictures(dataset: str, paths: Sequence[Path]) -> list[Picture]:
    """`paths` has a split for each setting."""
    caption = "Labels and sizes of the clients, at each setting's first seed."
    caption += _truncation_note(len(paths), _MAX_SPLITS, "settings")
    shown, pictures = curves.evenly_spaced(list(paths), _MAX_SPLITS), []
    for number, start in enumerate(range(0, len(shown), _SPLITS_ACROSS), 1):
        figure = split_figure(list(map(SplitFile, shown[start : start + _SPLITS_ACROSS])))
        pictures.append(_picture(dataset, f"splits-{number}", figure, caption))
    return pictures


def _picture(stem: str, name: str, figure: Figure, caption: str) -> Picture:
    with fonts_for(figure):
        # Laid out once. With an engine, `savefig` would draw each format twice.
        FigureCanvasAgg(figure)
        figure.set_dpi(_DPI)  # so that the PNG finds its texts measured
        if engine := figure.get_layout_engine():
            engine.execute(figure)
        figure.set_layout_engine(None)
        pdf = _render(figure, "pdf")
        png = base64.b64encode(_render(figure, "png")).decode()
    return Picture(
        caption, f"figures/{stem}.{name}.pdf", pdf, png, int(figure.get_figwidth() * _DPI)
    )


def _truncation_note(count: int, limit: int, things: str) -> str:
    return f" Shown are {limit} of the {count:,} {things}." if count > limit else ""


def _render(figure: Figure, kind: Literal["pdf", "png"]) -> bytes:
    image = io.BytesIO()
    # TrueType, as many publishers refuse Type 3 fonts; no date, so equal results are equal files.
    with rc_context({"pdf.fonttype": 42}):
        undated = {"CreationDate": None} if kind == "pdf" else None
        figure.savefig(image, format=kind, dpi=_DPI, metadata=undated)
    return image.getvalue()
