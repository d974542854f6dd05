"""Collects the blocks of rows that a reader yields into train, validation and test parts.

Nothing here depends on the order in which parts arrive or on the size of blocks, so the same rows
give the same digest in any file format.
"""

import logging
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from fedpipe.errors import FedpipeError, unknown_name
from fedpipe.options import Integer, Number, Option, Options
from fedpipe.randomness import seeded_rng
from fedpipe.sources.names import Numbering, class_name, renumber
from fedpipe.sources.raw import WHOLE, RawDataset, Rows
from fedpipe.sources.select_rows import take_rows
from fedpipe.store.data import PARTS, Part, Pixels, Turns
from fedpipe.store.digest import blocks
from fedpipe.store.ragged import Ragged
from fedpipe.store.spool import Spool

log = logging.getLogger(__name__)

HOLDOUT_OPTIONS: Options = {
    "test_ratio": Option(
        Number(above=0, below=1),
        "The share of rows held out as the test part, where the source has none.",
        0.1,
    ),
    "holdout_seed": Option(Integer(at_least=0), "Seeds the choice of the held-out rows.", 0),
}

Encoder = Callable[[Sequence[str]], Ragged]

_PART_NAMES = (*PARTS, WHOLE)
_TRAIN, _TEST, _UNASSIGNED = map(_PART_NAMES.index, ("train", "test", WHOLE))
_TEXTS_AT_ONCE = 4096


@dataclass(frozen=True)
class Assembled:
    """A whole dataset: its parts, the names behind its ids, and the counts of dropped rows."""

    parts: dict[str, Part]
    classes: list[str]
    user_names: list[str] | None
    pixels: Pixels | None
    dropped: dict[str, int]
    speaker_names: list[str] | None


def assemble(
    raw: RawDataset,
    scratch: Path,
    *,
    test_ratio: float,
    holdout_seed: int,
    named_parts: Collection[str] = (),
    encode: Encoder | None = None,
) -> Assembled:
    """Read all of `raw` and return its parts, holding out `test_ratio` if it has no test part.

    Large arrays are kept in unnamed temporary files under `scratch`. `named_parts` are the parts
    for which the config lists files. `encode` turns texts into token ids.
    """
    collected = _Collector(raw, scratch, encode)
    for block in raw.blocks:
        if len(block):
            collected.add(block)
    if collected.first_block is None:
        raise _no_rows_error("the source", raw)
    part_ids, labels = np.concatenate(collected.part_ids), np.concatenate(collected.labels)
    users = user_names = None
    if collected.users:
        users, user_names = renumber(np.concatenate(collected.users), collected.user_ids.names())

    unassigned = part_ids == _UNASSIGNED
    if raw.assign_parts and users is not None and unassigned.any():
        part_ids[unassigned] = raw.assign_parts(users[unassigned])
    else:
        part_ids[unassigned] = _TRAIN
        if "test" not in named_parts and _TEST not in part_ids:
            _hold_out(part_ids, np.concatenate(collected.fragments), test_ratio, holdout_seed, raw)
    for part_id, name in enumerate(PARTS):
        if (name != "val" or name in named_parts) and part_id not in part_ids:
            raise _no_rows_error(f"the {name} part", raw)

    kept = part_ids >= 0
    if users is not None and user_names and not kept.all():
        users[kept], user_names = renumber(users[kept], user_names)
    classes = list(raw.classes or ())
    if raw.classes is None and len(labels):
        names = [class_name(label) for label in collected.label_ids.names()]
        labels[kept], classes = renumber(labels[kept], names)

    whole, speaker_names = collected.finish(labels, users)
    rows = {name: np.flatnonzero(part_ids == part_id) for part_id, name in enumerate(PARTS)}
    parts = {name: take_rows(whole, rows[name], scratch) for name in PARTS if len(rows[name])}
    if raw.classes is None:
        _warn_of_classes_without_rows(classes, parts["train"].labels)
    images = parts["train"].images
    pixels = None if images is None else raw.pixels or measure_pixels(images)
    return Assembled(parts, classes, user_names, pixels, dict(+raw.dropped), speaker_names)


class _Collector:
    """Accumulates the rows of all parts, in the order in which they are read."""

    def __init__(self, raw: RawDataset, scratch: Path, encode: Encoder | None) -> None:
        self._raw, self._scratch, self._encode = raw, scratch, encode
        self._spools: dict[str | int, Spool] = {}
        self._sizes: dict[int, list[np.ndarray]] = {}
        self.first_block: tuple[str, str] | None = None  # its part and kind of row, for messages
        self.label_ids, self.user_ids = Numbering(), Numbering()
        self.part_ids: list[np.ndarray] = []
        self.labels: list[np.ndarray] = []
        self.users: list[np.ndarray] = []
        self.fragments: list[np.ndarray] = []
        self._speaker_ids = Numbering()
        self._turn_counts: list[int] = []

    def add(self, block: Rows) -> None:
        self._check_same_kind(block)
        self.part_ids.append(np.full(len(block), _PART_NAMES.index(block.part), np.int8))
        self.labels.append(self._label_ids(block.labels).astype(np.int64))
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

    def finish(self, labels: np.ndarray, users: np.ndarray | None) -> tuple[Part, list[str] | None]:
        """Return all rows as one `Part`, and the speakers' names if the rows are dialogues."""
        arrays = {name: spool.finish() for name, spool in self._spools.items()}
        text = [Ragged.from_sizes(arrays[k], np.concatenate(n)) for k, n in self._sizes.items()]
        turns = names = None
        if self._turn_counts:
            speakers, names = renumber(arrays["speakers"], self._speaker_ids.names())
            turns = Turns(Ragged.from_sizes(speakers, self._turn_counts), text[0].offsets)
            text = [Ragged(text[0].values, turns.offsets[turns.speakers.offsets])]
        images, features = arrays.get("images"), arrays.get("features")
        return Part(labels, users, images, features, tuple(text), turns), names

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

    def _label_ids(self, labels: Sequence[str] | np.ndarray) -> np.ndarray:
        classes = self._raw.classes
        if classes is None:
            return self.label_ids.ids(map(str, labels))
        if not isinstance(labels, np.ndarray):
            index_of = {name: index for index, name in enumerate(classes)}
            if unknown := set(labels).difference(index_of):
                raise unknown_name("label", min(unknown), classes)
            return np.array([index_of[label] for label in labels])
        if len(outside := labels[(labels < 0) | (labels >= len(classes))]):
            raise FedpipeError(
                f"the source has the label {outside[0]}, but this dataset's labels are 0 to "
                f"{len(classes) - 1}. Check that `source` holds the right dataset."
            )
        return labels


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
    return FedpipeError(f"{what} has no usable rows{left_out}. Check the files in `source`.")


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


def _warn_of_classes_without_rows(classes: list[str], train_labels: np.ndarray) -> None:
    absent = np.flatnonzero(np.bincount(train_labels, minlength=len(classes)) == 0)
    if len(absent):
        log.warning(
            f"{len(absent):,} of {len(classes):,} classes have no training row, such as "
            f"{classes[absent[0]]!r}. Check that the labels are classes, spelled alike in "
            "every file."
        )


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
