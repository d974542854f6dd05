"""The `trees` format: a bracketed tree on each line, with a label on every node, as in SST."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from fedpipe.options import Choice, Flag, Option, Options
from fedpipe.sources.formats.corpora.examples import (
    CORPUS_OPTIONS,
    Example,
    corpus_files,
    filled_lines,
    read_files,
)
from fedpipe.sources.formats.text_file import TextFile
from fedpipe.sources.raw import WHOLE, Format, Paths, RawDataset, always_text

# A word is repeated in every subtree above it, so this also bounds the growth of the data.
MAX_DEPTH = 500

OPTIONS: Options = {
    "subtrees": Option(
        Flag(),
        "Make every node a training row. The val and test parts keep whole sentences.",
        False,
    ),
    "granularity": Option(
        Choice("fine", "coarse", "binary"),
        "Labels as written; or SST's 0 to 4 as negative, neutral and positive; or without neutral.",
        "fine",
    ),
    **CORPUS_OPTIONS,
}

_PIECE = re.compile(r"\(\s*[^\s()]*|\)|[^\s()]+")
_SENTIMENTS = {"0": "negative", "1": "negative", "2": "neutral", "3": "positive", "4": "positive"}


class _MalformedError(Exception):
    pass


def read(paths: Paths, options: Mapping[str, Any]) -> RawDataset:
    return read_files(corpus_files(paths, options), options, _examples)


def _examples(file: TextFile, part: str) -> Iterator[Example]:
    granularity = file.options["granularity"]
    wanted = None if file.options["subtrees"] and part in ("train", WHOLE) else 1
    for number, line in filled_lines(file):
        try:
            words, nodes = _parse(line)
        except _MalformedError as error:
            message = f"{error}. Each line must be one tree, such as (3 (2 It) (4 works))."
            file.reject(number, "malformed tree", message)
            continue
        for place, (written, start, end) in enumerate(nodes[:wanted]):
            label = written if granularity == "fine" else _SENTIMENTS.get(written)
            if label is None:
                message = f"`granularity: {granularity}` needs labels 0 to 4, not {written[:20]!r}."
                file.reject(number, "not a sentiment", message)
            elif granularity == "binary" and label == "neutral":
                file.dropped["neutral"] += 1
            else:
                yield Example([" ".join(words[start:end])], label, is_fragment=place > 0)


def _parse(line: str) -> tuple[list[str], list[list[Any]]]:
    """The leaves, and for each node, parents first, its label and its range of leaves."""
    words: list[str] = []
    nodes: list[list[Any]] = []
    unclosed: list[list[Any]] = []
    for match in _PIECE.finditer(line):
        piece = match[0]
        if not unclosed and (nodes or piece[0] != "("):
            raise _MalformedError(f"{piece[:20]!r} at column {match.end()} is outside the tree")
        if piece[0] == "(":
            if not (label := piece[1:].strip()):
                raise _MalformedError(f"the node at column {match.start() + 1} has no label")
            if len(unclosed) == MAX_DEPTH:
                raise _MalformedError(f"the tree is deeper than the limit of {MAX_DEPTH}")
            nodes.append([label, len(words)])
            unclosed.append(nodes[-1])
        elif piece != ")":
            words.append(piece)
        elif unclosed[-1][1] == len(words):
            raise _MalformedError(f"the node that ends at column {match.end()} has no word")
        else:
            unclosed.pop().append(len(words))
    if unclosed:
        raise _MalformedError(f"it lacks {len(unclosed)} closing bracket(s)")
    return words, nodes


TREES = Format(read, OPTIONS, always_text)
