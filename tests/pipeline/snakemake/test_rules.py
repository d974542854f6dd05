"""What Snakemake shows of the rules is what happens, and users can build on them."""

import csv
import re
import sys
from pathlib import Path

import pytest

from fedpipe.pipeline.config.check import check_config
from fedpipe.pipeline.planner import plan_jobs
from tests.commands import digests, rules_run, run, snakemake
from tests.pipeline.configs import QUICK, config, runs
from tests.samples import ROOT
from tests.test_docs import blocks

pytestmark = pytest.mark.slow

SNAKEMAKE = [sys.executable, "-m", "snakemake", "--cores", "2"]
SWEEP = config("pairs", seed=[0, 1], train=QUICK | {"model": "bow"})


def job_stats(output):
    table = output.partition("Job stats:")[2].partition("total")[0]
    found = re.findall(r"^(\w+) +(\d+)$", table, re.MULTILINE)
    return {rule: int(count) for rule, count in found if rule != "default"}


def files(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_dry_runs_and_summaries_tell_what_a_build_then_does(tmp_path):
    foretold = job_stats(snakemake(tmp_path, SWEEP, "--dry-run"))
    assert not (tmp_path / "results").exists()
    assert rules_run(snakemake(tmp_path, SWEEP)) == foretold

    # Snakemake's own notes hold the inputs that each file was built from.
    lines = snakemake(tmp_path, SWEEP, "--detailed-summary").splitlines()
    rows = {row[0]: row for row in csv.reader(lines, delimiter="\t") if len(row) > 5}
    inputs = rows["output_file"].index("input-file(s)")
    for output, job in plan_jobs(check_config(SWEEP)).items():
        if job.stage not in ("train", "manifest"):  # these wait for stamps
            shown = [Path(path) for path in rows[str(output)][inputs].split(",")]
            assert {p for p in shown if {"logs", ".snakemake"}.isdisjoint(p.parts)} == {
                *job.inputs.values()
            }

    changed = config("pairs", pairs={"max_size": 20}, seed=[0, 1], train=QUICK | {"model": "bow"})
    before = files(tmp_path / "results")
    summary = snakemake(tmp_path, changed, "--summary").splitlines()
    pending = {line.split("\t")[0] for line in summary if line.endswith("update pending")}
    made = {f"results/pairs/text/{name}.h5" for name in ("tokens", "vocab", "vectors")}
    assert made - pending == {"results/pairs/text/tokens.h5"}
    output = snakemake(tmp_path, changed, "--dry-run")
    assert job_stats(output).keys() == foretold.keys() - {"download", "tokenize"}
    assert "Forced" not in output
    assert files(tmp_path / "results") == before
    assert "Nothing to be done" in snakemake(tmp_path, SWEEP)


def example(number, folder):
    _, text = blocks(ROOT / "docs/how-to/snakemake.md", "snakemake")[number]
    (folder / "Snakefile").write_text(text)
    return text


def test_the_manuals_own_rule_reads_data_a_split_and_a_model(tmp_path):
    example(0, tmp_path)
    assert "report" not in rules_run(run(SNAKEMAKE, tmp_path))
    sums = [line.split() for line in (tmp_path / "checksums.txt").read_text().splitlines()]
    assert [int(size) for _, size, _ in sums] == [(tmp_path / p).stat().st_size for *_, p in sums]
    assert [Path(path).name for *_, path in sums] == ["data.h5", "seed-0.h5", "model.pt"]
    assert len(runs(tmp_path)) == 1
    assert "Nothing to be done" in run(SNAKEMAKE, tmp_path)


def test_the_manuals_module_overrides_a_rule_and_keeps_its_files_through_a_failure(tmp_path):
    text = example(1, tmp_path)
    output = run(SNAKEMAKE, tmp_path)
    assert "mem_mb=16000" in output.partition("rule federated_convert:")[2].partition("\n\n")[0]
    assert "complete" in (tmp_path / "federated/results/report/summary.csv").read_text()
    assert "Nothing to be done" in run(SNAKEMAKE, tmp_path)

    before = digests(tmp_path / "federated/results")
    (tmp_path / "t.csv").write_text("x,label\n")
    empty = {"demo-fashion": {"format": "table", "source": "t.csv", "features": "x"}}
    broken = f'{{"datasets": {empty}, "experiments"'
    (tmp_path / "Snakefile").write_text(text.replace('{"experiments"', broken))
    assert "Error in rule federated_convert" in run(SNAKEMAKE, tmp_path, fails=True)
    assert digests(tmp_path / "federated/results") == before
