"""The config keys of vocabulary and encoding."""

import sys

import numpy as np
import pytest

from fedpipe import FedpipeError
from fedpipe.store.data import DataFile, Framing
from fedpipe.text import Vocab
from tests.text.chain import build, class_names, save, sentences, split


@pytest.fixture
def source(tmp_path):
    train = "a,b,label,who\nc c c b,x y,1,u\nb a,y,2,v\nc,y z z z z,3,w\n"
    return {
        "train": save(tmp_path / "a.csv", train),
        "test": save(tmp_path / "b.csv", "a,b,label,who\nc new,y,1,u\nc b,y,2,v\n"),
    }


@pytest.fixture
def vectors(tmp_path):
    return save(tmp_path / "v.txt", "c 1 2\nb 3 4\ny 5 6\nextra 7 8\n")


@pytest.mark.parametrize(
    ("keys", "words", "rows"),
    [
        ({"min_freq": 2}, "c b", "c c c b|b <unk>|c"),
        ({"max_size": 1}, "c", "c c c <unk>|<unk> <unk>|c"),
        ({"specials": ["<mask>", "a", "<unk>"]}, "<mask> a c b", "c c c b|b a|c"),
        ({"extra_words": ["z", "a"], "max_size": 1}, "c z a", "c c c <unk>|<unk> a|c"),
        ({"marks": "end"}, "</s> c b a", "c c c b </s>|b a </s>|c </s>"),
        ({"fixed_length": 2}, "c b a", "c c|b a|c"),
        ({"fixed_length": 2, "cut": "front"}, "c b a", "c b|b a|c"),
        (
            {"fixed_length": 3, "marks": "both"},
            "<s> </s> c b a",
            "<s> c </s>|<s> b </s>|<s> c </s>",
        ),
        ({"max_length": 2}, "a b c", "b a|c"),
        ({"min_length": 2}, "c b a", "c c c b|b a"),
        ({"max_unknown": 0, "min_freq": 2}, "c b", "c c c b|c"),
        ({"max_unknown": 0.5, "max_size": 1}, "c", "c c c <unk>|c"),
    ],
)
def test_each_key(tmp_path, source, keys, words, rows):
    data = build(tmp_path, source, text="a", **keys)
    assert data.vocab == ["<pad>", "<unk>", *words.split()]
    assert sentences(data, "train") == rows.split("|")
    assert data.framing == Framing(keys.get("marks", "none"), keys.get("fixed_length"))


def test_filters_count_rows_and_keep_the_columns_aligned(tmp_path, source):
    keys = {"text": ["a", "b"], "user": "who", "min_length": 1, "max_length": 4, "max_unknown": 0}
    data = build(tmp_path, source, **keys)
    assert data.info["dropped"] == {
        "longer than max_length": 1,
        "more unknown words than max_unknown": 1,
    }
    assert sentences(data, "train", 1) == ["x y", "y"]
    assert (sentences(data, "test"), class_names(data, "test")) == (["c b"], ["2"])
    assert [data.user_names[user] for user in data.parts["test"].users] == ["v"]


def test_shared_and_separate_vocabularies(tmp_path, source, vectors):
    shared = build(tmp_path, source, text=["a", "b"])
    assert shared.vocabulary(1) is shared.vocabulary(0)
    assert shared.vocab[2:] == ["c", "z", "y", "b", "a", "x"]
    separate = build(tmp_path, source, text=["a", "b"], vocabulary="separate")
    assert [separate.vocabulary(k).itos[2:] for k in (0, 1)] == [list("cba"), list("zyx")]
    assert sentences(separate, "train", 1) == sentences(shared, "train", 1)
    frozen = build(tmp_path, source, text=["a", "b"], vocabulary="separate", vectors=vectors)
    assert frozen.vocabulary(1).vectors[3:].tolist() == [[5, 6]]
    assert frozen.embeddings[3:].tolist() == [[1, 2], [3, 4]]


def test_the_vocabulary_comes_back_from_the_artifact(tmp_path, source):
    data = build(tmp_path, source, text=["a", "b"], vocabulary="separate", min_freq=2)
    texts = [["x", "y"], ["y"], ["y", *"zzzz"]]
    assert Vocab.load(data.path, 1) == Vocab.build(texts, 2, specials=["<pad>", "<unk>"])


def test_words_that_are_asked_for_get_vectors(tmp_path, source, vectors):
    keys = {"vectors": vectors, "specials": "<mask>", "extra_words": ["extra", "absent"]}
    data = build(tmp_path, source, text="a", **keys)
    assert data.vocab == ["<pad>", "<s>", "</s>", "<mask>", "c", "b", "extra", "absent"]
    assert data.embeddings[4:7].tolist() == [[1, 2], [3, 4], [7, 8]]
    assert len(np.unique(data.embeddings, axis=0)) == 8


def test_without_marks_an_emptied_text_keeps_a_token(tmp_path, source, vectors):
    data = build(tmp_path, source, text="a", vectors=vectors, marks="none", max_size=1)
    assert sentences(data, "train") == ["c c c", "<unk>", "c"]


@pytest.mark.parametrize("frozen", [False, True])
def test_unknown_words_keep_their_spelling(tmp_path, source, vectors, frozen):
    keys = {"vectors": vectors} if frozen else {"marks": "both"}
    data = build(tmp_path, source, text=["a", "b"], characters=True, **keys)
    assert sentences(data, "test")[0] == "<s> c <unk> </s>"
    spelled = [" ".join(data.spellings[i] for i in ids) for ids in data.parts["test"].spellings]
    assert spelled == ["<s> c new </s> <s> c b </s>", "<s> y </s> <s> y </s>"]


def test_a_saved_vocabulary_keeps_its_ids(tmp_path, source, vectors):
    path = tmp_path / "saved.h5"
    Vocab(["<pad>", "unused", "b", "<unk>"]).save(path)
    data = build(tmp_path, source, text="a", vocab_file=path, extra_words="a")
    assert data.vocab == ["<pad>", "unused", "b", "<unk>", "a"]
    assert data.parts["train"].text[0][1].tolist() == [2, 4]
    assert str(tmp_path) not in str(data.params)
    data = build(tmp_path, source, text="a", vocab_file=path, vectors=vectors)
    assert data.vocab == ["<pad>", "unused", "b", "<unk>", "<s>", "</s>"]
    assert data.embeddings[2].tolist() == [3, 4]

    again = build(tmp_path, source, text="a", vocab_file=data.path, extra_words="c")
    assert np.array_equal(again.embeddings[:-1], data.embeddings)
    assert again.embeddings[-1].all()
    assert sentences(again, "test") == ["<s> c </s>", "<s> c b </s>"]

    Vocab(["<unk>", "<pad>"]).save(path)
    with pytest.raises(FedpipeError, match=r"`vocab_file`.*first word.*must be <pad>"):
        build(tmp_path, source, text="a", vocab_file=path)


def test_a_change_builds_only_the_stages_after_it(tmp_path, source, vectors):
    def built(**keys):
        before = {path: path.stat().st_ino for path in tmp_path.glob("mine/**/*.h5")}
        split(tmp_path, source, text="a", **keys)
        after = (path for path in tmp_path.glob("mine/**/*.h5") if "splits" not in path.parts)
        return {path.stem for path in after if before.get(path) != path.stat().st_ino}

    assert built() == {"tokens", "vocab", "data"}
    assert built(vectors=vectors) == {"vocab", "vectors", "data"}
    other = save(tmp_path / "w.txt", "c 1\n")
    assert built(vectors=other) == {"vectors", "data"}
    assert built(vectors=other, fixed_length=5) == {"data"}
    assert built(vectors=other, fixed_length=5) == set()


@pytest.fixture
def user_module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(body):
        sys.modules.pop("own_words", None)
        save(tmp_path / "own_words.py", f"def cut(text):\n    return {body}\n")

    yield write
    sys.modules.pop("own_words", None)


def test_a_user_tokenizer_is_used_and_an_edit_rebuilds_the_data(tmp_path, source, user_module):
    for body, first in ("reversed(text.split())", "b c c c"), ("[text.upper()]", "C C C B"):
        user_module(body)
        split(tmp_path, source, text="a", tokenizer="own_words:cut")
        assert sentences(DataFile(tmp_path / "mine/data.h5"), "train")[0] == first


@pytest.mark.parametrize(
    ("name", "body", "message"),
    [
        ("no_such_module:cut", "[]", "cannot import no_such_module:cut"),
        ("own_words:other", "[]", "cannot import own_words:other"),
        ("own_words:cut", "text", "must return a list of strings"),
        ("own_words:cut", "[1]", "must return a list of strings"),
        ("own_words:cut", "1 / 0", "failed on the text 'c c c b' .ZeroDivisionError"),
        ("spacy", "[]", "must be one of whitespace, treebank, characters; or package.module"),
    ],
)
def test_errors_of_a_user_tokenizer(tmp_path, source, user_module, name, body, message):
    user_module(body)
    with pytest.raises(FedpipeError, match=message):
        build(tmp_path, source, text="a", tokenizer=name)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"min_length": 3, "max_length": 2}, "`min_length` is above `max_length`"),
        ({"min_length": 3}, "no row of the test part.*min_length"),
        ({"fixed_length": 2, "marks": "both"}, "`fixed_length`.*at least 3"),
        ({"vocabulary": "separate"}, "needs two text fields"),
        ({"vocab_file": "absent.h5"}, "`vocab_file`: cannot open absent.h5"),
        ({"vocab_file": "v.h5", "min_freq": 2}, "`min_freq` and `max_size` have nothing"),
    ],
)
def test_keys_that_cannot_be_satisfied(tmp_path, source, keys, message):
    with pytest.raises(FedpipeError, match=message):
        build(tmp_path, source, text="a", **keys)
