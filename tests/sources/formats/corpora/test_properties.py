"""Generated corpora are read back exactly, and every line is a row or is counted as dropped."""

import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedpipe import FedpipeError
from fedpipe.options import parse_options
from fedpipe.sources.formats import FORMATS
from tests.text.chain import save

seeded = settings(derandomize=True, max_examples=60, deadline=None)
words = st.text("ab:é\"'\\", min_size=1, max_size=3)
texts = st.lists(words, min_size=1, max_size=3).map(" ".join)
ends = st.sampled_from(["\n", "\r\n"])


def some(items):
    return st.lists(items, min_size=1, max_size=4)


def read(format, files, **keys):
    """The one block of rows that `files` give, if any, and the number left out."""
    reader = FORMATS[format]
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            save(Path(folder, name), content)
        raw = reader.read({"train": [Path(folder)]}, parse_options(reader.options, keys))
        (block,) = list(raw.blocks) or [()]
    return block, raw.dropped.total()


def joined(lines, end="\n"):
    return "".join(line + end for line in lines)


@seeded
@given(st.lists(st.text("a \t\x85\u2028\x0c", max_size=3)), ends)
def test_only_line_endings_split_a_stream(lines, end):
    lines = ["a", *lines]
    assert list(read("stream", {"t": joined(lines, end)})[0].texts[0]) == lines
    block, dropped = read("lines", {"t": joined(lines, end)})
    assert list(block.texts[0]) == [line for line in lines if line.strip()]
    assert len(block) + dropped == len(lines)


@seeded
@given(st.lists(st.tuples(*[texts | st.just("")] * 2)), ends)
def test_parallel_lines_stay_aligned(pairs, end):
    pairs = [("a", "b"), *pairs]
    files = {f"t.{code}": joined([pair[k] for pair in pairs], end) for k, code in enumerate("xy")}
    block, dropped = read("parallel", files, languages=["x", "y"])
    assert list(zip(*block.texts, strict=True)) == list(filter(all, pairs))
    assert len(block) + dropped == len(pairs)


@seeded
@given(some(st.tuples(words, texts)), st.sampled_from([" ", "  ", "\t", " \t"]), ends)
def test_label_lines(rows, gap, end):
    block, _ = read("label_lines", {"t": joined(map(gap.join, rows), end)}, granularity="fine")
    assert list(zip(block.labels, block.texts[0], strict=True)) == rows


@seeded
@given(st.dictionaries(st.text("abé12", min_size=1, max_size=3), some(texts), min_size=2))
def test_a_file_or_a_folder_for_each_class(classes):
    expected = sorted((name, text) for name, rows in classes.items() for text in rows)
    files = {f"my-corpus.{name}.txt": joined(rows) for name, rows in classes.items()}
    posts = {
        f"{name}/{n}": f"Subject: {name}\n continued\n\n{text}"
        for name, rows in classes.items()
        for n, text in enumerate(rows)
    }
    for block, _ in read("class_files", files), read("class_folders", posts, remove_headers=True):
        assert sorted(zip(block.labels, map(str.strip, block.texts[0]), strict=True)) == expected


def _node(label, children):
    """Return a node's bracketed text, and the (label, text) of the node and its descendants."""
    text = " ".join(nodes[0][1] for _, nodes in children)
    below = [node for _, nodes in children for node in nodes]
    return f"({label} {' '.join(written for written, _ in children)})", [(label, text), *below]


leaves = st.builds(lambda label, word: (f"({label} {word})", [(label, word)]), words, words)
trees = st.recursive(leaves, lambda inner: st.builds(_node, words, some(inner)), max_leaves=8)


@seeded
@given(some(trees), st.data())
def test_trees_round_trip_and_a_lost_bracket_is_found(forest, data):
    lines = [written for written, _ in forest]
    block, _ = read("trees", {"t": joined(lines)}, subtrees=True)
    expected = [node for _, nodes in forest for node in nodes]
    assert list(zip(block.labels, block.texts[0], strict=True)) == expected
    at = data.draw(st.sampled_from([at for at, mark in enumerate(lines[-1]) if mark in "()"]))
    lines[-1] = lines[-1][:at] + lines[-1][at + 1 :]
    with pytest.raises(FedpipeError, match=f"t, line {len(lines)}: "):
        read("trees", {"t": joined(lines)})


@seeded
@given(some(some(st.tuples(words, texts))))
def test_dialogues(rows):
    said = [text for row in rows for _, text in row]
    as_json = [json.dumps([{"speaker": who, "text": text} for who, text in row]) for row in rows]
    block, _ = read("dialogues", {"t": joined(as_json)})
    assert (list(block.speakers), block.texts[0]) == ([[w for w, _ in row] for row in rows], said)
    marked = [joined([text for _, text in row], " __eou__ ") for row in rows]
    block, _ = read("dialogues", {"t": joined(marked)})
    assert (list(map(len, block.speakers)), block.texts[0]) == (list(map(len, rows)), said)


_PIECES = [*"()[]{}:, \ta1", '"text"', '"role"', '"turns"', "null", "__eou__", "__label__"]


@pytest.mark.parametrize("format", ["label_lines", "trees", "dialogues"])
@seeded
@given(st.lists(st.lists(st.sampled_from(_PIECES), max_size=6).map("".join), max_size=5))
def test_any_line_is_a_row_or_is_counted(format, lines):
    lines = [*lines, "a"]
    block, dropped = read(format, {"t": joined(lines)}, bad_rows="drop")
    assert len(block) + dropped == len(lines)
