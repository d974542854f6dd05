"""The Treebank tokenizer."""

import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedpipe.text import TOKENIZERS
from tests.samples import sample

treebank = TOKENIZERS["treebank"]


@pytest.mark.parametrize(("part", "count"), [("dev", 9842), ("test", 9824), ("train", 998)])
def test_treebank_equals_infersent_on_every_row(part, count):
    with zipfile.ZipFile(sample("snli_1.0.zip")) as archive:
        lines = archive.read(f"snli_1.0/snli_1.0_{part}.txt").decode().split("\n")[1:-1]
    rows = [line.split("\t") for line in lines if not line.startswith("-")]
    assert len(rows) == count
    for name, column in (("s1", 5), ("s2", 6)):
        expected = sample(f"snli-infersent/{name}.{part}").read_text("utf-8").split("\n")[:-1]
        assert treebank([row[column] for row in rows]) == [line.split() for line in expected]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Mr. Li paid $1,000.50.", "Mr. Li paid $ 1 , 000.50 ."),
        ('"No," she said ("never").', "`` No , '' she said ( `` never '' ) ."),
        ('He said "stop."  ', "He said `` stop . ''"),
        ("Wait... well--a half-hour...", "Wait ... well -- a half-hour ..."),
        ("I can't; they'd've DON'T", "I ca n't ; they'd 've DO N'T"),
        ("the dogs' bowl's o'clock", "the dogs ' bowl 's o'clock"),
        ("Cannot cannot gonna wannabe 'Tis", "Can not can not gon na wannabe 'T is"),
        ("one.\ntwo.", "one. two ."),
        ("", ""),
    ],
)
def test_treebank_rules(text, words):
    assert treebank([text]) == [words.split()]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.text("ant's.\"-,() \n\r\x85", max_size=12), max_size=5))
def test_treebank_loses_nothing_and_ignores_neighbours(texts):
    together = treebank(texts)
    assert together == [treebank([text])[0] for text in texts]
    for text, words in zip(texts, together, strict=True):
        assert "".join(words).replace("``", "''") == "".join(text.split()).replace('"', "''")
