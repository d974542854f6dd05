"""Sites, lists of labels and tables in the layouts that other programs write."""

import io

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import accuracy_score, f1_score, r2_score
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fedpipe
from tests.samples import sample
from tests.sources.building import built, csv_text
from tests.sources.test_checks import table, with_column


def sites(tmp_path, names, source):
    files = {name: table("ab", seed, 10) for seed, name in enumerate(names)}
    return built(tmp_path, files, features="*", user_from=source)


@pytest.mark.parametrize(
    "source, names, users",
    [
        ("folder", ["n/data/train.csv", "n/data/test.csv", "s/data/train.csv"], ["n", "s"]),
        ("folder", ["n_train/a.csv", "n_test/a.csv", "s_train/a.csv"], ["n", "s"]),
        ("file", ["train1.csv", "test1.csv", "train2.csv"], ["1", "2"]),
        ("file", ["val_verde.csv", "austin.csv"], ["austin", "val_verde"]),
    ],
)
def test_a_user_is_the_name_that_differs(tmp_path, source, names, users):
    assert sites(tmp_path, names, source).user_names == users


@pytest.mark.parametrize(
    "source, names, message",
    [
        ("file", ["n/data.csv", "s/data.csv"], "are both the user 'data'"),
        ("folder", ["n/2020/a.csv", "n/2021/a.csv", "s/2020/a.csv"], "both the user '2020'"),
        ("folder", ["n.csv", "s.csv"], "finds only the user 'in'"),
    ],
)
def test_sites_are_not_merged_or_lost_silently(tmp_path, source, names, message):
    [warning] = sites(tmp_path, names, source).warnings
    assert message in warning


@pytest.mark.parametrize(
    "cells, labels",
    [
        (["a|b", "(none listed)"], [{"a", "b"}, {"(none listed)"}]),
        (["a, b", "a, b|c"], [{"a, b"}, {"a, b", "c"}]),
        (["16 0", "5"], [{"16", "0"}, {"5"}]),
        (['c("a", "b c")', "character(0)", "a"], [{"a", "b c"}, set(), {"a"}]),
        (["{'a'}", "set()", "('b',)", "()"], [{"a"}, set(), {"b"}, set()]),
    ],
)
def test_a_column_of_label_lists_has_one_separator(tmp_path, cells, labels):
    text = csv_text(["x", "label"], *enumerate(cells))
    data = built(tmp_path, {"train.csv": text, "test.csv": text}, features="x", task="multilabel")
    rows = data.parts["train"].labels
    assert [{data.classes[k] for k in np.flatnonzero(row)} for row in rows] == labels


def test_fasttexts_lines_with_several_labels(tmp_path):
    files = dict.fromkeys(["train.txt", "test.txt"], "__label__a __label__b one\n__label__b two\n")
    data = built(tmp_path, files, format="label_lines", task="multilabel")
    assert (data.classes, data.parts["train"].labels.tolist()) == (["a", "b"], [[1, 1], [0, 1]])
    assert not any("label" in word for word in data.vocabulary(0).itos)


def merged_workbook():
    frame = pd.DataFrame({"x": [1.5, 1.5], "z": [2, 3], "label": [0, 1]})
    frame.set_index(["x", "z"]).to_excel(content := io.BytesIO())
    return content.getvalue()


@pytest.mark.parametrize(
    "suffix, content, columns",
    [
        ("txt", "# x z label\n1.5e+00 2.0e+00 0.0e+00\n1.5e+00 3.0e+00 1.0e+00\n", None),
        ("txt", "# x z label\n7 1.5 2 0\n8 1.5 3 1\n", None),
        ("data", " 1.5   2.0  0 \n 1.5   3.0  1 \n", ["x", "z", "label"]),
        ("data", '1.5   2\t"0"\n1.5   3\t"1"\n', ["x", "z", "label"]),
        ("xlsx", merged_workbook(), None),
    ],
    ids=range(5),
)
def test_aligned_columns_and_merged_cells(tmp_path, suffix, content, columns):
    files = dict.fromkeys([f"train.{suffix}", f"test.{suffix}"], content)
    train = built(tmp_path, files, features=["x", "z"], columns=columns).parts["train"]
    assert (train.features.tolist(), train.labels.tolist()) == ([[1.5, 2], [1.5, 3]], [0, 1])


def targets(odd, least):
    return table([odd, *range(least, least + 29)])


def test_the_spellings_of_a_category_are_one_unless_it_is_declared(tmp_path):
    cells = ["café", "cafe\u0301", "tea", "Tea", "tea", "\uff54ea.", "Aa", "AA"] * 8
    data = built(tmp_path, with_column("c", cells), features="c")
    assert data.info["feature_names"] == ["c=AA", "c=Aa", "c=café", "c=tea"]
    assert data.parts["train"].features.sum(1).min() == 1 and "read as 'tea'" in data.warnings[0]
    assert fedpipe.load(data.path.parent).encode([{"c": "TEA"}]).tolist() == [[0, 0, 0, 1]]
    declared = built(tmp_path, with_column("c", cells), features="c", categorical="c")
    assert len(declared.info["feature_names"]) == 6 and declared.warnings == []


def test_a_placeholder_target_is_left_out_by_the_advice(tmp_path):
    keys = {"task": "regression", "label_map": {-999.9: None}}
    data = built(tmp_path, targets(-999.9, 0), features="*", **keys)
    assert data.warnings == [] and sum(map(len, data.parts.values())) == 58


@pytest.mark.parametrize("values", [30, 100, 300, 1000, 3000])
def test_rows_that_repeat_by_chance_are_no_copies(tmp_path, values):
    draws = np.random.default_rng(values).integers(values, size=(2000, 1))
    text = csv_text(["x", "label"], *([x / 2, x // 7 % 2] for [x] in draws))
    assert built(tmp_path, text, features="x").warnings == []


def test_a_column_of_thousands_of_ids_is_refused_before_it_is_one_hot(tmp_path):
    with pytest.raises(fedpipe.FedpipeError, match="'id' holds ids or free text"):
        built(tmp_path, with_column("id", [f"C{n}" for n in range(3000)]), features=["id", "x"])


@pytest.mark.parametrize(
    "name, keys, peer, metric, score",
    [
        ("penguins.csv", {"label": "species"}, LogisticRegression(), "accuracy", accuracy_score),
        (
            "exam.csv",
            {"label": "normexam", "task": "regression"},
            LinearRegression(),
            "r2",
            r2_score,
        ),
        (
            "yeast.csv.gz",
            {"label": "Class*", "task": "multilabel"},
            MultiOutputClassifier(LogisticRegression()),
            "f1_micro",
            lambda true, predicted: f1_score(true, predicted, average="micro"),
        ),
    ],
)
def test_real_tables_score_as_with_scikit_learn(tmp_path, name, keys, peer, metric, score):
    data = built(tmp_path, {}, source=str(sample(f"tables/{name}")), features="*", **keys)
    train, test = data.parts["train"], data.parts["test"]
    peer = make_pipeline(StandardScaler(), peer).fit(train.features, train.labels)
    fed = fedpipe.load(data.path.parent)
    result = fedpipe.training.run(fed, tmp_path / "run", model="linear", rounds=8, lr=0.02)
    expected = score(test.labels, peer.predict(test.features))
    assert result.metrics[-1][f"test_{metric}"] == pytest.approx(expected, abs=0.04)
