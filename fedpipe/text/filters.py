"""Leaving out rows by their texts, with counts."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.sources.select_rows import take_rows
from fedpipe.store.data import Part
from fedpipe.store.ragged import Ragged
from fedpipe.text.encode import pieces

log = logging.getLogger(__name__)

# Takes a field's number and its texts, and says which of them fail.
Rule = Callable[[int, Ragged], np.ndarray]


def length_rules(least: int, most: int | None) -> dict[str, Rule]:
    rules: dict[str, Rule] = {}
    if least:
        rules["shorter than min_length"] = lambda _, texts: texts.sizes < least
    if most:
        rules["longer than max_length"] = lambda _, texts: texts.sizes > most
    return rules


def unknown_rules(is_unknown: Sequence[np.ndarray], share: float | None) -> dict[str, Rule]:
    """`is_unknown` says for each field which of the ids in its texts are unknown words."""

    def too_many(field: int, texts: Ragged) -> np.ndarray:
        unknown = is_unknown[field]
        counts = [np.bincount(one.owners, unknown[one.values], len(one)) for one in pieces(texts)]
        return np.concatenate(counts) / np.maximum(texts.sizes, 1) > share

    return {} if share is None else {"more unknown words than max_unknown": too_many}


def filter_rows(
    parts: Mapping[str, Part], rules: Mapping[str, Rule], scratch: Path
) -> tuple[dict[str, Part], Counter[str]]:
    """The rows in which no text fails a rule, and how many failed each rule first."""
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
