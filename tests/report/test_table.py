"""The table of results, its plots, and its Markdown, LaTeX and CSV forms."""

import csv
import io

from fedpipe.report.curves import against_skew, learning_curves
from fedpipe.report.markup import latex, markdown
from fedpipe.report.runs import summary_csv
from fedpipe.report.table import tabulate
from tests.report.fake import fake_run


def test_a_cell_is_the_last_rounds_mean_and_sample_deviation_over_seeds():
    runs = [fake_run(score, seed=seed) for seed, score in enumerate([0.5, 0.6, 0.7])]
    runs += [fake_run(0.8, heterogeneity=0.25), fake_run(0.4, algorithm="scaffold")]
    assert tabulate("data", runs).text() == [
        ["algorithm", "heterogeneity = 0.5", "heterogeneity = 0.25"],
        ["FedAvg", "60.00 ± 10.00 (3)", "80.00 (1)"],
        ["SCAFFOLD", "40.00 (1)", "–"],
    ]


def test_a_flag_is_tuned_on_validation_data_even_where_test_data_disagrees():
    table = tabulate("data", [fake_run(0.9, 0.5, lr=0.1), fake_run(0.6, 0.7, lr=0.01)])
    assert table.text()[1:] == [["FedAvg", "60.00 (1)"]]
    assert "never on test data. FedAvg: lr 0.01." in table.notes[0]


def test_without_validation_data_nothing_is_chosen():
    table = tabulate("data", [fake_run(0.9, lr=0.1), fake_run(0.6, lr=0.01)])
    assert table.text()[1:] == [["FedAvg, lr 0.01", "60.00 (1)"], ["FedAvg, lr 0.1", "90.00 (1)"]]
    assert "Set val_ratio" in table.notes[0]


def test_a_swept_condition_has_its_own_rows():
    runs = [fake_run(0.9, 0.9, clients_per_round=8), fake_run(0.6, 0.6, clients_per_round=2)]
    assert tabulate("data", runs).rows == [f"FedAvg, clients_per_round {n}" for n in (8, 2)]


def test_diverged_seeds_are_counted_and_their_flags_are_not_chosen():
    diverging = [fake_run(0.9, 0.9, lr=9), fake_run(None, seed=1, lr=9)]
    assert tabulate("data", diverging).text()[1][1] == "90.00 (1; 1 diverged)"
    assert tabulate("data", diverging[1:]).text()[1][1] == "diverged (1)"
    stable = [fake_run(0.5, 0.5, seed=seed, lr=1) for seed in (0, 1)]
    assert tabulate("data", diverging + stable).text()[1][1] == "50.00 ± 0.00 (2)"


def test_where_all_diverged_the_table_does_not_ask_for_validation_data():
    table = tabulate("data", [fake_run(None, lr=8), fake_run(None, lr=9)])
    assert table.text()[1:] == [["FedAvg", "diverged (1)"]]
    assert table.notes == []


def test_user_models_are_named_without_their_hashes():
    runs = [fake_run(0.5, model=f"{name}:net", model_sha256=name) for name in "ab"]
    assert tabulate("data", runs).rows == ["FedAvg, model a:net", "FedAvg, model b:net"]


def test_the_figures_draw_the_tables_numbers():
    runs = [fake_run(0.5), fake_run(0.7, seed=1), fake_run(0.9, heterogeneity=0)]
    table = tabulate("data", runs)
    assert learning_curves(table).axes[0].lines[0].get_xydata().tolist() == [[1, 99], [2, 60]]
    assert against_skew(table).axes[0].lines[0].get_xydata().tolist() == [[0, 90], [0.25, 60]]


def test_special_characters_in_names_are_escaped():
    runs = [fake_run(0.5, algorithm="=a|b_$1%<i>")]
    table = tabulate("50% & more_", runs)
    assert r"| =a\|b\_\$1%\<i\> |" in markdown(table)
    assert r"=a\textbar{}b\_\$1\%\textless{}i\textgreater{} &" in latex(table)
    assert r"\caption{50\% \& more\_:" in latex(table)
    (row,) = csv.DictReader(io.StringIO(summary_csv(runs, lambda _: {})))
    assert row["algorithm"] == "'=a|b_$1%<i>"


def test_tuned_values_are_named_once_where_a_row_or_the_table_agrees():
    def note(best):
        runs = [
            fake_run(
                0.5, float(lr == best[algorithm, h]), algorithm=algorithm, heterogeneity=h, lr=lr
            )
            for algorithm, h in best
            for lr in (1, 2)
        ]
        return tabulate("data", runs).notes[0].partition("test data. ")[2]

    best = {("fedavg", 0): 1, ("fedavg", 1): 1, ("scaffold", 0): 1, ("scaffold", 1): 1}
    assert note(best) == "Every cell: lr 1."
    assert note(best | {("scaffold", 1): 2}) == ("FedAvg: lr 1; SCAFFOLD, by column: lr 1 / lr 2.")
