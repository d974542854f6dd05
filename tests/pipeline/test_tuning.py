"""`search: halving`, `lr: auto` and `tuned_from`, against full grids."""

import csv
import json
import math
import shutil
import signal
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import yaml

import fedpipe
from fedpipe.errors import FedpipeError
from fedpipe.pipeline.commands.status import run_statuses
from fedpipe.pipeline.config.check import check_config
from fedpipe.pipeline.planner import plan_jobs
from fedpipe.pipeline.stages.tuning.halving import finalists, is_open
from fedpipe.report.verify import verify
from tests.commands import kill_descendants, run, snakemake, started, wait_for
from tests.pipeline.configs import build, build_with_report, metrics, record, runs

RATES = [0.001, 0.01, 0.1, 0.3, 1e30]
TRAIN = {"model": "linear", "rounds": 9, "local_steps": 2}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fedpipe.report.sections.result_pictures", lambda *_: [])
    monkeypatch.setattr("fedpipe.report.sections.split_pictures", lambda *_: [])
    x = np.random.default_rng(0).normal(size=(600, 4)).round(3)
    rows = [[*row, int(row[0] + row[1] > 0.3 * row[2] ** 3)] for row in x.tolist()]
    with Path("own.csv").open("w", newline="") as file:
        csv.writer(file).writerows([[*"abcd", "label"], *rows])


def sweep(*experiments, results="results", **report):
    shared = {"dataset": "own", "clients": 3, "val_ratio": 0.3, "seed": [1, 0]}
    return {
        "results": results,
        "datasets": {
            "own": {"format": "table", "source": "own.csv", "features": "*", "label": "label"}
        },
        "experiments": [shared | one for one in experiments],
        "report": report,
    }


def chosen(table=None, results="results"):
    rows = fedpipe.results(results)
    return [row for row in rows if row["chosen"] and table in (None, *row["tables"])]


def searched(folder="results"):
    [path] = Path(folder).glob("own/searches/*/*.json")
    return json.loads(path.read_text())["outcome"]


def halve(rates, score):
    asked = set()

    def rank(flags, share):
        asked.add((flags["lr"], share))
        return (score(flags["lr"], share),)

    found = finalists([{"lr": lr, "local_opt": "sgd"} for lr in rates], rank)
    return [flags["lr"] for flags in found], asked


def test_four_of_nine_go_on_after_a_ninth_and_two_after_a_third():
    best, asked = halve(range(1, 10), lambda lr, share: lr if share < 0.2 else -abs(lr - 6.9))
    assert best == [7, 6]
    assert asked == {(lr, Fraction(1, 9)) for lr in range(1, 10)} | {
        (lr, Fraction(1, 3)) for lr in range(6, 10)
    } | {(6, 1), (7, 1)}


def test_if_both_finalists_diverge_late_the_next_comes_back():
    best, _ = halve(range(1, 10), lambda lr, share: -math.inf if share == 1 and lr > 4 else lr)
    assert best[0] == 4


@pytest.mark.parametrize(
    "leader, gap, expected",
    [
        ([80, 82, 84], 2, True),
        ([80, 82, 84], 2.1, False),
        ([80, None, 84], 9, True),
        ([80, 82], None, False),
    ],
)
def test_the_runner_up_goes_on_if_it_is_close_or_the_leader_diverges(leader, gap, expected):
    assert is_open(leader, gap) == expected


@pytest.mark.parametrize("optimum", [0.06, 30, 1e-5])
def test_the_ladder_grows_until_no_finalist_is_at_an_end(optimum):
    best, asked = halve(["auto"], lambda lr, _: -abs(math.log(lr / optimum)))
    assert min(best) < optimum < max(best) == 2 * min(best)
    tried = sorted({lr for lr, _ in asked})
    assert (tried[0], tried[-1]) == (min(0.05 / 16, min(best) / 2), max(0.8, max(best) * 2))


def test_a_ladder_on_which_all_diverge_grows_downwards_and_every_ladder_ends():
    assert max(halve(["auto"], lambda lr, _: lr if lr < 1e-4 else -math.inf)[0]) < 1e-4
    assert halve(["auto"], lambda lr, _: lr)[0][0] == 0.05 * 2**16


@pytest.mark.parametrize(
    "more",
    [
        {"lr_schedule": "cosine", "algorithm": "scaffold", "eval_every": 4},
        {"dp_clip": 1, "dp_epsilon": 50, "dp_seed": 0, "public_statistics": True},
    ],
)
def test_a_finalist_is_the_grids_run(more):
    train = TRAIN | more | {"lr": RATES}
    build(sweep({"train": train, "search": "halving"}))
    build(sweep({"train": train, "seed": 1}, results="grid"))
    assert {row["seed"] for row in chosen()} == {0, 1}
    for folder in (one for one in runs(Path()) if one.name == "seed-1"):
        of_grid = Path("grid", *folder.parts[1:])
        assert record(folder)["model_digest"] == record(of_grid)["model_digest"]
        assert metrics(folder, timed=False) == metrics(of_grid, timed=False)
        # The rounds before the pause were not trained again.
        assert metrics(folder)[0] == {**metrics(folder)[0], "seconds": paused(folder)[0]["seconds"]}
    assert verify(Path("results")).errors == []


def paused(folder):
    return metrics(Path(str(folder).replace("/runs/", "/candidates/")))


def test_a_search_records_the_grids_validation_scores_and_is_not_repeated():
    train = TRAIN | {"lr": RATES, "weight_decay": 0.01}
    config = sweep({"train": train, "search": "halving"})
    build_with_report(config)
    build(sweep({"train": train, "seed": 1}, results="grid"))
    lines = fedpipe.results("grid", each_round=True)
    grid = {(line["lr"], line["round"]): 100 * line["val_accuracy"] for line in lines}
    scores = {one["params"]["lr"]: one["scores"] for one in searched()["candidates"]}
    assert scores.pop(1e30) == {"1/9": None}
    best = sorted(scores, key=lambda lr: grid[lr, 3])[-2:]
    assert [scores[lr].pop("1") for lr in best] == [grid[lr, 9] for lr in best]
    assert scores == {lr: {"1/9": grid[lr, 1], "1/3": grid[lr, 3]} for lr in RATES[:4]}
    assert {row["lr"] for row in chosen()} <= {row["lr"] for row in fedpipe.results()} <= {*best}
    assert (
        len(chosen()) == 2 and "successive halving" in Path("results/report/tables.md").read_text()
    )

    assert not build(config)
    assert {one.state for one in run_statuses(check_config(config))} == {"complete"}
    config["experiments"][0]["seed"] += [2]
    assert {job.stage for job in build(config)} == {"split", "choice", "manifest"}
    shutil.rmtree(lost := runs(Path())[0])
    assert {job.stage for job in build(config)} == {"choice", "manifest"}
    assert record(lost)["status"] == "complete"


def test_a_runner_up_that_is_far_behind_trains_on_no_other_seed():
    build(sweep({"train": TRAIN | {"lr": [1e-5, 1e-4, 0.3]}, "search": "halving"}))
    assert [(row["lr"], row["seed"]) for row in fedpipe.results()] == [(0.3, 1), (0.3, 0)]
    assert len(runs(Path())) == 2


def test_a_choice_that_falls_on_another_rows_run_leaves_that_row_whole():
    train = TRAIN | {"lr": RATES[:3], "rounds": 3}
    grid, halved = (
        {"train": train | {"label": name}, "search": name} for name in ("grid", "halving")
    )
    build_with_report(sweep(grid, halved))
    rows = [line.split("|") for line in Path("results/report/tables.md").read_text().splitlines()]
    cells = {row[1].strip(): row[2] for row in rows if len(row) > 2}
    assert cells["grid"] == cells["halving"]


def test_a_search_is_stale_once_its_code_has_changed_whatever_became_of_its_candidates():
    Path("helper.py").write_text("SIGN = 1")
    loss = "def loss(scores, y):\n    return helper.SIGN * (scores[:, 0] - y).square().mean()"
    Path("mine.py").write_text(f"import helper\n{loss}")
    train = TRAIN | {"loss": "mine:loss", "lr": RATES[:3], "rounds": 1}
    config = sweep({"train": train, "search": "halving", "seed": 0})
    build(config)
    shutil.rmtree("results/own/candidates")
    assert not build(config)
    Path("helper.py").write_text("SIGN = -1")
    assert "search" in {job.stage for job in build(config)}


OURS = """
from fedpipe.training import Algorithm

class Ours(Algorithm):
    def __init__(self, beta=1.0, gamma=0):
        self.beta = beta

    def aggregate(self, round, sums):
        round.log(gap=abs(self.beta - 0.5) + abs(round.lr - 0.1))
        return self.beta * sums["move"]
"""


def test_an_ablation_takes_each_columns_values_and_follows_an_edit():
    Path("ours.py").write_text(OURS)
    ours = TRAIN | {"algorithm": "ours:Ours", "rounds": 1}
    swept = {"algorithm_args": {"beta": [0.5, 2]}}
    config = sweep(
        {
            "table": "main",
            "seed": 0,
            "train": [
                ours | swept | {"lr": 0.01},
                ours | swept | {"lr": 0.1, "timeout": 99},
                TRAIN | {"lr": 0.3, "rounds": 1},
            ],
        },
        {
            "table": "less",
            "seed": [0, 1],
            "tuned_from": "main",
            "train": ours | {"algorithm_args": {"gamma": [0, 1]}},
        },
        {
            "table": "own",
            "seed": 0,
            "tuned_from": "less",
            "train": ours | {"lr": 1, "algorithm_args": {"gamma": 1}},
        },
        tune=["lr", "algorithm_args.beta"],
        metrics="gap",
        minimize="gap",
    )
    build_with_report(config)
    keys = "lr", "algorithm_args.beta", "algorithm_args.gamma", "seed"
    assert [tuple(map(row.get, keys)) for row in chosen("less")] == [
        (0.1, 0.5, gamma, seed) for seed in (0, 1) for gamma in (0, 1)
    ]
    assert [tuple(map(row.get, keys)) for row in chosen("own")] == [(1, 0.5, 1, 0)]
    assert (
        "taken from the table main. Every cell: beta 0.5, lr 0.1."
        in Path("results/report/tables.md").read_text()
    )

    Path("ours.py").write_text(OURS.replace("- 0.5", "- 2.00"))
    build(config)
    assert {row["algorithm_args.beta"] for row in chosen("less") + chosen("own")} == {2}


def test_a_misspelt_metric_of_ones_own_fails_the_report_and_loses_no_run():
    Path("ours.py").write_text(OURS)
    ours = TRAIN | {"algorithm": "ours:Ours", "rounds": 1, "algorithm_args": {"beta": [0.5, 2]}}
    tables = {"table": "main", "train": ours}, {"table": "plain", "train": TRAIN | {"rounds": 1}}
    tables = [one | {"seed": 0} for one in tables]
    right = {"tune": "algorithm_args.beta", "metrics": "gap", "minimize": "gap"}
    for wrong, message in [
        ({"minimize": "gaps"}, "`report`: `minimize`: unknown metric 'gaps'. Did you mean 'gap'"),
        ({"metrics": "gapp"}, "`report`: `metrics`: unknown metric 'gapp'. Did you mean 'gap'"),
        ({"tables": {"main": {"minimize": "gaps"}}}, "`tables`: main: `minimize`: .* mean 'gap'"),
    ]:
        with pytest.raises(FedpipeError, match=message):
            build_with_report(sweep(*tables, **right | wrong))
        assert not Path("results/report/tables.md").exists()
    assert [job.stage for job in build_with_report(sweep(*tables, **right))] == [
        "manifest",
        "report",
    ]
    assert [row["algorithm_args.beta"] for row in chosen("main")] == [0.5]
    assert "No run of this table has gap." in Path("results/report/tables.md").read_text()


def test_an_ablation_takes_the_rate_of_its_own_column_from_a_search():
    splits = {"heterogeneity": [0, 1], "seed": 0}
    main = splits | {"table": "main", "train": TRAIN | {"lr": "Auto", "rounds": 3}}
    less = splits | {"table": "less", "tuned_from": "main", "train": TRAIN | {"rounds": 1}}
    build_with_report(sweep(less, main, tables={"less": {"tune": []}}))
    rates = [{row["heterogeneity"]: row["lr"] for row in chosen(name)} for name in ("main", "less")]
    assert rates[0] == rates[1] and len(set(rates[0].values())) == 2
    assert Path("results/report/tables.md").read_text().count("| FedAvg ") == 2


AUTO, MAIN = {"train": {"lr": "auto"}}, {"table": "main", "train": {"lr": [0.1, 1]}}
TAKER = {"tuned_from": "main", "train": {}}


@pytest.mark.parametrize(
    "experiments, report, message",
    [
        ([AUTO | {"val_ratio": 0}], {}, "experiment 1: .* own has no validation rows"),
        ([AUTO | {"val_ratio": 0, "dataset": "MNIST"}], {}, "MNIST has no validation rows"),
        ([MAIN | {"val_ratio": 0}, TAKER], {}, "main must choose, and own has no validation"),
        ([AUTO], {"tune": []}, "needs `lr` among"),
        ([MAIN, MAIN | TAKER | {"train": {"lr": 1}}], {}, "nothing to take"),
        ([MAIN, TAKER, TAKER | {"table": "main"}], {}, "below all that add to main"),
        ([MAIN, TAKER | AUTO], {}, "does not combine with a search"),
        ([MAIN, TAKER | {"tuned_from": "mian"}], {}, "Did you mean 'main'"),
        ([MAIN | {"heterogeneity": [0.1, 1]}, TAKER], {}, "several splits .* heterogeneity"),
        ([MAIN | {"train": {"algorithm": ["moon", "ditto"]}}, TAKER], {}, "no row of the table"),
        ([MAIN | {"train": {"rounds": [1, 2]}}, TAKER], {}, "several rows .* differ in rounds"),
        ([MAIN], {"baseline": "fedavgg"}, "Did you mean 'FedAvg'"),
        ([MAIN], {"metrics": "acuracy"}, "unknown metric 'acuracy'"),
        ([MAIN], {"minimize": "accuracy"}, "higher is better"),
    ],
)
def test_what_cannot_be_tuned_is_refused_before_any_job(experiments, report, message):
    with pytest.raises(FedpipeError, match=message):
        plan_jobs(check_config(sweep(*experiments, **report)))


def test_a_folder_without_validation_rows_is_refused_before_any_training():
    Path("data").mkdir()
    Path("own.csv").rename("data/own.csv")
    config = sweep(AUTO | {"val_ratio": 0})
    config["datasets"]["own"]["source"] = "data"
    with pytest.raises(FedpipeError, match="split has no validation rows"):
        build(config)
    assert not Path("results/own/candidates").exists()


HANGS = """
import os, pathlib, time
from fedpipe.training import Algorithm

class Hangs(Algorithm):
    def prepare(self, round):
        assert not hasattr(os, "seen") or os.seen == round.lr, "another candidate's state"
        os.seen = round.lr
        if round.number == 3 and round.lr == 0.1 and os.environ.get("HANG"):
            pathlib.Path("hanging").touch()
            time.sleep(300)
"""


@pytest.mark.slow
def test_a_killed_search_goes_on_to_the_same_choice(tmp_path, monkeypatch):
    Path("hangs.py").write_text(HANGS)
    train = TRAIN | {"algorithm": "hangs:Hangs", "lr": RATES[:4]}
    config = sweep({"train": train, "search": "halving", "seed": 0})
    Path("config.yaml").write_text(yaml.safe_dump(config))
    command = [sys.executable, "-m", "fedpipe", "build"]
    with monkeypatch.context() as hanging:
        hanging.setenv("HANG", "1")
        with started([*command, "--cores", "1"], tmp_path) as process:
            wait_for(Path("hanging").exists)
            assert "running" in {one.state for one in run_statuses(check_config(config))}
            kill_descendants(process)
            process.send_signal(signal.SIGKILL)
    before = {path: path.read_bytes() for path in Path().glob("results/*/candidates/*/*/*/round-*")}
    output = run(command, tmp_path)
    assert "Searching: 1 of 1 searches" in output and "Training: 2 of 2 runs" in output
    assert before and before == {path: path.read_bytes() for path in before}
    assert Path("results/report/figures/own.sensitivity.pdf").exists()

    config["experiments"][0]["train"]["algorithm"] = "fedavg"
    build(config | {"results": "plain"})
    scores = [[one["scores"] for one in searched(at)["candidates"]] for at in ("results", "plain")]
    assert scores[0] == scores[1]
    assert "Nothing to be done" in run([*command, "--show-snakemake"], tmp_path)


@pytest.mark.slow
def test_with_keep_going_a_search_that_fails_holds_up_no_other(tmp_path):
    Path("ours.py").write_text(OURS.replace("self.beta * sums", "nothing * sums"))
    train = TRAIN | {"algorithm": ["ours:Ours", "fedavg"], "lr": RATES[:3], "rounds": 1}
    config = sweep({"train": train, "search": "halving", "seed": 0})
    build(config, skip=("search", "choice", "manifest", "report"))
    output = snakemake(tmp_path, config, "--keep-going", "--cores", "1", fails=True)
    assert "NameError" in output
    assert {(row["algorithm"], row["status"]) for row in chosen()} == {("fedavg", "complete")}
