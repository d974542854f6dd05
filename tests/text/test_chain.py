"""The four text stages together, from a source file to data.h5."""

import zipfile
from collections import Counter

import numpy as np
import pytest

from fedpipe import FedpipeError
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


def test_low_coverage_names_the_key_that_fixes_it(tmp_path, caplog):
    table = save(tmp_path / "t.csv", "text,label\n" + "the cat.,a\n" * 2)
    vectors = save(tmp_path / "v.txt", "the 1 2\ncat 3 4\n. 5 6\n")
    build(tmp_path, table, text="text", vectors=vectors)
    assert "`tokenizer: treebank`" in caplog.text
    caplog.clear()
    build(tmp_path, table, text="text", vectors=vectors, tokenizer="treebank")
    assert not caplog.text


def test_vectors_that_most_tokens_lack_are_refused(tmp_path, vectors):
    rows = "".join(f"the der{k} die{k},{k % 2}\n" for k in range(40))
    table = save(tmp_path / "t.csv", "text,label\n" + rows)
    with pytest.raises(FedpipeError, match=r"only 33.3% of the tokens.*`unknown_words`"):
        build(tmp_path, table, text="text", vectors=vectors)
    data = build(tmp_path, table, text="text", vectors=vectors, unknown_words="drop")
    assert set(sentences(data, "train")) == {"<s> the </s>"}


@pytest.mark.parametrize(
    ("lines", "firsts"),
    [
        ("the 1 0\ncat 2 0\nrome 3 0\n", [1, 2, 3, 2]),
        ("the 1 0\ncat 2 0\nrome 3 0\nThe 4 0\nRome 5 0\n", [4, 5, 2]),
    ],
    ids=["uncased", "cased"],
)
def test_capitals_take_the_lower_cases_vector_if_the_vectors_are_uncased(tmp_path, lines, firsts):
    table = save(tmp_path / "t.csv", "text,label\n" + "The CAT Rome cat,a\n" * 2)
    data = build(tmp_path, table, text="text", vectors=save(tmp_path / "v.txt", lines))
    assert data.embeddings[data.parts["train"].text[0][0][1:-1], 0].tolist() == firsts


def test_capitals_fall_back_on_an_uncased_vocab_file(tmp_path):
    table = save(tmp_path / "t.csv", "text,label\n" + "The CAT cat,a\n" * 2)
    vectors = save(tmp_path / "v.txt", "the 1 2\ncat 3 4\n")
    uncased = build(tmp_path, table, text="text", lowercase=True, vectors=vectors)
    data = build(tmp_path, table, text="text", vocab_file=uncased.path, marks="none")
    assert sentences(data, "train") == ["the cat cat"]


def test_replaced_bytes_are_counted(tmp_path):
    tweets = b"0,1,Mon,NO_QUERY,ann,caf\xe9 \xff\n4,2,Mon,NO_QUERY,ann,\xef\xbf\xbd \xc3\xa9\n"
    data = build(tmp_path, save(tmp_path / "a.csv", tweets), "sent140")
    assert data.info["replaced_bytes"] == {"a.csv": 2}
    table = save(tmp_path / "t.csv", b"text,label\nx\xe9,a\ny,b\n")
    data = build(tmp_path, table, text="text", encoding_errors="replace")
    assert data.info["replaced_bytes"] == {"t.csv": 1}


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
