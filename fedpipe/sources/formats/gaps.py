"""The key `missing`, and what it and `bad_rows` do to features that come as one array."""

from typing import Literal

import numpy as np

from fedpipe.options import Option, Options
from fedpipe.sources.formats.text_file import READING_OPTIONS, TextFile
from fedpipe.sources.raw import Rows

GAP_OPTIONS: Options = {
    "missing": Option(
        Literal["mean", "error"],
        "What becomes of a missing feature. Default: the training set's mean and an indicator, or "
        "a category of its own.",
    ),
    "bad_rows": READING_OPTIONS["bad_rows"],
}
NOT_A_NUMBER = "not a number"


def rejects_gaps(file: TextFile) -> bool:
    """Whoever drops bad rows and says nothing of `missing` expects no number to be made up."""
    missing = file.options["missing"]
    return missing == "error" or (file.options["bad_rows"] == "drop" and not missing)


def usable_rows(file: TextFile, rows: Rows, first: int) -> Rows:
    """Return `rows` without those whose features are rejected. `first` is the first's number."""
    if rows.features is None:
        return rows
    is_bad = ~np.isfinite(rows.features) if rejects_gaps(file) else np.isinf(rows.features)
    for row in np.flatnonzero(is_bad.any(1)).tolist():
        k = is_bad[row].argmax()
        is_gap = np.isnan(rows.features[row, k])
        fault = "holds no value, and `missing` is error" if is_gap else "is not finite in float32"
        file.reject(first + row, NOT_A_NUMBER, f"feature {k + 1} {fault}.")
    return rows.take(np.flatnonzero(~is_bad.any(1)).tolist())
