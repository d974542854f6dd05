"""Exporting a split as row numbers and as LEAF's JSON."""

import json

import numpy as np
import pytest

from fedpipe.errors import FedpipeError
from fedpipe.report.export import export
from fedpipe.store.data import Part
from fedpipe.store.split import SplitFile
from tests.partition.support import build, lists, numbered, split_of, write_corpus, write_parts
from tests.tiny import tiny_split


def read_back(folder, **keys):
    leaf = {"format": "leaf", "source": str(folder / "leaf"), **keys}
    return build(folder / "again", leaf, partition="natural")


def contents(split):
    """Return the labels and inputs of each client's train and test rows, and of the val rows."""
    data = split.open_data()

    def rows(name, row_numbers):
        part = data.parts[name]
        if part.text:
            inputs = [
                [[data.vocab[i] for i in text[row]] for text in part.text] for row in row_numbers
            ]
        else:
            inputs = (part.features if part.images is None else part.images)[row_numbers].tolist()
        return list(zip(part.labels[row_numbers].tolist(), inputs, strict=True))

    trained = [rows("train", row_numbers) for row_numbers in split.train]
    return (
        trained,
        [rows("test", row_numbers) for row_numbers in split.test],
        rows(split.val_part, split.val),
    )


@pytest.mark.parametrize("with_val_part", [False, True])
def test_json_lists_the_rows_and_builds_the_same_split_again(tmp_path, with_val_part):
    val = {"val": numbered(9)} if with_val_part else {}
    write_parts(tmp_path, train=numbered(100), test=numbered(30), **val)
    split = split_of(tmp_path, partition="dirichlet", alpha=0.2, clients=12, val_ratio=0.1)
    export(split.path, out := tmp_path / "out.json")

    written = json.loads(out.read_text())
    assert (written["train"], written["test"]) == (lists(split.train), lists(split.test))
    assert (written["val"], written["params"]["alpha"]) == (split.val.tolist(), 0.2)
    assert split_of(tmp_path, "again", partition="file", file=out).digest == written["digest"]


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("images", {}),
        ("color", {}),
        ("features", {}),
        ("ids", {"text": True}),
        ("pairs", {"text_fields": [0, 1]}),
    ],
)
def test_leaf_reads_back_to_the_same_clients(tmp_path, kind, keys):
    sizes = (5,) * 11 if kind == "color" else (300, 1, *[5] * 9)
    path = tiny_split(tmp_path, kind, sizes, test_rows=8)
    export(path, tmp_path / "leaf", "leaf")
    again = read_back(tmp_path, **keys)
    assert contents(again) == contents(SplitFile(path))
    assert again.open_data().classes == ["a", "b", "c"]


@pytest.mark.parametrize("shape", [(1, 16, 16), (3, 8, 32), (4, 8, 8)])
def test_every_level_of_grey_survives_and_so_does_a_dark_first_client(tmp_path, shape):
    images = np.resize(np.arange(256, dtype=np.uint8), (4, *shape))
    images[:2] %= 2
    part = Part(np.array([0, 0, 1, 1]), images=images)
    write_parts(tmp_path, train=part, test=part)
    split = split_of(tmp_path, clients=2, heterogeneity=1)
    export(split.path, tmp_path / "leaf", "leaf")
    assert contents(read_back(tmp_path)) == contents(split)


def test_text_with_vectors_does_not_get_its_marks_twice(tmp_path):
    (tmp_path / "words.txt").write_text('so 1 0\n"good" 0 1\nbäd 1 1\n', "utf-8")
    lines = ["so bäd\tno\n", 'so so "good"\tyes\n', "unheard\tno\n"] * 10
    (tmp_path / "rows.tsv").write_text("".join(["text\tlabel\n", *lines]), "utf-8")
    vectors = str(tmp_path / "words.txt")
    table = {"format": "table", "source": str(tmp_path / "rows.tsv"), "vectors": vectors}
    split = build(tmp_path, table | {"text": "text", "label": "label"}, clients=2)
    export(split.path, tmp_path / "leaf", "leaf")

    written = json.loads((tmp_path / "leaf/train/fedpipe.json").read_text())
    assert set(written["user_data"]["client_0"]["x"]) == {"so bäd", 'so so "good"', ""}
    assert contents(read_back(tmp_path, text=True, vectors=vectors)) == contents(split)


def test_leaf_files_have_leafs_layout(tmp_path):
    export(tiny_split(tmp_path, test_rows=3), tmp_path / "leaf", "leaf")
    train, test = (
        json.loads((tmp_path / "leaf" / part / "fedpipe.json").read_text())
        for part in ("train", "test")
    )
    assert train["users"] == test["users"] == list(train["user_data"]) == list(test["user_data"])
    assert (train["num_samples"], test["num_samples"]) == ([40, 25, 3, 32], [1, 1, 1, 0])
    assert train["classes"] == ["a", "b", "c"]
    assert np.shape(train["user_data"]["client_2"]["x"]) == (3, 784)


def test_an_export_removes_the_validation_rows_of_an_earlier_export(tmp_path):
    for val_rows in 11, 0:
        export(tiny_split(tmp_path, "features", val_rows=val_rows), tmp_path / "leaf", "leaf")
        assert (tmp_path / "leaf/val/fedpipe.json").exists() == bool(val_rows)


def test_data_without_labels_exports_row_numbers_only(tmp_path):
    write_corpus(tmp_path)
    split = split_of(tmp_path, partition="natural")
    export(split.path, tmp_path / "out.json")
    assert json.loads((tmp_path / "out.json").read_text())["train"][1] == list(range(1, 60, 6))
    with pytest.raises(FedpipeError, match="needs a label for each row"):
        export(split.path, tmp_path / "leaf", "leaf")


def test_mistakes_are_refused_before_anything_is_written(tmp_path):
    write_parts(tmp_path, train=numbered(10), test=numbered(5))
    path = split_of(tmp_path, clients=2, feature_noise=1).path
    before = {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*")}
    for arguments, message in [
        ((path, tmp_path / "leaf", "leaf"), "feature_noise"),
        ((path, tmp_path / "out", "csv"), "Allowed: json, leaf"),
        ((path, path), "name of an HDF5 file"),
        ((path, tmp_path), "is a folder"),
        ((tmp_path / "data.h5", tmp_path / "out"), "fedpipe-split file is needed"),
    ]:
        with pytest.raises(FedpipeError, match=message):
            export(*arguments)
    assert {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*")} == before
