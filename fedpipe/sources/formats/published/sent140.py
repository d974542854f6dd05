"""The `sent140` format: Sentiment140 as the official CSV, or as LEAF's JSON."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.options import Integer, Option, Options
from fedpipe.randomness import derive_seed, keyed_bits
from fedpipe.sources.archives.members import Member
from fedpipe.sources.assemble import HOLDOUT_OPTIONS
from fedpipe.sources.formats import leaf_json
from fedpipe.sources.formats.blocks import text_blocks
from fedpipe.sources.formats.published.sent140_csv import csv_tweets
from fedpipe.sources.formats.text_file import READING_OPTIONS
from fedpipe.sources.parts import by_part, find, only, part_of
from fedpipe.sources.raw import WHOLE, Format, Paths, RawDataset, always_text
from fedpipe.store.data import PARTS

CLASSES = "negative", "positive"

OPTIONS: Options = {
    "min_user_samples": Option(
        Integer(at_least=1), "Users with fewer tweets are left out, where there is no test file.", 2
    ),
    "encoding": READING_OPTIONS["encoding"],
    **HOLDOUT_OPTIONS,
}

_LABELS = {"0": "negative", "1": "positive", "2": "neutral", "4": "positive"}
_LABELS |= {f"{key}.0": name for key, name in _LABELS.items()} | {n: n for n in _LABELS.values()}
_MANUAL_TEST = "testdata.manual"
_C1_CONTROL = re.compile("[\x80-\x9f]")

# Where a tweet is, for messages; then its label, user and text.
_Tweet = tuple[Member, int | str, str, str, str]


def read(paths: Paths, options: Mapping[str, Any]) -> RawDataset:
    what = "Sentiment140 files (the official CSV, or LEAF's JSON)"
    found = find(paths, lambda member: member.basename.endswith((".csv", ".tsv", ".json")), what)
    found = {part: _one_layout(group) for part, group in found.items()}
    # Its users have a tweet or two, and none in the training file: it tests no client.
    manual = [one for one in found.get(WHOLE, ()) if one.basename.startswith(_MANUAL_TEST)]
    if manual and manual != found[WHOLE]:
        found[WHOLE] = [member for member in found[WHOLE] if member not in manual]
    else:
        manual = []
    parts = by_part(found)
    if list(parts) == ["train"]:
        parts = {WHOLE: parts["train"]}
    dropped: Counter[str] = Counter()

    def blocks() -> Iterator[Any]:
        for part, group in parts.items():
            yield from text_blocks(part, _usable(_tweets(group, options["encoding"]), dropped))
        for _ in _usable(_tweets(manual[:1], options["encoding"]), dropped):
            dropped["in the official test file, which tests no client"] += 1

    assign = partial(_hold_out_by_user, options=options, dropped=dropped)
    return RawDataset(blocks(), CLASSES, dropped=dropped, assign_parts=assign)


def _one_layout(group: list[Member]) -> list[Member]:
    """LEAF's output lies beside the CSV it was made from, and a CSV beside a note in JSON."""
    jsons = list(filter(leaf_json.is_json, group))
    tables = [member for member in group if not leaf_json.is_json(member)]
    if not tables or any(part_of(member.name) for member in jsons):
        return jsons
    names = dict.fromkeys(member.basename for member in tables if "noemoticon" in member.basename)
    copies = [only([one for one in tables if one.basename == name], name) for name in names]
    return copies + [member for member in tables if member.basename not in names]


def _tweets(group: list[Member], encoding: str) -> Iterator[_Tweet]:
    if group and leaf_json.is_json(group[0]):
        yield from _leaf_tweets(group)
    else:
        for member in group:
            yield from csv_tweets(member, encoding)


def _leaf_tweets(group: list[Member]) -> Iterator[_Tweet]:
    for user in leaf_json.users(group):
        for row, label in zip(user.x, user.y, strict=True):
            match row:
                case [_, _, _, _, str(text), *_] | str(text):
                    yield user.member, user.name, str(label), user.name, _ungarbled(text)
                case _:
                    raise user.fault(
                        'a row of "x" must be id, date, query, user and text. For other LEAF '
                        "data use `format: leaf`."
                    )


def _ungarbled(text: str) -> str:
    """The text as the CSV has it. LEAF's scripts take UTF-8 for Latin-1, once or twice over."""
    if text.isascii():
        return text
    for _ in range(2):
        try:
            text = text.encode("latin-1").decode()
        except UnicodeEncodeError:
            break
        except UnicodeDecodeError:
            # Either real Latin-1 letters, or a tweet whose UTF-8 was already damaged in the CSV.
            damaged = _C1_CONTROL.search(text) or re.search("[\xe0-\xef][\xa0-\xbf]\\?", text)
            return text.encode("latin-1").decode(errors="replace") if damaged else text
    return text


def _usable(tweets: Iterable[_Tweet], dropped: Counter[str]) -> Iterator[tuple[str, str, str]]:
    for member, place, typed, user, text in tweets:
        label = _LABELS.get(typed) or _LABELS.get(typed.strip().lower())
        if label is None and typed.strip():
            where = f"line {place}" if isinstance(place, int) else f"user {place!r}"
            raise FedpipeError(
                f"{member.label}, {where}: the label {typed[:40]!r} is none of 0 (negative), 2 "
                "(neutral), and 1 or 4 (positive). For other labels use `format: table` or `leaf`."
            )
        if label in (None, "neutral"):
            dropped["neutral" if label else "no label"] += 1
        elif not user:
            dropped["no user"] += 1
        elif text == "#NAME?":
            dropped["text lost in a spreadsheet (#NAME?)"] += 1
        else:
            yield label, user, text


def _hold_out_by_user(
    users: np.ndarray, options: Mapping[str, Any], dropped: Counter[str]
) -> np.ndarray:
    """Of each user's tweets, `test_ratio` rounded down go to test: at least one, never all."""
    counts = np.bincount(users)
    held = np.minimum(np.maximum((counts * options["test_ratio"] + 1e-9) // 1, 1), counts - 1)
    draws = keyed_bits(derive_seed(options["holdout_seed"], "holdout"), np.arange(len(users)))
    order = np.lexsort((draws, users))
    rank = np.empty(len(users), np.int64)
    rank[order] = np.arange(len(users)) - (np.cumsum(counts) - counts)[users[order]]
    places = np.where(rank < held[users], PARTS.index("test"), PARTS.index("train"))
    too_few = counts[users] < options["min_user_samples"]
    dropped[f"user has fewer than {options['min_user_samples']} tweets"] += int(too_few.sum())
    return np.where(too_few, -1, places)


SENT140 = Format(read, OPTIONS, always_text)
