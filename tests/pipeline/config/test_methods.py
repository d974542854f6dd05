"""Sweeps of the methods' keys: arguments, keys that a combination ignores, labels and `tune`."""

import pytest

from fedpipe import FedpipeError
from tests.pipeline.config.test_config import experiment, planned

OWN = """
from fedpipe.training import Algorithm
print("imported")

class Ours(Algorithm):
    def __init__(self, alpha=1, widths=()): ...

class Anything(Algorithm):
    def __init__(self, **options): ...
"""


def swept(train, *keys):
    runs = planned(experiment(f"train: {train}"), "train").values()
    return [tuple(job.params.get(key) for key in keys) for job in runs]


def test_an_argument_is_swept_and_dropped_where_the_constructor_lacks_it():
    train = "{algorithm: [fedavg, feddyn, moon], algorithm_args: {alpha: [0.01, 1e-1], TAU: 2}}"
    assert swept(train, "algorithm", "algorithm_args") == [
        ("fedavg", None),
        ("feddyn", None),
        ("feddyn", {"alpha": 0.1}),
        ("moon", {"tau": 2}),
    ]


def test_a_flat_list_is_one_value_only_for_the_built_in_that_takes_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own_sweep.py").write_text(OWN)
    train = "{algorithm: [heterofl, 'own_sweep:Ours'], algorithm_args: {widths: [1, 0.25]}}"
    widths = [arguments["widths"] for (arguments,) in swept(train, "algorithm_args")]
    assert widths == [[1, 0.25], 1, 0.25]


@pytest.mark.parametrize("train", ["{algorithm: feddf}", "{aggregator: fltrust}"])
def test_a_method_that_trains_on_the_server_needs_its_rows(train):
    assert planned(experiment(f"server_rows: 9, train: {train}"), "train")
    with pytest.raises(FedpipeError, match="Give the experiment `server_rows`"):
        planned(experiment(f"server_rows: [0, 9], train: {train}"), "train")


def test_a_users_constructor_is_asked_for_its_arguments(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own_sweep.py").write_text(OWN)
    arguments = "{alpha: [1, 2], widths: [[64, 32]], rho: 1}"
    train = f"{{algorithm: ['own_sweep:Ours', fedsam], algorithm_args: {arguments}}}"
    assert swept(train, "algorithm_args") == [
        ({"alpha": 1, "widths": [64, 32]},),
        ({"alpha": 2, "widths": [64, 32]},),
        ({"rho": 1},),
    ]
    assert swept("{algorithm: 'own_sweep:Anything', algorithm_args: k=1}", "algorithm_args") == [
        ({"k": 1},)
    ]
    with pytest.raises(FedpipeError, match=r"`algorithm_args\.alpah` applies to none"):
        swept("{algorithm: 'own_sweep:Ours', algorithm_args: {alpah: 1}}")
    with pytest.raises(FedpipeError, match="cannot import own_sweep:Theirs"):
        swept("{algorithm: 'own_sweep:Theirs', algorithm_args: {alpha: 1}}")


@pytest.mark.parametrize(
    "train, keys, expected",
    [
        ("{model_args: {hidden: [8, 4]}}", ["model_args"], [({"hidden": [8, 4]},)]),
        (
            "{attack: ipm, attackers: [0, 2], attack_args: {scale: 5}}",
            ["attack", "attackers", "attack_args"],
            [(None, None, None), ("ipm", 2, {"scale": 5})],
        ),
        (
            "{dp_clip: 1, dp_epsilon: [null, 2]}",
            ["dp_clip", "sampling", "no_normalize"],
            [(None, "uniform", False), (1, "poisson", False)],
        ),
        (
            "{algorithm: [fedavg, dshb], local_epochs: 5, momentum: 0.9}",
            ["local_epochs", "local_steps", "momentum"],
            [(5, None, 0.9), (None, 1, 0)],
        ),
        ("{algorithm: [fedper, local], compress: topk}", ["compress"], [("topk",), (None,)]),
        ("{compress: [None, topk]}", ["compress"], [(None,), ("topk",)]),
        ("{personal: [none, head]}", ["personal"], [(None,), (["head"],)]),
        ("{personal: [head, Norm]}", ["personal"], [(["head"],), (["norm"],)]),
        ("{personal: [null, 'fc.*']}", ["personal"], [(None,), (["fc.*"],)]),
        ("{personal: ['fc.*', head]}", ["personal"], [(["fc.*", "head"],)]),
        ("{personal: [[head, norm]]}", ["personal"], [(["head", "norm"],)]),
    ],
)
def test_what_a_list_means(train, keys, expected):
    assert swept(train, *keys) == expected


@pytest.mark.parametrize(
    "text, message",
    [
        (
            experiment("train: {algorithm_args: {alpha: 1}}"),
            "algorithm_args.alpha` applies to none",
        ),
        (experiment("train: {algorithm: moon, algorithm_args: {mu: []}}"), "empty list"),
        (experiment("train: {algorithm: [fedavg, scaffold], aggregator: median}"), "scaffold"),
        (experiment("train: {algorithm: [fedavg, fednova], local_opt: adam}"), "must be sgd"),
        (experiment("train: {dp_epsilon: 8}"), "It needs `dp_clip`"),
        (experiment("train: {algorithm: dshb, local_epochs: 2}"), "dshb fixes it"),
        (experiment("train: {algorithm: feddyn, algorithm_args: alhpa=1}"), "Did you mean 'alpha'"),
        (experiment("train: {algorithm: fedprox, algorithm_args: mu=1}"), "`prox_mu`"),
        (experiment("train: {label: [One, Other]}"), "two labels"),
        (
            experiment("train: {}") + "\nreport: {tune: [learning_rate]}",
            "unknown key 'learning_rate'",
        ),
        (experiment("train: {}") + "\nreport: {tuned: [lr]}", "Did you mean 'tune'"),
        (experiment("train: {}") + "\nreport: {tune: algorithm.mu}", "unknown key 'algorithm'"),
        (
            experiment("train: {algorithm: moon}") + "\nreport: {tune: [algorithm_args.nu]}",
            "Did you mean 'algorithm_args.mu'",
        ),
    ],
)
def test_refused(text, message):
    with pytest.raises(FedpipeError, match=message):
        planned(text, "train")


def test_labels_and_tune_change_the_report_and_no_run():
    plain = experiment("train: {algorithm: fedsam}")
    named = experiment("train: {algorithm: fedsam, label: SAM}") + "\nreport: {tune: 'LR, clip'}"
    before, after = (
        {path: job.params for path, job in planned(t, "train").items()} for t in (plain, named)
    )
    assert before == after
    [job] = planned(named, "manifest").values()
    assert job.params["tune"] == ["clip", "lr"]
    [(table, labels)] = job.params["labels_by_table"]
    assert (table, [label for _, label in labels]) == ("", ["SAM"])
