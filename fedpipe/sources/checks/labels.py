"""Finds classes that are no classes, and classes or users that are spelled in two ways."""

import json
import logging
import re
from collections.abc import Sequence
from unicodedata import normalize

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.sources.assemble import NO_TEST_LABELS, Assembled
from fedpipe.sources.names import is_missing, look_alikes

log = logging.getLogger(__name__)

_PLACEHOLDERS = "-1", "-9", "-99", "-100", "-999", "-9999"
_NINES = re.compile(r"-100|-99+(\.9+)?|999+(\.9+)?")
_FRACTION = re.compile(r"-?\d+\.\d+")
_BYTES = re.compile(r"^b'(.*)'$")  # as pandas writes what scipy read from an ARFF file
# With fewer rows than this, no share means much.
_ENOUGH_ROWS = 20
_RARE = 0.05


def check_labels(data: Assembled, task: str | None, has_own_classes: bool) -> None:
    train = data.parts["train"].labels
    if train.ndim == 2:
        if task == "multilabel" and not has_own_classes:
            _warn_of_look_alikes(data.classes)
        return _check_targets(data)
    if not len(train):
        return None
    classes = data.classes
    counts = {name: np.bincount(p.labels, minlength=len(classes)) for name, p in data.parts.items()}
    placeholders = _placeholders(classes, sum(counts.values(), np.zeros(len(classes), int)))
    for part in [name for name in counts if name != "train"]:
        _refuse_unusable_part(part, classes, counts[part], counts["train"])
    test, shown = counts["test"], counts["test"].argmax()
    # By chance, as in data with a rare class, this would have to be less likely than 1 in 10,000.
    chance = (counts["train"][shown] / len(train)) ** test.sum()
    if test[shown] == test.sum() >= _ENOUGH_ROWS and counts["train"][shown] > 0 and chance < 1e-4:
        log.warning(f"All test rows have the label {classes[shown]!r}. {NO_TEST_LABELS}")
    if has_own_classes:
        return None
    if placeholders:
        log.warning(
            f"The label {placeholders[0]!r} is read as a class. If it means no label, leave its "
            f"rows out with `label_map: {{{json.dumps(placeholders[0])}: null}}`."
        )
    alike = _warn_of_look_alikes(classes)
    absent = np.flatnonzero(counts["train"] == 0)
    if task is None and (fraction := next(filter(_FRACTION.fullmatch, classes), None)):
        log.warning(
            f"Labels such as {fraction} are read as {len(classes):,} classes. To predict a number, "
            "set `task: regression`; to keep classes, `task: classification`."
        )
    elif task is None and len(train) >= _ENOUGH_ROWS and 2 * len(classes) > len(train):
        log.warning(
            f"{len(train):,} training rows have {len(classes):,} classes. Check that `label` names "
            "the right column. For numbers set `task: regression`, and for lists `multilabel`."
        )
    elif not alike and counts["test"][absent].sum() >= _RARE * counts["test"].sum():
        log.warning(
            f"{len(absent):,} of {len(classes):,} classes have no training row, such as "
            f"{classes[absent[0]]!r}. If the files spell their labels differently, set `label_map`."
        )
    elif len(classes) == 1 and len(train) >= _ENOUGH_ROWS:
        log.warning(f"Every row has the label {classes[0]!r}. Check `label` and `source`.")
    return None


def _warn_of_look_alikes(classes: Sequence[str]) -> bool:
    # An alphabet has both cases, and marks of punctuation.
    if alike := look_alikes([name for name in classes if len(name) > 1], _plain):
        log.warning(
            f"The labels {alike[0]!r} and {alike[1]!r} are two classes. If they are one, merge "
            f"them with {_merging([alike])}."
        )
    return bool(alike)


def check_users(names: Sequence[str]) -> None:
    if alike := look_alikes(names, lambda name: _folded(" ".join(name.split()))):
        shown = [
            ascii(n) if len({normalize("NFC", m) for m in alike}) == 1 else repr(n) for n in alike
        ]
        log.warning(
            f"{shown[0]} and {shown[1]} are two users. If they are one, spell them alike in the "
            "source."
        )


def _check_targets(data: Assembled) -> None:
    train, test = data.parts["train"].labels, data.parts["test"].labels
    if len(train) < _ENOUGH_ROWS:
        return
    constant = (train == train[0]).all(0)
    if len(test) >= _ENOUGH_ROWS and (test == test[0]).all() and not constant.all():
        log.warning(f"All test rows have the same labels. {NO_TEST_LABELS}")
    if constant.any():
        log.warning(
            f"{data.classes[constant.argmax()]!r} has the same value in every training row. Check "
            "`label`."
        )
    if train.dtype.kind == "f":
        for name, values in zip(data.classes, train.T, strict=True):
            if (value := _placeholder_target(values)) is not None:
                log.warning(
                    f"{name!r} has the value {value}, far from all others. If it means no target, "
                    f"leave its rows out with `label_map: {{{value}: null}}`."
                )
    elif train.sum(1).max() == 1 and (spaced := [name for name in data.classes if " " in name]):
        log.warning(
            f"No row has several labels, and {spaced[0]!r} is read as one. Between labels, write "
            "a bar, a semicolon or a comma."
        )


def _placeholder_target(values: np.ndarray) -> str | None:
    """Return the lowest or highest of `values`, if it looks like a code for a gap."""
    if len(distinct := np.unique(values)) < 2:
        return None
    for extreme, nearest in distinct[:2], distinct[:-3:-1]:
        text = np.format_float_positional(extreme, trim="-")
        if _NINES.fullmatch(text) and nearest / extreme < 0.5:
            return text
    is_common = (values == -1).sum() >= 3
    return "-1" if is_common and distinct[1] > 1 and len(distinct) >= _ENOUGH_ROWS else None


def _placeholders(classes: Sequence[str], counts: np.ndarray) -> list[str]:
    found = [name for name in classes if is_missing(name)]
    negative = [name for name in classes if re.fullmatch(r"-\d+", name)]
    if len(negative) == 1 and negative[0] in _PLACEHOLDERS:
        # −1 is a class beside 1; and beside 0 and 1, unless it is rare.
        is_common = counts[classes.index(negative[0])] >= _RARE * counts.sum()
        if set(classes) != {"-1", "1"} and not (set(classes) == {"-1", "0", "1"} and is_common):
            found += negative
    return found


def _refuse_unusable_part(
    part: str, classes: Sequence[str], counts: np.ndarray, in_train: np.ndarray
) -> None:
    """Refuse a part that shares no class with the train part, if the cause is plain."""
    if (counts * in_train).any():
        return
    own, trained = ([classes[k] for k in np.flatnonzero(n).tolist()] for n in (counts, in_train))
    if np.count_nonzero(in_train) > 1 and all(is_missing(n) or n in _PLACEHOLDERS for n in own):
        remedy = NO_TEST_LABELS if part == "test" else "Leave it out of `source`."
        raise FedpipeError(f"the {part} part has no labels: every row has {own[0]!r}. {remedy}")
    spelling = {_plain(name): name for name in trained}
    if all(len(name) > 1 and _plain(name) in spelling for name in own):
        pairs = [(spelling[_plain(name)], name) for name in own]
        raise FedpipeError(
            f"the {part} part spells its labels differently from the train part: {pairs[0][1]!r} "
            f"there, and {pairs[0][0]!r} here. Merge them with {_merging(pairs)}."
        )


def _merging(pairs: Sequence[tuple[str, str]]) -> str:
    mapping = {other: kept for kept, other in pairs[:10]}
    return f"`label_map: {json.dumps(mapping, ensure_ascii=False)}`"


def _folded(name: str) -> str:
    return (name if name.isascii() else normalize("NFKC", name)).casefold()


def _plain(label: str) -> str:
    """Return a label without its letter case, its spaces, and the marks around it."""
    text = _folded(_BYTES.sub(r"\1", label)).strip("'\" ").rstrip(".,;")
    return re.sub(r"(?<=[^\W\d])[\s_-]+(?=[^\W\d])", "", text) or label
