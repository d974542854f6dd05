"""Regression, multi-label data, other skews and warnings, from the plan to the report."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from fedpipe.errors import FedpipeError
from fedpipe.pipeline.config.check import check_config
from fedpipe.pipeline.execute import execute
from fedpipe.pipeline.planner import plan_jobs
from fedpipe.pipeline.stages import log_of
from fedpipe.report.export import export
from fedpipe.report.inspect import describe
from fedpipe.report.metrics import METRICS
from fedpipe.report.pictures import split_figure
from fedpipe.store.data import DataFile
from tests.partition.support import split_of
from tests.tasks import REGIONS, task_split, write_task

WARNING = "the column '<b>*id*</b>' looks like row numbers."


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build(task, kind="features", **experiment):
    """Build on a dataset with a warning. Return summary.csv, tables.md and the page."""
    np.savez("unused.npz", x=[0], y=[0])
    datasets = {"own": {"format": "arrays", "source": "unused.npz"}}
    experiments = [{"dataset": "own", "clients": 3, "val_ratio": 0.2, **experiment}]
    for job in plan_jobs(check_config({"datasets": datasets, "experiments": experiments})).values():
        if job.stage == "convert":
            write_task(job.output.parent, task, kind, info={"warnings": [WARNING]})
        elif job.stage == "train":
            log_of(job).parent.mkdir(parents=True, exist_ok=True)
            context = {"data": DataFile("results/own/data.h5"), "log": log_of(job)}
            execute(replace(job, context=job.context | context))
        else:
            execute(job)
    names = "summary.csv", "tables.md", "index.html"
    summary, tables, page = (Path("results/report", name).read_text() for name in names)
    return list(csv.DictReader(summary.splitlines())), tables, page


def test_a_regression_is_tuned_for_the_lowest_error():
    rows, tables, page = build(
        "regression", train={"model": "linear", "rounds": 3, "lr": [1e-4, 0.5]}
    )
    [good] = (row for row in rows if row["lr"] == "0.5")
    assert good["loss"] == "mse" and float(good["test_r2"]) > 0.8
    lines = Path("results", good["path"], "metrics.jsonl").read_text().splitlines()
    assert float(good["best_test_rmse"]) == min(json.loads(line)["test_rmse"] for line in lines)
    assert "test RMSE" in tables and f"| {float(good['test_rmse']):.1f} (1)" in tables
    assert "validation RMSE" in tables and "lr 0.5" in tables
    assert (
        f"{float(good['test_mae']):.1f} (1)" in page and f"{float(good['test_r2']):.3f} (1)" in page
    )


def test_a_personalised_multi_label_table_on_rotated_images():
    train = {"model": "linear", "rounds": 1, "finetune_epochs": 1}
    rows, tables, page = build("multilabel", "images", rotation=[0, 90], train=train)
    assert "personal micro F1" in tables and "no rotation" in tables and "rotation = 90" in tables
    for row in rows:
        assert f"{100 * float(row['personal_f1_micro']):.2f} (1)" in tables
        assert f"{100 * float(row['test_map']):.2f} (1)" in page
    assert sorted(row["rotation_gap"] for row in rows) == ["", "60.0"]
    assert "figures/own.rotation.pdf" in page


def test_a_config_that_names_a_loss_for_classes_is_refused():
    with pytest.raises(FedpipeError, match="cross_entropy does not fit the task regression"):
        build("regression", train={"loss": "cross_entropy"})


def test_a_warning_is_shown_as_text_everywhere():
    _, tables, page = build("classification", skew_by="region")
    assert (
        tables
        == "Warning about own: the column '\\<b\\>\\*id\\*\\</b\\>' looks like row numbers.\n"
    )
    assert "&lt;b&gt;*id*&lt;/b&gt;" in page and "<b>" not in page
    for path in ("results/own", *Path("results").glob("own/splits/*/*.h5")):
        assert f"warning             {WARNING}" in describe(path)


def test_a_picture_shows_the_strata_and_the_angles(tmp_path):
    write_task(tmp_path, "regression", "images")
    keys = {"partition": "labels", "labels_per_client": 1, "clients": 3}
    split = split_of(tmp_path, skew_by="region", rotation=60, **keys)
    heat_map, _, angles, _ = split_figure([split]).axes
    np.testing.assert_array_equal(heat_map.images[0].get_array(), np.eye(3))
    assert [label.get_text() for label in heat_map.get_yticklabels()] == REGIONS
    assert angles.lines[0].get_ydata().tolist() == [0, 30, 60]
    text = describe(split.path)
    assert "column 'Region'" in text and "0° to 60°, 40.0° between" in text
    with pytest.raises(FedpipeError, match="`rotation`"):
        export(split.path, "leaf", "leaf")


@pytest.mark.parametrize("task", ["regression", "multilabel"])
def test_inspect_and_leaf_show_the_targets(tmp_path, task):
    split = task_split(tmp_path, task, partition="iid", clients=1, val_ratio=0)
    labels = DataFile("data.h5").parts["train"].labels
    first = labels[:, 0]
    shown = f"{first.min():g} to {first.max():g}" if task == "regression" else f"{first.sum()},"
    assert f"'y0' {shown}" in describe(tmp_path)
    export(split, "leaf", "leaf")
    [user] = json.loads(Path("leaf/train/fedpipe.json").read_text())["user_data"].values()
    assert sorted(user["y"]) == sorted(labels.tolist())


def test_an_error_keeps_its_digits_in_any_unit():
    texts = map(METRICS["regression"][0].text, (0.00123449, 2.5, 999.99, 54321.9))
    assert list(texts) == ["0.001234", "2.500", "1000", "54322"]


OWN_CODE = """
from tests.training.test_own_task import Ranking

def cox(scores, y):
    return Ranking().loss(scores, y)
"""


def test_a_users_task_is_tuned_and_shown_by_its_first_metric():
    Path("own_task.py").write_text(OWN_CODE)
    train = {"task": "own_task:Ranking", "model": "linear", "rounds": 3, "lr": [1e-5, 0.1]}
    rows, tables, page = build("regression", train=train | {"task_args": {"sign": [1, -1]}})
    best = max(rows, key=lambda row: float(row["val_cindex"]))
    assert float(best["lr"]) == 0.1 and f"| **{float(best['test_cindex']):#.4g} (1)" in tables
    for words in ("test cindex after", "mean validation cindex"):
        assert words in tables and words in page
    assert "cindex of the worst tenth" in page
    assert len(rows) == 4 and "RMSE" not in tables


def test_a_regression_with_its_own_loss_is_tuned_on_that_loss():
    Path("own_loss.py").write_text(OWN_CODE)
    train = {"loss": ["mse", "own_loss:cox"], "model": "linear", "rounds": 3, "lr": [1e-5, 0.1]}
    rows, tables, _ = build("regression", train=train)
    cox = [row for row in rows if row["loss"] == "own_loss:cox"]
    by_loss, by_rmse = (min(cox, key=lambda r: float(r[key])) for key in ("val_loss", "val_rmse"))
    assert (float(by_loss["lr"]), float(by_rmse["lr"])) == (0.1, 1e-5)
    assert "Every cell: lr 0.1" in tables and "RMSE or validation loss" in tables
