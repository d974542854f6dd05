"""The text that `fedpipe inspect` prints."""

import shutil

import numpy as np
import pytest

from fedpipe.errors import FedpipeError
from fedpipe.report.inspect import describe
from fedpipe.store.data import Part
from tests.partition.support import build, numbered, split_of, write_corpus, write_parts
from tests.tiny import tiny_split


def lines(path):
    return {line[:20].strip(): line[20:] for line in describe(path).splitlines()}


def test_a_text_dataset_from_source_to_description(tmp_path):
    (tmp_path / "words.txt").write_text("a 1 0\ngood 0 1\nfilm 1 1\n")
    header = "text,label,user\n"
    train = "a good film,yes,ann\na dire dire film,no,bob\nmeh film,no,bob\nlost,,bob\n"
    (tmp_path / "train.csv").write_text(header + train)
    (tmp_path / "test.csv").write_text(header + "good,yes,ann\na good film,no,bob\n")
    table = {
        "format": "table",
        "source": {part: str(tmp_path / f"{part}.csv") for part in ("train", "test")},
        "vectors": str(tmp_path / "words.txt"),
    }
    build(tmp_path, table | {key: key for key in ("text", "label", "user")}, clients=2)

    shown = lines(tmp_path / "results/own")
    assert shown["dataset"] == "own: sentences, 6 words (vectors of 2), 2 classes"
    assert shown["rows"] == "train 3, test 2"
    assert shown["training labels"] == "'no' 2, 'yes' 1"
    assert shown["first example"] == "row 0, label 'yes', user 'ann': <s> a good film </s>"
    assert shown["coverage"] == "76.9% of tokens, 60.0% of words"
    assert shown["missing words"] == "'dire' 2, 'meh' 1"
    assert shown["dropped at source"].startswith("1 (")
    assert shown["in train and test"] == "1 of 2 test rows, first test row 1"


def test_a_split_shows_its_skew_and_its_tiny_clients(tmp_path):
    part = Part(np.repeat([0, 1], [30, 10]), features=np.arange(40.0)[:, None])
    write_parts(tmp_path, train=part, test=part)
    (file := tmp_path / "own.json").write_text(str([[*range(30)], [*range(30, 39)], [39]]))
    shown = lines(split_of(tmp_path, partition="file", file=file).path)

    assert shown["training rows"] == "40; each: least 1, median 9, most 30"
    distance = ((1 - 0.75**0.5) ** 0.5 + 2 * (1 - 0.25**0.5) ** 0.5) / 3
    assert shown["Hellinger"].startswith(f"{distance:.3f} (IID")
    assert shown["labels a client"] == "1.00"
    assert shown["tiny clients"] == "under 10 training rows: 2 (client 1, 2)"
    assert shown["in train and test"].startswith("40 of 40 test rows")


@pytest.mark.parametrize(
    ("kind", "content"),
    [("color", "images of 3×32×32"), ("features", "6 features"), ("pairs", "sentence pairs")],
)
def test_every_kind_of_row_is_described(tmp_path, kind, content):
    shown = lines(tiny_split(tmp_path, kind))
    assert content in shown["data"]
    assert shown["in train and test"] == "0 of 53 test rows"


@pytest.mark.parametrize(
    ("task", "example"), [("language_model", "to"), ("translation", "to | to")]
)
def test_data_without_labels(tmp_path, task, example):
    write_corpus(tmp_path, task)
    assert lines(tmp_path)["dataset"].endswith("4 words (no vectors), no labels")
    shown = lines(split_of(tmp_path, partition="natural").path)
    assert shown["first example"] == f"row 0: {example}"
    assert shown["in train and test"].startswith("1 of 12")
    assert "Hellinger" not in shown


def test_a_split_without_its_data_still_shows_what_it_recorded(tmp_path):
    alone = shutil.copy(tiny_split(tmp_path), tmp_path)
    assert lines(alone)["clients"] == "4"
    assert "no data.h5" in lines(alone)["data"]


def test_control_characters_are_escaped(tmp_path):
    write_parts(tmp_path, train=numbered(9), test=numbered(9))
    shown = describe(split_of(tmp_path, "\x1b[2J", clients=2).path)
    assert "\x1b" not in shown
    assert "\\x1b[2J" in shown


def test_a_folder_without_data_suggests_the_artifacts_below_it(tmp_path):
    tiny_split(tmp_path)
    with pytest.raises(FedpipeError, match=r"such as .*tiny/data\.h5"):
        describe(tmp_path)
