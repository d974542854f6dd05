"""Collects the blocks of rows that a reader yields into train, validation and test parts.

Nothing here depends on the order in which parts arrive or on the size of blocks, so the same rows
give the same digest in any file format.
"""

import json
import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from fedpipe.errors import FedpipeError
from fedpipe.options import NonNegativeInt, Option, Options
from fedpipe.randomness import seeded_rng
from fedpipe.sources.encoding import encode_parts
from fedpipe.sources.labels import convert_labels
from fedpipe.sources.masks import Masks
from fedpipe.sources.names import Numbering, are_numbers, in_one_form, is_missing, renumber
from fedpipe.sources.raw import WHOLE, RawDataset, Rows
from fedpipe.sources.select_rows import take_rows
from fedpipe.sources.targets import LABEL_COLLECTORS, Classes
from fedpipe.sources.windows import ends_and_gaps, window_overlap
from fedpipe.store.data import PARTS, Part, Pixels, Turns
from fedpipe.store.digest import blocks
from fedpipe.store.ragged import Ragged
from fedpipe.store.spool import Spool

HOLDOUT_OPTIONS: Options = {
    "test_ratio": Option(
        Annotated[float, Field(gt=0, lt=1)],
        "The share of rows held out as the test set, where the source has none.",
        0.1,
    ),
    "holdout_seed": Option(NonNegativeInt, "Seeds the choice of the held-out rows.", 0),
}

NO_TEST_LABELS = (
    "If its labels are hidden, test on the validation file, as in `source: {train: train.csv, "
    "test: validation.csv}`; or name only the train file, of which `test_ratio` is then held out."
)

Encoder = Callable[[Sequence[str]], Ragged]

_PART_NAMES = (*PARTS, WHOLE)
_TRAIN, _TEST, _UNASSIGNED = map(_PART_NAMES.index, ("train", "test", WHOLE))
_TEXTS_AT_ONCE = 4096
_WHOLE_FLOAT = re.compile(r"^(-?(?:0|[1-9][0-9]*))\.0$")


@dataclass(frozen=True)
class Assembled:
    """A whole dataset: its parts, the names behind its ids, and the counts of dropped rows."""

    parts: dict[str, Part]
    classes: list[str]
    user_names: list[str] | None
    pixels: Pixels | None
    dropped: dict[str, int]
    speaker_names: list[str] | None
    attributes: dict[str, str] = field(default_factory=dict)  # see `DataFile.row_attributes`
    info: dict[str, Any] = field(default_factory=dict)  # what the reader has fitted or counted
    # If the test part was held out, whether each of its and the train part's rows is a test row.
    held_out: np.ndarray | None = None


def assemble(
    raw: RawDataset,
    scratch: Path,
    *,
    test_ratio: float,
    holdout_seed: int,
    named_parts: Collection[str] = (),
    encode: Encoder | None = None,
    task: str | None = None,
    label_map: Mapping[str, str | None] | None = None,
) -> Assembled:
    """Read all of `raw` and return its parts, holding out `test_ratio` if it has no test part.

    Large arrays are kept in unnamed temporary files under `scratch`. `named_parts` are the parts
    for which the config lists files. `encode` turns texts into token ids.
    """
    convert_labels(raw, task, label_map)
    collected, mapped = _Collector(scratch, encode), set((label_map or {}).values())
    collector = LABEL_COLLECTORS.get(task or "", Classes)
    labels = Masks(label_map or {}) if task == "segmentation" else collector(raw, mapped)
    for block in filter(len, raw.blocks):
        collected.add(block)
        labels.add(block.labels)
    if collected.first_block is None:
        raise _no_rows_error("the source", raw)
    part_ids = np.concatenate(collected.part_ids)
    part_ids[labels.unlabelled()] = -1
    raw.dropped["no label"] += int((part_ids < 0).sum())
    users = user_names = None
    if collected.users:
        names = _user_names(collected.user_ids.names(), raw)
        users, user_names = renumber(np.concatenate(collected.users), names)
        may_lack = not raw.users_are_text and are_numbers(user_names)
        is_gap = [not name or (is_missing(name) and may_lack) for name in user_names]
        nobody = np.array(is_gap)[users]
        raw.dropped["no user"] += int((nobody & (part_ids >= 0)).sum())
        part_ids[nobody] = -1
    groups, group_values = collected.groups(raw)
    whole, speaker_names = collected.finish(users, groups)

    unassigned, attributes, held_out = part_ids == _UNASSIGNED, {}, None
    if raw.assign_parts and users is not None and unassigned.any():
        part_ids[unassigned] = raw.assign_parts(users[unassigned])
    else:
        part_ids[unassigned] = _TRAIN
        if "test" not in named_parts and _TEST not in part_ids:
            if overlap := window_overlap(whole):
                _hold_out_ends(part_ids, users, overlap, test_ratio, raw)
                attributes["windows"] = str(overlap)
            else:
                fragments = np.concatenate(collected.fragments)
                _hold_out(part_ids, fragments, test_ratio, holdout_seed, raw)
            held_out = part_ids[np.isin(part_ids, (_TRAIN, _TEST))] == _TEST
    for part_id, name in enumerate(PARTS):
        if (name != "val" or name in named_parts) and part_id not in part_ids:
            raise _no_rows_error(f"the {name} part", raw)

    kept = part_ids >= 0
    if users is not None and user_names and not kept.all():
        users[kept], user_names = renumber(users[kept], user_names)
    values, classes = labels.finish(kept)
    whole = replace(whole, labels=values)

    rows = {name: np.flatnonzero(part_ids == part_id) for part_id, name in enumerate(PARTS)}
    parts = {name: take_rows(whole, rows[name], scratch) for name in PARTS if len(rows[name])}
    parts, info = encode_parts(raw.columns, parts, scratch)
    attributes |= labels.attributes(parts["train"].labels)
    attributes |= {"groups": json.dumps(group_values)} if group_values else {}
    images = parts["train"].images
    pixels = None if images is None else raw.pixels or measure_pixels(images)
    dropped = dict(+raw.dropped)
    return Assembled(
        parts, classes, user_names, pixels, dropped, speaker_names, attributes, info, held_out
    )


def _user_names(names: list[str], raw: RawDataset) -> list[str]:
    """Among numbers, 7.0 is 7: pandas writes floats if the column has an empty cell."""
    if raw.users_are_text or not are_numbers(names):
        return in_one_form(names)
    return [_WHOLE_FLOAT.sub(r"\1", name) for name in names]


class _Collector:
    """Accumulates the rows of all parts, in the order in which they are read."""

    def __init__(self, scratch: Path, encode: Encoder | None) -> None:
        self._scratch, self._encode = scratch, encode
        self._spools: dict[str | int, Spool] = {}
        self._sizes: dict[int, list[np.ndarray]] = {}
        self.first_block: tuple[str, str] | None = None  # its part and kind of row, for messages
        self.user_ids = Numbering()
        self._groups: dict[str, tuple[Numbering, list[np.ndarray]]] = {}
        self.part_ids: list[np.ndarray] = []
        self.users: list[np.ndarray] = []
        self.fragments: list[np.ndarray] = []
        self._speaker_ids = Numbering()
        self._turn_counts: list[int] = []

    def add(self, block: Rows) -> None:
        self._check_same_kind(block)
        self.part_ids.append(np.full(len(block), _PART_NAMES.index(block.part), np.int8))
        # By position, as a later file may spell a column's name differently.
        self._groups = self._groups or {name: (Numbering(), []) for name in block.groups}
        for (ids, blocks_so_far), values in zip(
            self._groups.values(), block.groups.values(), strict=True
        ):
            blocks_so_far.append(ids.ids(values))
        self.fragments.append(np.array(block.fragments or np.zeros(len(block)), bool))
        if block.speakers is not None:
            self._spool("speakers", self._speaker_ids.ids(chain.from_iterable(block.speakers)))
            self._turn_counts += map(len, block.speakers)
        if block.users is not None:
            self.users.append(self.user_ids.ids(block.users))
        if block.images is not None:
            self._spool("images", block.images)
        if block.features is not None:
            self._spool("features", block.features)
        for k, texts in enumerate(block.texts):
            assert self._encode, "a format that gives texts must say so in `is_text`"
            for start in range(0, len(texts), _TEXTS_AT_ONCE):
                encoded = self._encode(texts[start : start + _TEXTS_AT_ONCE])
                self._spool(k, encoded.values)
                self._sizes.setdefault(k, []).append(encoded.sizes)

    def groups(self, raw: RawDataset) -> tuple[np.ndarray | None, dict[str, list[str]]]:
        """Return `Part.groups` for all rows, and each group's values."""
        columns, values = [], {}
        for name, (ids, pieces) in self._groups.items():
            names = [value or "(missing)" for value in _user_names(ids.names(), raw)]
            column, values[name] = renumber(np.concatenate(pieces), names)
            columns.append(column)
        return np.stack(columns, 1) if columns else None, values

    def finish(
        self, users: np.ndarray | None, groups: np.ndarray | None
    ) -> tuple[Part, list[str] | None]:
        """Return all rows as a `Part` without labels, and the speakers' names in dialogues."""
        arrays = {name: spool.finish() for name, spool in self._spools.items()}
        text = [Ragged.from_sizes(arrays[k], np.concatenate(n)) for k, n in self._sizes.items()]
        turns = names = None
        if self._turn_counts:
            speakers, names = renumber(arrays["speakers"], self._speaker_ids.names())
            turns = Turns(Ragged.from_sizes(speakers, self._turn_counts), text[0].offsets)
            text = [Ragged(text[0].values, turns.offsets[turns.speakers.offsets])]
        images, features = arrays.get("images"), arrays.get("features")
        return Part(np.empty(0), users, images, features, tuple(text), turns, groups=groups), names

    def _spool(self, name: str | int, values: np.ndarray) -> None:
        if name not in self._spools:
            self._spools[name] = Spool(self._scratch, values.dtype, values.shape[1:])
        self._spools[name].extend(values)

    def _check_same_kind(self, block: Rows) -> None:
        where = "rows" if block.part == WHOLE else f"{block.part} rows"
        self.first_block = self.first_block or (where, _describe_row(block))
        if _describe_row(block) != self.first_block[1]:
            raise FedpipeError(
                f"the first {self.first_block[0]} have {self.first_block[1]}, but later {where} "
                f"have {_describe_row(block)}. All files of a `source` must hold the same kind "
                "of rows."
            )


def _describe_row(block: Rows) -> str:
    if block.images is not None:
        content = f"images of {'×'.join(map(str, block.images.shape[1:]))}"
    elif block.features is not None:
        content = f"{block.features.shape[1]} features"
    else:
        content = "one text" if len(block.texts) == 1 else f"{len(block.texts)} texts"
    return content if block.users is None else f"{content} and a user"


def _no_rows_error(what: str, raw: RawDataset) -> FedpipeError:
    reasons = "; ".join(f"{reason}: {rows:,}" for reason, rows in sorted((+raw.dropped).items()))
    left_out = f" (rows left out: {reasons})" if reasons else ""
    unlabelled = what == "the test part" and (raw.dropped["no label"] or raw.dropped["no target"])
    remedy = f"It has no labels. {NO_TEST_LABELS}" if unlabelled else "Check the files in `source`."
    return FedpipeError(f"{what} has no usable rows{left_out}. {remedy}")


def _hold_out(
    part_ids: np.ndarray, fragments: np.ndarray, ratio: float, seed: int, raw: RawDataset
) -> None:
    """Move a random `ratio` of the training rows to the test part, by changing `part_ids`.

    Both arrays have the shape (rows,). Fragments are never held out, and the fragments of a
    held-out row are dropped: their part id becomes -1.
    """
    rows = np.flatnonzero((part_ids == _TRAIN) & ~fragments)
    if len(rows) < 2:
        raise FedpipeError(
            f"the source has {'one row' if len(rows) else 'no training row'}, too few to hold out "
            "a test part. Check `source`."
        )
    size = min(max(round(ratio * len(rows)), 1), len(rows) - 1)
    part_ids[rows[seeded_rng(seed, "holdout").permutation(len(rows))[:size]]] = _TEST
    whole_rows = np.maximum.accumulate(np.where(fragments, 0, np.arange(len(part_ids))))
    leaks = fragments & (part_ids[whole_rows] == _TEST)
    part_ids[leaks] = -1
    raw.dropped["a piece of a held-out row"] += int(leaks.sum())


def _hold_out_ends(
    part_ids: np.ndarray, users: np.ndarray | None, overlap: int, ratio: float, raw: RawDataset
) -> None:
    """Like `_hold_out`, for rows that are windows of each user's text."""
    rows = np.flatnonzero(part_ids == _TRAIN)
    ends, gaps = ends_and_gaps(
        np.zeros_like(rows) if users is None else users[rows], overlap, ratio
    )
    part_ids[rows[ends]], part_ids[rows[gaps]] = _TEST, -1
    raw.dropped["its text overlaps a test row's"] += int(gaps.sum())


def measure_pixels(images: np.ndarray) -> Pixels:
    """Return each channel's mean and standard deviation, on a scale from 0 to 1.

    `images` is uint8, (rows, channels, height, width). The sums are integers, so every machine gets
    the same result.
    """
    means, deviations = [], []
    for channel in images.swapaxes(0, 1):
        total = squares = 0
        for block in blocks(channel):
            total += int(channel[block].sum(dtype=np.uint64))
            squares += int(np.square(channel[block], dtype=np.uint16).sum(dtype=np.uint64))
        scale = 255 * channel.size
        means.append(total / scale)
        # A constant channel gets a deviation of 1, so that normalizing does not divide by zero.
        deviations.append(math.sqrt((channel.size * squares - total**2) / scale**2) or 1.0)
    return Pixels(means, deviations)
