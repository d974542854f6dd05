"""`Vocab`: building, extending, saving and loading."""

import pickle

import numpy as np
import pytest

from fedpipe import FedpipeError
from fedpipe.text import Vocab

TEXTS = [["b", "a", "é", "b"], ["Z", "<unk>", "c", "c", "c", "a"]]


def test_specials_then_count_then_code_point():
    vocab = Vocab.build(iter(TEXTS), specials=("<pad>", "<unk>"))
    assert vocab.itos == ["<pad>", "<unk>", "c", "a", "b", "Z", "é"]
    assert [vocab.stoi[word] for word in vocab.itos] == list(range(len(vocab)))


def test_limits_leave_specials_and_freqs_alone():
    assert Vocab.build(TEXTS, min_freq=2).itos == ["c", "a", "b"]
    vocab = Vocab.build(TEXTS, max_size=2, specials=["<pad>"])
    assert vocab.itos == ["<pad>", "c", "a"]
    assert vocab.freqs == {"c": 3, "a": 2, "b": 2, "Z": 1, "é": 1, "<unk>": 1}
    with pytest.raises(ValueError, match="max_size"):
        Vocab.build(TEXTS, max_size=-1)


def test_looking_up_changes_nothing():
    vocab = Vocab.build(TEXTS, specials=("<pad>", "<unk>"))
    assert vocab.stoi["new"] == 1
    assert "new" not in vocab
    assert len(vocab.stoi) == len(vocab) == 7
    with pytest.raises(KeyError):
        Vocab.build([["a"]]).stoi["new"]


def test_saved_and_loaded_is_equal(tmp_path):
    vocab = Vocab.build(TEXTS, min_freq=2, specials=("<pad>", "<unk>"))
    vocab.save(tmp_path / "vocab.h5")
    assert Vocab.load(tmp_path / "vocab.h5") == vocab == pickle.loads(pickle.dumps(vocab))
    assert Vocab.load(tmp_path / "vocab.h5").freqs["é"] == 1
    vocab.extend(["", "two words", "\n"], np.eye(3))
    assert Vocab.load(tmp_path / "vocab.h5") != vocab
    vocab.save(str(tmp_path / "new/folder/vocab.h5"))
    assert Vocab.load(tmp_path / "new/folder/vocab.h5") == vocab
    Vocab.build([]).save(tmp_path / "empty.h5")
    assert Vocab.load(tmp_path / "empty.h5") == Vocab([])


def test_extending_keeps_old_ids_and_vectors():
    vocab = Vocab(["<pad>", "a"], vectors=[[0, 0], [1, 2]])
    vocab.extend(["z", "a", "b", "z"], [[3, 4], [9, 9], [5, 6], [9, 9]])
    vocab.extend(["c"])
    assert vocab.stoi == {"<pad>": 0, "a": 1, "z": 2, "b": 3, "c": 4}
    assert vocab.itos == list(vocab.stoi)
    assert vocab.vectors.tolist() == [[0, 0], [1, 2], [3, 4], [5, 6], [0, 0]]
    assert Vocab(["a"]).extend(["b"], [[7]]).vectors.tolist() == [[0], [7]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda vocab: vocab.extend(["b", "c"], [[1, 2]]), "a row for each of 2 words"),
        (lambda vocab: vocab.extend(["b"], [[1, 2, 3]]), "3 numbers each.*have 2"),
        (lambda vocab: vocab.extend("word"), "list of tokens"),
        (lambda vocab: Vocab.build(["a whole sentence"]), "list of tokens"),
        (lambda vocab: Vocab.build([["a"]], specials="<pad>"), "list of tokens"),
        (lambda vocab: vocab.encode([["a"]]), "lacks <pad>"),
        (lambda vocab: vocab.encode([["a"]], marks="start"), "unknown `marks`"),
        (lambda vocab: vocab.encode([["a"]], cut="left"), "unknown `cut`"),
        (lambda vocab: Vocab(["a", "b", "a"]), "'a' is listed twice"),
    ],
)
def test_bad_arguments_give_clear_errors_and_change_nothing(call, message):
    vocab = Vocab(["a"], vectors=[[1, 2]])
    with pytest.raises(FedpipeError, match=message):
        call(vocab)
    assert vocab == Vocab(["a"], vectors=[[1, 2]])
