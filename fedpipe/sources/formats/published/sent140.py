"""The `sent140` format: Sentiment140 as the official CSV, or as LEAF's JSON."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain, repeat
from typing import Any

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.options import Count, Option, Options
from fedpipe.randomness import derive_seed, keyed_bits
from fedpipe.sources.archives.members import Member
from fedpipe.sources.assemble import HOLDOUT_OPTIONS
from fedpipe.sources.formats import leaf_json
from fedpipe.sources.formats.blocks import text_blocks
from fedpipe.sources.formats.csv_file import (
    Layout,
    detect_quotes,
    find_columns,
    head_of,
    header_candidates,
    read_rows,
)
from fedpipe.sources.formats.text_file import READING_OPTIONS, TextFile
from fedpipe.sources.parts import find_files, group_by_part, part_in_name, unique_file
from fedpipe.sources.raw import WHOLE, Format, Paths, RawDataset, always_text
from fedpipe.store.data import PARTS

CLASSES = "negative", "positive"

OPTIONS: Options = {
    "min_user_samples": Option(
        Count, "Users with fewer tweets are left out, where there is no test file.", 2
    ),
    "encoding": READING_OPTIONS["encoding"],
    **HOLDOUT_OPTIONS,
}

_LABELS = {"0": "negative", "1": "positive", "2": "neutral", "4": "positive"}
_LABELS |= {f"{key}.0": name for key, name in _LABELS.items()} | {n: n for n in _LABELS.values()}
_COLUMNS = (
    ("polarity", "target", "sentiment", "label"),
    ("user", "username", "userid", "author"),
    ("text", "tweet", "sentimenttext", "tweettext"),
)
_OFFICIAL_HEADER = ["polarity", "id", "date", "query", "user", "text"]
_NUMBER = re.compile(r"\s*[0-9]+(\.0)?\s*")
_MANUAL_TEST = "testdata.manual"
_C1_CONTROL = re.compile("[\x80-\x9f]")

# A tweet's file and its line number or user, for messages; then its label, user and text.
_Tweet = tuple[Member, int | str, str, str, str]


def read_sent140(paths: Paths, options: Mapping[str, Any]) -> RawDataset:
    what = "Sentiment140 files (the official CSV, or LEAF's JSON)"
    found = find_files(
        paths, lambda member: member.basename.endswith((".csv", ".tsv", ".json")), what
    )
    found = {part: _one_layout(group) for part, group in found.items()}
    # The official test file is not used. Its users have a tweet or two, and none in the training
    # file, so it cannot evaluate any client.
    manual = [file for file in found.get(WHOLE, ()) if file.basename.startswith(_MANUAL_TEST)]
    if manual and manual != found[WHOLE]:
        found[WHOLE] = [member for member in found[WHOLE] if member not in manual]
    else:
        manual = []
    parts = group_by_part(found)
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
    """Return either the JSON files or the CSV files, where a source has both.

    LEAF's output may lie beside the CSV that it was made from, and a CSV beside metadata in JSON.
    """
    jsons = list(filter(leaf_json.is_json, group))
    tables = [member for member in group if not leaf_json.is_json(member)]
    if not tables or any(part_in_name(member.name) for member in jsons):
        return jsons
    names = dict.fromkeys(member.basename for member in tables if "noemoticon" in member.basename)
    copies = [
        unique_file([file for file in tables if file.basename == name], name) for name in names
    ]
    return copies + [member for member in tables if member.basename not in names]


def _tweets(group: list[Member], encoding: str) -> Iterator[_Tweet]:
    if group and leaf_json.is_json(group[0]):
        return _leaf_tweets(group)
    options = {"encoding": encoding, "encoding_errors": "replace"}
    return chain.from_iterable(_csv_tweets(TextFile(member, options)) for member in group)


def _csv_tweets(file: TextFile) -> Iterator[_Tweet]:
    layout, wanted = find_columns(file, _COLUMNS) or (_official_layout(file), [0, 4, 5])
    # Many copies have lost their quote marks, so that a tweet may hold the delimiter.
    quotes = detect_quotes(file, layout) is not False
    layout = replace(layout, quotes=quotes, trim=False, last_takes_rest=not quotes)
    for block in read_rows(file, layout, wanted):
        labels, users, texts = (cells.tolist() for cells in block.columns[:3])
        users = list(map(str.strip, users))
        yield from zip(
            repeat(file.member), block.lines.tolist(), labels, users, texts, strict=False
        )


def _official_layout(file: TextFile) -> Layout:
    """A numeric label or a numeric id is enough, so a row with a wrong label is no title."""
    for row in header_candidates(head_of(file)):
        is_header = row.header[:6] == list("012345")  # as pandas writes for unnamed columns
        if len(row.header) >= 6 and not is_header and any(map(_NUMBER.fullmatch, row.header[:2])):
            unused = row.header[6:] * (not any(row.header[6:]))
            return replace(row, header=_OFFICIAL_HEADER + unused, header_lines=0)
    raise FedpipeError(
        f"{file.member.label} does not start with rows of polarity, id, date, query, user and "
        "text. If it is not UTF-8, set `encoding`. For other columns use `format: table`."
    )


def _leaf_tweets(group: list[Member]) -> Iterator[_Tweet]:
    for user in leaf_json.users(group):
        for row, label in zip(user.x, user.y, strict=True):
            match row:
                case [_, _, _, _, str(text), *_] | str(text):
                    yield user.member, user.name, str(label), user.name, _undo_mojibake(text)
                case _:
                    raise user.make_error(
                        'a row of "x" must be id, date, query, user and text. For other LEAF '
                        "data use `format: leaf`."
                    )


def _undo_mojibake(text: str) -> str:
    """Return a tweet as the CSV has it. LEAF's scripts decode UTF-8 as Latin-1, once or twice."""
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
    """Yield (label, user, text) of positive and negative tweets, and count the other rows."""
    for member, position, raw_label, user, text in tweets:
        label = _LABELS.get(raw_label) or _LABELS.get(raw_label.strip().lower())
        if label is None and raw_label.strip():
            where = f"line {position}" if isinstance(position, int) else f"user {position!r}"
            raise FedpipeError(
                f"{member.label}, {where}: the label {raw_label[:40]!r} is none of 0 (negative), 2 "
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
    """Return each row's index into PARTS, or -1 if its user has too few tweets.

    `users` has the shape (rows,). Of each user's tweets, `test_ratio` (rounded down) go to the test
    part: at least one, and never all.
    """
    counts = np.bincount(users)
    test_counts = np.minimum(
        np.maximum((counts * options["test_ratio"] + 1e-9) // 1, 1), counts - 1
    )
    draws = keyed_bits(derive_seed(options["holdout_seed"], "holdout"), np.arange(len(users)))
    order = np.lexsort((draws, users))
    rank = np.empty(len(users), np.int64)
    rank[order] = np.arange(len(users)) - (np.cumsum(counts) - counts)[users[order]]
    part_ids = np.where(rank < test_counts[users], PARTS.index("test"), PARTS.index("train"))
    too_few = counts[users] < options["min_user_samples"]
    dropped[f"user has fewer than {options['min_user_samples']} tweets"] += int(too_few.sum())
    return np.where(too_few, -1, part_ids)


SENT140 = Format(read_sent140, OPTIONS, always_text)
