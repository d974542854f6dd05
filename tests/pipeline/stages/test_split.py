"""The split stage: from data.h5 to seed-N.h5."""

import h5py
import numpy as np
import pytest

from fedpipe.errors import FedpipeError
from fedpipe.partition.own_rows import validation_sets
from fedpipe.store.data import Part
from fedpipe.store.split import FeatureNoise, SplitFile
from tests.partition.support import SETTINGS, numbered, split_of, write_corpus, write_parts
from tests.training import support

# A change here changes the splits that people have cited.
PINNED = {
    "iid": "bf8763da7da39e2a",
    "heterogeneity": "56de9ac3e30d5c93",
    "free": "baaa4daac76d56d4",
    "free-tiny": "4ef73a0c924093e8",
    "capped": "cbb0659f302c9b77",
    "equal": "aa886ec59de76f9e",
    "equal-tiny": "8158a2028c812da5",
    "labels": "600ac9589fa38901",
    "shards": "1e2bdb0c7e17b2b4",
    "quantity": "405f586c4dfeccd4",
    "lognormal": "5ebce875219c4684",
    "exponential": "f08ee23659373ec4",
    "target": "40993fefbd4d3527",
    "users": "3eb779c909221047",
    "natural": "9e3f16a91923bc20",
    "groups": "9fec530c8bc36455",
}
WITH_USERS = {
    "users": {"heterogeneity": 0.5, "clients": 9},
    "natural": {"partition": "natural"},
    "groups": {"partition": "natural", "clients": 9},
}
ALL = {name: keys | {"clients": 40, "min_size": 5} for name, keys in SETTINGS.items()}
ALL["target"] = {"partition": "dirichlet", "clients": 40, "target_hellinger": 0.5}
ALL |= WITH_USERS


@pytest.fixture
def rows(tmp_path):
    write_parts(tmp_path, train=numbered(1000), test=numbered(200))
    return tmp_path


@pytest.fixture
def users(tmp_path):
    write_parts(tmp_path, train=numbered(1000, 2, users=50), test=numbered(300, 2, users=60))
    return tmp_path


@pytest.mark.parametrize("name", ALL)
def test_digests_are_pinned(request, name):
    folder = request.getfixturevalue("users" if name in WITH_USERS else "rows")
    assert (
        split_of(folder, **ALL[name], val_ratio=0.1, val_by="users", seed=3).digest[:16]
        == PINNED[name]
    )


@pytest.mark.parametrize("name", SETTINGS)
def test_the_file_holds_every_row_once(rows, name):
    split = split_of(rows, **SETTINGS[name], clients=7, val_ratio=0.125)
    with h5py.File(split.path) as file:
        assert len(file["val/indices"]) == 125
        assert file["val/indices"].attrs["part"] == "train"
        assert sorted([*file["train/indices"][:], *file["val/indices"][:]]) == list(range(1000))
        assert sorted(file["test/indices"][:]) == list(range(200))
        assert len(file["train/offsets"]) == len(file["test/offsets"]) == 8


def test_a_val_part_is_used_whole(tmp_path, caplog):
    write_parts(tmp_path, train=numbered(100), val=numbered(30), test=numbered(20))
    split = split_of(tmp_path, clients=3, val_ratio=0.5)
    assert (split.val_part, len(split.val), len(split.train.values)) == ("val", 30, 100)
    assert "`val_ratio` is not used" in caplog.text


@pytest.mark.parametrize("name", WITH_USERS)
def test_users_stay_whole_across_train_val_and_test(users, name):
    split = split_of(users, **WITH_USERS[name], val_ratio=0.2, val_by="users")
    train, test = (split.open_data().parts[part].users for part in ("train", "test"))
    groups = [set(train[held]) for held in (*split.train, split.val)]
    assert (len(groups[-1]), sum(map(len, groups))) == (10, 50)
    for group, tested in zip(groups[:-1], split.test, strict=True):
        assert sorted(tested) == [row for row, user in enumerate(test) if user in group]
    assert split.info["test_dropped"] == {"user in no client": 300 - len(split.test.values)}


def test_users_with_test_rows_keep_validation_rows_too(tmp_path):
    write_parts(tmp_path, train=numbered(400, users=5), test=numbered(100, users=5))
    split = split_of(tmp_path, partition="natural", val_ratio=0.2)
    assert split.settings["val_by"] == "rows"
    users = split.open_data().parts["train"].users
    assert [set(users[rows]) for rows in split.train] == [{user} for user in range(5)]
    assert (len(split.val), set(users[split.val])) == (80, set(range(5)))
    assert sorted([*split.train.values, *split.val]) == [*range(400)]
    owned = validation_sets(split, split.open_data())
    assert [set(users[split.val[rows]]) for rows in owned] == [{user} for user in range(5)]


def test_held_out_users_give_no_client_a_validation_score(tmp_path):
    write_parts(tmp_path, train=numbered(400, users=5), test=numbered(100, users=5))
    split = split_of(tmp_path, partition="natural", val_ratio=0.2, val_by="users")
    last = support.train(split.path, algorithm="fedper").metrics[-1]
    assert len(split.train) == 4 and {"personal_accuracy", "val_accuracy"} <= last.keys()
    assert not [key for key in last if key.startswith("val_personal")]
    with pytest.raises(FedpipeError, match=r"`val_ratio` 0\.05 of 5 users rounds to none"):
        split_of(tmp_path, partition="natural", val_ratio=0.05, val_by="users")


@pytest.mark.parametrize("settings", [{"partition": "natural"}, {"partition": "iid", "clients": 4}])
def test_test_rows_of_other_users_are_dealt_by_label(tmp_path, settings):
    test = numbered(100, users=5)
    strangers = Part(test.labels, test.users + 20, features=test.features)
    write_parts(tmp_path, train=numbered(400, users=20), test=strangers)
    split = split_of(tmp_path, **settings)
    assert (split.info["test_sets"], len(split.test.values)) == ("by label", 100)
    assert "personal_accuracy" not in support.train(split.path, algorithm="fedper").metrics[-1]
    held_out = split_of(tmp_path, partition="natural", val_ratio=0.2)
    assert (len(held_out.train), held_out.settings["val_by"]) == (16, "users")


def test_what_is_moved_or_left_out_is_counted(rows):
    assert split_of(rows, clients=7, drop_remainder=True).info["dropped"] == {"drop_remainder": 6}
    split = split_of(rows, partition="quantity", client_sizes=[1, 3, 96], min_size=10)
    assert split.train.sizes.tolist() == [10, 10, 80]
    assert (split.info["moved"], split.info["dropped"]) == (16, {"beyond client_sizes": 900})


def test_feature_noise_changes_the_digest_and_not_the_rows(rows):
    plain, noisy = (split_of(rows, f"{s}", clients=4, seed=2, feature_noise=s) for s in (0, 0.5))
    assert (plain.noise, noisy.noise) == (None, FeatureNoise(0.5, 2))
    assert np.array_equal(plain.train.values, noisy.train.values)
    assert plain.digest != noisy.digest


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "needs `clients`"),
        ({"partition": "natural"}, "needs users"),
        ({"partition": "dirichlet", "clients": 2}, "needs `alpha`"),
        ({"partition": "quantity", "clients": 2}, "either `alpha` or `client_sizes`"),
        ({"partition": "file"}, "needs `file`"),
        ({"clients": 2, "val_ratio": 0.9999}, "holds out all 1,000 rows"),
    ],
)
def test_what_cannot_be_split_is_explained(rows, keys, message):
    with pytest.raises(FedpipeError, match=message):
        split_of(rows, **keys)


def test_a_split_refuses_other_data(rows):
    path = split_of(rows, clients=2).path
    write_parts(rows, train=numbered(1001), test=numbered(200))
    with pytest.raises(FedpipeError, match="made from other data"):
        SplitFile(path).open_data()


@pytest.mark.parametrize(
    "keys",
    [
        {"clients": 3},
        {"partition": "iid", "clients": 3},
        {"partition": "natural"},
        {"partition": "quantity", "client_sizes": [10, 20, 30]},
    ],
)
def test_data_without_labels_takes_the_splits_that_need_none(tmp_path, keys):
    write_corpus(tmp_path)
    split = split_of(tmp_path, **keys)
    assert sorted(split.train.values) == list(range(60))
    assert split.test.sizes.tolist() == (split.train.sizes // 5).tolist()
    assert "hellinger" not in split.info["skew"]


@pytest.mark.parametrize(
    "keys", [*map(SETTINGS.get, ("heterogeneity", "free", "labels", "shards")), ALL["target"]]
)
def test_data_without_labels_refuses_label_skew(tmp_path, keys):
    write_corpus(tmp_path)
    with pytest.raises(FedpipeError, match="skews labels, and this dataset has none"):
        split_of(tmp_path, **keys | {"clients": 3})


def test_text_refuses_feature_noise(tmp_path):
    write_corpus(tmp_path)
    with pytest.raises(FedpipeError, match="own is text"):
        split_of(tmp_path, clients=3, feature_noise=0.1)
