"""The `trees` format: a bracketed tree on each line, with a label on every node, as in SST."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from fedpipe.options import Option, Options
from fedpipe.sources.formats.corpora.examples import (
    CORPUS_OPTIONS,
    Example,
    corpus_files,
    nonblank_lines,
    read_files,
)
from fedpipe.sources.formats.text_file import TextFile
from fedpipe.sources.raw import WHOLE, Format, Paths, RawDataset, always_text

# A word is repeated in every subtree above it, so this also bounds the growth of the data.
MAX_DEPTH = 500

OPTIONS: Options = {
    "subtrees": Option(
        bool,
        "Make every node a training row. Validation and test sets keep whole sentences.",
        False,
    ),
    "granularity": Option(
        Literal["fine", "coarse", "binary"],
        "fine keeps the labels; coarse maps SST's 0 to 4 to negative, neutral and positive; "
        "binary also drops the neutral rows.",
        "fine",
    ),
    **CORPUS_OPTIONS,
}

_TOKEN = re.compile(r"\(\s*[^\s()]*|\)|[^\s()]+")
_SENTIMENTS = {"0": "negative", "1": "negative", "2": "neutral", "3": "positive", "4": "positive"}


class _MalformedTreeError(Exception):
    pass


def read_trees(paths: Paths, options: Mapping[str, Any]) -> RawDataset:
    return read_files(corpus_files(paths, options), options, _examples)


def _examples(file: TextFile, part: str) -> Iterator[Example]:
    granularity = file.options["granularity"]
    max_nodes = None if file.options["subtrees"] and part in ("train", WHOLE) else 1
    for number, line in nonblank_lines(file):
        try:
            words, nodes = _parse(line)
        except _MalformedTreeError as error:
            message = f"{error}. Each line must be one tree, such as (3 (2 It) (4 works))."
            file.reject(number, "malformed tree", message)
            continue
        for index, (written, start, end) in enumerate(nodes[:max_nodes]):
            label = written if granularity == "fine" else _SENTIMENTS.get(written)
            if label is None:
                message = f"`granularity: {granularity}` needs labels 0 to 4, not {written[:20]!r}."
                file.reject(number, "not a sentiment", message)
            elif granularity == "binary" and label == "neutral":
                file.dropped["neutral"] += 1
            else:
                yield Example([" ".join(words[start:end])], label, is_fragment=index > 0)


def _parse(line: str) -> tuple[list[str], list[list[Any]]]:
    """Return a tree's words, and [label, first word, end word] for each node, parents first."""
    words: list[str] = []
    nodes: list[list[Any]] = []
    unclosed: list[list[Any]] = []
    for match in _TOKEN.finditer(line):
        token = match[0]
        if not unclosed and (nodes or token[0] != "("):
            raise _MalformedTreeError(f"{token[:20]!r} at column {match.end()} is outside the tree")
        if token[0] == "(":
            if not (label := token[1:].strip()):
                raise _MalformedTreeError(f"the node at column {match.start() + 1} has no label")
            if len(unclosed) == MAX_DEPTH:
                raise _MalformedTreeError(f"the tree is deeper than the limit of {MAX_DEPTH}")
            nodes.append([label, len(words)])
            unclosed.append(nodes[-1])
        elif token != ")":
            words.append(token)
        elif unclosed[-1][1] == len(words):
            raise _MalformedTreeError(f"the node that ends at column {match.end()} has no word")
        else:
            unclosed.pop().append(len(words))
    if unclosed:
        raise _MalformedTreeError(f"it lacks {len(unclosed)} closing bracket(s)")
    return words, nodes


TREES = Format(read_trees, OPTIONS, always_text)
