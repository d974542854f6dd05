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
        ("file", ["n.csv", "e.csv", "s.xlsx"], "were not read, such as"),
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


def partly_copied():
    return {f"{name}.csv": table("ab", seed, 200) for name, seed in enumerate([0, 1, 2, 0])}


@pytest.mark.parametrize(
    "files, keys, message",
    [
        (
            with_column("c", [f"{n % 20}.5%" for n in range(60)]),
            {},
            "'c' holds numbers with a unit",
        ),
        (with_column("c", [f"${n % 20}" for n in range(60)]), {}, "numbers with a unit"),
        (with_column("c", [f"2020-01-{n % 20 + 1:02}" for n in range(60)]), {}, "dates or times"),
        (with_column("c", ["Male", "male"] * 30), {}, "'Male' and 'male' are two categories"),
        (with_column("c", ["n"] * 30 + ["n Total"] + ["s"] * 30), {}, "looks like a total"),
        (with_column("c", ["n"] * 30 + ["n Total"] + ["s"] * 30), {"user": "c"}, "line 32 looks"),
        (with_column("c", ["Total"] + ["s"] * 30), {"user": "c"}, "line 2 looks like a total"),
        (table(["Cat|dog", "cat"]), {"task": "multilabel"}, "'Cat' and 'cat' are two"),
        (table(["haze primary", "clear"]), {"task": "multilabel"}, "No row has several labels"),
        (targets(-999.9, 0), {"task": "regression"}, "label_map: {-999.9: null}"),
        (targets(9999, 1), {"task": "regression"}, "label_map: {9999: null}"),
        (table([-1, *range(1000, 1023), -1]), {"task": "regression"}, "label_map: {-1: null}"),
        ({"train.csv": table("ab"), "test.csv": table("a", 1)}, {}, "All test rows have the label"),
        (partly_copied(), {}, "test rows are also in the train part"),
        (
            {"train.csv": table("ab"), "val.csv": table("ab"), "test.csv": table("ab", 1)},
            {},
            "60 of the 60 val rows are also in the train part",
        ),
        (
            {
                "train.csv": with_column("c", [0.5, 2.5, 1] * 9),
                "test.csv": with_column("c", [""] * 10),
            },
            {},
            "'c' has no value in any test row",
        ),
    ],
    ids=range(16),
)
def test_what_is_doubtful_brings_one_warning(tmp_path, files, keys, message):
    [warning] = built(tmp_path, files, features="*", **keys).warnings
    assert message in warning


def test_a_category_in_two_unicode_forms_is_one_and_other_spellings_are_warned_of(tmp_path):
    cells = ["café", "cafe\u0301", "tea", "\uff54ea."] * 15
    data = built(tmp_path, with_column("c", cells), features="c")
    assert data.info["feature_names"] == ["c=café", "c=tea", "c=\uff54ea."]
    assert "are two categories" in data.warnings[0]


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
    with pytest.raises(fedpipe.FedpipeError, match="'id' has 2,700 different texts"):
        built(tmp_path, with_column("id", [f"C{n}" for n in range(3000)]), features="*")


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
