"""The keys `task` and `label_map`: from a reader's labels to classes, targets or sets of labels."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator

from fedpipe.errors import FedpipeError, unknown_name
from fedpipe.options import Option, Options, one_of
from fedpipe.sources.label_lists import LabelSplitter, printed_list
from fedpipe.sources.names import class_name, folded, is_missing_number, name_of, untyped_names
from fedpipe.sources.numbers import LARGEST, numbers_in
from fedpipe.sources.raw import RawDataset, Rows
from fedpipe.store.data import LABELLED_TASKS, NUMERIC_TASKS

log = logging.getLogger(__name__)

# YAML reads all of these as true or false, so a key of `label_map` has lost its spelling.
_TRUTH = dict.fromkeys(("true", "yes", "on"), "true") | dict.fromkeys(
    ("false", "no", "off"), "false"
)
MAPPED_TO_NULL = "its label is null in label_map"


def _named_labels(label_map: dict[Any, Any]) -> dict[str, str | None]:
    def name(item: Any) -> str:
        if isinstance(item, Mapping | list):
            raise ValueError(item)
        return item.strip() if isinstance(item, str) else name_of(item)

    return {name(k): None if new in (None, "null") else name(new) for k, new in label_map.items()}


_LabelMap = Annotated[
    dict,
    AfterValidator(_named_labels),
    'a mapping from old labels to new ones or null, such as {">50K.": ">50K", -1: null}',
]


ROW_OPTIONS: Options = {
    "task": Option(one_of(LABELLED_TASKS), "What the labels are. Default: classification."),
    "label_map": Option(
        _LabelMap, "Renames or merges labels. null leaves a label's rows, or a mask's pixels, out."
    ),
    "user_from": Option(
        Literal["file", "folder"], "For data that is already divided: what names a row's user."
    ),
    "allow_overlap": Option(
        bool, "Accept rows that occur twice, or a test set that is in the training set.", False
    ),
}


class _DropRowError(Exception):
    """Its argument is the reason."""


def flag_error(label: str, value: str) -> FedpipeError:
    found, key = (f"has the value {value}", value) if value else ("is blank beside others", '""')
    return FedpipeError(
        f"{label} {found}, and in multi-label data it must be 0 or 1. Say which with "
        f"`label_map: {{{key}: 0}}`, or leave such rows out with `label_map: {{{key}: null}}`."
    )


def convert_labels(raw: RawDataset, task: str | None, label_map: Mapping[str, Any] | None) -> None:
    """Change `raw` so that its blocks have the labels of `task`, renamed by `label_map`.

    Numbers are then float32 `(rows, targets)`, and multi-label ones lists of names. Masks are left
    to masks.py.
    """
    if task in (*NUMERIC_TASKS, "multilabel") or (label_map and task != "segmentation"):
        raw.blocks = _Converter(raw, task or "classification", label_map or {})(raw.blocks)


class _Converter:
    def __init__(self, raw: RawDataset, task: str, label_map: Mapping[str, Any]) -> None:
        self._raw, self._task, self._map = raw, task, dict(label_map)
        self._by_number = {class_name(key): key for key in label_map}
        self._keys: dict[str, str | None] = {}  # of each label so far, unless it is a target
        self._classes: Sequence[str] | None = None  # the reader's own
        self._split = LabelSplitter()

    def __call__(self, blocks: Iterable[Rows]) -> Iterator[Rows]:
        convert = {
            "classification": self._class,
            "regression": self._targets,
            "multilabel": self._label_set,
            "survival": self._time_and_event,
        }[self._task]
        for block in filter(len, blocks):
            self._take_classes()
            cells, labels, kept = self._cells(block.labels), [], []
            if self._task == "multilabel":
                self._split.observe(cells)
            for row, cell in enumerate(cells):
                try:
                    labels.append(convert(cell))
                    kept.append(row)
                except _DropRowError as reason:
                    self._raw.dropped[str(reason)] += 1
            if kept:
                yield replace(block.take(kept), labels=self._packed(labels))
        if self._map:
            self._check_keys()

    def _take_classes(self) -> None:
        """A reader may learn its classes from a file, just before it yields the first rows."""
        raw = self._raw
        names = raw.classes or (raw.label_columns if self._task == "multilabel" else None)
        if self._classes is not None or not names:
            return
        self._classes, numbers = names, {str(n): name for n, name in enumerate(names)}
        if raw.classes_are_numbered:
            self._map.pop("-1", None)  # which is no label
            if self._map.keys() & numbers.keys() - set(names):
                self._map = {numbers.get(key, key): new for key, new in self._map.items()}
            elif unclear := [key for key in self._map if numbers.get(key, key) != key]:
                log.warning(
                    f"`label_map` has {unclear[0]}, which is taken for a class's name, and not for "
                    f"the number under which the file stores {numbers[unclear[0]]!r}."
                )
        renamed = (name if (key := self._key(name)) is None else self._map[key] for name in names)
        raw.classes = [name for name in dict.fromkeys(renamed) if name]

    def _check_keys(self) -> None:
        """Raise if a key was meant for a label that it missed, or hit one that it was not for."""
        labels, meanings = list(self._keys), dict[str, str]()
        for label, name in zip(labels, untyped_names(labels), strict=True):
            key = self._keys[label]
            if key and label.casefold() not in _TRUTH and meanings.setdefault(key, name) != name:
                raise FedpipeError(
                    f"{key} in `label_map` could be the label {meanings[key]!r} or {name!r}. Give "
                    "each an entry, in quote marks."
                )
        unused = sorted(self._map.keys() - self._keys.values())
        alike = set(map(folded, unused)) & {folded(n) for n in labels if self._keys[n] is None}
        if alike or (len(unused) == len(self._map) and any(self._map.values())):
            key = min(unused, key=lambda key: folded(key) not in alike)
            raise FedpipeError(f"`label_map` names an {unknown_name('label', key, labels[:30])}")
        if unused:
            log.warning(f"`label_map` has {unused[0]!r}, and no row has that label.")

    def _cells(self, labels: Any) -> Sequence[Any]:
        if not isinstance(labels, np.ndarray):
            return labels
        if labels.ndim == 1 and self._classes:
            if not 0 <= labels.min() <= labels.max() < len(self._classes):
                raise FedpipeError("the source has labels that this dataset lacks. Check `source`.")
            return [self._classes[index] for index in labels.tolist()]
        if labels.ndim == 2 and not self._raw.label_columns:
            self._raw.label_columns = list(map(str, range(labels.shape[1])))
            self._take_classes()
        return labels.tolist()

    def _key(self, label: str) -> str | None:
        if label in self._keys:
            return self._keys[label]
        is_text = self._raw.labels_are_text and self._task not in NUMERIC_TASKS
        spellings = label, None if is_text else self._by_number.get(class_name(label))
        key = next((k for k in (*spellings, _TRUTH.get(label.casefold())) if k in self._map), None)
        if key is not None or self._task != "regression":
            self._keys[label] = key
        return key

    def _class(self, cell: Any) -> str:
        label = cell if isinstance(cell, str) else name_of(cell)
        if (key := self._key(label)) is None:
            return label
        if self._map[key] is None:
            raise _DropRowError(MAPPED_TO_NULL)
        return self._map[key]

    def _number(self, cell: Any) -> float:
        """Return a target or a flag, or NaN if it is missing."""
        value = self._class(cell) if self._map else cell
        if isinstance(value, str):
            value = {"true": 1, "false": 0}.get(_TRUTH.get(value.casefold(), ""), value)
        if value is None or (isinstance(value, str) and is_missing_number(value)):
            return math.nan
        with suppress(ValueError, TypeError, OverflowError):
            if not abs(number := float(value)) > LARGEST:
                return number
        raise FedpipeError(
            f"`task` is {self._task}, and the label {str(cell)[:40]!r} is not a finite number. "
            "Check `label`, or give it a number or null in `label_map`."
        )

    def _targets(self, cell: Any) -> list[float]:
        if isinstance(cell, str) and cell.startswith("["):
            cell = printed_list(cell.strip()) or [""]
        targets = list(map(self._number, cell if isinstance(cell, list) else [cell]))
        if any(map(math.isnan, targets)):
            raise _DropRowError("no target")
        return targets

    def _time_and_event(self, cell: Any) -> list[float]:
        """`label_map` applies to the event alone, or R's {1: 0, 2: 1} would change times too."""
        if not isinstance(cell, list) or len(cell) != 2:
            raise FedpipeError(
                "`task: survival` needs a time and an event for each row, as in `label: [time, "
                f"event]`, and a row has {str(cell)[:40]}."
            )
        written, event = name_of(cell[0]), self._number(cell[1])
        if is_missing_number(written) or math.isnan(event):
            raise _DropRowError("no time or event")
        if not (time := numbers_in(cell[0])) or time[0] < 0:
            raise FedpipeError(
                f"a row has the time {written[:40]!r}, and a time must be a number of 0 or more. "
                "Correct it, and check that `label` names the time first."
            )
        if event not in (0, 1):
            raise FedpipeError(
                f"a row has the event {name_of(event)}, which must be 1, or 0 if the time is "
                "censored. Check that `label` names the event second, or recode it, as with "
                "`label_map: {1: 0, 2: 1}`."
            )
        return [time[0], event]

    def _label_set(self, cell: Any) -> list[str]:
        """Return the names of a row's labels. A list of flags stays one, for targets.py."""
        if self._raw.label_columns:
            cell = dict(zip(self._raw.label_columns, cell, strict=True))
        elif not isinstance(cell, list | dict):
            cell = self._split(name_of(cell))
        if isinstance(cell, list):
            return list(map(self._class, cell))
        blank = [name for name in cell if is_missing_number(name_of(cell[name]))]
        if cell and len(blank) == len(cell):
            raise _DropRowError("no label")
        flags = {name: self._number("" if name in blank else cell[name]) for name in cell}
        for name, flag in flags.items():
            if flag not in (0, 1):
                raise flag_error(f"the label {name!r}", name_of(flag))
        return [self._class(name_of(name)) for name, flag in flags.items() if flag]

    def _packed(self, labels: list[Any]) -> Any:
        if self._task not in NUMERIC_TASKS:
            return labels
        if len(widths := set(map(len, labels))) > 1 or widths == {0}:
            raise FedpipeError("every row needs the same number of targets. Check `label`.")
        return np.array(labels, np.float32)
