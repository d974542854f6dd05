"""The demo, through `snakemake --cores 8` in a folder with a space in its name."""

import csv
import json

import pytest
import yaml

import fedpipe
from fedpipe.pipeline.local import build_splits
from fedpipe.pipeline.stages import STAGES
from tests.commands import digests, rules_run, snakemake
from tests.samples import ROOT

pytestmark = pytest.mark.slow


def test_it_passes_through_every_rule_that_needs_no_pretrained_model(built_demo):
    output = (built_demo.parent / "demo.txt").read_text()
    pretrained = {"tokenize_pretrained", "batch_inputs", "encode", "merge_shards"}
    assert STAGES.keys() - rules_run(output).keys() == pretrained | {"search", "choice"}
    assert f"Report: {built_demo}/results/report/index.html" in output


def test_every_run_learns(built_demo):
    chance = {"demo-fashion": 1 / 10, "demo-pairs": 1 / 3, "demo-posts": 1 / 2}
    with (built_demo / "results/report/summary.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert {row["dataset"] for row in rows} == chance.keys()
    for row in rows:
        # FedPer never trains the server's head.
        score = "personal_accuracy" if row["algorithm"] == "fedper" else "test_accuracy"
        assert float(row[score]) > chance[row["dataset"]] + 0.15, row
        last = (built_demo / "results" / row["path"] / "metrics.jsonl").read_text().splitlines()[-1]
        assert json.loads(last)["test_accuracy"] == float(row["test_accuracy"])


def test_the_personalised_method_beats_fedavg_on_the_clients_own_rows(built_demo):
    rows = [row for row in fedpipe.results(built_demo / "results") if row["tables"]]
    scores = {(row["algorithm"], row["seed"]): row["personal_accuracy"] for row in rows}
    assert all(scores["fedper", seed] > scores["fedavg", seed] + 0.1 for seed in (0, 1))
    assert (
        "personalisation: personal accuracy"
        in (built_demo / "results/report/tables.md").read_text()
    )


def test_a_second_build_has_nothing_to_do_with_other_cores_and_makes_snakemakes_report(built_demo):
    assert "Nothing to be done" in snakemake(built_demo, None, "--cores", "1")
    page = built_demo.parent / "snakemake.html"
    snakemake(built_demo, None, "--report", page)
    assert "summary.csv" in page.read_text()


def test_a_copy_without_snakemakes_notes_is_not_built_again(demo):
    def files():
        return {path: path.stat().st_ino for path in demo.glob("results/**/*.[hp][5t]")}

    before = files()
    assert not {"split", "train"} & rules_run(snakemake(demo, None)).keys()
    assert files() == before


def test_a_build_in_another_folder_has_the_same_digests(built_demo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    build_splits(yaml.safe_load((ROOT / "config/config.yaml").read_text()))
    assert digests(tmp_path / "results") == digests(built_demo / "results")


def test_no_artifact_records_the_folder_it_was_built_in(built_demo):
    files = [*built_demo.glob("results/**/*.h5"), built_demo / "results/manifest.json"]
    for place in (built_demo, ROOT):
        assert [file for file in files if str(place).encode() in file.read_bytes()] == []
