"""profiles/multi-node.sbatch, through a real Slurm of two nodes."""

import json

import pytest

from fedpipe import training
from tests.commands import run, wait_for
from tests.pipeline.cluster.held import HELD_IN_ROUND
from tests.pipeline.cluster.slurm import cluster
from tests.samples import ROOT
from tests.tiny import tiny_split

pytestmark = pytest.mark.slow

SETTINGS = {
    "algorithm": "tests.pipeline.cluster.held:Held",
    "model": "mlp",
    "rounds": 6,
    "device": "cpu",
}


@pytest.fixture(scope="module")
def env():
    with cluster(nodes=2) as environment:
        yield environment


class Job:
    """The script as it ships, but without GPUs and with one rank on each node."""

    def __init__(self, env, folder, *flags):
        self._folder = folder
        self._env = env | {"PROCESSES_PER_NODE": "1", "PYTHONPATH": str(ROOT)}
        lines = (ROOT / "profiles/multi-node.sbatch").read_text().splitlines(keepends=True)
        (folder / "cpu.sbatch").write_text("".join(x for x in lines if "--gpus-per-node" not in x))
        sbatch = ["sbatch", "--parsable", "--cpus-per-task=1", "--mem=4000", "--output=log"]
        self.id = self._slurm(*sbatch, "cpu.sbatch", *flags)

    def _slurm(self, *command):
        return run(command, self._folder, env=self._env).strip()

    def state(self):
        return self._slurm("squeue", "--noheader", "--states=all", "--format=%T", "-j", self.id)

    def has_ended(self):
        return self.state() not in ("PENDING", "RUNNING", "COMPLETING")

    def requeue(self):
        self._slurm("scontrol", "requeue", self.id)
        wait_for(lambda: self.state() == "PENDING")
        # Slurm holds a requeued job for two minutes. It takes the credentials of a start within
        # the second of the last one's end for revoked.
        self._slurm("scontrol", "update", f"JobId={self.id}", "StartTime=now+2")

    def log(self):
        return (self._folder / "log").read_text()


def lines(folder):
    return list(map(json.loads, (folder / "metrics.jsonl").read_text().splitlines()))


def test_a_requeued_run_saves_resumes_and_ends_with_the_bits_of_an_unbroken_one(env, tmp_path):
    split, out, whole = tiny_split(tmp_path, "features"), tmp_path / "out", tmp_path / "whole"
    flags = [f"--{key}={value}" for key, value in SETTINGS.items()]
    job = Job(env, tmp_path, f"--split={split}", f"--out={out}", "--deterministic", *flags)
    training.run(split, whole, deterministic=True, progress=False, **SETTINGS)
    held = [tmp_path / f"held-on-{node}" for node in ("node1", "node2")]
    wait_for(lambda: all(file.exists() for file in held) or job.has_ended())
    assert job.state() == "RUNNING", job.log()

    job.requeue()
    wait_for(job.has_ended)
    assert job.state() == "COMPLETED", job.log()
    # Both starts are in the log, and the second takes up what the signal had the first save.
    assert f"a signal stopped the run after round {HELD_IN_ROUND - 1}" in job.log()
    assert f"resuming after round {HELD_IN_ROUND - 1}" in job.log()
    assert json.loads((out / "run.json").read_text())["hardware"]["ranks"] == 2
    assert (out / "model.pt").read_bytes() == (whole / "model.pt").read_bytes()
    timeless = [[line | {"seconds": 0} for line in lines(folder)] for folder in (out, whole)]
    assert timeless[0] == timeless[1]

    # Waiting out torchrun's usual 30 seconds would double this test's time.
    if grace := held[0].read_text():
        assert 90 < int(grace) < 120
