"""The keys `task` and `label_map`: from a reader's labels to classes, targets or sets of labels."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.options import Choice, Kind, Option, Options
from fedpipe.sources.label_lists import LabelSplitter, printed_list
from fedpipe.sources.names import class_name, is_missing_number
from fedpipe.sources.raw import RawDataset, Rows
from fedpipe.store.data import LABELLED_TASKS

log = logging.getLogger(__name__)

# YAML reads all of these as true or false, so a key of `label_map` has lost its spelling.
_TRUTH = dict.fromkeys(("true", "yes", "on"), "true") | dict.fromkeys(
    ("false", "no", "off"), "false"
)
_LARGEST = float(np.finfo(np.float32).max)
MAPPED_TO_NULL = "its label is null in label_map"


class _LabelMap(Kind):
    def parse(self, value: Any) -> dict[str, str | None]:
        def name(item: Any) -> str:
            if isinstance(item, Mapping | list) or item is None:
                raise ValueError(item)
            return str(item).lower() if isinstance(item, bool) else class_name(str(item).strip())

        if not isinstance(value, Mapping):
            raise ValueError(value)
        return {name(k): None if new in (None, "null") else name(new) for k, new in value.items()}

    def describe(self) -> str:
        return 'a mapping from old labels to new ones or null, such as {">50K.": ">50K", -1: null}'

    def schema(self) -> dict[str, Any]:
        return {"type": "object"}


ROW_OPTIONS: Options = {
    "task": Option(Choice(*LABELLED_TASKS), "What the labels are. Default: classification."),
    "label_map": Option(_LabelMap(), "Renames or merges labels. null leaves a label's rows out."),
    "user_from": Option(
        Choice("file", "folder"), "For data that is already divided: what names a row's user."
    ),
}


class _DropRowError(Exception):
    """Its argument is the reason."""


def convert_labels(raw: RawDataset, task: str | None, label_map: Mapping[str, Any] | None) -> None:
    """Change `raw` so that its blocks have the labels of `task`, renamed by `label_map`.

    A regression's labels are then float32 `(rows, targets)`, and multi-label ones lists of names.
    """
    if label_map or task in ("regression", "multilabel"):
        raw.blocks = _Converter(raw, task or "classification", label_map or {})(raw.blocks)


class _Converter:
    def __init__(self, raw: RawDataset, task: str, label_map: Mapping[str, Any]) -> None:
        self._raw, self._task, self._map, self._unused = raw, task, label_map, set(label_map)
        self._classes: Sequence[str] | None = None  # the reader's own
        self._split = LabelSplitter()

    def __call__(self, blocks: Iterable[Rows]) -> Iterator[Rows]:
        convert = {"classification": self._class, "regression": self._targets}.get(
            self._task, self._label_set
        )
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
        if self._unused:
            log.warning(f"`label_map` has {min(self._unused)!r}, and no row has that label.")

    def _take_classes(self) -> None:
        """A reader may learn its classes from a file, just before it yields the first rows."""
        raw = self._raw
        names = raw.classes or (raw.label_columns if self._task == "multilabel" else None)
        if self._classes is None and names:
            self._classes, unused = names, set(self._unused)
            renamed = (self._map[key] if (key := self._key(name)) else name for name in names)
            raw.classes = [name for name in dict.fromkeys(renamed) if name is not None]
            self._unused = unused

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
        for key in (label, class_name(label), _TRUTH.get(label.casefold())):
            if key in self._map:
                self._unused.discard(key)
                return key
        return None

    def _class(self, cell: Any) -> str:
        if (key := self._key(label := str(cell))) is None:
            return label
        if self._map[key] is None:
            raise _DropRowError(MAPPED_TO_NULL)
        return self._map[key]

    def _number(self, cell: Any, reason: str) -> float:
        value = self._class(cell) if self._map else cell
        if isinstance(value, str):
            if is_missing_number(value):
                raise _DropRowError(reason)
            value = {"true": 1, "false": 0}.get(_TRUTH.get(value.casefold(), ""), value)
        with suppress(ValueError, TypeError):
            value = math.nan if value is None else float(value)
        if isinstance(value, float) and math.isnan(value):
            raise _DropRowError(reason)
        if isinstance(value, float) and abs(value) <= _LARGEST:
            return value
        raise FedpipeError(
            f"`task` is {self._task}, and the label {str(cell)[:40]!r} is not a finite number. "
            "Check `label`, or give it a number or null in `label_map`."
        )

    def _targets(self, cell: Any) -> list[float]:
        if isinstance(cell, str) and cell.startswith("["):
            cell = printed_list(cell.strip()) or [""]
        return [
            self._number(one, "no target") for one in (cell if isinstance(cell, list) else [cell])
        ]

    def _label_set(self, cell: Any) -> list[str]:
        if not (columns := self._raw.label_columns):
            return list(
                map(self._class, cell if isinstance(cell, list) else self._split(str(cell)))
            )
        flags = [self._number(one, "no label") for one in cell]
        for column, flag in zip(columns, flags, strict=True):
            if flag not in (0, 1):
                raise FedpipeError(
                    f"the label {column!r} has the value {flag:g}, and in multi-label data a "
                    f"column holds 0 or 1. Map it to one, or to null: `label_map: {{{flag:g}: 0}}`."
                )
        return [self._class(column) for column, flag in zip(columns, flags, strict=True) if flag]

    def _packed(self, labels: list[Any]) -> Any:
        if self._task != "regression":
            return labels
        if len(widths := set(map(len, labels))) > 1 or widths == {0}:
            raise FedpipeError("every row needs the same number of targets. Check `label`.")
        return np.array(labels, np.float32)
