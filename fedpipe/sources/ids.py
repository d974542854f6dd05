"""Tells a column of ids: distinct in nearly every row, and also named like one or counting up."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from fedpipe.sources.names import class_name, name_of
from fedpipe.sources.numbers import is_gap, numbers_in

_ENOUGH_ROWS = 20
_NEARLY_ALL = 0.9
_THINGS = (
    "patient|pat|subject|subj|participant|student|pupil|person|customer|client|user|member|employee"
    "|case|record|sample|row|item|order|study|trial|encounter|visit|account|image|file|passenger"
    "|specimen|donor|respondent"
)
_ID_NAME = re.compile(
    rf"(.* )?(ids?|identifier|[gu]?uid|mrn|ssn|serial|key|code|n[or]|num|number|nummer|#)"
    rf"|id .*|(({_THINGS}|orig|original|old|df|data) ?)?(id|idx|index|n[or]|num|number|name)"
    rf"|{_THINGS}|level 0|[pscue]id|accession|barcode|hash|e ?mail|url|(file ?)?path"
)
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z#])|[^\w#]+|_")


def is_named_like_id(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(" ".join(_WORD_BREAK.sub(" ", name).lower().split())))


def are_ids(cells: Sequence[Any], is_named: bool) -> bool:
    """Ids are whole numbers or texts. The number in P001 counts up too."""
    # pandas writes 7.0 for 7 if the column has a gap.
    names = [class_name(name_of(cell)) for cell in cells if not is_gap(cell)]
    if len(cells) < 4 or len(set(names)) < _NEARLY_ALL * len(cells):
        return False
    if all(numbers_in(x) or numbers_in(x, ",") for x in names) and not "".join(names).isdecimal():
        return False
    stem = names[0].rstrip("0123456789")
    numbers = [float(end) for name in names if (end := name.removeprefix(stem)).isdecimal()]
    return is_named or (len(numbers) >= _NEARLY_ALL * len(names) and counts_up(np.array(numbers)))


def counts_up(values: np.ndarray) -> bool:
    """Return whether numbers count the rows: in any order, or in order and with some left out."""
    if len(values) < _ENOUGH_ROWS or (values != np.rint(values)).any():
        return False
    steps = np.diff(values)
    is_in_order = (steps > 0).all() and (np.ptp(steps) == 0 or np.median(steps) <= 2)
    is_dense = np.ptp(values) < 1.25 * len(values)
    return bool(is_in_order or (is_dense and len(np.unique(values)) >= _NEARLY_ALL * len(values)))
