"""Finds rows that occur twice, and test rows that are in the train part.

Rows of a few coarse values, or of a few common words, repeat by chance.
"""

import logging
import math
from collections.abc import Mapping

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.randomness import SPLITMIX_CONSTANTS, keyed_bits
from fedpipe.sources.assemble import Assembled
from fedpipe.store.data import Part
from fedpipe.store.ragged import Ragged

log = logging.getLogger(__name__)

_REMEDY = "Check that `source` holds no copies. If that is meant, set `allow_overlap: true`."
_ORDINARY_SHARE = 0.05
_ENOUGH_ROWS = 20
_UNLIKELY = 1e-3
_SAMPLE_ROWS = 2000
_VALUES_AT_ONCE = 1 << 16
_MULTIPLIER = np.uint64(SPLITMIX_CONSTANTS[0])


def check_overlap(data: Assembled) -> None:
    hashes = {name: _row_hashes(part) for name, part in data.parts.items()}
    if data.held_out is None:
        for name, rows in hashes.items():
            _check_copies(rows, f"the {name} part")
    else:
        _check_copies(_as_read(hashes, data.held_out), "the source")
        _check_copies(hashes.get("val", np.empty(0)), "the val part")
    if "val" in hashes and np.array_equal(np.sort(hashes["val"]), np.sort(hashes["test"])):
        log.warning(f"The val part has the test part's rows, so tuning sees the test. {_REMEDY}")
    (known := hashes["train"]).sort()
    repeats = np.concatenate([[False], known[1:] == known[:-1], [False]])
    # Rows that repeat by chance do so as often within the train part.
    chance = (repeats[1:] | repeats[:-1]).mean()
    for name in hashes.keys() - {"train"}:
        rows = hashes[name]
        found = known[known.searchsorted(rows).clip(max=len(known) - 1)] == rows
        if found.mean() < _ORDINARY_SHARE or found.sum() < 3:
            continue
        margin = 3 * math.sqrt(chance * (1 - chance) / len(rows)) * (chance > 0)
        beyond_chance = (found.mean() - chance - margin) / max(1 - chance, 0.1)
        is_telling = _too_rare_for_chance(data.parts[name], data.parts["train"])
        share = max(beyond_chance, (found & is_telling).mean())
        message = f"{found.sum():,} of the {len(rows):,} {name} rows are also in the train part"
        # Stock phrases are rare by their words, and still repeat by chance.
        is_mostly = (beyond_chance if data.parts[name].text else share) > 0.5
        if is_mostly and len(np.unique(rows[found])) >= _ENOUGH_ROWS / 2:
            raise FedpipeError(f"{message}, so {name} scores would be too good. {_REMEDY}")
        if share >= _ORDINARY_SHARE:
            log.warning(f"{message}, so {name} scores will be too good. {_REMEDY}")


def _as_read(hashes: Mapping[str, np.ndarray], held_out: np.ndarray) -> np.ndarray:
    rows = np.empty(len(held_out), np.uint64)
    rows[held_out], rows[~held_out] = hashes["test"], hashes["train"]
    return rows


def _check_copies(hashes: np.ndarray, where: str) -> None:
    """Chance makes neither the same number of every row, nor the same rows in the same order."""
    ordered = np.sort(hashes)
    if (ordered[1:] == ordered[:-1]).sum() < _ENOUGH_ROWS:
        return
    _, firsts, codes, counts = np.unique(hashes, True, True, True)
    origin = firsts[codes]
    is_repeat = (origin < np.arange(len(hashes))) & (counts[codes] <= 3)
    copied = len(np.unique(origin[1:][is_repeat[1:] & is_repeat[:-1] & (np.diff(origin) == 1)]))
    times = max(2, int(np.bincount(counts).argmax()))
    if len(counts) >= _ENOUGH_ROWS and max((counts % k == 0).mean() for k in (2, times)) > 0.9:
        copied = int((counts > 1).sum())
    if copied >= _ENOUGH_ROWS - 1:
        message = f"{(counts > 1).sum():,} of the {len(counts):,} different rows of {where}"
        if copied >= 0.15 * len(counts):
            raise FedpipeError(f"{message} occur twice, as if a file were read twice. {_REMEDY}")
        if copied >= (counts > 1).sum() / 2:
            log.warning(f"{message} occur twice, in the same order. {_REMEDY}")


def _too_rare_for_chance(part: Part, train: Part) -> np.ndarray:
    """Return bool `(rows,)`: whether independent values would hardly give a training row again."""
    if train.images is not None:
        return np.ones(len(part), bool)
    if train.features is not None:
        sample = train.features[:: -(-len(train) // _SAMPLE_ROWS)]
        # One-hot features are far from independent, and so those of two values do not count.
        odds = np.full(len(part), sum(_log_odds_of_equality(one, 3) for one in sample.T))
    else:
        odds = sum(
            field.sizes * _log_odds_of_equality(known.values[: 100 * _SAMPLE_ROWS], 1)
            for field, known in zip(part.text, train.text, strict=True)
        ) + np.zeros(len(part))
    return odds + math.log(len(train)) < math.log(_UNLIKELY)


def _log_odds_of_equality(values: np.ndarray, least_distinct: int) -> float:
    shares = np.unique(values, return_counts=True)[1] / max(len(values), 1)
    return math.log(shares @ shares) if len(shares) >= least_distinct else 0.0


def _row_hashes(part: Part) -> np.ndarray:
    """Return a hash of each row's inputs and labels: uint64 `(rows,)`."""
    dense = (x for x in (part.labels, part.images, part.features) if x is not None and len(x))
    return keyed_bits(0, *map(_hash_dense, dense), *map(_hash_ragged, part.text))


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
