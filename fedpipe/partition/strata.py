"""`skew_by`: each row's stratum, which is what the partitions treat as its label."""

from collections.abc import Callable, Iterable
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field

from fedpipe.errors import FedpipeError, error_context, unknown_name
from fedpipe.options import Option, normalize_name
from fedpipe.partition.clusters import fit_centres, nearest
from fedpipe.store.data import NUMERIC_TASKS, DataFile, Part
from fedpipe.store.split import SplitFile, Strata

LABEL, _CLUSTERS, _QUANTILES = "label", "clusters", "quantiles"
_DEFAULT_BINS = 10
_COUNT = Option(Annotated[int, Field(ge=2, le=1000)], "", required=True)


def _canonical(skew_by: str) -> str:
    head, colon, count = skew_by.partition(":")
    if colon and (kind := normalize_name(head)) in (_CLUSTERS, _QUANTILES):
        return f"{kind}:{_COUNT.parse('K', count)}"
    return LABEL if normalize_name(skew_by) == LABEL else skew_by


SkewBy = Annotated[
    str,
    AfterValidator(_canonical),
    "label, a column of the dataset's `groups`, quantiles:K or clusters:K",
]


def find_strata(data: DataFile, skew_by: str = LABEL) -> Strata | None:
    """Return the strata of every part, or None where the classes serve, or there are no labels.

    All that is fitted comes from the train part.
    """
    if skew_by == LABEL:
        if data.task in NUMERIC_TASKS:
            return _quantile_bins(data, 0, _DEFAULT_BINS)
        flags = {name: label_flags(data, part) for name, part in data.parts.items()}
        return _rarest_labels(data.classes, flags) if flags["train"].ndim == 2 else None
    if (column := _position(skew_by, data.groups)) is not None:
        name, values = list(data.groups.items())[column]
        return _strata(data, f"column {name!r}", values, lambda part: _groups(part)[:, column])
    kind, colon, count = skew_by.partition(":")
    if colon and kind == _CLUSTERS:
        return _clusters(data, int(count))
    if colon and kind == _QUANTILES:
        if data.task not in NUMERIC_TASKS:
            raise FedpipeError(
                f"`skew_by: {skew_by}` bins a regression's target, and this dataset's task is "
                f"{data.task}. Leave `skew_by` out."
            )
        return _quantile_bins(data, 0, int(count))
    targets = data.classes if data.task in NUMERIC_TASKS else []
    if (target := _position(skew_by, targets)) is not None:
        return _quantile_bins(data, target, _DEFAULT_BINS)
    with error_context("`skew_by` takes only the columns that the dataset lists under `groups`"):
        raise unknown_name("column", skew_by, [LABEL, *data.groups, *targets, f"{_CLUSTERS}:K"])


def strata_of(split: SplitFile, data: DataFile) -> Strata:
    """Return what `split` treated as labels. For data without any, there are no `names`."""
    labels = {name: part.labels for name, part in data.parts.items()}
    return split.strata or find_strata(data) or Strata(LABEL, data.classes, labels)


def _position(wanted: str, names: Iterable[str]) -> int | None:
    """Return where `wanted` is among `names`, in its own spelling or else in another."""
    exact = list(names)
    if wanted in exact:
        return exact.index(wanted)
    loose = [normalize_name(name) for name in exact]
    return loose.index(normalize_name(wanted)) if normalize_name(wanted) in loose else None


def _strata(
    data: DataFile, title: str, names: list[str], of_rows: Callable[[Part], np.ndarray]
) -> Strata:
    return Strata(title, names, {name: of_rows(part) for name, part in data.parts.items()})


def _groups(part: Part) -> np.ndarray:
    assert part.groups is not None
    return part.groups


def _quantile_bins(data: DataFile, target: int, count: int) -> Strata:
    """Return bins of about equally many training rows. Equal values share a bin."""
    values = np.sort(data.parts["train"].labels[:, target])
    # The bounds are values of the data, as interpolation could differ between numpy's versions.
    tops = values[np.maximum(np.arange(1, count) * len(values) // count - 1, 0)]
    # A bound at the largest value would divide nothing, so it moves to the value below.
    below = values[values < values[-1]]
    tops = np.unique(np.minimum(tops, below[-1])) if len(below) else below
    lows = values[np.append(0, values.searchsorted(tops, "right"))]
    names = [
        _short(low) if low == high else f"{_short(low)} to {_short(high)}"
        for low, high in zip(lows, [*tops, values[-1]], strict=True)
    ]
    title = f"quantile bins of {data.classes[target]!r}"
    return _strata(data, title, names, lambda part: tops.searchsorted(part.labels[:, target]))


def _short(value: float) -> str:
    return f"{value:.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"


def label_flags(data: DataFile, part: Part) -> np.ndarray:
    """Return `part.labels`, or for masks which classes but 0 each has: `(rows, classes)`."""
    if data.task != "segmentation":
        return part.labels
    count = len(data.classes)  # ignored pixels come after them
    pixels = [np.bincount(mask.ravel(), minlength=count)[:count] for mask in part.labels]
    return np.array(pixels) * np.arange(count) > 0


def _rarest_labels(names: list[str], flags: dict[str, np.ndarray]) -> Strata:
    """Return each row's label with the fewest training rows. The first such label wins a tie."""
    counts = flags["train"].sum(0, dtype=np.int64)
    # No client could get the test rows of a label that the train part lacks, so it comes last.
    order = np.lexsort((counts, counts == 0))

    def rarest(rows: np.ndarray) -> np.ndarray:
        return np.where(rows.any(1), order[rows[:, order].argmax(1)], len(order))

    return Strata("rarest label", [*names, "(no label)"], {k: rarest(flags[k]) for k in flags})


def _clusters(data: DataFile, count: int) -> Strata:
    def inputs(part: Part) -> np.ndarray:
        if (dense := part.features if part.images is None else part.images) is None:
            raise FedpipeError(
                f"`skew_by: {_CLUSTERS}:{count}` needs features or images, and this dataset holds "
                "tokens. Give the dataset an `encoder`."
            )
        return dense

    centres = fit_centres(inputs(data.parts["train"]), count)
    names = [f"cluster {number}" for number in range(count)]
    return _strata(data, "k-means cluster", names, lambda part: nearest(inputs(part), centres))
