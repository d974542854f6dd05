"""Finds blank inputs, features that repeat the label, and test rows that are in the train part."""

import logging

import numpy as np

from fedpipe.randomness import SPLITMIX_CONSTANTS, keyed_bits
from fedpipe.sources.assemble import Assembled
from fedpipe.store.data import Part
from fedpipe.store.ragged import Ragged

log = logging.getLogger(__name__)

_SAMPLE_ROWS = 500
_ENOUGH_ROWS = 20
_ENOUGH_TO_PREDICT = 200  # in a smaller table, a feature may fit the labels by chance
_ORDINARY_REPEATS = 0.05
_VALUES_AT_ONCE = 1 << 16
_MULTIPLIER = np.uint64(SPLITMIX_CONSTANTS[0])


def check_inputs(data: Assembled) -> None:
    train = data.parts["train"]
    sample = slice(None, None, -(-len(train) // _SAMPLE_ROWS))
    if train.images is not None and _warn_if_blank(train.images[sample]):
        return
    if train.features is not None and len(train) >= _ENOUGH_ROWS:
        if (train.features[sample] == train.features[0]).all():
            return log.warning("The rows all have the same features. Check `source`.")
        if len(train) >= _ENOUGH_TO_PREDICT:
            _warn_of_label_among(train.features[sample], train.labels[sample], data)
    if len(train.labels):  # running text has empty lines, and stock phrases that repeat
        for field in train.text:
            if (share := (field.sizes == 0).mean()) > 0.5:
                return log.warning(f"{share:.0%} of the texts are empty. Check `text`.")
        hashes = _row_hashes(train)
        for name, part in data.parts.items():
            if name != "train" and len(part):
                _warn_of_leak(hashes, _row_hashes(part), name)


def _warn_if_blank(images: np.ndarray) -> bool:
    pixels = images.reshape(*images.shape[:2], -1)
    share = (pixels.min(2) == pixels.max(2)).all(1).mean()
    if is_blank := pixels.shape[2] > 1 and share > 0.5:
        log.warning(
            f"{share:.0%} of the images are blank: each has one colour. Transparent pixels are "
            "read as white, so save white strokes on an opaque background."
        )
    return bool(is_blank)


def _warn_of_label_among(features: np.ndarray, labels: np.ndarray, data: Assembled) -> None:
    if labels.ndim == 2:
        varying = (column for column in labels.T if (column != column[0]).sum() >= 5)
        repeats = np.any([(features == column[:, None]).all(0) for column in varying] or [[0]], 0)
    else:
        _, firsts, codes = np.unique(labels, return_index=True, return_inverse=True)
        if len(firsts) < 2 or np.bincount(codes).min() < 5:
            return
        repeats = (features == features[firsts][codes]).all(0) & (features != features[0]).any(0)
    if repeats.any():
        names = data.info.get("feature_names")
        which = repr(names[repeats.argmax()]) if names else f"number {repeats.argmax() + 1}"
        log.warning(f"The feature {which} only repeats the label. Leave it out of the features.")


def _warn_of_leak(train: np.ndarray, test: np.ndarray, part: str) -> None:
    distinct, counts = np.unique(train, return_counts=True)
    found = distinct[distinct.searchsorted(test).clip(max=len(distinct) - 1)] == test
    # Rows of a few coarse values repeat by chance, and then as often within the train part.
    by_chance = counts[counts > 1].sum() / len(train)
    margin = 3 * np.sqrt(by_chance * (1 - by_chance) / len(test))
    is_leak = found.mean() >= _ORDINARY_REPEATS + by_chance + margin and found.sum() > 2
    if found.mean() >= _ORDINARY_REPEATS and not is_leak:
        is_leak = _are_copies(np.unique(np.concatenate([train, test]), return_counts=True)[1])
    if is_leak:
        log.warning(
            f"{found.sum():,} of the {len(test):,} {part} rows are also in the train part, so "
            f"{part} scores will be too good. Check that `source` names no file twice, and no "
            "copies."
        )


def _are_copies(counts: np.ndarray) -> bool:
    """Return whether rows that occur `counts` times are from a file that was read twice."""
    if len(counts) >= _ENOUGH_ROWS and (counts % 2 == 0).mean() > 0.9:
        return True
    # Chance that makes pairs also makes triples: at least as many as a Poisson law would.
    once, twice, oftener = (counts == 1).sum(), (counts == 2).sum(), (counts > 2).sum()
    expected = min(2 / 3 * twice**2 / max(once, 1), twice / 2)
    return bool(expected >= 10 and oftener < expected / 4)


def _row_hashes(part: Part) -> np.ndarray:
    """Return a hash of each row's inputs and labels: uint64 `(rows,)`."""
    dense = (one for one in (part.labels, part.images, part.features) if one is not None)
    columns = [*map(_hash_dense, dense), *map(_hash_ragged, part.text)]
    return keyed_bits(0, *columns)


def _hash_dense(array: np.ndarray) -> np.ndarray:
    rows = np.ascontiguousarray(array).reshape(len(array), -1).view(np.uint8)
    words = rows.view(np.uint32) if rows.shape[1] % 4 == 0 else rows
    weights, step = keyed_bits(1, np.arange(words.shape[1])), -(-_VALUES_AT_ONCE // words.shape[1])
    return np.concatenate([words[n : n + step] @ weights for n in range(0, len(words), step)])


def _hash_ragged(field: Ragged) -> np.ndarray:
    hashes = []
    for chunk in field.chunks(_VALUES_AT_ONCE):
        positions = np.arange(len(chunk.values)) - chunk.offsets[:-1].repeat(chunk.sizes)
        mixed = (positions << 32 | chunk.values + np.int64(1)).view(np.uint64) * _MULTIPLIER
        mixed ^= mixed >> np.uint64(29)
        sums = np.append(np.uint64(0), (mixed * _MULTIPLIER).cumsum())
        hashes.append(np.diff(sums[chunk.offsets]))
    return np.concatenate(hashes)
