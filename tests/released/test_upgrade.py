"""A build on the results of format version 2 retrains the runs that a correction changes."""

import json
from pathlib import Path

import pytest

import fedpipe
from fedpipe.report.verify import verify
from tests.pipeline.configs import build, build_with_report, metrics, record, runs, stale

# A part of each folder's path, and what has changed for it.
CHANGED = [
    ("natural/scaffold_model-linear_rounds-2/", "unequal clients"),
    ("natural/episode_", "unequal clients"),
    ("natural/feddyn_", "unequal clients"),
    ("natural/fedavg_local-opt-adam_", "its rate"),
    ("natural/fedavg_clients-per-round-2_", "sampling by size"),
    ("natural/fedavg_dp-clip-1_", "public noise"),
    ("natural/fedavg_attack-gaussian_attackers-1_model", "attackers' scores"),
    ("natural/fedavg_aggregator-median_model-ours-normed", "batch norm"),
    ("natural_val-ratio-0.25/", "held-out users"),
]


def fingerprints(folders):
    """A run's first line has its timing, which no second training would repeat."""
    return {json.dumps(metrics(folder)[0]): folder for folder in folders}


def test_only_the_changed_runs_are_set_aside_and_trained_again(stored):
    config, before = stored(2), fingerprints(runs(Path()))
    build_with_report(config)
    now, aside = fingerprints(runs(Path())), fingerprints(stale(Path()))
    changed = {line for line in before if any(n in f"{before[line]}" for n, _ in CHANGED)}
    # The new SCAFFOLD is the run that had spelt out `corrections: weighted`.
    assert len(changed) == len(CHANGED) == len(now.keys() - before.keys()) + 1
    assert aside.keys() == changed
    assert before.keys() - changed <= now.keys()

    rows = fedpipe.results()
    assert [row["lr"] for row in rows if row["status"] != "complete"] == [40]
    assert "| FedAvg    | diverged (1)" in Path("results/report/tables.md").read_text()
    held_out = {(row["partition"], row["val_by"]) for row in rows if row["val_ratio"]}
    assert held_out == {("natural", "rows")}
    assert {row.get("algorithm_args.corrections") for row in rows} == {None, "weighted"}
    assert verify(Path("results")).errors == []
    assert build_with_report(config) == []


@pytest.mark.parametrize(
    "split, flags, folder",
    [
        ({}, {"algorithm": "scaffold", "algorithm_args": {"corrections": "plain"}}, "scaffold_m*2"),
        ({}, {"algorithm": "scaffold"}, "scaffold_algorithm-args-*"),
        ({}, {"algorithm": "feddyn", "weighting": "uniform"}, "feddyn*"),
        ({}, {"local_opt": "adam", "lr": 0.05}, "*-adam_model*"),
        ({}, {"local_opt": "adamw"}, "*adamw*"),
        ({"val_ratio": 0.25, "val_by": "users"}, {}, "../natural_val*/*"),
    ],
    ids=str,
)
def test_a_run_is_found_again_under_either_name(stored, split, flags, folder):
    config = stored(2)
    [old] = Path("results/sites/runs/natural").glob(f"{folder}/seed-0")
    before, train = metrics(old), {"model": "linear", "rounds": 2, **flags}
    config["experiments"] = [{"dataset": "sites", "partition": "natural", "train": train, **split}]
    build(config)
    [row] = fedpipe.results()
    assert metrics(Path(row["folder"])) == before
    assert build(config) == []


def test_the_old_default_and_the_new_one_can_be_compared(stored):
    config = stored(2)
    [old] = runs(Path(), "*-adam_model*")
    before, train = metrics(old), {"model": "linear", "rounds": 2, "local_opt": "adam"}
    config["experiments"] = [{"dataset": "sites", "partition": "natural"}]
    config["experiments"][0]["train"] = train | {"lr": [0.05, None, 0.001]}
    build(config)
    by_rate = {row["lr"]: Path(row["folder"]) for row in fedpipe.results()}
    assert len(fedpipe.results()) == 2
    assert metrics(by_rate[0.05]) == before != metrics(by_rate[0.001])
    assert (by_rate[0.001], record(old)["settings"]["lr"]) == (old.absolute(), 0.001)


def test_a_cohort_above_the_number_of_users_is_refused_before_any_run(stored):
    config = stored(2)
    sweep = {"dataset": "sites", "partition": "natural", "train": {"clients_per_round": [2, 50]}}
    before = set(Path().rglob("run.json"))
    with pytest.raises(fedpipe.FedpipeError, match="`clients_per_round` asks for 50 clients"):
        build(config | {"experiments": [sweep]})
    assert set(Path().rglob("run.json")) == before
