"""Finds blank inputs, and features that give the row or its label away."""

import logging
from collections.abc import Sequence

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.sources.assemble import Assembled
from fedpipe.sources.encoding import Column, Encoding, spans_of
from fedpipe.sources.ids import counts_up

log = logging.getLogger(__name__)

_SAMPLE_ROWS = 500
_ENOUGH_ROWS = 20
_ENOUGH_TO_PREDICT = 200  # in a smaller table, a feature may fit the labels by chance


def check_inputs(data: Assembled, columns: Sequence[Column] | None) -> bool:
    """Return whether the inputs differ from row to row."""
    train, problem = data.parts["train"], None
    sample = slice(None, None, -(-len(train) // _SAMPLE_ROWS))
    if train.images is not None and train.images[0, 0].size > 1:
        pixels = train.images[sample]
        if (share := (pixels.min((2, 3)) == pixels.max((2, 3))).all(1).mean()) > 0.5:
            problem = (
                f"{share:.0%} of the images are blank: each has one colour. Transparent pixels are "
                "read as white, so save white strokes on an opaque background."
            )
    elif train.features is not None and len(train) >= _ENOUGH_ROWS:
        if (train.features[sample] == train.features[0]).all():
            problem = "The rows all have the same features. Check `source`."
        _check_giveaways(data, train.features, sample, columns)
    elif len(train.labels):  # running text has empty lines
        for field in train.text:
            if (share := (field.sizes == 0).mean()) > 0.5:
                problem = f"{share:.0%} of the texts are empty. Check `text`."
    if problem:
        log.warning(problem)
    return not problem


def _check_giveaways(
    data: Assembled, features: np.ndarray, sample: slice, columns: Sequence[Column] | None
) -> None:
    """Try the columns that `*` took, or the outer ones of a table that became an array."""
    spans = {f"number {k + 1}": slice(k, k + 1) for k in (0, features.shape[1] - 1)}
    if columns is not None:
        own = spans_of([len(Encoding(**fields).feature_names) for fields in data.info["columns"]])
        spans = {repr(x.name): span for x, span in zip(columns, own, strict=True) if x.by_pattern}
    rows, labels = features[sample], data.parts["train"].labels[sample]
    others = [part.features for part in data.parts.values() if part.features is not None]
    for name, span in spans.items():
        values, fault = rows[:, span] @ np.arange(1, span.stop - span.start + 1), None
        if len(features) >= _ENOUGH_TO_PREDICT and _repeats_label(values, labels):
            fault = "only repeats the label"
        elif not (values % 1).any() and len(set(values)) > 0.9 * len(values):
            whole = np.concatenate([part[:, span.start] for part in others])
            fault = "counts up like an id" if counts_up(whole) else None
        if fault and columns:
            raise FedpipeError(
                f"the column {name} {fault}. Name it in `exclude`; or, to keep it, in `features`."
            )
        if fault:
            log.warning(f"The feature {name} {fault}. Save the features without it.")


def _repeats_label(values: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether `values`, `(rows,)`, are a target, or have one value for each class."""
    if labels.ndim == 2:
        return any((one != one[0]).sum() >= 5 and (values == one).all() for one in labels.T)
    _, firsts, codes, counts = np.unique(labels, True, True, True)
    is_distinct = len(set(values[firsts])) == len(firsts) and (counts >= 5).sum() > 1
    return bool(is_distinct and (values == values[firsts][codes]).all())
