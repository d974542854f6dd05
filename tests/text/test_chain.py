"""The four text stages together, from a source file to data.h5."""

import zipfile
from collections import Counter

import numpy as np
import pytest

from fedpipe.text import encode
from tests.samples import sample
from tests.text.chain import build, save, sentences


@pytest.fixture
def source(tmp_path):
    return {
        "train": save(tmp_path / "a.csv", "text,label\ncat zzz cat,x\nzzz,y\n,x\n<pad> the,y\n"),
        "test": save(tmp_path / "b.csv", "text,label\ndog the cat,x\n"),
    }


@pytest.fixture
def vectors(tmp_path):
    return save(tmp_path / "v.txt", "the 1 2\ndog 3 4\nunused 5 6\ncat 7 8\n<pad> 9 9\n</s> 2 2\n")


def test_with_vectors(tmp_path, source, vectors):
    data = build(tmp_path, source, text="text", vectors=vectors)
    assert data.vocab == ["<pad>", "<s>", "</s>", "cat", "the", "dog"]
    assert sentences(data, "train") == ["<s> cat cat </s>", "<s> </s>", "<s> </s>", "<s> the </s>"]
    assert sentences(data, "test") == ["<s> dog the cat </s>"]
    assert data.embeddings[[0, 2, 3, 4, 5]].tolist() == [[0, 0], [2, 2], [7, 8], [1, 2], [3, 4]]
    assert data.embeddings[1].all()
    assert data.info["coverage"] == {
        "types": pytest.approx(3 / 5),
        "tokens": pytest.approx(6 / 9),
        "missing": [["zzz", 2], ["<pad>", 1]],
    }
    assert data.info["texts_without_words"] == 2
    assert {file["name"] for file in data.info["sources"]} == {"a.csv", "b.csv", "v.txt"}
    data.verify()


def test_unknown_words_on_request(tmp_path, source, vectors):
    data = build(tmp_path, source, text="text", vectors=vectors, unknown_words="unk")
    bodies = ["cat <unk> cat ", "<unk> ", "", "<unk> the "]
    assert sentences(data, "train") == [f"<s> {body}</s>" for body in bodies]
    assert len(np.unique(data.embeddings, axis=0)) == len(data.vocab) == 7


def test_without_vectors_only_the_train_part_is_known(tmp_path, source):
    data = build(tmp_path, source, text="text")
    assert data.vocab == ["<pad>", "<unk>", "cat", "zzz", "the"]
    assert sentences(data, "train") == ["cat zzz cat", "zzz", "<unk>", "<unk> the"]
    assert sentences(data, "test") == ["<unk> the cat"]
    assert data.embeddings is None


def test_the_chunk_size_changes_nothing(tmp_path, source, vectors, monkeypatch):
    whole = [build(tmp_path, source, text="text", vectors=v).digest for v in (vectors, None)]
    monkeypatch.setattr(encode, "_CHUNK_TOKENS", 1)
    assert [
        build(tmp_path, source, text="text", vectors=v).digest for v in (vectors, None)
    ] == whole


def test_no_words_at_all(tmp_path, vectors):
    data = build(
        tmp_path, save(tmp_path / "t.csv", "text,label\n,a\n,b\n"), text="text", vectors=vectors
    )
    assert sentences(data, "train") == ["<s> </s>"]


def test_characters_that_hdf5_cannot_store(tmp_path):
    table = save(tmp_path / "t.jsonl", '{"text": "a\\u0000b \\ud83d", "label": "\\ud83d"}\n' * 2)
    assert sentences(build(tmp_path, table, text="text"), "train") == ["a b \\ud83d"]


@pytest.mark.parametrize(
    ("text", "key", "value"),
    [("The Cat", "lowercase", True), ("the cat.", "tokenizer", "treebank")],
)
def test_low_coverage_names_the_key_that_fixes_it(tmp_path, caplog, text, key, value):
    table = save(tmp_path / "t.csv", "text,label\n" + f"{text},a\n" * 2)
    vectors = save(tmp_path / "v.txt", "the 1 2\ncat 3 4\n. 5 6\n")
    build(tmp_path, table, text="text", vectors=vectors)
    assert [hint for hint in ("lowercase", "tokenizer") if f"`{hint}:" in caplog.text] == [key]
    caplog.clear()
    build(tmp_path, table, text="text", vectors=vectors, **{key: value})
    assert not caplog.text


@pytest.mark.slow
def test_snli_against_a_word_by_word_reading(tmp_path):
    vectors = {"source": sample("glove.6B.zip"), "member": "glove.6B.50d.txt"}
    how = {"vectors": vectors, "lowercase": True}
    data = build(tmp_path, sample("snli_1.0.zip"), "snli", **how)
    with zipfile.ZipFile(vectors["source"]) as archive:
        rows = [
            line.split(" ") for line in archive.read(vectors["member"]).decode().split("\n")[:-1]
        ]
    glove = {row[0]: row[1:] for row in rows}
    counts = Counter()
    for part, name in ("train", "train"), ("val", "dev"), ("test", "test"):
        for field in 0, 1:
            lines = sample(f"snli-infersent/s{field + 1}.{name}").read_text("utf-8").splitlines()
            kept = [[word for word in line.lower().split() if word in glove] for line in lines]
            assert sentences(data, part, field) == [" ".join(["<s>", *one, "</s>"]) for one in kept]
            counts.update(word for one in kept for word in one)
    assert data.vocab[3:] == sorted(counts, key=lambda word: (-counts[word], word))
    assert np.array_equal(data.embeddings[3:], np.float32([glove[w] for w in data.vocab[3:]]))
    assert sum(data.info["dropped"].values()) == 2 + 158 + 176
    assert build(tmp_path, sample("snli-infersent"), "snli", **how).digest == data.digest
