"""`python -m benchmarks.gpu`: its rehearsal, and that one bad check spoils no other."""

import os
import re
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from benchmarks.gpu import __main__ as command
from benchmarks.gpu import checks
from benchmarks.gpu.outcomes import Check, CheckContext, CheckFailed, CheckGroup, Status
from benchmarks.gpu.supervisor import CheckWorker, run_groups
from fedpipe.training.methods.algorithms import ALGORITHMS
from fedpipe.training.models import MODELS
from tests.benchmarks import faulty_checks
from tests.samples import ROOT


def check(name, **keywords):
    return Check(name, f"{faulty_checks.__name__}:{name}", **keywords)


def rows(text):
    cells = [re.split(r" \| ", line[2:]) for line in text.splitlines() if line.startswith("| ")]
    return {name: (status, found) for name, status, found, _ in cells[1:]}


def test_a_failed_check_is_reported_and_the_rest_go_on(monkeypatch, tmp_path, capsys):
    listed = [*map(check, ["poisons", "sound", "crashes", "finds_a_fault", "lacks_hardware"])]
    monkeypatch.setattr(checks, "groups", lambda: [CheckGroup(1, listed)])
    monkeypatch.setattr(command, "_MACHINE", check("machine"))
    monkeypatch.setattr(command, "CheckWorker", lambda preload: CheckWorker())
    assert command.main(["--out", str(tmp_path / "table.md")]) == 1
    table = (tmp_path / "table.md").read_text()
    assert table in capsys.readouterr().out and "- GPUs: a stand-in" in table
    assert rows(table) == {
        "poisons": ("FAILED", r"RuntimeError: an illegal access \| was encountered"),
        "sound": ("passed", "all is well"),
        "crashes": ("FAILED", "its process died with exit code -9"),
        "finds_a_fault": ("FAILED", "they differ"),
        "lacks_hardware": ("not exercised", "it needs two GPUs"),
    }
    assert command.main(["--out", str(tmp_path / "table.md"), "--only", "sound"]) == 0


def test_a_hung_check_ends_with_its_children_and_takes_only_its_groups_time(tmp_path):
    groups = [CheckGroup(1, [check("hangs"), check("sound")]), CheckGroup(20, [check("sound")])]
    with closing(CheckWorker()) as worker:
        worker.call(check("sound"), CheckContext(0, tmp_path), 60)
        outcomes = list(run_groups(groups, worker, CheckContext(0, tmp_path), 21 * 3.5))
    assert [one.status for one in outcomes] == [Status.FAILED, Status.NO_TIME, Status.REHEARSED]
    assert "had not ended" in outcomes[0].found
    child = int((tmp_path / "child").read_text())
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    "fault, found",
    [("never_captures", "capture was not chosen"), ("replays_go_wrong", "captured vs eager")],
)
def test_a_check_finds_a_broken_capture(tmp_path, fault, found):

    with pytest.raises(CheckFailed, match=found):
        getattr(faulty_checks, fault)(CheckContext(0, tmp_path))


@pytest.mark.slow
@pytest.mark.long
def test_the_rehearsal_runs_every_check_and_claims_nothing_of_a_gpu(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.gpu", f"--out={tmp_path}/gpu.md", "--seconds=3000"],
        cwd=ROOT,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    table = (tmp_path / "gpu.md").read_text()
    found = rows(table)
    assert "This is a rehearsal" in table and "torch 2." in table
    assert found.keys() >= {f"model {name}" for name in MODELS}
    assert {name.split(",")[0] for name in found} >= {f"algorithm {name}" for name in ALGORITHMS}
    for name, (status, _) in found.items():
        needs_gpu = re.search("tf32|fp32|float16", name)
        assert status == ("not exercised" if needs_gpu else "rehearsed"), name
