"""Data that cannot be what the user meant, and clean data that must raise no alarm."""

import logging
import re
import sys

import numpy as np
import pytest
import yaml

import fedpipe
from fedpipe import FedpipeError
from fedpipe.sources.checks import overlap
from fedpipe.store.ragged import Ragged
from tests.commands import run
from tests.samples import sample
from tests.sources.building import built, config, csv_text
from tests.sources.files import picture, pixels, save_all


def table(labels, seed=0, count=60, header=("x", "z", "label"), extra=()):
    rng = np.random.default_rng(seed)
    rows = [[*rng.normal(size=2).round(4), labels[n % len(labels)]] for n in range(count)]
    return csv_text(header, *rows, *extra)


def parts(train, test):
    return {"train.csv": table(train), "test.csv": table(test, 1)}


def with_column(name, values):
    lines = table("ab", count=len(values)).splitlines()
    return "".join(f"{cell},{line}\n" for cell, line in zip([name, *values], lines, strict=True))


@pytest.mark.parametrize(
    "files, message",
    [
        (parts(["not spam", "spam"], ["Not_Spam", "b'spam'"]), "may be one class.*label_map"),
        (
            {
                "train.csv": with_column("c", [0.5, 2.5, 1] * 9),
                "test.csv": with_column("c", [""] * 10),
            },
            "'c' has no value in any test row",
        ),
        (parts(["<=5K", ">5K"], ["<=5K.", ">5K."]), "may be one class"),
        (parts("01", ["-1"]), "test part has no labels.*validation"),
        (parts("ab", ["?"]), "test part has no labels.*validation"),
        (parts("ab", [""]), "It has no labels.*validation"),
    ],
)
def test_what_is_hopeless_is_refused(tmp_path, files, message):
    with pytest.raises(FedpipeError, match=message):
        source = {name.removesuffix(".csv"): str(tmp_path / "in" / name) for name in files}
        built(tmp_path, files, features="*", source=source)
    assert not (tmp_path / "out/d/data.h5").exists()


REGRESSION, MULTILABEL = {"task": "regression"}, {"task": "multilabel"}


@pytest.mark.parametrize(
    "files, keys, message, settled",
    [
        (table(["0", "1", "2", "-1"]), {}, r"\{-1: null\}", {"label_map": {-1: -1}}),
        (table(["0", "1"] * 15 + ["-1"]), {}, r"\{-1: null\}", {"label_map": {-1: None}}),
        (table(["EU", "AS", "NA"]), {}, "'NA' may be a class", {"label_map": {"NA": "NA"}}),
        (table(["Good", "good", "bad"]), {}, "may be one", {"label_map": {"good": "good"}}),
        (table(["Cat|dog", "cat", "ox"]), MULTILABEL, "may be", {"label_map": {"Cat": "cat"}}),
        (
            table(["haze primary", "clear"]),
            MULTILABEL,
            "no row has sev",
            {"task": "classification"},
        ),
        (table([-999.9, *range(29)]), REGRESSION, "far from", {"label_map": {-999.9: None}}),
        (table([9999, *range(1, 30)]), REGRESSION, "far from", {"label_map": {9999: 9999}}),
        (table([-1, *range(1000, 1023), -1]), REGRESSION, "-1 of", {"label_map": {-1: None}}),
        (table("ab"), {"label_map": {"A": "x"}}, "Did you mean 'a'", {"label_map": {"a": "x"}}),
        (table("ab"), {"label_map": {0: "x"}}, "unknown label '0'", {"label_map": None}),
        (with_column("c", [f"{n % 20}.5%" for n in range(60)]), {}, "unit", {"exclude": "c"}),
        (with_column("c", [f"${n % 20}" for n in range(60)]), {}, "unit", {"categorical": "c"}),
        (
            with_column("alive", ["yes", "no"] * 150),
            {},
            "repeats the",
            {"features": ["*", "alive"]},
        ),
    ],
    ids=lambda _: "",
)
def test_what_would_be_wrong_is_refused_until_a_key_settles_it(
    tmp_path, files, keys, message, settled
):
    with pytest.raises(FedpipeError, match=message):
        built(tmp_path, files, features="*", **keys)
    assert built(tmp_path, files, **{"features": "*"} | keys | settled).warnings == []


def test_the_refusals_own_label_map_mends_it(tmp_path):
    files = parts(["<=5K", ">5K"], ["<=5K.", ">5K."])
    with pytest.raises(FedpipeError) as refusal:
        built(tmp_path, files, features="*")
    advice = yaml.safe_load(re.search("`(label_map.*)`", str(refusal.value))[1])
    data = built(tmp_path, files, features="*", **advice)
    assert (len(data.classes), data.warnings) == (2, [])


@pytest.mark.parametrize(
    "files, keys, message",
    [
        (table([f"c{n}" for n in range(60)]), {}, "54 training rows have 60 classes"),
        (table("a"), {}, "Every row has the label 'a'"),
        (parts(["0", "1"], ["no", "yes"]), {}, "2 of 4 classes have no training row"),
        (parts("ab", "a"), {}, "All test rows have the label"),
        (parts(["3.5", "7"], ["0"]), {"task": "regression"}, "test rows have the same labels"),
        (with_column("PatientID", np.arange(60) * 37 % 23), {}, "'PatientID' may hold ids that"),
        (with_column("notes", [""] * 60), {}, "'notes' has no value in any training row"),
        (with_column("t", ["", ""] + ["w", "w"] + [""] * 56), {"text": "t"}, "texts are empty"),
        (with_column("who", ["Ann", "ann", "Bo"] * 20), {"user": "who"}, "'Ann' and 'ann' are two"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) and "\n" not in value else "",
)
def test_what_is_doubtful_gets_one_warning_that_is_kept(tmp_path, files, keys, message):
    keys = keys if "text" in keys else {"features": "*"} | keys
    [warning] = built(tmp_path, files, **keys).warnings
    assert re.search(message, warning)


def test_blank_images(tmp_path):
    strokes = [
        np.dstack([np.full((8, 8, 3), 255, np.uint8), pixels(8, 8, seed=n)]) for n in range(6)
    ]
    files = {f"{'ab'[n % 2]}/{n}.png": picture(image) for n, image in enumerate(strokes)}
    [warning] = built(tmp_path, files, format="images").warnings
    assert "100% of the images are blank" in warning


COARSE = np.random.default_rng(0).integers(3, size=(300, 3)).tolist()


@pytest.mark.parametrize(
    "files, keys",
    [
        (table(["-1", "1"]), {}),
        (table(["-1", "0", "1"]), {}),
        (table(["-2", "-1", "0", "1", "2"]), {}),
        (table(["a", "A", ".", ",", "b"]), {}),
        (table(["C", "C++", "C#", "<=5K", ">5K", "1-2", "12"]), {}),
        (table(["0.5", "1.5"]), {"task": "classification"}),
        (table(["Total", "Partial"], count=61), {}),
        (csv_text(["x", "z", "label"], *COARSE), {}),
        (with_column("n", range(60)), {"features": ["n", "x"]}),
        (with_column("paid", np.arange(60) * 37 % 23), {}),
        (with_column("site", ["Total", "Shell"] * 30 + ["Total"]), {"user": "site"}),
        ({"train.csv": table("ab"), "test.csv": table("ab", 1) + table("ab", count=3)}, {}),
    ],
    ids=lambda _: "",
)
def test_clean_data_raises_no_alarm(tmp_path, caplog, files, keys):
    assert built(tmp_path, files, **{"features": "*"} | keys).warnings == []
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []


def test_few_shot_data_is_not_refused(tmp_path):
    assert len(built(tmp_path, parts(["cat", "dog"], ["owl", "yak"]), features="*").classes) == 4


@pytest.mark.parametrize(
    "name, keys",
    [
        ("tables/penguins.csv", {"features": "*", "label": "species", "user": "island"}),
        ("tables/exam.csv", {"features": "*", "label": "normexam", "task": "regression"}),
        ("tables/yeast.csv.gz", {"features": "*", "label": "Class*", "task": "multilabel"}),
        ("tables/heart", {"features": "*", "label": "disease"}),
        ("tables/a9a", {"format": "libsvm"}),
        ("text/sst/trees/dev.txt", {"format": "trees", "subtrees": True}),
        ("text/ptb/ptb.valid.txt", {"format": "stream"}),
        ("text/banking77", {"text": "text", "label": "category"}),
        ("text/trec", {"format": "label_lines", "encoding": "latin-1"}),
        ("femnist-leaf", {"format": "leaf"}),
        ("sent140-leaf", {"format": "leaf", "text": True}),
        ("cifar-100-binary.tar.gz", {"format": "cifar100"}),
        ("snli_1.0.zip", {"format": "snli"}),
        ("trainingandtestdata.zip", {"format": "sent140"}),
    ],
)
def test_real_data_raises_no_alarm(tmp_path, name, keys):
    assert built(tmp_path, {}, source=str(sample(name)), **keys).warnings == []


def test_equal_lists_and_only_those_have_equal_hashes(monkeypatch):
    monkeypatch.setattr(overlap, "_VALUES_AT_ONCE", 7)
    rng = np.random.default_rng(0)
    lists = [tuple(rng.integers(3, size=rng.integers(4))) for _ in range(300)]
    hashes = overlap._hash_ragged(Ragged.from_lists(lists)).tolist()
    assert len(set(hashes)) == len(set(lists)) == len(set(zip(hashes, lists, strict=True)))


def test_a_built_datasets_warning_is_logged_again(tmp_path, caplog):
    built(tmp_path, table("a"), features="*")
    caplog.clear()
    fedpipe.build_splits(config(tmp_path, features="*"))
    assert "data.h5: Every row has the label 'a'" in caplog.text


@pytest.mark.slow
def test_every_build_ends_with_the_warning(tmp_path):
    save_all(tmp_path, {"in/all.csv": table("a")})
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(config(tmp_path, text="x")))
    for _ in range(2):
        output = run([sys.executable, "-m", "fedpipe", "build", "c.yaml", "splits"], tmp_path)
        assert output.count("Every row has the label") == 1
        assert "warning: out/d/data.h5: Every row" in output
