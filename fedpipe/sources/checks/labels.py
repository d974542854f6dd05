"""Finds classes that are no classes, and classes or users that are spelled in two ways."""

import json
import logging
import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.sources.assemble import NO_TEST_LABELS, Assembled
from fedpipe.sources.label_lists import printed_list
from fedpipe.sources.names import (
    MEASURE,
    NUMBER,
    ZERO_PADDED,
    are_numbers,
    folded,
    is_missing,
    is_missing_number,
    look_alikes,
)
from fedpipe.sources.parts import part_in_name, plain_part
from fedpipe.sources.raw import RawDataset

log = logging.getLogger(__name__)

_PLACEHOLDERS = "-1", "-9", "-99", "-100", "-999", "-9999"
_NO_LABEL = re.compile(r"unsup|unlabell?ed", re.I)  # folders beside the classes', as in IMDb
_TEST = re.compile(r"(test|testing|val|validation)[\W_]*(\d*|set|data|images|imgs)", re.I)
_COPY = re.compile(r"(.+?)(?: \(\d\)|[ _-]+(?:copy|backup)(?: \d)?)", re.I)
_NINES = re.compile(r"-100|-99+(\.9+)?|999+(\.9+)?")
_GROUPED = re.compile(r"\d+([,.' ]\d+)+")
_BYTES = re.compile(r"^b'(.*)'$")  # as pandas writes what scipy read from an ARFF file
# With fewer rows than this, no share means much.
_ENOUGH_ROWS = 20
_MANY_NUMBERS = 20
_MANY_WORDS = 100  # so many classes are a vocabulary, in which The and the both belong
_RARE = 0.05


def check_labels(
    data: Assembled, raw: RawDataset, task: str | None, settled: Collection[Any]
) -> None:
    """`settled` are the labels that `label_map` gives, which are meant."""
    train, classes = data.parts["train"].labels, data.classes
    if task in ("survival", "segmentation"):  # these were checked as they were read
        return None
    if train.ndim == 2:
        if task == "multilabel" and raw.classes is None:
            _check_names(classes, train.sum(0), settled)
        return _check_targets(data, settled)
    if not len(train):
        return None
    counts = {name: np.bincount(p.labels, minlength=len(classes)) for name, p in data.parts.items()}
    total = sum(counts.values(), np.zeros(len(classes), int))
    for part in counts.keys() - {"train"}:
        own = [classes[k] for k in np.flatnonzero(counts[part])]
        are_gaps = all(is_missing(name) or name in _PLACEHOLDERS for name in own)
        if are_gaps and not counts[part] @ counts["train"]:
            remedy = NO_TEST_LABELS if part == "test" else "Leave it out of `source`."
            raise FedpipeError(f"the {part} part has no labels: every row has {own[0]!r}. {remedy}")
    if raw.classes is None and task is None:
        _refuse_parts(classes, raw.labels_are_paths)
        _refuse_other_task(classes, int(total.sum()), raw.labels_are_text)
    if raw.classes is None:
        _check_names(classes, total, settled)
        strays = _stray_paths(data) if raw.labels_are_paths else _stray_texts(data, total)
        if name := next((name for name in strays if name not in settled), None):
            raise _placeholder_error(f"{name!r} may be a class", name, "lie beside the data")
    test, shown = counts["test"], counts["test"].argmax()
    # By chance, as in data with a rare class, this would have to be less likely than 1 in 10,000.
    chance = (counts["train"][shown] / len(train)) ** test.sum()
    absent = np.flatnonzero(counts["train"] == 0)
    if test[shown] == test.sum() >= _ENOUGH_ROWS and counts["train"][shown] > 0 and chance < 1e-4:
        log.warning(f"All test rows have the label {classes[shown]!r}. {NO_TEST_LABELS}")
    elif raw.classes is not None:
        pass
    elif task is None and len(train) >= _ENOUGH_ROWS and 2 * len(classes) > len(train):
        log.warning(
            f"{len(train):,} training rows have {len(classes):,} classes. Check that `label` names "
            "the right column. For lists of labels, set `task: multilabel`."
        )
    elif test[absent].sum() >= _RARE * test.sum():
        log.warning(
            f"{len(absent):,} of {len(classes):,} classes have no training row, such as "
            f"{classes[absent[0]]!r}. If the files spell their labels differently, set `label_map`."
        )
    elif len(classes) == 1 and len(train) >= _ENOUGH_ROWS:
        log.warning(f"Every row has the label {classes[0]!r}. Check `label` and `source`.")
    return None


def _refuse_parts(classes: Sequence[str], are_paths: bool) -> None:
    """Refuse labels that name the parts of a dataset, as train2017 and val2017 do."""
    parts = set(map(plain_part, classes))
    named = list(filter(None, map(part_in_name, classes))) if are_paths else []
    if are_paths and {"images", "masks"} <= set(map(folded, classes)):
        raise FedpipeError(
            "the classes would be images and masks. For a class for each pixel, set `task: "
            "segmentation`; if they are classes, `task: classification`."
        )
    if (
        {"train", "test"} <= parts
        or parts == {"train", "val"}
        or ("train" in named and len(set(named)) > 1 and 2 * len(named) > len(classes))
        or {"images"} <= set(classes) <= {"images", "masks", "labels"}
    ):
        raise FedpipeError(
            f"the classes would be {', '.join(classes[:5])}, which name no classes but parts of a "
            "dataset. Put a folder or file for each class inside those, or name a table of the "
            "labels in `source`. If they are classes, set `task: classification`."
        )


def _stray_paths(data: Assembled) -> list[str]:
    """Return the classes that are named as a test set, as thumbnails or as the copy of a class."""
    classes, names = data.classes, set(map(folded, data.classes))
    copies = [n for n in classes if (copy := _COPY.fullmatch(n)) and folded(copy[1]) in names]
    may_be_test = data.held_out is not None and "control" not in names
    return copies + [
        n for n in classes if folded(n) == "thumbnails" or (may_be_test and _TEST.fullmatch(n))
    ]


def _stray_texts(data: Assembled, counts: np.ndarray) -> list[str]:
    """Return a first or last text's class, if it has no other row and all others are common."""
    rare = np.flatnonzero(counts < _ENOUGH_ROWS / 2)
    if not data.parts["train"].text or len(counts) < 3 or counts[rare].tolist() != [1]:
        return []
    is_edge = any(rare[0] in part.labels[[0, -1]] for part in data.parts.values())
    return [data.classes[rare[0]]] * is_edge


def _refuse_other_task(classes: Sequence[str], rows: int, are_text: bool) -> None:
    """Refuse labels that may be lists of labels, or a regression's targets."""
    known, pieces = set(classes), {name: re.split(" *[|;,] *", name) for name in classes}
    lists = [
        name
        for name, own in pieces.items()
        if len(own) > 1 and (printed_list(name) or known.issuperset(own))
    ]
    if len(lists) > 1 and not all(map(_GROUPED.fullmatch, lists)):
        raise FedpipeError(
            f"labels such as {lists[0][:40]!r} may be lists. For several labels of a row, set "
            "`task: multilabel`; if each is one class, `task: classification`."
        )
    numbers = [name for name in classes if NUMBER.fullmatch(name)]
    measures = [name for name in classes if MEASURE.fullmatch(name) or _GROUPED.fullmatch(name)]
    found = {*numbers, *measures}
    if len(found) < 0.9 * len(classes) or any(map(ZERO_PADDED.fullmatch, numbers)):
        return
    values = np.array([value for value in map(float, numbers) if value >= 0] or [-1])
    has_fractions = any(float(name) % 1 for name in numbers) and are_numbers(classes)
    is_range = values.min() in (0, 1) and len(values) >= 0.75 * (np.ptp(values) + 1)
    are_rare = len(found) > max(rows / 5, _MANY_NUMBERS / 2)
    are_many = are_rare or (len(found) > _MANY_NUMBERS and not are_text)
    if (has_fractions and not are_text) or (are_many and (has_fractions or not is_range)):
        example = max(found, key=lambda name: (len(name), name))
        raise FedpipeError(
            f"the labels are {len(classes):,} different numbers, such as {example}. To predict a "
            "number, set `task: regression`; if each is a class, `task: classification`."
        )


def _check_names(classes: Sequence[str], counts: np.ndarray, settled: Collection[Any]) -> None:
    """Refuse a class that may mean no label, and two that may be one."""
    is_numeric = are_numbers(name for name in classes if not is_missing_number(name))
    is_gap = is_missing_number if is_numeric else is_missing
    found = [name for name in classes if is_gap(name) or _NO_LABEL.fullmatch(name)]
    negative = [name for name in classes if re.fullmatch(r"-\d+", name)]
    if len(negative) == 1 and negative[0] in _PLACEHOLDERS:
        # −1 is a class beside 1; and beside 0 and 1, unless it is rare.
        is_common = counts[classes.index(negative[0])] >= _RARE * counts.sum()
        if set(classes) != {"-1", "1"} and not (set(classes) == {"-1", "0", "1"} and is_common):
            found += negative
    # An alphabet has both cases, and marks of punctuation.
    is_alphabet = len(classes) > _MANY_NUMBERS and max(map(len, classes)) == 1
    for name in found:
        if name.strip() and name not in settled and not is_alphabet:
            raise _placeholder_error(f"the label {name!r} may be a class", name)
    few = classes if len(classes) <= _MANY_WORDS else ()
    words = {name for name in few if len(name) > 2 or name.lower() in ("no", "ok")}
    own = sorted((n, name) for n, name in zip(counts, classes, strict=True) if name in words)
    usual = {_plain(name): name for _, name in own}
    merged = {name: usual[_plain(name)] for _, name in own if usual[_plain(name)] != name}
    if merged := {k: v for k, v in merged.items() if k not in settled and v not in settled}:
        (rare, common), shown = next(iter(merged.items())), json.dumps(merged, ensure_ascii=False)
        raise FedpipeError(
            f"the labels {common!r} and {rare!r} may be one class. Merge them with "
            f"`label_map: {shown}`, or map one to itself to keep both."
        )


def _placeholder_error(
    doubt: str, name: str, other: str = "mark a row that has none"
) -> FedpipeError:
    key = name if NUMBER.fullmatch(name) else json.dumps(name)
    return FedpipeError(
        f"{doubt}, or may {other}. Leave such rows out with "
        f"`label_map: {{{key}: null}}`, or keep them with `label_map: {{{key}: {key}}}`."
    )


def check_users(names: Sequence[str]) -> None:
    if alike := look_alikes(names, lambda name: folded(" ".join(name.split()))):
        log.warning(
            f"{alike[0]!r} and {alike[1]!r} are two users. If they are one, spell them alike in "
            "the source."
        )


def _check_targets(data: Assembled, settled: Collection[Any]) -> None:
    train, test = data.parts["train"].labels, data.parts["test"].labels
    if len(train) < _ENOUGH_ROWS:
        return
    if train.dtype.kind == "f":
        for name, values in zip(data.classes, np.concatenate([train, test]).T, strict=True):
            if (value := _placeholder_target(values)) and value not in settled:
                doubt = f"the value {value} of {name!r}, far from all others, may be a target"
                raise _placeholder_error(doubt, value)
    constant = (train == train[0]).all(0)
    if len(test) >= _ENOUGH_ROWS and (test == test[0]).all() and not constant.all():
        log.warning(f"All test rows have the same labels. {NO_TEST_LABELS}")
    if constant.any():
        log.warning(
            f"{data.classes[constant.argmax()]!r} has the same value in every training row. Check "
            "`label`."
        )
    joined = [name for name in data.classes if re.search(" |^[01]{3,}$", name)]
    if train.dtype.kind != "f" and train.sum(1).max() == 1 and joined:
        raise FedpipeError(
            f"no row has several labels, as {joined[0]!r} is read as one. Between labels, write a "
            "bar, a semicolon or a comma. If it is one, set `task: classification`."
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


def _plain(label: str) -> str:
    """Return a label without its letter case, its spaces, and the marks around it."""
    text = folded(_BYTES.sub(r"\1", label)).strip("'\" ").rstrip(".,;")
    return re.sub(r"(?<=[^\W\d])[\s_-]+(?=[^\W\d])", "", text) or label
