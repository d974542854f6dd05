"""Runs as Snakemake's jobs."""

import csv
import json
import shutil
import sys
import threading

import pytest

from fedpipe.pipeline.gpus import claim
from tests.commands import (
    kill_descendants,
    rules_run,
    run,
    snakemake,
    snakemake_command,
    started,
    wait_for,
)
from tests.pipeline.configs import QUICK, config


def summary(folder):
    with (folder / "results/report/summary.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_a_sweep_runs_only_what_is_new_and_never_serves_an_old_result(tmp_path):
    quick = QUICK | {"model": "bow"}
    snakemake(tmp_path, config("pairs", train=quick))
    (first,) = tmp_path.glob("results/pairs/runs/*/*/*/model.pt")
    weights = first.read_bytes()

    # The second rate overflows at once.
    output = snakemake(tmp_path, config("pairs", train=quick | {"lr": [0.05, 1e38]}))
    assert rules_run(output) == {"train": 1, "run_done": 1, "manifest": 1, "report": 1}
    assert sorted(row["status"] for row in summary(tmp_path)) == ["complete", "diverged"]

    shutil.rmtree(tmp_path / ".snakemake")
    output = snakemake(tmp_path, config("pairs", pairs={"marks": "none"}, train=quick))
    assert rules_run(output)["train"] == 1
    assert len(summary(tmp_path)) == 1
    assert first.read_bytes() != weights
    (kept,) = tmp_path.glob("results/pairs/stale/*/*/*/model.pt")
    assert kept.read_bytes() == weights


@pytest.mark.slow
def test_a_killed_run_resumes_and_ends_as_an_undisturbed_one(tmp_path):
    flags = QUICK | {"rounds": 150, "checkpoint_every": 1, "deterministic": True}
    mapping = config("fashion", train=flags)

    def lines():
        files = list(tmp_path.glob("results/fashion/runs/*/*/*/metrics.jsonl"))
        return files[0].read_text().splitlines() if files else []

    with started(snakemake_command(tmp_path, mapping), tmp_path) as build:
        wait_for(lambda: len(lines()) > 5)
        kill_descendants(build)
        output, _ = build.communicate()
    assert build.returncode, output
    before = lines()
    assert len(before) < 150

    # Asked for by path, and twice: Snakemake must not clear away a file that it did not write.
    folder = next(tmp_path.glob("results/fashion/runs/*/*/*")).relative_to(tmp_path)
    snakemake(tmp_path, mapping, folder / "model.pt")
    snakemake(tmp_path, mapping, folder / "metrics.jsonl")
    # The lines hold their rounds' seconds, which a second attempt would not repeat.
    assert lines()[:4] == before[:4]
    assert [json.loads(line)["round"] for line in lines()] == list(range(1, 151))

    (split,) = tmp_path.glob("results/fashion/splits/*/*.h5")
    words = ["--model=linear", "--rounds=150", "--local-steps=2", "--deterministic"]
    run([sys.executable, "-m", "fedpipe.train", "--split", split, "--out=whole", *words], tmp_path)
    (resumed,) = tmp_path.glob("results/fashion/runs/*/*/*/model.pt")
    assert resumed.read_bytes() == (tmp_path / "whole/model.pt").read_bytes()


@pytest.mark.slow
def test_a_run_declares_what_it_needs(tmp_path):
    resources = {"threads": 4, "gpus": 2, "mem_mb": 7000, "runtime": 33}
    mapping = config("fashion", train=QUICK, resources=resources)
    job = snakemake(tmp_path, mapping, "--dry-run", "--cores", "8").partition("rule train:")[2]
    for words in ("threads: 4", "gpu=2", "mem_mb=7000", "runtime=33"):
        assert words in job.partition("\n\n")[0]


def waits(gpus, count, runs_per_gpu, locks):
    """Start a claim, and return the event that it sets once it is granted."""
    granted = threading.Event()

    def ask():
        with claim(gpus, count, runs_per_gpu, locks):
            granted.set()

    threading.Thread(target=ask, daemon=True).start()
    return granted


def test_runs_get_different_gpus_and_wait_when_there_is_none(tmp_path):
    with claim("012", 2, 1, tmp_path) as first, claim("012", 1, 1, tmp_path) as second:
        assert sorted(first + second) == ["0", "1", "2"]
        third = waits("012", 1, 1, tmp_path)
        assert not third.wait(0.3)
    assert third.wait(60)


def test_runs_share_a_gpu_only_if_all_of_them_agree(tmp_path):
    with claim("0", 1, 2, tmp_path) as first, claim("0", 1, 2, tmp_path) as second:
        assert first == second == ["0"]
    with claim("0", 1, 2, tmp_path):
        alone = waits("0", 1, 1, tmp_path)
        assert not alone.wait(0.3)
    assert alone.wait(60)
