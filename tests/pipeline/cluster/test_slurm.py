"""The shipped profiles and batch script, through a real Slurm."""

import json
import os
import shutil
import sys

import pytest

from tests.commands import digests, run, snakemake, snakemake_command, started, wait_for
from tests.pipeline.cluster.slurm import cluster
from tests.pipeline.configs import QUICK, config
from tests.samples import ROOT

pytestmark = pytest.mark.slow

SWEEP = config("fashion", seed=[0, 1], train=QUICK, resources={"processes": 2})
SWEEP["experiments"].append({"dataset": "pairs", "clients": 3, "seed": [0, 1, 2]})


def flags(profile):
    """The profile as it ships, but asking more often than a shared cluster would like."""
    words = ["--profile", ROOT / "profiles" / profile, "--seconds-between-status-checks", "1"]
    return words + ["--slurm-init-seconds-before-status-checks", "1"] * (profile == "slurm")


@pytest.fixture(scope="module")
def env():
    with cluster(nodes=2) as environment:
        yield environment


@pytest.fixture(scope="module")
def local(env, tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    snakemake(folder, SWEEP)
    return folder


def queue(env, states, field):
    return run(["squeue", "--noheader", f"--states={states}", f"--format={field}"], "/", env=env)


def models(folder):
    files = sorted(folder.glob("results/*/runs/*/*/*/run.json"))
    return [json.loads(file.read_text())["model_digest"] for file in files]


@pytest.mark.long
def test_a_sweep_gives_the_local_builds_digests(env, local, tmp_path):
    folder = tmp_path / "on slurm"
    output = snakemake(folder, SWEEP, *flags("slurm"), env=env)
    assert digests(folder / "results") == digests(local / "results")
    assert models(folder) == models(local)
    assert len(set(models(folder))) == 2
    assert output.count("localrule download:") == 3
    # One each for `convert`, the four text stages, each dataset's splits, and the two runs.
    assert output.count("has been submitted with SLURM jobid") == 6
    assert queue(env, "COMPLETED", "%C %m").count("2 4000M") >= 2


def test_runs_share_jobs_on_two_nodes_and_keep_their_bits(env, tmp_path):
    # A node has room for one such job, so the two go to different nodes.
    resources = {"runs_per_job": 3, "mem_mb": 9000, "runtime": 7}
    sweep = config("fashion", seed=[0, 1, 2], train=QUICK | {"lr": [0.1, 0.2]}, resources=resources)
    here, there = tmp_path / "here", tmp_path / "there"
    snakemake(here, sweep)
    shutil.copytree(here, there, ignore=shutil.ignore_patterns("runs", ".snakemake"))
    command = [sys.executable, "-m", "fedpipe", "build", *flags("slurm")]
    output = run(command, there, env=env)
    assert "Training: 6 of 6 runs" in output
    assert "| FedAvg" in output
    assert models(there) == models(here)
    assert len(set(models(there))) == 6
    jobs = [line for line in queue(env, "all", "%m %l %N").splitlines() if "9000M" in line]
    assert sorted(jobs) == ["9000M 21:00 node1", "9000M 21:00 node2"]


@pytest.mark.long
def test_a_search_on_two_ranks_and_its_ablation_choose_as_they_do_locally(env, tmp_path):
    train = QUICK | {"rounds": 3, "lr": [0.001, 0.1, 0.01], "deterministic": True}
    sweep = config("fashion", val_ratio=0.1, table="main", search="halving", train=train)
    main = sweep["experiments"][0]
    ablation = train | {"lr": None, "local_steps": 1}
    sweep["experiments"].append(main | {"table": "less", "tuned_from": "main", "train": ablation})
    here, there = tmp_path / "here", tmp_path / "there"
    snakemake(here, sweep)
    main["resources"] = {"processes": 2}
    snakemake(there, sweep, *flags("slurm"), env=env)
    assert models(there) == models(here)
    assert len(set(models(there))) == 3


@pytest.mark.parametrize("profile", ["slurm", "generic"])
def test_a_cancelled_job_is_noticed(env, tmp_path, profile):
    endless = config("fashion", train=QUICK | {"rounds": 10**6})
    # The generic profile also gets its turn at building.
    if profile == "slurm":
        snakemake(tmp_path, endless, "splits")
    command = snakemake_command(tmp_path, endless, *flags(profile))
    with started(command, tmp_path, env=env) as build:
        wait_for(lambda: list(tmp_path.glob("results/*/runs/*/*/*/metrics.jsonl")))
        run(["scancel", *queue(env, "RUNNING", "%i").split()], "/", env=env)
        output, _ = build.communicate(timeout=300)
    assert build.returncode
    assert "Error in rule train" in output
    assert not list(tmp_path.glob("results/*/runs/*/*/*/done"))


def test_the_multi_node_script_trains_on_one_node_too(env, local, tmp_path):
    script = tmp_path / "cpu.sbatch"
    lines = (ROOT / "profiles/multi-node.sbatch").read_text().splitlines(keepends=True)
    script.write_text("".join(line for line in lines if "--gpus-per-node" not in line))
    split = next(local.glob("results/fashion/splits/*/seed-0.h5"))
    command = ["sbatch", "--wait", "--nodes=1", "--cpus-per-task=2", "--mem=4000", script]
    command += ["--split", split, "--out=out", "--model=linear", "--rounds=2", "--local-steps=2"]
    run(command, tmp_path, env=env | {"PROCESSES_PER_NODE": "2"})
    assert json.loads((tmp_path / "out/run.json").read_text())["model_digest"] == models(local)[0]


@pytest.mark.parametrize(
    ("squeue", "sacct", "answer"),
    [
        ("echo PENDING", "", "running"),
        ("echo OUT_OF_MEMORY", "", "failed"),
        ("echo Unable to contact slurm controller >&2; exit 1", "", "running"),
        ("echo Invalid job id specified >&2; exit 1", "echo COMPLETED", "success"),
        ("echo Invalid job id specified >&2; exit 1", "echo CANCELLED by 0", "failed"),
        ("echo Invalid job id specified >&2; exit 1", "exit 1", "failed"),
    ],
)
def test_the_status_script_survives_a_busy_or_forgetful_controller(tmp_path, squeue, sacct, answer):
    for name, body in (("squeue", squeue), ("sacct", sacct)):
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    env = {"PATH": f"{tmp_path}{os.pathsep}{os.defpath}"}
    assert run([ROOT / "profiles/generic/status.sh", "7;main"], tmp_path, env=env) == f"{answer}\n"
