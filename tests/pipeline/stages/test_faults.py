"""Each stage, killed or short of space in the middle of its write."""

import resource
import signal
import subprocess
import sys

import pytest

from fedpipe.pipeline.config.check import check_config
from fedpipe.pipeline.job_batches.batch import JobBatch
from fedpipe.pipeline.local import build_splits
from fedpipe.pipeline.planner import plan_jobs
from fedpipe.report.verify import verify
from tests.commands import digests, run, snakemake
from tests.pipeline.configs import QUICK, build, config, jobs_before_training, stale_stages
from tests.samples import ROOT

BOTH = config("fashion", "pairs")
JOBS = {job.stage: job for job in jobs_before_training(BOTH).values()}
JOB = """
import os, pathlib, sys
from fedpipe.pipeline.execute import execute_logged
from fedpipe.pipeline.job import Job
sys.exit(execute_logged(Job.from_json(sys.stdin.read()), pathlib.Path(os.devnull)))
"""
# The write that passes the size limit brings SIGXFSZ, which is turned into the real thing.
KILLED = f"""
import os, signal
signal.signal(signal.SIGXFSZ, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
{JOB}
"""


@pytest.fixture
def results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    build_splits(BOTH)
    return tmp_path / "results"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def cut_short(job, share, *program, size=None):
    """Run a job again, with room for only a share of its output."""
    room = int((size or job.output.stat().st_size) * share)
    return subprocess.run(
        [sys.executable, "-BP", *program],
        input=job.to_json(),
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )


@pytest.mark.parametrize("stage", JOBS)
def test_a_killed_job_leaves_the_old_files_and_its_rerun_gives_the_same(results, stage):
    before, built = contents(results), digests(results)
    assert cut_short(JOBS[stage], 0.5, "-c", KILLED).returncode == -signal.SIGKILL
    assert before.items() <= contents(results).items()

    JOBS[stage].output.unlink()
    build_splits(BOTH)
    assert digests(results) == built
    assert contents(results).keys() == before.keys()


@pytest.mark.parametrize("share", [0.01, 0.5, 0.99])
@pytest.mark.parametrize("stage", JOBS)
def test_a_full_disk_is_one_message_and_changes_nothing(results, stage, share):
    before = contents(results)
    failed = cut_short(JOBS[stage], share, "-c", JOB)
    assert failed.returncode == 1, failed.stderr
    assert failed.stderr.count("\n") == 1, failed.stderr
    assert failed.stderr.startswith(f"error: cannot write {JOBS[stage].output}")
    assert contents(results) == before


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["manifest", "report"])
def test_the_last_stages_survive_a_full_disk_and_a_kill(results, stage):
    job = build(config("fashion"), skip=() if stage == "report" else ["report"])[-1]
    before = contents(results)
    failed = cut_short(job, 0.5, "-c", JOB)
    assert failed.stderr.startswith(f"error: cannot write {job.output}")
    assert contents(results) == before

    assert cut_short(job, 0.5, "-c", KILLED).returncode == -signal.SIGKILL
    assert before.items() < contents(results).items()
    job.output.unlink()
    build(config("fashion"), skip={"report"} - {stage})
    assert contents(results) == before


@pytest.mark.slow
def test_a_run_on_a_full_disk_says_so_and_ends_once_there_is_room(results):
    jobs = plan_jobs(check_config(config("fashion", train=QUICK)))
    (job,) = (job for job in jobs.values() if job.stage == "train")
    weights, batch = 4 * 28 * 28 * 10, JobBatch([job])
    batch.write(listed := results.parent / "jobs.json")
    program = [ROOT / "workflow/scripts/train.py", listed]
    failed = cut_short(job, 0.5, *program, size=weights)
    assert failed.stderr.startswith(f"error: cannot write {job.output.parent}"), failed.stderr
    assert not job.output.exists()
    assert not job.output.with_name("model.pt").exists()

    assert cut_short(job, 100, *program, size=weights).returncode == 0
    findings = verify(results)
    assert findings.errors == []
    assert [entry["status"] for entry in findings.intact if entry["stage"] == "run"] == ["complete"]


@pytest.mark.slow
def test_a_rebuild_that_fails_says_why_and_keeps_what_was_there(results):
    before = digests(results)
    (results.parent / "wrong.txt").write_text("this is not\na file of vectors at all\n")
    wrong = config("pairs", pairs={"vectors": "wrong.txt"})
    output = snakemake(results.parent, wrong, "splits", fails=True)
    assert "vectors.h5 was not built: " in output
    assert "wrong.txt" in output.partition("was not built")[2]
    assert "Traceback" not in output
    assert digests(results) == before
    assert "tokenize" not in stale_stages(BOTH)


@pytest.mark.slow
def test_a_bad_config_stops_snakemake_before_any_job(tmp_path):
    output = snakemake(tmp_path, config("fashion", heterogenity=0.5), fails=True)
    assert "experiment 1: unknown key 'heterogenity'. Did you mean 'heterogeneity'?" in output
    assert "Traceback" not in output
    assert not (tmp_path / "results").exists()


def test_read_only_results_are_used_and_cannot_be_added_to(results):
    for path in (results, *results.rglob("*")):
        path.chmod(path.stat().st_mode & ~0o222)
    # Root writes anywhere until it gives up its capabilities. That takes no privilege, where a
    # read-only mount would. The number is the version of capset's interface.
    program = f"""
import ctypes
assert ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()) == 0
from fedpipe.pipeline.local import build_splits
print(*build_splits({BOTH}))
build_splits({config("fashion", seed=1)})
"""
    output = run([sys.executable, "-uc", program], results.parent, fails=True)
    assert output.startswith("results/fashion/splits/heterogeneity-0_clients-4/seed-0.h5")
    assert "seed-1.h5: Permission denied. Check the folder's" in output


def test_a_file_system_without_locks_builds_the_same(results, monkeypatch):
    def refuse(*_):
        raise OSError(38, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", refuse)
    build_splits(config("fashion", "pairs", results="unlocked"))
    assert digests(results.parent / "unlocked") == digests(results)
