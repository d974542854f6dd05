"""Rows that occur twice, and windows that overlap, in every kind of data."""

import json
from unittest.mock import patch

import numpy as np
import pytest

import fedpipe
from fedpipe import FedpipeError
from fedpipe.pipeline.stages import split as stage
from fedpipe.store.split import SplitFile
from tests.pipeline.configs import stale_stages
from tests.sources.building import built, config, csv_text
from tests.sources.files import leaf, npz, picture, pixels
from tests.text.chain import class_names, sentences

RNG = np.random.default_rng(0)
WORDS = RNG.integers(500, size=(600, 7))
NUMBERS, LABELS = RNG.normal(size=(600, 3)).round(3), RNG.integers(2, size=600)


def texts(rows):
    return [" ".join(f"w{word}" for word in WORDS[row]) for row in rows]


def table(rows, name, values=NUMBERS):
    return {f"{name}.csv": csv_text([*"xyz", "label"], *([*values[n], LABELS[n]] for n in rows))}


def labelled_texts(rows, name):
    return {f"{name}.csv": csv_text(["t", "label"], *zip(texts(rows), LABELS[rows], strict=True))}


def arrays(rows, name):
    return {f"{name}.npz": npz(x=NUMBERS[rows], y=LABELS[rows])}


def images(rows, name):
    part, _, copy = name.partition(" ")
    return {f"{part}/{LABELS[n]}/{copy}{n}.png": picture(pixels(4, 4, seed=n)) for n in rows}


def lines(rows, name):
    return {f"{name}.txt": "\n".join(texts(rows))}


every_kind = pytest.mark.parametrize(
    "write, keys",
    [
        (table, {"features": "*"}),
        (labelled_texts, {"text": "t"}),
        (arrays, {"format": "arrays"}),
        (images, {"format": "images"}),
        (lines, {"format": "lines"}),
    ],
    ids=["table", "texts", "arrays", "images", "lines"],
)
TRAIN, TEST = list(range(60)), list(range(60, 100))


@every_kind
@pytest.mark.parametrize(
    "more, message",
    [
        ({"train (1)": TRAIN, "test": TEST}, "60 of the 60 different rows of the train part"),
        ({"test": TRAIN[:30] + TEST[:10]}, "30 of the 40 test rows are also in the train part"),
    ],
    ids=["copy", "leak"],
)
def test_copies_are_refused_unless_they_are_meant(tmp_path, write, keys, more, message):
    files = write(TRAIN, "train")
    for name, rows in more.items():
        files |= write(rows, name)
    with pytest.raises(FedpipeError, match=f"{message}.*`allow_overlap: true`"):
        built(tmp_path, files, **keys)
    assert built(tmp_path, files, **keys, allow_overlap=True).warnings == []


@every_kind
def test_a_smaller_overlap_warns(tmp_path, write, keys):
    files = write(TRAIN, "train") | write(TRAIN[:8] + TEST[8:], "test")
    [warning] = built(tmp_path, files, **keys).warnings
    assert warning.startswith("8 of the 40 test rows")


def test_texts_that_repeat_in_the_train_part_excuse_no_overlap(tmp_path):
    train = RNG.integers(150, size=300).tolist()
    test = [*list(set(train))[:52], *range(400, 487)]
    files = labelled_texts(train, "train") | labelled_texts(test, "test")
    [warning] = built(tmp_path, files, text="t").warnings
    assert warning.startswith("52 of the 139 test rows")


@pytest.mark.parametrize(
    "rows",
    [[*range(300), *range(100, 200)], RNG.permutation(600) // 2, RNG.integers(100, size=400)],
    ids=["one site twice", "shuffled", "resampled"],
)
def test_copies_within_a_source_that_has_no_test_part(tmp_path, rows):
    with pytest.raises(FedpipeError, match="allow_overlap"):
        built(tmp_path, table(rows, "all"), features="*")


@pytest.mark.parametrize("levels", [2, 4, 7, 12])
def test_a_coarse_table_repeats_by_chance_but_not_as_a_copy_does(tmp_path, levels):
    values = np.random.default_rng(levels).integers(levels, size=(600, 3))
    files = table(range(400), "train", values) | table(range(400, 600), "test", values)
    assert built(tmp_path, files, features="*").warnings == []
    if levels > 2:
        with pytest.raises(FedpipeError, match="occur twice"):
            built(tmp_path, files | table(range(400), "train (1)", values), features="*")


def test_any_number_of_copies_is_refused(tmp_path):
    files = {f"site{k}.csv": table(range(50), "a")["a.csv"] for k in range(5)}
    with pytest.raises(FedpipeError, match=r"50 of the 50 different rows.*allow_overlap"):
        built(tmp_path, files, features="*")


def test_a_val_part_that_is_the_test_part_warns(tmp_path):
    files = table(range(50), "train") | table(range(50, 80), "val") | table(range(50, 80), "test")
    [warning] = built(tmp_path, files, features="*").warnings
    assert "tuning sees the test" in warning


def speech(seed, length):
    """Words in random order, in each of which a letter follows from the one before."""
    words = np.random.default_rng(seed).choice(["abc ", "defg ", "hi ", "jklmn "], length)
    return "".join(words)[:length]


ROLES = {"LEAR": speech(0, 900), "FOOL": speech(1, 500), "PAGE": speech(2, 60)}
WINDOW = 40
WINDOWS = {
    role: [(text[n : n + WINDOW], text[n + WINDOW]) for n in range(len(text) - WINDOW)]
    for role, text in ROLES.items()
}
AS_CSV = csv_text(["character_id", "x", "y"], *([r, *row] for r in WINDOWS for row in WINDOWS[r]))
AS_LEAF = json.dumps(leaf({role: [*zip(*rows, strict=True)] for role, rows in WINDOWS.items()}))


@pytest.mark.parametrize(
    "files, keys",
    [
        (AS_CSV, {"base": "Shakespeare", "format": "shakespeare"}),
        ({"a.json": AS_LEAF}, {"format": "leaf", "text": "characters"}),
    ],
    ids=["csv", "leaf"],
)
def test_each_roles_text_is_split_in_order(tmp_path, files, keys):
    data = built(tmp_path, files, **keys)

    def rows(part):
        found = (text.replace("▁", " ") for text in sentences(data, part, joint=""))
        return list(zip(found, class_names(data, part), strict=True))

    assert rows("test") == WINDOWS["LEAR"][-86:] + WINDOWS["FOOL"][-46:]
    gap = WINDOW - 1
    trained = WINDOWS["LEAR"][: -86 - gap] + WINDOWS["FOOL"][: -46 - gap] + WINDOWS["PAGE"]
    assert rows("train") == trained
    assert data.info["dropped"] == {"its text overlaps a test row's": 2 * gap}


def test_the_default_model_of_windows_learns_the_next_character(tmp_path):
    fed = fedpipe.load(built(tmp_path, AS_CSV, format="shakespeare").path.parent)
    result = fedpipe.training.run(fed, rounds=3, model_args={"hidden": 32}, progress=False)
    # All but the first letter of a word can be known, which is 82% with the guesses.
    assert result.metrics[-1]["test_accuracy"] > 0.7


def with_validation(folder, **settings):
    build = config(folder, format="shakespeare")
    build["experiments"] = [{"dataset": "d", "val_ratio": 0.1, **settings}]
    return build


@pytest.mark.parametrize("settings", [{"partition": "natural"}, {"clients": 3}], ids=str)
def test_no_client_trains_on_the_text_of_a_validation_row(tmp_path, settings):
    data = built(tmp_path, AS_CSV, format="shakespeare")
    split = SplitFile(*fedpipe.build_splits(with_validation(tmp_path, **settings)))
    # LEAR has the training rows 0 to 734, FOOL the next 375, and PAGE too few for a gap.
    assert split.val.tolist() == [*range(735 - 74, 735), *range(1110 - 38, 1110)]
    users, trained = data.parts["train"].users, split.train.values
    distances = np.abs(trained[:, None] - split.val)[users[trained][:, None] == users[split.val]]
    assert distances.min() == WINDOW
    assert split.info["dropped"] == {"its text overlaps a validation row's": 2 * (WINDOW - 1)}
    with pytest.raises(FedpipeError, match="no user has enough rows"):
        fedpipe.build_splits(with_validation(tmp_path, **settings, val_ratio=0.99))


def test_a_split_that_held_out_random_windows_is_made_again(tmp_path):
    built(tmp_path, AS_CSV, format="shakespeare")
    by_rows, by_users = (
        with_validation(tmp_path, partition="natural", val_ratio=0.4, val_by=by)
        for by in ("rows", "users")
    )
    with patch("fedpipe.pipeline.stages.split.stored_overlap", return_value=0):
        fedpipe.build_splits(by_rows)
        fedpipe.build_splits(by_users)
    stage._has_windows.cache_clear()
    assert (stale_stages(by_rows), stale_stages(by_users)) == (["split"], [])
    fedpipe.build_splits(by_rows)
    assert stale_stages(by_rows) == []
