"""Data that cannot be what the user meant, and clean data that must raise no alarm."""

import logging
import re
import sys

import h5py
import numpy as np
import pytest
import yaml

import fedpipe
from fedpipe import FedpipeError
from fedpipe.sources.checks import inputs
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


def totalled(word):
    values = np.random.default_rng(0).integers(1, 900, size=(40, 2))
    return csv_text(["x", "z", "label"], *([*v, v[0] % 2] for v in values), [*values.sum(0), word])


@pytest.mark.parametrize(
    "files, message",
    [
        (parts(["<=5K", ">5K"], ["<=5K.", ">5K."]), r"'<=5K\.' there, and '<=5K' here.*label_map"),
        (parts(["not spam", "spam"], ["Not_Spam", "b'spam'"]), "spells its labels differently"),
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


def test_the_refusals_own_label_map_mends_it(tmp_path):
    files = parts(["<=5K", ">5K"], ["<=5K.", ">5K."])
    with pytest.raises(FedpipeError) as refusal:
        built(tmp_path, files, features="*")
    advice = yaml.safe_load(re.search("`(label_map.*)`", str(refusal.value))[1])
    data = built(tmp_path, files, features="*", **advice)
    assert (data.classes, data.warnings) == (["<=5K", ">5K"], [])


@pytest.mark.parametrize(
    "files, keys, message",
    [
        (table(["0", "1", "2", "-1"]), {}, "'-1' is read as a class.*label_map"),
        (table(["0", "1"] * 15 + ["-1"]), {}, "'-1' is read as a class"),
        (table(["a", "b", "#N/A"]), {}, "'#N/A' is read as a class"),
        (table(["Good", "good", "bad"]), {}, "'Good' and 'good' are two classes"),
        (table(["café", "cafe\u0301", "tea"]), {}, "are two classes"),
        (table(["0.5", "1.5"]), {}, "`task: regression`"),
        (table(range(1000, 1060)), {}, "54 training rows have 60 classes"),
        (table("a"), {}, "Every row has the label 'a'"),
        (parts(["0", "1"], ["no", "yes"]), {}, "2 of 4 classes have no training row"),
        (table(["3.5", "7", "-999"]), {"task": "regression"}, "-999, far from"),
        (parts(["3.5", "7"], ["0"]), {"task": "regression"}, "test rows have the same labels"),
        ({"train.csv": table("ab"), "test.csv": table("ab", count=9)}, {}, "9 of the 9 test rows"),
        ({"a.csv": table("ab"), "a copy.csv": table("ab")}, {}, "also in the train part"),
        (table("ab", extra=[[1, 2, "Grand Total"]]), {}, "line 62 looks like a total"),
        (totalled("19"), {}, "line 42 looks like a total"),
        (table("ab"), {"columns": ["p", "q", "r"], "label": "r", "text": "p"}, "line 1 has the"),
        (with_column("n", range(60)), {}, "'n' looks like ids"),
        (with_column("n", np.random.default_rng(0).permutation(60)), {}, "'n' looks like ids"),
        (with_column("PatientID", np.arange(60) * 37 % 23), {}, "'PatientID' looks like ids"),
        (with_column("name", [f"n{k}" for k in range(60)]), {}, "'name' looks like ids"),
        (with_column("alive", ["yes", "no"] * 150), {}, "'alive=no' only repeats the label"),
        (with_column("notes", [""] * 60), {}, "'notes' has no value in any training row"),
        (with_column("t", [""] * 59 + ["w"]), {"text": "t"}, "of the texts are empty"),
        (with_column("who", ["Ann", "ann", "Bo"] * 20), {"user": "who"}, "'Ann' and 'ann' are two"),
        (with_column("who", ["Zoë", "Zoe\u0308"] * 30), {"user": "who"}, r"'Zoe\\u0308' and"),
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
    assert len(built(tmp_path, parts(["cat", "dog"], ["owl", "Cat"]), features="*").classes) == 4


@pytest.mark.parametrize(
    "name, keys",
    [
        ("tables/penguins.csv", {"features": "*", "label": "species", "user": "island"}),
        ("tables/exam.csv", {"features": "*", "label": "normexam", "task": "regression"}),
        ("tables/yeast.csv.gz", {"features": "*", "label": "Class*", "task": "multilabel"}),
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
    monkeypatch.setattr(inputs, "_VALUES_AT_ONCE", 7)
    rng = np.random.default_rng(0)
    lists = [tuple(rng.integers(3, size=rng.integers(4))) for _ in range(300)]
    hashes = inputs._hash_ragged(Ragged.from_lists(lists)).tolist()
    assert len(set(hashes)) == len(set(lists)) == len(set(zip(hashes, lists, strict=True)))


def test_a_built_datasets_warning_is_logged_again(tmp_path, caplog):
    built(tmp_path, table("a"), features="*")
    caplog.clear()
    fedpipe.build_splits(config(tmp_path, features="*"))
    assert "data.h5: Every row has the label 'a'" in caplog.text


def test_a_table_of_format_version_1_is_read_again_if_a_star_chose_its_features(tmp_path):
    path = built(tmp_path, table("ab"), features="*").path
    with h5py.File(path, "r+") as file:
        file.attrs["info"] = "{}"
    fedpipe.build_splits(config(tmp_path, features="*"))
    with h5py.File(path) as file:
        assert "feature_names" in file.attrs["info"]


@pytest.mark.slow
def test_every_build_ends_with_the_warning(tmp_path):
    save_all(tmp_path, {"in/all.csv": table("a")})
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(config(tmp_path, text="x")))
    for _ in range(2):
        output = run([sys.executable, "-m", "fedpipe", "build", "c.yaml", "splits"], tmp_path)
        assert output.count("Every row has the label") == 1
        assert "warning: out/d/data.h5: Every row" in output
