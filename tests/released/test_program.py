"""A program written against the release keeps working, and gives the same names and bits."""

import json

import pytest

from tests.released.pin import PINNED, run_folders, study
from tests.released.release import TODAY, copy_project

PINS = json.loads(PINNED.read_text())
RUNS = [name for name in PINS["out"] if name != "no keywords"]


@pytest.fixture(scope="module")
def then(release, tmp_path_factory):
    return study(release, tmp_path_factory.mktemp("then"))


@pytest.fixture(scope="module")
def now(tmp_path_factory):
    return study(TODAY, tmp_path_factory.mktemp("now"))


def test_the_pins_are_the_releases(release, then, tmp_path):
    found = {key: then[key] for key in ("digests", "out")}
    assert found | {"run_folders": run_folders(release, tmp_path)} == PINS


def test_datasets_and_splits_keep_their_paths_and_digests(now):
    assert {path: now["digests"].get(path) for path in PINS["digests"]} == PINS["digests"]


def test_the_default_out_stays(now):
    assert now["out"] == PINS["out"]


@pytest.mark.parametrize("name", RUNS)
def test_a_deterministic_run_has_the_releases_bits(then, now, name):
    """Not pinned as numbers, since the bits depend on the processor and on torch's version."""
    old, new = then["runs"][name], now["runs"][name]
    assert (new["tensors"], new["model_digest"]) == (old["tensors"], old["model_digest"])
    for was, line in zip(old["metrics"], new["metrics"], strict=True):
        assert {key: line.get(key) for key in was} == was  # a later release may add metrics


def test_every_case_trains_another_model(then):
    """Or a case would pass without its setting having had any effect."""
    for engine in ("sequential", "stacked"):
        models = [run["model_digest"] for name, run in then["runs"].items() if engine not in name]
        assert len(set(models)) == len(models)


@pytest.mark.slow
def test_runs_keep_their_folders(tmp_path):
    project = copy_project(tmp_path)
    targets = [f"{folder}/model.pt" for folder in PINS["run_folders"]]
    TODAY.build(project, "names.yaml", *targets, "--dry-run")
    # The dry run proves something only if it refuses a folder that the config does not give.
    other = targets[0].replace("/fedavg/", "/fedavg_rounds-20/")
    assert "fedavg_rounds-20" in TODAY.build(project, "names.yaml", other, "--dry-run", fails=True)
