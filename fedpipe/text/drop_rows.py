"""Dropping rows whose texts are too short, too long or too full of unknown words."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.sources.select_rows import take_rows
from fedpipe.store.data import Part
from fedpipe.store.ragged import Ragged
from fedpipe.text.encode import chunks

log = logging.getLogger(__name__)

# Takes a text field's index and its texts, and returns a mask, shape `(rows,)`, of those to drop.
RowFilter = Callable[[int, Ragged], np.ndarray]


def length_rules(min_length: int, max_length: int | None) -> dict[str, RowFilter]:
    """Return the filters for `min_length` and `max_length`, by the reason that each records."""
    rules: dict[str, RowFilter] = {}
    if min_length:
        rules["shorter than min_length"] = lambda _, texts: texts.sizes < min_length
    if max_length:
        rules["longer than max_length"] = lambda _, texts: texts.sizes > max_length
    return rules


def unknown_rules(
    is_unknown: Sequence[np.ndarray], max_share: float | None
) -> dict[str, RowFilter]:
    """Return the filter for `max_unknown`, by the reason that it records.

    `is_unknown[field]`, shape `(words,)`, is true for the ids that the field's vocabulary lacks.
    """

    def too_many(field: int, texts: Ragged) -> np.ndarray:
        unknown = is_unknown[field]
        counts = [
            np.bincount(chunk.owners, unknown[chunk.values], len(chunk)) for chunk in chunks(texts)
        ]
        return np.concatenate(counts) / np.maximum(texts.sizes, 1) > max_share

    return {} if max_share is None else {"more unknown words than max_unknown": too_many}


def filter_rows(
    parts: Mapping[str, Part], rules: Mapping[str, RowFilter], scratch: Path
) -> tuple[dict[str, Part], Counter[str]]:
    """Return the parts without the rows that fail a filter, and the dropped rows by reason.

    A row fails if any of its texts does, and is counted under the first filter that it fails.
    """
    kept_parts, dropped = dict(parts), Counter[str]()
    for name, part in parts.items():
        kept = np.ones(len(part), bool)
        for reason, rule in rules.items():
            fails = np.any([rule(field, texts) for field, texts in enumerate(part.text)], axis=0)
            dropped[reason] += int((fails & kept).sum())
            kept &= ~fails
            if not kept.any():
                raise FedpipeError(
                    f"no row of the {name} part is left after dropping those with the reason "
                    f"'{reason}'. Loosen that key."
                )
        if not kept.all():
            kept_parts[name] = take_rows(part, np.flatnonzero(kept), scratch)
    for reason, count in (+dropped).items():
        log.info(f"{count:,} rows left out: {reason}.")
    return kept_parts, +dropped
