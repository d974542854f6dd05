import shutil

import numpy as np
import pytest

import fedpipe
from fedpipe import FedpipeError
from fedpipe.store.split import SplitFile, write_split
from tests.tiny import tiny_split

SETTINGS = {
    "h0": {"partition": "heterogeneity", "heterogeneity": 0.0, "drop_remainder": False},
    "h5": {"partition": "heterogeneity", "heterogeneity": 0.5, "drop_remainder": True},
    "sizes": {"partition": "quantity", "client_sizes": [10, 20]},
}


@pytest.fixture
def results(tmp_path):
    split = SplitFile(tiny_split(tmp_path, "features"))
    for name, settings in SETTINGS.items():
        for seed in 0, 1:
            write_split(
                tmp_path / f"tiny/splits/{name}/seed-{seed}.h5",
                train=split.train,
                test=split.test,
                val=split.val,
                val_part="train",
                data_digest=split.data_digest,
                params={"dataset": "tiny", "clients": 4, "seed": seed, "built_from": name}
                | settings,
                info={},
            )
    return tmp_path


@pytest.mark.parametrize(
    ("keys", "found"),
    [
        ({"dataset": "tiny", "heterogeneity": 0.5, "seed": 1}, "h5/seed-1"),
        ({"dataset": "TINY", "Heterogeneity": "0.50", "seed": "0"}, "h5/seed-0"),
        ({"heterogeneity": 0, "seed": np.int64(1), "clients": 4.0}, "h0/seed-1"),
        ({"heterogeneity": np.float32(0.5), "seed": 0}, "h5/seed-0"),
        ({"drop_remainder": "True", "seed": 0}, "h5/seed-0"),
        ({"partition": "IID"}, "iid/seed-0"),
        ({"client_sizes": (10, 20), "seed": 0}, "sizes/seed-0"),
        ({"client_sizes": "10, 20", "seed": 1}, "sizes/seed-1"),
    ],
)
def test_keys_find_a_split_however_they_are_typed(results, keys, found):
    for folder in results, results / "tiny", str(results / "tiny/splits"):
        assert fedpipe.load(folder, **keys).split.path == results / f"tiny/splits/{found}.h5"


def test_a_single_split_needs_no_keys(results, monkeypatch):
    monkeypatch.chdir(results / "tiny/splits/iid")
    assert fedpipe.load(".").num_clients == fedpipe.load("seed-0.h5", seed=0).num_clients == 4


def test_several_matches_are_listed_by_what_tells_them_apart(results):
    with pytest.raises(FedpipeError, match="2 splits") as caught:
        fedpipe.load(results, heterogeneity=0.5)
    message = str(caught.value)
    assert "seed=0" in message and "seed=1" in message and "h5/seed-1.h5" in message
    assert "h0" not in message.replace(str(results), "")


def test_no_match_lists_what_exists_with_the_nearest_first(results):
    with pytest.raises(FedpipeError, match=r"no split .* heterogeneity=0\.5, seed=7") as caught:
        fedpipe.load(results, heterogeneity=0.5, seed=7)
    lines = str(caught.value).splitlines()[1:]
    assert len(lines) == 7 and "heterogeneity=0.5" in lines[0]
    with pytest.raises(FedpipeError, match="Did you mean 'heterogeneity'"):
        fedpipe.load(results, heterogenity=0.5)
    with pytest.raises(FedpipeError, match="seed=0"):
        fedpipe.load(results / "tiny/splits/iid/seed-0.h5", seed=1)


def test_the_record_of_inputs_is_neither_listed_nor_matched(results):
    with pytest.raises(FedpipeError, match="7 splits") as caught:
        fedpipe.load(results)
    assert "built_from" not in str(caught.value)
    with pytest.raises(FedpipeError, match="unknown key 'built_from'"):
        fedpipe.load(results, built_from="h5", seed=0)


def test_a_split_beside_other_data_or_none_is_explained(results):
    tiny_split(results / "other", "images")
    (results / "other/tiny/data.h5").replace(results / "tiny/data.h5")
    with pytest.raises(FedpipeError, match=r"seed-0\.h5 was made from other data than .*data\.h5"):
        fedpipe.load(results, dataset="tiny", partition="iid")
    with pytest.raises(FedpipeError, match=r"there is no data\.h5"):
        fedpipe.load(results / "other")


def test_wrong_paths_are_explained(results):
    (results / "empty").mkdir()
    for path, message in [
        ("empty", "there is no split"),
        ("absent", "No such file"),
        ("tiny/data.h5", "fedpipe-split file is needed"),
    ]:
        with pytest.raises(FedpipeError, match=message):
            fedpipe.load(results / path)


def test_a_damaged_split_is_skipped_with_a_warning(results, caplog):
    (results / "tiny/splits/h0/seed-0.h5").write_bytes(b"cut short")
    assert fedpipe.load(results, heterogeneity=0.5, seed=0).num_clients == 4
    assert "h0/seed-0.h5" in caplog.text


def test_a_renamed_folder_still_opens_and_an_open_split_survives_deletion(results):
    (results / "tiny").rename(results / "moved [old]")
    fed = fedpipe.load(results, dataset="tiny", partition="iid")
    shutil.rmtree(results / "moved [old]")
    assert fed.classes == ["a", "b", "c"] and fed.client(2)[0][0].shape == (6,)
