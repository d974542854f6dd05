"""Every table, in every format, says which runs it lacks and what was warned of."""

from dataclasses import replace
from pathlib import Path

import pytest

from fedpipe.pipeline.config.check import check_config
from fedpipe.pipeline.planner import plan_jobs
from fedpipe.pipeline.snakemake.partial_report import write_partial_report
from fedpipe.report.further_tables import in_metrics, until_target
from fedpipe.report.metrics import BY_NAME, EPSILON
from fedpipe.report.reported import at_reported_round
from fedpipe.report.table import tabulate
from tests.pipeline.configs import QUICK, build, build_with_report, config, runs
from tests.report.fake import fake_run


def cell_to_target(runs, missing=()):
    table = tabulate("data", runs, missing=missing)
    return until_target(table, BY_NAME["test_accuracy"], 0.9)[0].text()[1][1]


def test_a_run_that_diverged_has_reached_no_target():
    """Each fake run is at 0.99 after its first round."""
    good, bad = fake_run(0.5), fake_run(None, seed=1)
    exploded = replace(fake_run(0.5, seed=2), record=good.record | {"exploded": True})
    assert cell_to_target([bad, exploded]) == "diverged (2)"
    absent = [good.entry["path"].replace("seed-0", "seed-3")]
    assert cell_to_target([good, bad], absent) == "1.0 (1; 1 diverged; 1 missing)"


def test_epsilon_is_that_of_the_whole_run_and_the_caption_counts_the_candidates():
    private = {"dp_clip": 1, "dp_noise": 1, "dp_delta": 1e-6}
    candidates = [fake_run(0.5, 0.5, lr=lr, **private) for lr in (1, 2, 3)]
    for run in candidates:
        run.rounds[0].update(epsilon=4.5, val_accuracy=0.9)
        run.rounds[1].update(epsilon=8)
    table = tabulate(
        "data",
        at_reported_round(candidates, {"round": "best_val", "metrics": None, "minimize": None}),
    )
    [spent] = in_metrics(table, [EPSILON])
    assert (table.text()[1][1], spent.text()[1][1]) == ("99.00 (1)†", "8.000 (1)†")
    for one in (table, spent):
        assert "δ = 1e-06, and does not cover the tuning over 3 candidates" in one.caption


@pytest.fixture
def report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path("results/report")


def test_each_table_carries_the_missing_runs_and_the_warnings(report, monkeypatch):
    monkeypatch.setattr("fedpipe.report.sections.result_pictures", lambda *_: [])
    attacked = QUICK | {"attack": "ipm", "attackers": 2, "aggregator": "median"}
    mapping = config("fashion", seed=[0, 1], train=attacked)
    mapping["report"] = {"metrics": ["test_accuracy", "test_loss"], "target": 0.99}
    build(mapping, skip=("manifest", "report"))
    (runs(Path())[1] / "done").unlink()
    write_partial_report(plan_jobs(check_config(mapping)))
    page = (report / "index.html").read_text().partition("<summary>Other metrics")[0]
    for text in (page, *((report / name).read_text() for name in ("tables.md", "tables.tex"))):
        for words in ("; 1 missing)", "1 run(s) are missing", "bears only 1 of the 2 attackers"):
            assert text.count(words) == 3


def test_a_build_deletes_only_the_figures_that_it_wrote(report):
    build_with_report(config("fashion", table=["one", "two"], train=QUICK))
    figures = report / "figures"
    (figures / "mine.pdf").write_bytes((figures / "fashion.one.curves.pdf").read_bytes())
    (figures / "fashion.two.clients.pdf").write_text("edited for the paper")
    build_with_report(config("fashion", table="one", train=QUICK))
    left = {path.stem for path in figures.iterdir() if ".one." not in path.name}
    assert left == {"mine", "fashion.two.clients", "fashion.splits-1"}
