"""The keys `metrics`, `round` and `target` of `report`, and `fedpipe.results`."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedpipe
from fedpipe.pipeline.config.check import check_config
from fedpipe.pipeline.planner import plan_jobs
from fedpipe.report.curves import client_spread, learning_curves
from fedpipe.report.further_tables import in_metrics, suitable_metrics, until_target
from fedpipe.report.metrics import BY_NAME, BYTES
from fedpipe.report.reported import at_reported_round
from fedpipe.report.run_groups import group_runs
from fedpipe.report.runs import read_runs
from fedpipe.report.table import tabulate
from fedpipe.store.manifest import read_manifest
from tests.pipeline.configs import build_with_report
from tests.report.fake import fake_run


def run_of(tests, vals=None, sent=1_000_000, metric="accuracy", **keys):
    lines = [
        {"round": n, "seconds": 1, f"test_{metric}": test, "clock": 5.0 * n}
        | {"bytes_up": sent, "bytes_down": 2 * sent}
        | ({f"val_{metric}": vals[n - 1]} if vals else {})
        for n, test in enumerate(tests, 1)
    ]
    return replace(fake_run(0.5, **keys), rounds=lines)


def table_at(rule, runs, metrics=()):
    chosen = at_reported_round(runs, {"round": rule, "metrics": metrics, "minimize": None})
    return tabulate("data", chosen, listed=[BY_NAME[name] for name in metrics])


@pytest.mark.parametrize("rule, score", [("last", 30), ("best_val", 20), ("best_test", 90)])
def test_the_round_is_the_earliest_best(rule, score):
    run = run_of([0.9, 0.2, 0.8, 0.3], [0.1, 0.7, 0.7, 0.6])
    assert table_at(rule, [run]).text()[1][1] == f"{score}.00 (1)"


def test_the_best_error_is_the_lowest():
    run = run_of([5, 6, 4], [3, 2, 9], metric="rmse")
    assert table_at("best_val", [run], ["test_rmse"]).text()[1][1] == "6.000 (1)"
    [rounds, *_] = until_target(table_at("last", [run], ["test_rmse"]), BY_NAME["test_rmse"], 4.5)
    assert rounds.text()[1][1] == "3.0 (1)"


def test_no_test_score_chooses_a_setting_even_for_best_test():
    runs = [run_of([0.9, 0.1], [0.6, 0.1], lr=1), run_of([0.5, 0.4], [0.2, 0.7], lr=2)]
    assert table_at("best_test", runs).text()[1][1] == "50.00 (1)"


def test_best_val_needs_validation_rows():
    with pytest.raises(fedpipe.FedpipeError, match=r"no val_accuracy.*val_ratio"):
        table_at("best_val", [run_of([0.5])])
    assert table_at("best_val", [fake_run(None)]).text()[1][1] == "diverged (1)"


def test_best_val_without_validation_rows_is_refused_before_training(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("own.npz", x=np.arange(120.0).reshape(60, 2), y=np.arange(60) % 2)
    config = {
        "datasets": {"own": {"format": "arrays", "source": "own.npz"}},
        "experiments": [{"dataset": "own", "clients": 3, "train": {"rounds": 1}}],
        "report": {"round": "best_val"},
    }
    with pytest.raises(fedpipe.FedpipeError, match=r"no validation rows.*val_ratio"):
        build_with_report(config)
    assert list(tmp_path.rglob("seed-0.h5")) and not list(tmp_path.rglob("metrics.jsonl"))


def test_named_tables_share_runs_and_have_their_own_metric_and_figures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).normal(size=(200, 4))
    np.savez("own.npz", x=x, y=x[:, 0] > 0)
    trains = {
        "z/../main": {"algorithm": ["fedavg", "scaffold"]},
        "Z main": {"algorithm": ["fedavg", "fedper"]},
        None: {"algorithm": "fedprox"},
    }
    experiments = [
        {"dataset": "own", "clients": 3, "table": name, "train": {"rounds": 2, **train}}
        for name, train in trains.items()
    ]
    config = {"datasets": {"own": {"format": "arrays", "source": "own.npz"}}}
    build_with_report(config | {"experiments": experiments})

    blocks = Path("results/report/tables.md").read_text().split("\n\n")
    captions = [block.partition(" after")[0] for block in blocks[::2]]
    assert captions == [
        "own, z/../main: test accuracy (%)",
        "own, Z main: personal accuracy (%)",
        "own: test accuracy (%)",
    ]
    rows = [[line.split()[1] for line in block.splitlines()[2:]] for block in blocks[1::2]]
    assert rows == [["FedAvg", "SCAFFOLD"], ["FedAvg", "FedPer"], ["FedProx"]]
    assert {path.name for path in Path("results/report/figures").glob("*curves.pdf")} == {
        *("own.z-main.curves.pdf", "own.Z-main_.curves.pdf", "own.curves.pdf")
    }
    assert [(row["algorithm"], row["tables"]) for row in fedpipe.results()] == [
        ("fedavg", ("z/../main", "Z main")),
        ("scaffold", ("z/../main",)),
        ("fedper", ("Z main",)),
        ("fedprox", ()),
    ]
    assert len(pd.read_csv("results/report/summary.csv")) == 4

    # As after a failed build: only the table that lacks a run says so.
    manifest = read_manifest(Path("results/manifest.json"))
    [lost] = (entry for entry in manifest["artifacts"] if "/scaffold" in entry["path"])
    manifest["artifacts"].remove(lost)
    manifest["params"]["missing"] = {lost["path"]: "it failed"}
    assert [
        group.missing for group in group_runs(read_runs(Path("results"), manifest), manifest)
    ] == [*([lost["path"]], [], [])]

    def but_the_manifest(experiments):
        jobs = plan_jobs(check_config(config | {"experiments": experiments}))
        return {path: job.params for path, job in jobs.items() if job.stage != "manifest"}

    unnamed = [experiment | {"table": None} for experiment in experiments]
    assert but_the_manifest(unnamed) == but_the_manifest(experiments)


def test_an_ablation_has_its_own_labels_and_shows_what_the_main_table_tunes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fedpipe.report.sections.result_pictures", lambda *_: [])
    x = np.random.default_rng(0).normal(size=(200, 4))
    np.savez("own.npz", x=x, y=x[:, 0] > 0)
    shared = {"dataset": "own", "clients": 3, "val_ratio": 0.2}
    train = {"rounds": 2, "lr": [0.001, 0.5]}
    config = {
        "datasets": {"own": {"format": "arrays", "source": "own.npz"}},
        "experiments": [
            {**shared, "table": "main", "train": train | {"label": "Ours"}},
            {**shared, "table": "ablation", "train": train | {"label": "Full"}},
        ],
        "report": {"round": "best_val", "tables": {"ablation": {"tune": [], "round": "last"}}},
    }
    config["report"]["tables"]["ablation"]["target"] = 0
    build_with_report(config)
    main, ablation, *_ = Path("results/report/tables.md").read_text().split("own, ablation")
    assert "best validation score" in main and "after the last round" in ablation
    assert re.findall(r"^\| (Ours|Full.*?) +\|", main + ablation, re.MULTILINE) == [
        *("Ours", "Full, lr 0.001", "Full, lr 0.5")
    ]
    assert re.findall(r"label\{tab:(.*)}", Path("results/report/tables.tex").read_text())[:3] == [
        *("own.main:test_accuracy", "own.ablation:test_accuracy", "own.ablation:target:round")
    ]
    assert [row["rounds_to_target"] for row in fedpipe.results()] == [1, 1]
    with pytest.raises(fedpipe.FedpipeError, match="Did you mean 'ablation'"):
        check_config(config | {"report": {"tables": {"ablaton": {"tune": []}}}})


def test_a_run_that_never_reaches_the_target_is_not_averaged_away():
    runs = [run_of([0.1, 0.8, 0.7]), run_of([0.1, 0.2, 0.9], seed=1)]
    runs += [run_of([0.9], algorithm="fedprox"), run_of([0.7], algorithm="fedprox", seed=1)]
    table = tabulate("data", [*runs, run_of([0.7], algorithm="scaffold")])
    rounds, sent, uploaded, clock = (
        [r[1] for r in t.text()[1:]] for t in until_target(table, table.metric, 0.8)
    )
    assert rounds == ["2.5 ± 0.7 (2)", "never in 1 of 2; else 1.0", "never (1)"]
    assert (sent[0], clock[0]) == ("7.500 ± 2.121 (2)", "12.50 ± 3.54 (2)")
    assert uploaded[0] == "2.500 ± 0.707 (2)"
    with pytest.raises(fedpipe.FedpipeError, match=r"For 80%, write 0\.8"):
        until_target(table, table.metric, 80)


def test_runs_of_the_first_release_have_rounds_but_no_bytes():
    table = tabulate("data", [fake_run(0.5)])
    assert [one.metric.name for one in until_target(table, table.metric, 0.9)] == ["round"]
    assert in_metrics(table, [BYTES]) == []


def test_curves_against_bytes_and_over_clients():
    table = tabulate("data", [run_of([0.1, 0.5]), run_of([0.3, 0.7], sent=3_000_000, seed=1)])
    assert learning_curves(table, BYTES).axes[0].lines[0].get_xydata().tolist() == [
        [6, 20],
        [12, 60],
    ]
    figure = client_spread(table, table.metric, lambda run: [0.25 * run.seed, 1 - run.seed / 2])
    points = dict(figure.axes[0].lines[0].get_xydata().round(6).tolist())
    assert [points[share] for share in (0, 20, 40, 60, 100)] == [0, 0, 25, 50, 100]


def test_an_attacks_success_is_shown_by_default_and_never_tuned_on():
    run = fake_run(0.9, attack="backdoor", personal=["head"])
    run.lines[-1]["attack_success"] = 0.25
    listed = [BY_NAME["attack_success"], BY_NAME["test_accuracy"]]
    table = tabulate("data", [run], listed=listed)
    (attacked,) = in_metrics(table, suitable_metrics(table))
    assert table.metric.name == "test_accuracy"
    assert [cell.values for cell in attacked.cells.values()] == [[25]]
    assert "personal parameters are untrained" in " ".join(attacked.footnotes)


def test_a_winning_null_is_named():
    table = tabulate("data", [fake_run(0.9, 0.9, clip=None), fake_run(0.6, 0.7, clip=1.0)])
    assert table.notes[0].endswith("FedAvg: no clip.")


def test_names_of_metrics_are_checked_before_anything_is_built():
    def parsed(**report):
        return check_config({"report": report}).report

    assert parsed(metrics="Accuracy, bytes_up", round="last") == {
        "metrics": ["test_accuracy", "total_bytes_up"]
    }
    with pytest.raises(fedpipe.FedpipeError, match="Did you mean 'epsilon'"):
        parsed(metrics=["epsilom"])


def test_from_a_config_to_tables_figures_and_rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).normal(size=(400, 40))
    np.savez("own.npz", x=x, y=x[:, 0] > 0)
    train = [
        {"compress": "topk", "compress_args": {"ratio": 0.1}},
        {"dp_clip": 1, "public_statistics": True, "dp_noise": 1},
    ]
    train = [{"model": "linear", "rounds": 5, "lr": 0.5, **keys} for keys in train]
    config = {
        "datasets": {"own": {"format": "arrays", "source": "own.npz"}},
        "experiments": [
            {"dataset": "own", "clients": 3, "seed": 4, "val_ratio": 0.2, "train": train}
        ],
    }
    plain = plan_jobs(check_config(config))
    config["report"] = {"metrics": ["test_accuracy", "epsilon", "rmse"], "round": "best_val"}
    config["report"]["target"] = 0.7
    jobs = plan_jobs(check_config(config))
    assert [job.stage for path, job in jobs.items() if job.params != plain[path].params] == [
        "manifest"
    ]
    build_with_report(config)

    tables, frame = Path("results/report/tables.md").read_text(), pd.DataFrame(fedpipe.results())
    assert len(frame) == 2 and "No run of this dataset has test_rmse" in tables
    assert "in the round with the best validation score" in tables and "first reaches 70" in tables
    for _, row in frame.iterrows():
        text = Path(row.folder, "metrics.jsonl").read_text()
        lines = pd.DataFrame(map(json.loads, text.splitlines())).set_index("round")
        best = lines.val_accuracy.idxmax()
        assert (row["round"], row.test_accuracy) == (best, lines.test_accuracy[best])
        assert row.total_bytes_up == lines.bytes_up.loc[:best].sum() and row.seed == 4
        reached = lines.index[lines.test_accuracy >= 0.7]
        assert row.rounds_to_target == reached[0] if len(reached) else pd.isna(row.rounds_to_target)
        assert f"{100 * row.test_accuracy:.2f} (1)" in tables
        for key in row, row.to_dict(), row.folder:
            assert fedpipe.load(key).split.path.match("own/splits/*/seed-4.h5")
    assert frame["compress_args.ratio"].max() == 0.1 and f"{frame.epsilon.max():#.4g} (1)" in tables
    assert [row["round"] for row in fedpipe.results("results", each_round=True)] == [
        *range(1, 6)
    ] * 2
    figures = {path.suffixes[0] for path in Path("results/report/figures").iterdir()}
    assert figures == {".curves", ".bytes", ".upload", ".epsilon", ".clients", ".splits-1"}
