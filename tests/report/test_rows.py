"""Which keys a table tunes and which name its rows, and when it shows personal accuracy."""

from dataclasses import replace

import pytest

from fedpipe.report.metrics import BY_NAME
from fedpipe.report.table import tabulate
from tests.report.fake import fake_run


def ours(test, val, label=None, **flags):
    return replace(fake_run(test, val, algorithm="mine:Ours", **flags), label=label)


def test_an_argument_gets_rows_unless_it_is_tuned():
    runs = [
        ours(0.9, 0.5, algorithm_args={"alpha": 1}),
        ours(0.6, 0.7, algorithm_args={"alpha": 2}),
    ]
    runs += [ours(0.3, 0.1), fake_run(0.4, 0.4, algorithm="feddyn")]
    runs += [fake_run(0.2, 0.2, weighting="samples")]
    assert sorted(tabulate("data", runs).rows) == [
        *("FedAvg", "FedDyn", "mine:Ours", "mine:Ours, alpha 1", "mine:Ours, alpha 2"),
    ]
    for tune in (["algorithm_args.alpha"], ["algorithm_args"]):
        table = tabulate("data", runs, tune)
        assert sorted(table.text()[1:]) == [
            ["FedAvg", "20.00 (1)"],
            ["FedDyn", "40.00 (1)"],
            ["mine:Ours", "60.00 (1)"],
        ]
        assert "alpha 2" in table.notes[0]


def test_a_default_argument_is_named_beside_another_value():
    runs = [fake_run(0.5, compress="topk", compress_args=a) for a in (None, {"ratio": 0.1})]
    assert tabulate("data", [fake_run(0.6), *runs]).rows == [
        *("FedAvg", "FedAvg, compress topk, ratio 0.01", "FedAvg, compress topk, ratio 0.1"),
    ]


def test_a_flag_left_out_of_tune_gets_rows():
    runs = [fake_run(0.9, 0.5, lr=0.1), fake_run(0.6, 0.7, lr=0.01)]
    assert tabulate("data", runs, tune=[]).rows == ["FedAvg, lr 0.1", "FedAvg, lr 0.01"]


def test_no_attack_is_never_tuned_against_an_attack():
    runs = [fake_run(0.9, 0.9), fake_run(0.1, 0.1, attack="ipm", attackers=2, speed_sigma=1)]
    rows = ["FedAvg", "FedAvg, attack ipm, attackers 2, speed_sigma 1"]
    assert tabulate("data", runs).rows == rows


def test_a_label_stands_for_all_that_its_runs_share():
    runs = [ours(0.9, 0.9, "Ours", aggregator="median", clients_per_round=n) for n in (2, 4)]
    runs += [fake_run(0.5, 0.5, clients_per_round=2), ours(0.1, 0.1, "FedAvg")]
    assert tabulate("data", runs).rows == [
        *("Ours, clients_per_round 2", "Ours, clients_per_round 4", "FedAvg", "FedAvg (mine:Ours)"),
    ]


def test_a_personalised_run_turns_the_table_to_personal_accuracy():
    def personal(lr, test, val):
        run = fake_run(0.1, 1 - val, algorithm="fedper", lr=lr)
        run.rounds[-1].update(personal_accuracy=test, val_personal_accuracy=val)
        return replace(run, record={**run.record, "personalised": True})

    table = tabulate(
        "data", [personal(1, 0.95, 0.8), personal(2, 0.85, 0.9), fake_run(0.6, 0.6, lr=1)]
    )
    assert table.text()[1:] == [["FedPer", "85.00 (1)"], ["FedAvg", "60.00 (1)"]]
    assert "personal accuracy" in table.caption and "validation personal accuracy" in table.notes[0]


def test_a_model_that_is_partly_untrained_gets_no_score_unless_that_is_asked_for():
    run = fake_run(0.1, algorithm="fedper")
    runs = [fake_run(0.7), replace(run, record=run.record | {"personalised": True})]
    assert tabulate("data", runs).text()[1:] == [["FedAvg", "70.00 (1)"], ["FedPer", "not scored"]]
    asked = tabulate("data", runs, listed=[BY_NAME["test_accuracy"]])
    assert asked.text()[2] == ["FedPer", "10.00 (1)"]
    assert "the server's model" in asked.footnotes[0]


def test_a_tuned_key_that_only_differs_between_rows_is_named():
    runs = [fake_run(0.7, lr=0.1), fake_run(0.6, algorithm="fedprox", lr=0.01)]
    assert tabulate("data", runs).notes == ["Set for each cell: FedAvg: lr 0.1; FedProx: lr 0.01."]


@pytest.mark.parametrize(
    "scores, status",
    [
        ({"val_rmse": 1, "val_personal_rmse": 25}, "complete"),
        ({"val_rmse": 1, "val_personal_rmse": 35}, "diverged"),
        ({"val_rmse": 1, "val_unseen_rmse": 35}, "diverged"),
        ({"val_rmse": 4, "val_personal_rmse": 35}, "complete"),
        ({"val_rmse": 1}, "complete"),
        ({}, None),
    ],
)
@pytest.mark.parametrize("servers, own", [(1, 1), (1, 1e6), (1e6, 1)])
def test_personal_models_explode_on_validation_rows_if_there_are_any(scores, status, servers, own):
    """The targets' deviation is 3, and 100 times the squared error is 10 times the RMSE."""
    run = fake_run(0.5, algorithm="ditto")
    run.rounds[-1].update(scores, test_rmse=servers, personal_rmse=own, unseen_rmse=own)
    record = run.record | {"format_version": 2, "target_scale": {"mean": [0], "std": [3.0]}}
    status = status or ("diverged" if own > servers else "complete")
    assert replace(run, record=record).status == status


@pytest.mark.parametrize(
    "losses, status",
    [
        ({"train_loss": 2, "val_loss": 2, "test_loss": 1e6}, "complete"),
        ({"train_loss": 2, "val_loss": 201, "test_loss": 2}, "diverged"),
        ({"train_loss": 2, "test_loss": 1e6}, "complete"),
        ({"train_loss": 201, "test_loss": 2}, "diverged"),
    ],
)
def test_a_run_of_format_1_explodes_on_no_test_row(losses, status):
    run = fake_run(0.5, loss="cross_entropy")
    run.rounds[0]["train_loss"] = 2
    run.rounds[-1].update(losses)
    assert replace(run, record=run.record | {"format_version": 1}).status == status


@pytest.mark.parametrize("largest, noted", [(101, False), (800, True)])
def test_a_row_that_counts_unequal_clients_equally_is_named(largest, noted):
    runs = [fake_run(0.7, aggregator="mean"), fake_run(0.6, aggregator="median")]
    for run in runs:
        run.split["skew"].update(size_min=100, size_max=largest)
    notes = " ".join(tabulate("data", runs).footnotes)
    assert ("Clients count equally in FedAvg, aggregator median, and" in notes) == noted
