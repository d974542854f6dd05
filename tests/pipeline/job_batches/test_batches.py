"""Runs and splits that share a process, through the commands."""

import csv
import os
import re
import signal
import subprocess
import sys

import psutil
import pytest
import yaml

from fedpipe import FedpipeError, build_splits
from fedpipe.cli import main
from fedpipe.store.run import RunFolder
from tests.commands import digests, rules_run, run, snakemake, started, wait_for
from tests.pipeline.configs import QUICK, config, metrics, record, runs

pytestmark = pytest.mark.slow

BUILD = [sys.executable, "-m", "fedpipe", "build", "--cores", "1"]
OWN = """import os, signal, time, torch
from pathlib import Path
from fedpipe.training import Algorithm

calls = []

class Leaky(Algorithm):
    def aggregate(self, round, sums):
        calls.append(torch.get_default_dtype())
        torch.set_flush_denormal(True)
        torch.nn.Linear.reset_parameters = lambda self: [p.data.zero_() for p in self.parameters()]
        return sums["move"] / len(calls)

class Raises(Algorithm):
    def aggregate(self, round, sums):
        return sums["move" if round.number == 1 else "no such sum"]

class Dies(Algorithm):
    def prepare(self, round):
        os.kill(os.getpid(), signal.SIGKILL)

class Hangs(Algorithm):
    def prepare(self, round):
        time.sleep(600)

class Waits(Algorithm):
    def prepare(self, round):
        if Path("hold").exists() and self.settings.lr == 0.2 and round.number > 2:
            time.sleep(1)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(OWN)


def save(folder, mapping):
    folder.mkdir(exist_ok=True)
    (folder / "config.yaml").write_text(yaml.safe_dump(mapping))


def status(capsys):
    capsys.readouterr()
    assert main(["status"]) == 0
    return capsys.readouterr().out.splitlines()


def test_a_run_has_the_bits_that_it_has_alone(tmp_path):
    flags = QUICK | {"model": "mlp", "algorithm": ["own:Leaky", "scaffold"], "lr": [0.1, 0.2]}
    output = snakemake(tmp_path, config("fashion", train=flags), "--cores", "1")
    assert rules_run(output)["train"] == 1
    assert "Warning" not in output
    (split,) = tmp_path.glob("results/fashion/splits/*/*.h5")
    for algorithm, name in (("own:Leaky", "own-leaky"), ("scaffold", "scaffold")):
        (shared,) = runs(tmp_path, f"{name}*lr-0.2*")
        words = ["--model=mlp", "--rounds=2", "--local-steps=2", "--lr=0.2", f"--out={name}"]
        command = [sys.executable, "-m", "fedpipe.train", f"--algorithm={algorithm}", *words]
        run([*command, "--split", split], tmp_path)
        assert record(shared) == record(tmp_path / name)
        assert metrics(shared, timed=False) == metrics(tmp_path / name, timed=False)
    assert "Nothing to be done" in snakemake(tmp_path, config("fashion", train=flags))


def test_runs_that_raise_die_or_hang_spare_the_others_and_are_reported(tmp_path, capsys):
    broken = ["own:Raises", "own:Dies", "own:Hangs"]
    flags = QUICK | {"algorithm": [broken[0], "fedavg", *broken[1:], "scaffold"], "timeout": 8}
    save(tmp_path, config("fashion", train=flags))
    output = run([*BUILD, "--keep-going"], tmp_path, fails=True)
    causes = ["own.py:16: KeyError: 'no such sum'", "ended by signal 9", "made progress for 8 s"]
    listed, page = status(capsys), (tmp_path / "results/report/index.html").read_text()
    for cause in causes:
        assert cause in output
        assert [line.split()[0] for line in listed if cause in line] == ["failed"]
        assert cause.replace("'", "&#39;") in page
    assert listed[-1] == "5 run(s): 2 complete, 3 failed."
    assert "| SCAFFOLD" in output
    assert "3 run(s) are missing" in output
    assert "Traceback" not in output
    with (tmp_path / "results/report/summary.csv").open() as file:
        assert [row["algorithm"] for row in csv.DictReader(file)] == ["fedavg", "scaffold"]
    assert main(["verify", "results"]) == 0

    kept = [metrics(folder) for folder in runs(tmp_path, "[fs]*")]
    (tmp_path / "own.py").write_text("from fedpipe.training import Algorithm\n")
    with (tmp_path / "own.py").open("a") as file:
        file.write("Raises = Dies = Hangs = Algorithm")
    output = run(BUILD, tmp_path)
    assert "Training: 3 of 3 runs" in output
    assert "missing" not in output
    assert [metrics(folder) for folder in runs(tmp_path, "[fs]*")] == kept


def test_a_split_that_cannot_be_made_spares_the_others_and_their_runs(tmp_path):
    mapping = config("fashion", clients=[4, 1_000_000, 5], train=QUICK)
    output = snakemake(tmp_path, mapping, "--cores", "1", fails=True)
    assert "clients-1000000/seed-0.h5 was not built" in output
    assert (len(digests(tmp_path / "results")), runs(tmp_path)) == (3, [])

    for split in tmp_path.glob("results/*/splits/*/*.h5"):
        split.unlink()
    output = snakemake(tmp_path, mapping, "--cores", "1", "--keep-going", fails=True)
    assert "Report, without 1 missing run(s)" in output
    assert [record(folder)["status"] for folder in runs(tmp_path)] == ["complete"] * 2


def test_a_target_makes_only_what_it_needs_and_forcing_makes_it_again(tmp_path):
    mapping = config("fashion", seed=[0, 1, 2], train=QUICK | {"lr": [0.1, 0.2]})
    name = "heterogeneity-0_clients-4/fedavg_local-steps-2_lr-0.1_model-linear_rounds-2/seed-1"
    snakemake(tmp_path, mapping, f"results/fashion/runs/{name}/model.pt")
    assert runs(tmp_path) == [tmp_path / "results/fashion/runs" / name]
    (split,) = tmp_path.glob("results/*/splits/*/*.h5")
    file = split.stat().st_ino
    (tmp_path / "keeps the number taken").hardlink_to(split)
    snakemake(tmp_path, mapping, "splits", "--forcerun", "split")
    assert split.stat().st_ino != file


def held_sweep(folder):
    """Three runs in one batch, of which the second is slow for as long as `hold` exists."""
    flags = QUICK | {"algorithm": "own:Waits", "lr": [0.1, 0.2, 0.3], "rounds": 90}
    mapping = config("fashion", results=folder / "results", train=flags | {"eval_every": 90})
    save(folder, mapping)
    (folder / "hold").touch()
    return mapping


def second_is_held(folder):
    return len(found := runs(folder)) == 2 and RunFolder(found[1]).rounds_done() > 2


@pytest.mark.parametrize("whole", [True, False], ids=["with its jobs", "alone"])
def test_a_killed_build_holds_nothing_and_loses_no_finished_run(tmp_path, capsys, whole):
    mapping = held_sweep(tmp_path)
    with started(BUILD, tmp_path, stdout=subprocess.DEVNULL) as build:
        wait_for(lambda: second_is_held(tmp_path))
        states = [line.split()[0] for line in status(capsys)]
        assert states[:3] == ["complete", "running", "waiting"]
        if whole:
            save(tmp_path / "other", mapping)
            (tmp_path / "other/own.py").write_text(OWN)
            refusal = run(BUILD, tmp_path / "other", fails=True)
            assert f"error: another build is writing to {tmp_path}/results (process" in refusal
            with pytest.raises(FedpipeError, match="another build"):
                build_splits(config("pairs"))
            assert main(["clean", "--yes"]) == 1
        jobs = psutil.Process(build.pid).children(recursive=True)
        for process in [psutil.Process(build.pid), *jobs * whole]:
            process.kill()
        wait_for(lambda: not any(map(is_alive, jobs)), 60)
    first, second = map(metrics, runs(tmp_path))

    (tmp_path / "hold").unlink()
    run(BUILD, tmp_path)
    assert status(capsys)[-1] == "3 run(s): 3 complete."
    assert metrics(runs(tmp_path)[0]) == first
    # A run that is left without its build saves, and does not go on to the next.
    assert (metrics(runs(tmp_path)[1])[: len(second)] == second) != whole


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_sigterm_ends_the_batch_after_its_current_run(tmp_path):
    held_sweep(tmp_path)
    with started(BUILD, tmp_path) as build:
        wait_for(lambda: second_is_held(tmp_path))
        build.send_signal(signal.SIGTERM)
        wait_for(lambda: not list(tmp_path.glob(".snakemake/fedpipe/*/.batches/*/jobs.json")), 60)
        (tmp_path / "hold").unlink()
        output, _ = build.communicate(timeout=300)
    assert build.returncode, output
    assert [record(folder)["status"] for folder in runs(tmp_path)] == ["complete"] * 2


def test_ctrl_c_is_no_error_and_fails_no_run(tmp_path, capsys):
    held_sweep(tmp_path)

    def as_in_a_terminal():
        os.setsid()
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with started(BUILD, tmp_path, preexec_fn=as_in_a_terminal) as build:
        wait_for(lambda: second_is_held(tmp_path))
        os.killpg(build.pid, signal.SIGINT)
        output, _ = build.communicate(timeout=300)
    assert build.returncode, output
    assert "stopped" in output.lower() and not re.search("error|fail", output, re.I), output
    assert status(capsys)[-1] == "3 run(s): 1 complete, 2 waiting."
