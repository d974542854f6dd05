"""What a submitted table needs: bold values, differences, edges, names and a reference row."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from fedpipe.errors import FedpipeError
from fedpipe.report.curves import learning_curves
from fedpipe.report.differences import differences
from fedpipe.report.further_tables import until_target
from fedpipe.report.markup import latex, markdown
from fedpipe.report.metrics import BYTES
from fedpipe.report.names import column_names
from fedpipe.report.reported import check_own_metrics, listed_metrics
from fedpipe.report.sensitivity import sensitivity, swept_keys
from fedpipe.report.table import tabulate
from tests.report.fake import fake_run


def seeds(scores, **keys):
    return [fake_run(score, score, seed=seed, **keys) for seed, score in enumerate(scores)]


def central(scores):
    runs = seeds(scores, algorithm="central")
    return [replace(run, record=run.record | {"reference": True}) for run in runs]


def test_the_best_is_bold_but_no_reference_and_no_mean_of_lucky_seeds():
    runs = [*seeds([0.5, 0.6]), *seeds([0.7, 0.6], algorithm="scaffold"), *central([0.9, 0.9])]
    runs += seeds([0.8, None], algorithm="feddyn") + seeds([0.65, 0.65001], algorithm="moon")
    table = tabulate("data", runs)
    assert table.rows == ["FedAvg", "SCAFFOLD", "Centralised", "FedDyn", "MOON"]
    assert {row for row, _ in table.best} == {"SCAFFOLD", "MOON"}  # which print alike
    assert markdown(table).count("**") == 4 and "**65.00 ± 7.07 (2)**" in markdown(table)
    assert r"\textbf{\boldmath 65.00 $\pm$ 7.07 (2)}" in latex(table)
    assert not tabulate("data", [*seeds([0.5]), *central([0.9])]).best


def test_the_reference_is_a_level_line_against_bytes():
    runs = [*seeds([0.5]), *central([0.9])]
    for run, sent in zip(runs, (10**6, 0), strict=True):
        for line in run.rounds:
            line.update(bytes_up=sent, bytes_down=sent)
    federated, reference = learning_curves(tabulate("data", runs), BYTES).axes[0].lines
    assert federated.get_xydata().tolist() == [[2, 99], [4, 50]]
    assert (reference.get_ydata(), reference.get_color()) == ([90, 90], "black")


@pytest.mark.parametrize("count", [2, 3, 10])
def test_a_difference_has_scipys_paired_interval(count):
    ours, theirs = np.random.default_rng(count).uniform(0.4, 0.9, (2, count)).tolist()
    runs = [*seeds(theirs), *reversed(seeds([*ours, 0.99], algorithm="mine:Ours"))]
    [cell] = differences(tabulate("data", runs), "fedavg").cells.values()
    low, high = 100 * np.array(stats.ttest_rel(ours, theirs).confidence_interval(0.95))
    assert cell.interval == pytest.approx((low, high), rel=1e-9)
    expected = f"{(low + high) / 2:+.2f} [{low:+.2f}, {high:+.2f}] ({count}; 1 unpaired)"
    assert str(cell) == expected.replace("-", "−")


def test_one_pair_has_no_interval_and_a_diverged_seed_no_pair():
    runs = seeds([0.5, 0.6]) + seeds([None, 0.5], algorithm="moon")
    table = differences(tabulate("data", runs + seeds([None], algorithm="ditto")), "FEDAVG")
    assert table.text()[1:] == [["MOON", "−10.00 (1; 1 unpaired)"], ["Ditto", "no pairs"]]
    assert "difference from FedAvg" in table.caption and not table.best
    assert differences(tabulate("data", runs), "fedprox") is None


def test_a_baseline_with_several_rows_is_paired_under_the_same_conditions():
    scores = {("fedavg", 1): 0.1, ("fedavg", 4): 0.4, ("moon", 4): 0.45, ("moon", 1): 0.3}
    runs = [fake_run(s, algorithm=name, local_steps=n) for (name, n), s in scores.items()]
    table = tabulate("data", runs)
    assert [text for _, text in differences(table, "fedavg").text()[1:]] == [
        *("+5.00 (1)", "+20.00 (1)")
    ]
    assert differences(table, "fedavg, local_steps 1").text()[2][1] == "+35.00 (1)"


@pytest.mark.parametrize(
    "rates, best, marked",
    [([1, 2, 4], 1, True), ([1, 2, 4], 4, True), ([1, 2, 4], 2, False), ([1, 2], 2, False)],
)
def test_a_choice_at_an_end_of_three_or_more_values_is_marked(rates, best, marked):
    table = tabulate("data", [fake_run(0.5, 0.9 if lr == best else 0.1, lr=lr) for lr in rates])
    for text, mark in ((markdown(table), "†"), (latex(table), r"$^\dagger$")):
        assert (f"50.00 (1){mark}" in text) == (f"{mark} The chosen lr is" in text) == marked


@pytest.mark.parametrize(
    "settings, headers, shared",
    [
        (
            [{"partition": "dirichlet", "alpha": a, "clients": 10} for a in (1.0, 0.1)],
            ["α = 1", "α = 0.1"],
            "Dirichlet, 10 clients",
        ),
        (
            [
                {"partition": "iid", "clients": 8},
                {"partition": "dirichlet", "alpha": 1, "clients": 8},
            ],
            ["IID", "Dirichlet, α = 1"],
            "8 clients",
        ),
        (
            [{"partition": "iid", "feature_noise": noise, "val_ratio": 0} for noise in (0, 0.5)],
            ["no feature_noise", "feature_noise = 0.5"],
            "IID",
        ),
    ],
)
def test_a_header_has_what_differs_and_the_caption_the_rest(settings, headers, shared):
    names, rest = column_names(dict(zip("ab", settings, strict=True)))
    assert (list(names.values()), rest) == (headers, shared)


def test_fedavg_with_an_adaptive_server_has_its_published_name():
    runs = [
        fake_run(0.5, algorithm=a, server_opt=o)
        for a in ("fedavg", "moon")
        for o in ("sgd", "adam")
    ]
    assert tabulate("data", runs).rows == ["FedAvg", "FedAdam", "MOON", "MOON, server_opt adam"]


def test_the_sensitivity_is_the_best_mean_validation_score_at_each_value():
    scores = {
        (0.1, 0): [0.2, 0.4],
        (0.1, 0.9): [0.5, 0.7],
        (1, 0): [0.8, 0.6],
        (1, 0.9): [0.1, 0.1],
    }
    runs = [run for (lr, m), both in scores.items() for run in seeds(both, lr=lr, momentum=m)]
    table = tabulate("data", runs)
    by_lr, by_momentum = sensitivity(table, swept_keys(table)).axes
    np.testing.assert_allclose(by_lr.lines[0].get_xydata(), [[0.1, 60], [1, 70]])
    np.testing.assert_allclose(by_momentum.lines[0].get_xydata(), [[0, 70], [0.9, 60]])
    assert (by_lr.get_xscale(), by_momentum.get_xscale()) == ("log", "linear")


@pytest.mark.parametrize(
    "minimize, drift, rounds", [([], "3.000", "1.0"), (["Drift"], "1.000", "2.0")]
)
def test_a_logged_metric_is_tabled_tuned_on_and_given_a_target(minimize, drift, rounds):
    runs = [fake_run(0.5, 0.5, algorithm="mine:Ours", lr=lr) for lr in (1, 3)]
    for run in runs:
        run.rounds[0]["drift"], run.rounds[1]["drift"] = 9, run.params["lr"]
    runs += [fake_run(0.5, val, lr=lr) for lr, val in ((1, 0.1), (2, 0.9))]
    table = tabulate("data", runs, listed=listed_metrics(runs, ["DRIFT", "accuracy"], minimize))
    assert table.text()[1:] == [["mine:Ours", f"{drift} (1)"], ["FedAvg", "not scored"]]
    assert "by mean drift or validation accuracy" in table.notes[0]
    assert "FedAvg: lr 2" in table.notes[0]
    assert until_target(table, table.metric, 2)[0].text()[1][1] == f"{rounds} (1)"


def test_a_name_is_not_refused_while_a_method_has_only_diverged():
    runs = [fake_run(0.5, algorithm="mine:Plain"), fake_run(None, algorithm="mine:Ours", lr=9)]
    check_own_metrics(runs, {"metrics": ["drift"]})
    with pytest.raises(FedpipeError, match="unknown metric 'drift'"):
        check_own_metrics([*runs, fake_run(0.5, algorithm="mine:Ours")], {"metrics": ["drift"]})


def test_minimize_cannot_turn_a_tasks_metric_round():
    run = fake_run(0.5, task="mine:Ranking")
    run.rounds[-1].update(test_swapped=0.1, test_error=0.2)
    run.record["task_metrics"] = {"swapped": "max", "error": "min"}
    check_own_metrics([run], {"metrics": ["swapped"], "minimize": ["error"]})
    with pytest.raises(FedpipeError, match="test_swapped is a metric of your task"):
        check_own_metrics([run], {"minimize": ["swapped"]})


def test_no_statistic_of_test_rows_passes_for_a_logged_metric():
    [run] = seeds([0.5])
    names = ["client_accuracy_mean", "client_accuracy_std", "personal_accuracy_worst_tenth"]
    names += ["attack_success", "attack_depth", "test_confidence"]
    run.rounds[-1].update(dict.fromkeys([*names, "client_drift"], 0.5))
    listed = listed_metrics([run], [*names, "client_drift"])
    assert [metric.name for metric in listed if metric.is_logged] == ["client_drift"]
