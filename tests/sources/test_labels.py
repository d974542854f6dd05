"""The keys `task` and `label_map`."""

import json

import h5py
import numpy as np
import pytest
import yaml

from fedpipe import FedpipeError
from tests.sources.building import built, csv_text
from tests.sources.files import idx, pixels


def twice(text, suffix="csv"):
    return {f"train.{suffix}": text, f"test.{suffix}": text}


def test_label_map_renames_merges_and_drops(tmp_path):
    text = csv_text(["t", "label"], *(["w", y] for y in ["Yes", "no", "-1", "2.0", "kept", "y."]))
    label_map = yaml.safe_load("{yes: pos, no: neg, -1: null, 2: pos, y.: pos, typo: x}")
    data = built(tmp_path, twice(text), text="t", label_map=label_map)
    labels = [data.classes[y] for y in data.parts["train"].labels]
    assert labels == ["pos", "neg", "pos", "kept", "pos"]
    assert data.info["dropped"] == {"its label is null in label_map": 2}
    assert "`label_map` has 'typo', and no row has that label." in data.warnings


def test_label_map_keeps_the_order_of_a_catalogs_classes(tmp_path):
    files = {}
    for part in ("train", "t10k"):
        files[f"{part}-images-idx3-ubyte"] = idx(pixels(10, 28, 28))
        files[f"{part}-labels-idx1-ubyte"] = idx(np.arange(10))
    label_map = {"Trouser": None, "Sandal": "Shoe", "Sneaker": "Shoe", "Ankle boot": "Shoe"}
    data = built(tmp_path, files, base="FashionMNIST", format="idx", label_map=label_map)
    assert data.classes == ["T-shirt/top", "Pullover", "Dress", "Coat", "Shoe", "Shirt", "Bag"]
    assert data.parts["train"].labels.tolist() == [0, 1, 2, 3, 4, 5, 4, 6, 4]
    assert np.array_equal(data.parts["train"].images[1, 0], pixels(10, 28, 28)[2])


TARGETS = [[1200.5, 1], [-3, 0], [7, 2]]


@pytest.mark.parametrize(
    "files, label, names",
    [
        (twice('x,y1,y2\nw,"1,200.5",1\nw,NA,1\nw,-3,0\nw,7,2\n'), "y*", ["y1", "y2"]),
        (twice("x;b;a\nw;1;1200,5\nw;;5\nw;0;-3\nw;2;7\n"), ["a", "b"], ["a", "b"]),
        (twice('x,y\nw,"[1200.5, 1]"\nw,\nw,[-3. 0.]\nw,"[7,2]"\n'), "y", ["y[0]", "y[1]"]),
        (
            twice(
                "".join(json.dumps({"x": "w", "y": y}) + "\n" for y in [None, *TARGETS]), "jsonl"
            ),
            "y",
            ["y[0]", "y[1]"],
        ),
    ],
)
def test_regression_targets(tmp_path, files, label, names):
    data = built(tmp_path, files, text="x", label=label, task="regression")
    assert (data.task, data.classes) == ("regression", names)
    assert data.parts["train"].labels.tolist() == TARGETS
    assert data.info["dropped"] == {"no target": 2}
    np.testing.assert_allclose(data.target_scale.mean, np.mean(TARGETS, 0))
    np.testing.assert_allclose(data.target_scale.std, np.std(TARGETS, 0))
    assert h5py.File(data.path).attrs["format_version"] == 2


def test_other_formats_take_a_task_and_words_take_numbers(tmp_path):
    files = twice("low a b\n4.5 c\n-99 d\n", "txt")
    keys = {"format": "label_lines", "task": "regression"}
    with pytest.raises(FedpipeError, match=r"'low' is not a finite number.*`label_map`"):
        built(tmp_path, files, **keys)
    data = built(tmp_path, files, **keys, label_map={"low": 1, -99: None})
    assert data.parts["test"].labels.tolist() == [[1], [4.5]]


SETS = [[1, 0, 1], [0, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize(
    "cells, label, names",
    [
        (["is_c,is_a,is_b", "1,0,1", "no,FALSE,0", "0,1.0,0", ",NA,"], "is_*", "is_c is_a is_b"),
        (["y", "a|c", "", "b"], "y", "a b c"),
        (["y", "c; a", "NA", "b;b"], "y", "a b c"),
        (["y", "\"['a', 'c']\"", "[]", "['b']"], "y", "a b c"),
        (["y", '"2,10"', "", "9"], "y", "2 9 10"),
        (["y", "[1 0 1]", "[0 0 0]", '"[0, 1, 0]"'], "y", "0 1 2"),
    ],
)
def test_several_labels(tmp_path, cells, label, names):
    text = "".join(f"x,{cell}\n" for cell in cells).replace("\nx,", "\nw,")
    data = built(tmp_path, twice(text), text="x", label=label, task="multilabel")
    assert (data.task, data.classes) == ("multilabel", names.split())
    assert data.parts["train"].labels.tolist() == SETS


def test_a_column_of_a_label_holds_0_or_1(tmp_path):
    keys = {"features": "x", "label": ["a", "b", "c"], "task": "multilabel"}
    files = twice("x,a,b,c\n1,1,-1,-1\n2,-1,-1,1\n")
    with pytest.raises(FedpipeError, match=r"'b' has the value -1.*`label_map: \{-1: 0\}`"):
        built(tmp_path, files, **keys)
    data = built(tmp_path, files, **keys, label_map={-1: 0, "c": "a"})
    assert (data.classes, data.parts["train"].labels.tolist()) == (["a", "b"], [[1, 0], [1, 0]])
