"""Plots of splits: a column for each, with a heat map and bars of labels, and client sizes."""

import json
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Colormap, ListedColormap, Normalize, PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from fedpipe.errors import FedpipeError, unknown_name
from fedpipe.partition.arrays import most_common_labels
from fedpipe.partition.settings import OPTIONS
from fedpipe.partition.strata import LABEL, strata_of
from fedpipe.report.fonts import fonts_for
from fedpipe.store.atomic import atomic_path
from fedpipe.store.split import SplitFile

MAX_SPLITS = 12

# Up to this many clients or labels, each has a tick of its own.
_MAX_TICKS = 20
# The most clients or labels to draw: a column of the figure is not many more pixels wide.
_MAX_DRAWN = 150
# A plot's title names these keys even at their defaults.
_ALWAYS_SHOWN = "heterogeneity", "labels_per_client", "shards_per_client"


@dataclass(frozen=True)
class _PlotData:
    """The numbers that are plotted for one split."""

    shares: np.ndarray  # shape `(drawn labels, drawn clients)`; each column adds up to 1
    classes: list[str]
    sizes: np.ndarray  # shape `(clients,)`, including the clients that are not drawn
    title: str = LABEL  # what the `classes` are


def plot_splits(paths: Sequence[str | Path], out: str | Path) -> None:
    """Draw the splits side by side, in the format that the suffix of `out` names."""
    out = Path(out)
    kind = out.suffix[1:].lower() or "png"
    if kind not in (kinds := FigureCanvasBase.get_supported_filetypes()):
        raise unknown_name("picture format", kind, kinds)
    for path in map(Path, paths):
        if path.is_dir() or path.name == "data.h5":
            raise FedpipeError(f"{path} has no clients to draw. Name files in its `splits` folder.")
    figure = split_figure([SplitFile(path) for path in paths])
    with atomic_path(out) as temporary, fonts_for(figure):
        figure.savefig(temporary, format=kind)


def split_figure(splits: Sequence[SplitFile]) -> Figure:
    """Return the figure of `splits`. It bypasses pyplot, so it needs no display and no closing."""
    if not 1 <= len(splits) <= MAX_SPLITS:
        raise FedpipeError(f"a picture holds 1 to {MAX_SPLITS} splits, not {len(splits):,}.")
    plots = [_plot_data(split) for split in splits]
    labelled = any(plot.classes for plot in plots)
    widest = max(split.rotation.degrees if split.rotation else 0 for split in splits)
    rotated = widest > 0
    heights = [*([4, 4] if labelled else []), *[2.4] * (1 + rotated)]
    size = 1.8 + 3.9 * len(plots), (8 if labelled else 3) + 1.8 * rotated
    figure = Figure(size, dpi=110, layout="constrained")
    grid = figure.subplots(len(heights), len(plots), squeeze=False, height_ratios=heights)
    for column, (split, plot) in enumerate(zip(splits, plots, strict=True)):
        grid[0, column].set_title(_title(split), fontsize=10, parse_math=False)
        # Adjacent splits with the same classes share one label axis and one colorbar.
        is_first = column == 0 or plots[column - 1].classes != plot.classes
        is_last = column == len(plots) - 1 or plots[column + 1].classes != plot.classes
        if plot.classes:
            max_share = max(other.shares.max() for other in plots if other.classes == plot.classes)
            _draw_heat_map(grid[0, column], plot, max_share, is_first, is_last)
            _draw_bars(grid[1, column], plot, is_first, is_last)
        else:
            for axes in grid[: -1 - rotated, column]:
                axes.set_axis_off()
        if rotated:
            _draw_angles(grid[-2, column], split, widest, is_first)
        _draw_sizes(grid[-1, column], plot.sizes, is_first)
    return figure


def _plot_data(split: SplitFile) -> _PlotData:
    data, clients = split.open_data(), split.train
    strata = strata_of(split, data)
    labels, classes = np.asarray(strata.rows["train"], np.int64), strata.names
    if not classes:
        return _PlotData(np.empty((0, 0)), classes, clients.sizes)
    if len(clients) > _MAX_TICKS:
        # Clients are sampled, since averaging them would make skewed clients look mixed.
        order = np.argsort(
            most_common_labels(clients.owners, labels[clients.values], len(clients)), kind="stable"
        )
        drawn = min(len(clients), _MAX_DRAWN)
        clients = clients.take(order[(2 * np.arange(drawn) + 1) * len(clients) // (2 * drawn)])
    bands = min(len(classes), _MAX_DRAWN)
    keys = labels[clients.values] * bands // len(classes) * len(clients) + clients.owners
    counts = np.bincount(keys, minlength=bands * len(clients)).reshape(bands, len(clients))
    return _PlotData(
        counts / np.maximum(clients.sizes, 1), classes, split.train.sizes, strata.title
    )


def _title(split: SplitFile) -> str:
    params = {**split.params, **split.info.get("found", {})}
    chosen = [
        f"{key}={value if isinstance(value, str) else json.dumps(value)}"
        for key, option in OPTIONS.items()
        if key not in ("partition", "clients")
        and (value := params.get(key)) is not None
        and (value != option.default or key in _ALWAYS_SHOWN)
    ]
    head = f"{params.get('dataset')}: {params.get('partition')}, {len(split.train):,} clients"
    lines = [textwrap.fill(text, 46, max_lines=2) for text in (head, ", ".join(chosen))]
    if "hellinger" in (skew := split.info.get("skew", {})):
        lines.append(f"Hellinger {skew['hellinger']:.2f} (IID {skew['iid_hellinger']:.2f})")
    return "\n".join(filter(None, lines))


def _draw_heat_map(
    axes: Axes, plot: _PlotData, max_share: float, is_first: bool, is_last: bool
) -> None:
    image = axes.imshow(
        plot.shares,
        cmap="Blues",
        norm=PowerNorm(0.5, 0, max_share),  # stretched, so that a hundredth still shows
        aspect="auto",
        interpolation="nearest",
        extent=(-0.5, plot.shares.shape[1] - 0.5, len(plot.classes) - 0.5, -0.5),
    )
    _client_axis(axes, plot)
    _label_axis(axes, plot.classes if is_first else [])
    if is_last:
        colorbar = _colorbar(axes, image)
        colorbar.set_yticks(
            [tick for tick in (0, 0.01, 0.05, 0.1, 0.25, 0.5, 1) if tick <= max_share]
        )
        colorbar.yaxis.set_major_formatter(PercentFormatter(1, 0))
        colorbar.set_ylabel("share of the client's rows")


def _draw_bars(axes: Axes, plot: _PlotData, is_first: bool, is_last: bool) -> None:
    bands, drawn = plot.shares.shape
    palette, edges = _palette(bands), np.arange(drawn + 1) - 0.5
    steps = np.pad(plot.shares, ((0, 0), (0, 1)))
    axes.stackplot(edges, steps, step="post", colors=palette(np.arange(bands)), linewidth=0)
    if drawn <= _MAX_TICKS:
        axes.vlines(edges, 0, 1, "white", linewidth=30 / max(drawn, 8))
    axes.set(xlim=(edges[0], edges[-1]), ylim=(1, 0), yticks=[])
    _client_axis(axes, plot)
    if is_first:
        axes.set_ylabel(
            textwrap.fill(
                f"{plot.title} mix" if plot.title == LABEL else plot.title, 30, max_lines=2
            ),
            parse_math=False,
        )
    if is_last:
        colorbar = _colorbar(
            axes, ScalarMappable(Normalize(-0.5, len(plot.classes) - 0.5), palette)
        )
        colorbar.invert_yaxis()
        _label_axis(colorbar, plot.classes)


def _draw_angles(axes: Axes, split: SplitFile, widest: float, is_first: bool) -> None:
    count = len(split.train)
    angles = split.rotation.angles(count) if split.rotation else np.zeros(count)
    drawn = np.unique(np.linspace(0, count - 1, _MAX_DRAWN).astype(int))
    axes.plot(drawn, angles[drawn], "o" if count <= _MAX_TICKS else "-", color="slategray")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=(1, 2, 5, 10)))
    axes.set(xlim=(-0.5, count - 0.5), ylim=(-0.08 * widest, 1.08 * widest), xlabel="client")
    if is_first:
        axes.set_ylabel("rotation (°)")


def _draw_sizes(axes: Axes, sizes: np.ndarray, is_first: bool) -> None:
    ranked = np.sort(sizes)[::-1]
    ranks = np.unique(np.linspace(0, len(ranked) - 1, 1000).astype(int))
    edges, heights = np.append(ranks, len(ranked)), np.append(ranked[ranks], ranked[-1])
    axes.fill_between(edges, heights, step="post", color="slategray")
    if ranked[0] > 50 * np.median(ranked):
        axes.set(yscale="log", ylim=(0.5, None))
    else:
        axes.set_ylim(0, None)
        axes.yaxis.set_major_locator(MaxNLocator(4, integer=True, steps=(1, 2, 5, 10)))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=(1, 2, 5, 10)))
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.set_xlim(0, len(ranked))
    span = " to ".join(f"{size:,}" for size in dict.fromkeys(ranked[[-1, 0]]))
    axes.set_xlabel(f"clients by size: {span} rows")
    if is_first:
        axes.set_ylabel("training rows")


def _client_axis(axes: Axes, plot: _PlotData) -> None:
    clients, drawn = len(plot.sizes), plot.shares.shape[1]
    if clients <= _MAX_TICKS:
        axes.set_xticks(range(clients))
        axes.tick_params("x", labelsize=8)
        axes.set_xlabel("client")
    else:
        which = f"{drawn} of {clients:,}" if drawn < clients else clients
        axes.set_xticks([])
        axes.set_xlabel(f"{which} clients, by commonest label")


def _label_axis(axes: Axes, classes: list[str]) -> None:
    ticks = range(0, len(classes), 1 if len(classes) <= _MAX_TICKS else -(-len(classes) // 10))
    names = [" ".join(classes[tick].split()) for tick in ticks]
    short = [name if len(name) <= 18 else f"{name[:17]}…" for name in names]
    axes.set_yticks(ticks, short, fontsize=8, parse_math=False)


def _colorbar(axes: Axes, colors: ScalarMappable) -> Axes:
    beside = axes.inset_axes((1.03, 0, 0.045, 1))
    axes.figure.colorbar(colors, cax=beside)
    beside.tick_params(labelsize=8)
    return beside


def _palette(bands: int) -> Colormap:
    if bands > _MAX_TICKS:
        return colormaps["turbo"].resampled(bands)
    return ListedColormap(colormaps["tab10" if bands <= 10 else "tab20"](np.arange(bands)))
