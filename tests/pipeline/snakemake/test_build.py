"""Whatever the files' times and `.snakemake/` say, Snakemake builds what is stale, and no more."""

import os
import sys
import time
from pathlib import Path

import pytest

from fedpipe.pipeline.config.check import check_config
from fedpipe.pipeline.planner import plan_jobs
from fedpipe.pipeline.snakemake import backup
from fedpipe.pipeline.staleness import stale_outputs
from fedpipe.store.locks import build_lock
from tests.commands import digests, rules_run, run, snakemake
from tests.pipeline.configs import QUICK, build, config, metrics, runs
from tests.samples import ROOT

BOW = QUICK | {"model": "bow"}
BUILT = config("pairs", train=BOW)
# It differs in a key that no path shows.
CHANGED = config("pairs", pairs={"max_size": 20}, train=BOW)


@pytest.fixture(autouse=True)
def results(tmp_path, monkeypatch):
    """Built without Snakemake, and so without its notes."""
    monkeypatch.chdir(tmp_path)
    build(BUILT, skip=())
    return tmp_path / "results"


def stale_stages(mapping):
    jobs = plan_jobs(check_config(mapping))
    return {jobs[path].stage for path in stale_outputs(jobs)}


def set_times_backwards(mapping, latest):
    """Make each output older than all that it is built from."""
    for number, path in enumerate(plan_jobs(check_config(mapping))):
        os.utime(path, (latest - 10 * number,) * 2)


@pytest.mark.slow
@pytest.mark.parametrize("days", [-3000, 1], ids=["older than the scripts", "in the future"])
def test_a_stale_file_below_jobs_that_snakemake_repeats_is_rebuilt(tmp_path, results, days):
    set_times_backwards(BUILT, time.time() + days * 86400)
    tokens = (results / "pairs/text/tokens.h5").stat().st_ino
    (tmp_path / "keeps the number taken").hardlink_to(results / "pairs/text/tokens.h5")
    output = snakemake(tmp_path, CHANGED, "results/pairs/data.h5")
    assert "results/pairs/text/vocab.h5 is out of date: `max_size` changed" in output
    assert stale_stages(CHANGED) == {"split", "train", "manifest", "report"}
    assert (results / "pairs/text/tokens.h5").stat().st_ino == tokens


@pytest.mark.slow
def test_jobs_that_snakemake_repeats_keep_their_files_even_without_a_source(tmp_path, results):
    (tmp_path / "t.csv").write_text("x,label\n" + "".join(f"{n}.5,{n % 2}\n" for n in range(60)))
    mapping = config("t", train=QUICK)
    mapping["datasets"] = {"t": {"format": "table", "source": "t.csv", "features": "x"}}
    build(mapping, skip=())
    (tmp_path / "t.csv").unlink()
    set_times_backwards(mapping, 10**9)
    before = digests(results), list(map(metrics, runs(tmp_path)))

    ran = rules_run(snakemake(tmp_path, mapping))
    assert {"download", "convert", "run_done", "report"} <= ran.keys()
    assert not {"split", "train"} & ran.keys()
    assert (digests(results), list(map(metrics, runs(tmp_path)))) == before
    assert not (results / ".previous").exists()
    assert "Nothing to be done" in snakemake(tmp_path, mapping)

    snakemake(tmp_path, mapping, "--forcerun", "download", fails=True)
    assert stale_stages(mapping) == set()


@pytest.mark.slow
def test_what_the_targets_do_not_need_stays_stale_and_is_not_shown(tmp_path, results):
    before = digests(results)
    assert "Report:" not in snakemake(tmp_path, CHANGED, "--until", "build_vocab")
    after = digests(results)
    assert [name for name in before if before[name] != after[name]] == ["pairs/text/vocab.h5"]


def own_rule(folder, mapping, fails=False):
    """Have a rule of the user's copy the model of the run that is there."""
    (model,) = (one.relative_to(folder) / "model.pt" for one in runs(folder))
    (folder / "Snakefile").write_text(f"""
config.update({mapping!r})
rule mine:
    input: "{model}"
    output: "copied.pt"
    shell: "cp {{input}} {{output}}"
include: {str(ROOT / "workflow/Snakefile")!r}
""")
    return run([sys.executable, "-m", "snakemake", "--cores", "1"], folder, fails=fails)


@pytest.mark.slow
def test_a_users_rule_gets_no_run_that_cannot_be_vouched_for(tmp_path, results):
    other = config("pairs", train=BOW | {"lr": 0.3})
    assert "error: the config does not name" in own_rule(tmp_path, other, fails=True)
    with build_lock(results):
        assert "error: another build is writing" in own_rule(tmp_path, CHANGED, fails=True)
    assert not (tmp_path / "copied.pt").exists()


@pytest.mark.slow
def test_a_users_rule_follows_a_run_back_from_stale(tmp_path):
    (model,) = (one / "model.pt" for one in runs(tmp_path))
    first = model.read_bytes()
    own_rule(tmp_path, CHANGED)
    assert (tmp_path / "copied.pt").read_bytes() != first
    build(BUILT)
    own_rule(tmp_path, BUILT)
    assert (tmp_path / "copied.pt").read_bytes() == first


READ_ONLY = """
import os
# Root may write anywhere, so it gets the answer that the owner of a file would.
os.access = lambda path, mode, access=os.access, **options: access(path, mode, **options) and (
    not mode & os.W_OK or bool(os.stat(path).st_mode & 0o200)
)
"""


@pytest.mark.slow
def test_read_only_results_are_refused_before_any_job(tmp_path, results):
    (tmp_path / "Snakefile").write_text(
        f"{READ_ONLY}\nconfig.update({CHANGED!r})\ninclude: {str(ROOT / 'workflow/Snakefile')!r}\n"
    )
    before = digests(results)
    results.chmod(0o555)
    try:
        output = run([sys.executable, "-m", "snakemake", "all", "-c1"], tmp_path, fails=True)
    finally:
        results.chmod(0o755)
    assert "error: results is read-only" in output and "Traceback" not in output
    assert rules_run(output) == {} and digests(results) == before


def test_a_report_without_one_of_its_tables_is_stale(results):
    (results / "report/summary.csv").unlink()
    assert stale_stages(BUILT) == {"report"}


def test_without_hard_links_a_deleted_output_comes_back_from_a_copy(results, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(Path, "hardlink_to", refuse)
    data = results / "pairs/data.h5"
    contents = data.read_bytes()
    backup.link(results, [data])
    backup.copy_unlinked(results, [data])
    data.unlink()
    backup.restore(results, ())
    assert data.read_bytes() == contents
