"""Pictures of splits: a column each, with a heat map, label mixes as bars, and client sizes."""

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
from fedpipe.store.atomic import atomic_path
from fedpipe.store.split import SplitFile

MAX_SPLITS = 12

# Up to this many clients or labels, each has a tick of its own.
_NAMED = 20
# A column of the figure has few more pixels than this.
_DRAWN = 150
_ALWAYS_SHOWN = "heterogeneity", "labels_per_client", "shards_per_client"


@dataclass(frozen=True)
class _View:
    """What is drawn of one split."""

    shares: np.ndarray  # labels × drawn clients; a column adds up to 1
    classes: list[str]
    sizes: np.ndarray  # of all clients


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
    with atomic_path(out) as temporary:
        figure.savefig(temporary, format=kind)


def split_figure(splits: Sequence[SplitFile]) -> Figure:
    """A figure that pyplot knows nothing of, so that it needs no display and no closing."""
    if not 1 <= len(splits) <= MAX_SPLITS:
        raise FedpipeError(f"a picture holds 1 to {MAX_SPLITS} splits, not {len(splits):,}.")
    views = [_view(split) for split in splits]
    labelled = any(view.classes for view in views)
    heights = (4, 4, 2.4) if labelled else (1,)
    figure = Figure((1.8 + 3.9 * len(views), 8 if labelled else 3), dpi=110, layout="constrained")
    grid = figure.subplots(len(heights), len(views), squeeze=False, height_ratios=heights)
    for at, (split, view) in enumerate(zip(splits, views, strict=True)):
        grid[0, at].set_title(_title(split), fontsize=10, parse_math=False)
        # Neighbours with the same classes share the names on the left and the keys on the right.
        opens = at == 0 or views[at - 1].classes != view.classes
        closes = at == len(views) - 1 or views[at + 1].classes != view.classes
        if view.classes:
            darkest = max(other.shares.max() for other in views if other.classes == view.classes)
            _heat_map(grid[0, at], view, darkest, opens, closes)
            _bars(grid[1, at], view, opens, closes)
        else:
            for axes in grid[:-1, at]:
                axes.set_axis_off()
        _sizes(grid[-1, at], view.sizes, opens)
    return figure


def _view(split: SplitFile) -> _View:
    data, held = split.open_data(), split.train
    labels, classes = data.parts["train"].labels, data.classes
    if not classes:
        return _View(np.empty((0, 0)), classes, held.sizes)
    if len(held) > _NAMED:
        # A sample, since averaging neighbours would blur skewed clients into mixed ones.
        order = np.argsort(
            most_common_labels(held.owners, labels[held.values], len(held)), kind="stable"
        )
        drawn = min(len(held), _DRAWN)
        held = held.take(order[(2 * np.arange(drawn) + 1) * len(held) // (2 * drawn)])
    bands = min(len(classes), _DRAWN)
    keys = labels[held.values] * bands // len(classes) * len(held) + held.owners
    counts = np.bincount(keys, minlength=bands * len(held)).reshape(bands, len(held))
    return _View(counts / np.maximum(held.sizes, 1), classes, split.train.sizes)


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


def _heat_map(axes: Axes, view: _View, darkest: float, opens: bool, closes: bool) -> None:
    image = axes.imshow(
        view.shares,
        cmap="Blues",
        norm=PowerNorm(0.5, 0, darkest),  # stretched, so that a hundredth still shows
        aspect="auto",
        interpolation="nearest",
        extent=(-0.5, view.shares.shape[1] - 0.5, len(view.classes) - 0.5, -0.5),
    )
    _client_axis(axes, view)
    _label_axis(axes, view.classes if opens else [])
    if closes:
        key = _key(axes, image)
        key.set_yticks([at for at in (0, 0.01, 0.05, 0.1, 0.25, 0.5, 1) if at <= darkest])
        key.yaxis.set_major_formatter(PercentFormatter(1, 0))
        key.set_ylabel("share of the client's rows")


def _bars(axes: Axes, view: _View, opens: bool, closes: bool) -> None:
    bands, drawn = view.shares.shape
    palette, edges = _palette(bands), np.arange(drawn + 1) - 0.5
    steps = np.pad(view.shares, ((0, 0), (0, 1)))
    axes.stackplot(edges, steps, step="post", colors=palette(np.arange(bands)), linewidth=0)
    if drawn <= _NAMED:
        axes.vlines(edges, 0, 1, "white", linewidth=30 / max(drawn, 8))
    axes.set(xlim=(edges[0], edges[-1]), ylim=(1, 0), yticks=[])
    _client_axis(axes, view)
    if opens:
        axes.set_ylabel("label mix")
    if closes:
        key = _key(axes, ScalarMappable(Normalize(-0.5, len(view.classes) - 0.5), palette))
        key.invert_yaxis()
        _label_axis(key, view.classes)


def _sizes(axes: Axes, sizes: np.ndarray, opens: bool) -> None:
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
    if opens:
        axes.set_ylabel("training rows")


def _client_axis(axes: Axes, view: _View) -> None:
    clients, drawn = len(view.sizes), view.shares.shape[1]
    if clients <= _NAMED:
        axes.set_xticks(range(clients))
        axes.tick_params("x", labelsize=8)
        axes.set_xlabel("client")
    else:
        which = f"{drawn} of {clients:,}" if drawn < clients else clients
        axes.set_xticks([])
        axes.set_xlabel(f"{which} clients, by commonest label")


def _label_axis(axes: Axes, classes: list[str]) -> None:
    ticks = range(0, len(classes), 1 if len(classes) <= _NAMED else -(-len(classes) // 10))
    names = [" ".join(classes[tick].split()) for tick in ticks]
    short = [name if len(name) <= 18 else f"{name[:17]}…" for name in names]
    axes.set_yticks(ticks, short, fontsize=8, parse_math=False)


def _key(axes: Axes, colors: ScalarMappable) -> Axes:
    beside = axes.inset_axes((1.03, 0, 0.045, 1))
    axes.figure.colorbar(colors, cax=beside)
    beside.tick_params(labelsize=8)
    return beside


def _palette(bands: int) -> Colormap:
    if bands > _NAMED:
        return colormaps["turbo"].resampled(bands)
    return ListedColormap(colormaps["tab10" if bands <= 10 else "tab20"](np.arange(bands)))
