"""A user's program keeps working, and its datasets, splits and runs keep their names."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from fedpipe.pipeline.config.check import check_config
from fedpipe.pipeline.planner import plan_jobs
from tests.commands import run

PINS = json.loads(Path(__file__).with_name("pinned.json").read_text())


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("project"), tmp_path / "project"))
    return Path.cwd()


def test_it_trains_and_its_datasets_and_splits_keep_their_paths_and_digests(project):
    run([sys.executable, "study.py"], project)
    found = json.loads(Path("study.json").read_text())
    assert {path: found["digests"].get(path) for path in PINS["digests"]} == PINS["digests"]
    # Or a case would pass without its setting having had any effect.
    for engine in ("sequential", "stacked"):
        models = [digest for name, digest in found["models"].items() if engine not in name]
        assert len(set(models)) == len(models) > 40


def test_runs_keep_their_folders(project):
    jobs = plan_jobs(check_config(yaml.safe_load(Path("names.yaml").read_text())))
    folders = [path.parent.as_posix() for path, job in jobs.items() if job.stage == "train"]
    assert folders == PINS["run_folders"]
