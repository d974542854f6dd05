import bz2

import numpy as np
import pytest

from fedpipe import FedpipeError
from tests.samples import sample
from tests.sources.building import built
from tests.sources.files import read, refused, save_all

TRAIN = "+1 1:0.5 3:2 # a remark\n\n-1 2:-1e-1\n"
ROWS = [["1", [0.5, 0, 2, 0]], ["-1", [0, pytest.approx(-0.1), 0, 0]]]


@pytest.mark.parametrize(
    "files",
    [
        {"a1a": TRAIN, "a1a.t": "1 4:1\n", "README": "About"},
        {"x.bz2": bz2.compress(TRAIN.encode()), "x.t.bz2": bz2.compress(b"1 4:1")},
        {"train.txt": TRAIN.replace("\n", "\r").encode("utf-16"), "test.txt": "1.0 qid:3 4:1\r\n"},
        {"a.tr": "1 0:0.5 2:2\n-1 1:-0.1\n", "a.t": "1 3:1\n"},
    ],
)
def test_libsvm_files_share_their_features(tmp_path, files):
    rows, _ = read(save_all(tmp_path, files), "libsvm")
    assert [row[0] for row in rows] == ["train", "train", "test"]
    assert [[row[1], row[3]] for row in rows] == [*ROWS, ["1", [0, 0, 0, 1]]]


@pytest.mark.parametrize(
    "text, task, labels",
    [
        ("0.5 1:1\n-2 2:1\n", "regression", [[0.5], [-2]]),
        ("1,10 1:1\n2 2:1\n 1:3\n", "multilabel", [[1, 0, 1], [0, 1, 0], [0, 0, 0]]),
    ],
)
def test_libsvm_tasks(tmp_path, text, task, labels):
    data = built(tmp_path, {"train": text, "test": text}, format="libsvm", task=task)
    assert data.parts["train"].labels.tolist() == labels


@pytest.mark.parametrize(
    "text, message",
    [
        ("x,label\n1,a\n", "cannot be read as LibSVM"),
        ("1,2 1:1\n", "`task: multilabel`"),
        ("1 2000000000:1\n", "The limits are"),
        ("1 1:1e300\n", "row 1: feature 1 is not finite"),
    ],
)
def test_libsvm_refusals(tmp_path, text, message):
    import sklearn.datasets  # noqa: F401 (before the cap)

    refused(save_all(tmp_path, {"t.txt": text}), "libsvm", message)


def test_a9a_against_its_text():
    lines = [line.split() for line in sample("tables/a9a").read_text().splitlines()]
    rows, _ = read(sample("tables/a9a"), "libsvm")
    assert [int(row[1]) for row in rows] == [int(line[0]) for line in lines]
    for row, line in zip(rows[::100], lines[::100], strict=True):
        assert [f"{k + 1}:1" for k in np.flatnonzero(row[3])] == line[1:] and len(row[3]) == 123


ARFF = """% Weather
@RELATION 'the weather'

@attribute 'wind speed' REAL
@attribute "sky" { clear , 'très gris', "a,b" }
@attribute code{1.1,1.10}
@attribute label {yes,'it\\'s not'}
@DATA
1.5,clear,1.1,yes
% a remark
?, 'très gris', 1.10, 'it\\'s not'
-2e1,"a,b",?,yes
"""
CSV = 'wind speed,sky,code,label\n1.5,clear,1.1,yes\n,très gris,1.10,it\'s not\n-20,"a,b",,yes\n'


@pytest.mark.parametrize("text", [ARFF, ARFF.replace("\n", "\r\n").encode("utf-16")])
def test_arff_gives_what_the_same_csv_does(tmp_path, text):
    keys = {"features": "*", "allow_overlap": True}
    data = built(tmp_path / "a", {"train.arff": text, "test.arff": text}, **keys)
    same = built(tmp_path / "b", {"train.csv": CSV, "test.csv": CSV}, categorical="code", **keys)
    assert (data.digest, data.info["feature_names"]) == (same.digest, same.info["feature_names"])


def test_an_arff_row_may_start_with_any_letter(tmp_path):
    text = "@relation r\n@attribute label {été,';'}\n@attribute x real\n@data\nété,1\n';',2\n"
    rows, _ = read(save_all(tmp_path, {"t.arff": text}), "table", features="*")
    assert [(row[1], row[3]) for row in rows] == [("été", [1]), (";", [2])]


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("1.5,clear", "1.5,rain", "line 9: rain value not in"),
        ("1.1,yes", "1.1,yes,7", "line 9: 5 cells, but the table has 4"),
        ("1.5,clear,1.1,yes", "{0 1.5, 3 yes}", "line 9: the row is sparse"),
        ("REAL", "string", "string attributes are not read"),
        ("@DATA", "", "cannot be read as ARFF"),
    ],
)
def test_arff_refusals(tmp_path, old, new, message):
    with pytest.raises(FedpipeError, match=message):
        read(save_all(tmp_path, {"t.arff": ARFF.replace(old, new)}), "table", features="*")
