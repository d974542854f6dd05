"""What is rebuilt after a change, decided from the artifacts alone."""

import json
import shutil
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

import h5py
import pytest

from fedpipe import FedpipeError
from fedpipe.pipeline.local import build_splits
from fedpipe.pipeline.stages import STAGES
from tests.commands import digests
from tests.pipeline.configs import QUICK, build, config, stale, stale_stages
from tests.samples import ROOT

DATA = ROOT / "fedpipe/demo"


@pytest.fixture(autouse=True)
def built(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    build_splits(config("pairs"))


def test_adding_a_seed_builds_one_split():
    assert stale_stages(config("pairs")) == []
    assert stale_stages(config("pairs", seed=[0, 1])) == ["split"]


def test_other_vectors_do_not_tokenize_again(tmp_path):
    (tmp_path / "mine.txt").write_text("a 1 2\n")
    stages = stale_stages(config("pairs", pairs={"vectors": "mine.txt"}))
    assert stages == ["download", "filter_vectors", "embed", "split"]


def test_another_tokenization_rebuilds_all_that_follows_it():
    stages = stale_stages(config("pairs", pairs={"lowercase": False}))
    assert stages == ["tokenize", "build_vocab", "filter_vectors", "embed", "split"]


def test_a_new_stage_version_rebuilds_that_stage(monkeypatch):
    monkeypatch.setitem(STAGES._loaded, "embed", replace(STAGES["embed"], version=99))
    assert stale_stages(config("pairs")) == ["embed", "split"]


def test_a_key_that_a_later_release_adds_rebuilds_nothing(tmp_path):
    with h5py.File(next(tmp_path.glob("results/pairs/splits/*/*.h5")), "r+") as file:
        params = json.loads(file.attrs["params"])
        del params["min_size"]
        file.attrs["params"] = json.dumps(params)
    assert stale_stages(config("pairs")) == []


def test_a_source_changed_in_place_is_read_again(tmp_path):
    vectors = tmp_path / "mine.txt"
    mine = config("pairs", pairs={"vectors": "mine.txt", "unknown_words": "drop"})
    tables = []
    for text in ("a 1 2\n", "a 3 4\n"):
        vectors.write_text(text)
        build_splits(mine)
        with h5py.File(tmp_path / "results/pairs/data.h5") as file:
            tables.append(file["embeddings"][list(file["vocab"].asstr()).index("a")].tolist())
    assert tables == [[1, 2], [3, 4]]


def test_a_source_may_be_deleted_once_it_is_built(tmp_path):
    mine = config("pairs", pairs={"source": str(shutil.copy(DATA / "snli.zip", tmp_path))})
    build_splits(mine)
    (tmp_path / "snli.zip").unlink()
    assert stale_stages(mine) == []


def test_a_truncated_artifact_is_rebuilt_as_it_was(tmp_path):
    before = digests(tmp_path / "results")
    data = tmp_path / "results/pairs/data.h5"
    data.write_bytes(data.read_bytes()[:-1])
    assert stale_stages(config("pairs")) == ["embed", "split"]
    build_splits(config("pairs"))
    assert digests(tmp_path / "results") == before


def test_a_flipped_bit_is_mended_before_anything_is_built_on_it(tmp_path):
    build_splits(config("pairs", seed=[0, 1], results="sound"))
    data = tmp_path / "results/pairs/data.h5"
    with h5py.File(data, "r+") as file:
        file["train/labels"][0] ^= 1
    assert stale_stages(config("pairs", seed=1)) == ["embed", "split"]
    build_splits(config("pairs", seed=[0, 1]))
    assert digests(tmp_path / "results") == digests(tmp_path / "sound")


def trained(**flags):
    """Builds a config, and says for how many runs that had to do anything."""
    jobs = build(
        config("pairs", train=QUICK | {"model": "bow"} | flags), skip=("manifest", "report")
    )
    return sum(job.stage == "train" for job in jobs)


def test_flags_that_leave_no_trace_do_not_train_again():
    assert [trained(), trained(timeout=900, checkpoint_every=2), trained(eval_every=2)] == [1, 0, 1]


@pytest.mark.parametrize("name", ["run.json", "metrics.jsonl", "job.json"])
@pytest.mark.parametrize("garbage", ["[]", "\0"])
def test_a_run_whose_record_was_overwritten_is_trained_again(tmp_path, name, garbage):
    trained()
    next(tmp_path.glob(f"results/pairs/runs/*/*/*/{name}")).write_text(garbage)
    assert [trained(), trained()] == [1, 0]
    assert len(stale(tmp_path)) == 1


def test_an_artifact_of_a_newer_release_is_not_built_over(tmp_path):
    with h5py.File(tmp_path / "results/pairs/data.h5", "r+") as file:
        file.attrs["format_version"] = 4
    with pytest.raises(FedpipeError, match=r"data\.h5 has format version 4.*Upgrade"):
        build_splits(config("pairs"))


def test_processes_that_build_at_once_agree_with_one_alone(tmp_path):
    with ProcessPoolExecutor(3, get_context("spawn")) as pool:
        paths = list(pool.map(build_splits, [config("pairs", results="shared")] * 3))
    assert paths[0] == paths[1] == paths[2]
    assert digests(tmp_path / "shared") == digests(tmp_path / "results")
