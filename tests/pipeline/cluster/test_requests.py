"""The GPUs that the shipped profiles ask of Slurm, read from a real build's sbatch commands."""

import os
import re
import shutil

import pytest

from fedpipe import build_splits
from tests.commands import snakemake
from tests.pipeline.cluster.slurm import cluster
from tests.pipeline.configs import QUICK, config
from tests.samples import ROOT

pytestmark = pytest.mark.slow

# Each has its own `runtime`, by which its request is known.
RESOURCES = {11: {}, 12: {"processes": 2}, 13: {"gpus": 2}}


@pytest.fixture(scope="module")
def env():
    with cluster() as environment:
        yield environment


@pytest.mark.parametrize(
    ("name", "with_model", "wanted"),
    [
        ("slurm", False, {11: [], 12: [], 13: ["2"]}),
        ("slurm", True, {11: ["a100:1"], 12: ["a100:2"], 13: ["a100:2"]}),
        ("generic", False, {11: [], 12: [], 13: ["2"]}),
    ],
    ids=["slurm", "slurm with gpu_model", "generic"],
)
def test_a_run_asks_for_its_gpus(env, tmp_path, monkeypatch, name, with_model, wanted):
    profile = shutil.copytree(ROOT / "profiles" / name, tmp_path / "profile")
    if with_model:
        text = (profile / "config.yaml").read_text()
        text = text.replace("# set-resources", "set-resources").replace("slurm_partition: gpu,", "")
        (profile / "config.yaml").write_text(text)
    # This cluster has no GPUs, so the requests are noted and refused.
    sbatch = tmp_path / "bin/sbatch"
    sbatch.parent.mkdir()
    sbatch.write_text(f'#!/bin/sh\necho "$*" >> {tmp_path}/requests\nexit 1\n')
    sbatch.chmod(0o755)
    (tmp_path / "requests").touch()

    sweep = config("fashion")
    sweep["experiments"] = [
        sweep["experiments"][0]
        | {"train": QUICK | {"batch_size": minutes}, "resources": asked | {"runtime": minutes}}
        for minutes, asked in RESOURCES.items()
    ]
    monkeypatch.chdir(tmp_path)
    build_splits(sweep)
    flags = ["--profile", profile, "--seconds-between-status-checks", "1"]
    flags += ["--slurm-init-seconds-before-status-checks", "1"] * (name == "slurm")
    path = f"{sbatch.parent}{os.pathsep}{env['PATH']}"
    output = snakemake(tmp_path, sweep, *flags, fails=True, env=env | {"PATH": path})

    requests = {
        int(found[1]): re.findall(r"--gpus[= ](\S+)", line)
        for line in (tmp_path / "requests").read_text().splitlines()
        if (found := re.search(r" (?:-t|--time) (\d+)", line))
    }
    assert requests == wanted, output
