"""From a reader's stream of rows to the parts of a dataset.

Nothing here depends on the order in which parts arrive or on the size of blocks, so the same rows
give the same digest in whichever layout they were kept.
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

_PLACES = (*PARTS, WHOLE)
_TRAIN, _TEST, _UNPLACED = map(_PLACES.index, ("train", "test", WHOLE))
_TEXTS_AT_ONCE = 4096


@dataclass(frozen=True)
class Assembled:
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
    """Read `raw` to its end, keeping large arrays in nameless files under `scratch`.

    `named_parts` are those that the user gave files for. `encode` turns texts into ids.
    """
    collected = _Collector(raw, scratch, encode)
    for block in raw.blocks:
        if len(block):
            collected.add(block)
    if collected.layout is None:
        raise _empty("the source", raw)
    places, labels = np.concatenate(collected.places), np.concatenate(collected.labels)
    users = user_names = None
    if collected.users:
        users, user_names = renumber(np.concatenate(collected.users), collected.user_ids.names())

    unplaced = places == _UNPLACED
    if raw.assign_parts and users is not None and unplaced.any():
        places[unplaced] = raw.assign_parts(users[unplaced])
    else:
        places[unplaced] = _TRAIN
        if "test" not in named_parts and _TEST not in places:
            _hold_out(places, np.concatenate(collected.fragments), test_ratio, holdout_seed, raw)
    for place, name in enumerate(PARTS):
        if (name != "val" or name in named_parts) and place not in places:
            raise _empty(f"the {name} part", raw)

    kept = places >= 0
    if users is not None and user_names and not kept.all():
        users[kept], user_names = renumber(users[kept], user_names)
    classes = list(raw.classes or ())
    if raw.classes is None and len(labels):
        names = [class_name(label) for label in collected.label_ids.names()]
        labels[kept], classes = renumber(labels[kept], names)

    whole, speaker_names = collected.finish(labels, users)
    rows = {name: np.flatnonzero(places == place) for place, name in enumerate(PARTS)}
    parts = {name: take_rows(whole, rows[name], scratch) for name in PARTS if len(rows[name])}
    if raw.classes is None:
        _warn_of_untrained(classes, parts["train"].labels)
    images = parts["train"].images
    pixels = None if images is None else raw.pixels or measure_pixels(images)
    return Assembled(parts, classes, user_names, pixels, dict(+raw.dropped), speaker_names)


class _Collector:
    """The rows of all parts, in the order of arrival."""

    def __init__(self, raw: RawDataset, scratch: Path, encode: Encoder | None) -> None:
        self._raw, self._scratch, self._encode = raw, scratch, encode
        self._spools: dict[str | int, Spool] = {}
        self._sizes: dict[int, list[np.ndarray]] = {}
        self.layout: tuple[str, str] | None = None
        self.label_ids, self.user_ids = Numbering(), Numbering()
        self.places: list[np.ndarray] = []
        self.labels: list[np.ndarray] = []
        self.users: list[np.ndarray] = []
        self.fragments: list[np.ndarray] = []
        self._speaker_ids = Numbering()
        self._turn_counts: list[int] = []

    def add(self, block: Rows) -> None:
        self._check_layout(block)
        self.places.append(np.full(len(block), _PLACES.index(block.part), np.int8))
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
        """All rows, and the names of any speakers."""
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

    def _check_layout(self, block: Rows) -> None:
        where = "rows" if block.part == WHOLE else f"{block.part} rows"
        self.layout = self.layout or (where, _layout(block))
        if _layout(block) != self.layout[1]:
            raise FedpipeError(
                f"the first {self.layout[0]} have {self.layout[1]}, but later {where} have "
                f"{_layout(block)}. All files of a `source` must hold the same kind of rows."
            )

    def _label_ids(self, labels: Sequence[str] | np.ndarray) -> np.ndarray:
        classes = self._raw.classes
        if classes is None:
            return self.label_ids.ids(map(str, labels))
        if not isinstance(labels, np.ndarray):
            places = {name: place for place, name in enumerate(classes)}
            if strangers := set(labels).difference(places):
                raise unknown_name("label", min(strangers), classes)
            return np.array([places[label] for label in labels])
        if len(outside := labels[(labels < 0) | (labels >= len(classes))]):
            raise FedpipeError(
                f"the source has the label {outside[0]}, but this dataset's labels are 0 to "
                f"{len(classes) - 1}. Check that `source` holds the right dataset."
            )
        return labels


def _layout(block: Rows) -> str:
    if block.images is not None:
        content = f"images of {'×'.join(map(str, block.images.shape[1:]))}"
    elif block.features is not None:
        content = f"{block.features.shape[1]} features"
    else:
        content = "one text" if len(block.texts) == 1 else f"{len(block.texts)} texts"
    return content if block.users is None else f"{content} and a user"


def _empty(what: str, raw: RawDataset) -> FedpipeError:
    reasons = "; ".join(f"{reason}: {rows:,}" for reason, rows in sorted((+raw.dropped).items()))
    left_out = f" (rows left out: {reasons})" if reasons else ""
    return FedpipeError(f"{what} has no usable rows{left_out}. Check the files in `source`.")


def _hold_out(
    places: np.ndarray, fragments: np.ndarray, ratio: float, seed: int, raw: RawDataset
) -> None:
    """Move some of the whole training rows to the test part, and drop their fragments."""
    rows = np.flatnonzero((places == _TRAIN) & ~fragments)
    if len(rows) < 2:
        raise FedpipeError(
            f"the source has {'one row' if len(rows) else 'no training row'}, too few to hold out "
            "a test part. Check `source`."
        )
    size = min(max(round(ratio * len(rows)), 1), len(rows) - 1)
    places[rows[seeded_rng(seed, "holdout").permutation(len(rows))[:size]]] = _TEST
    wholes = np.maximum.accumulate(np.where(fragments, 0, np.arange(len(places))))
    leaks = fragments & (places[wholes] == _TEST)
    places[leaks] = -1
    raw.dropped["a piece of a held-out row"] += int(leaks.sum())


def _warn_of_untrained(classes: list[str], train_labels: np.ndarray) -> None:
    untrained = np.flatnonzero(np.bincount(train_labels, minlength=len(classes)) == 0)
    if len(untrained):
        log.warning(
            f"{len(untrained):,} of {len(classes):,} classes have no training row, such as "
            f"{classes[untrained[0]]!r}. Check that the labels are classes, spelled alike in "
            "every file."
        )


def measure_pixels(images: np.ndarray) -> Pixels:
    """Each channel's mean and deviation on 0..1, from integer sums that no machine rounds."""
    means, deviations = [], []
    for channel in images.swapaxes(0, 1):
        total = squares = 0
        for block in blocks(channel):
            total += int(channel[block].sum(dtype=np.uint64))
            squares += int(np.square(channel[block], dtype=np.uint16).sum(dtype=np.uint64))
        scale = 255 * channel.size
        means.append(total / scale)
        # A channel of one value has nothing to scale, and must not be divided by zero.
        deviations.append(math.sqrt((channel.size * squares - total**2) / scale**2) or 1.0)
    return Pixels(means, deviations)
