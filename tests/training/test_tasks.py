"""Regression and multi-label training, and the metrics of every task against scikit-learn's."""

from copy import deepcopy
from functools import cache

import numpy as np
import pytest
import torch
from sklearn import metrics as sk
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, mse_loss

import fedpipe
from fedpipe import FedpipeError
from fedpipe.pipeline.config.experiments import read_experiment
from fedpipe.pipeline.stages.train.identity import name_of, params_of
from fedpipe.training import Algorithm, build_model
from fedpipe.training.methods.algorithms import ALGORITHMS
from fedpipe.training.runtime.conformance import check_all
from fedpipe.training.tasks import metrics
from tests.tasks import task_split
from tests.training.support import assert_same_model, read_record, train

NEW = ["regression", "multilabel"]
NEED_CLASSES = "fedlc", "fed3r", "fedncm", "fedproto", "feddf"
SMALL = {"model_args": {"hidden": [8]}}


@pytest.fixture(scope="module")
def fed(tmp_path_factory):
    @cache
    def opened(task, kind="features", outputs=2):
        return fedpipe.load(task_split(tmp_path_factory.mktemp(task), task, kind, outputs))

    return opened


@torch.no_grad()
def sklearn_scores(fed, model, part, client=None):
    [(x, y)] = fed.eval_loader(part, client=client)
    scores = model(x)
    if fed.spec.task == "regression":
        pair = y.double(), fed.spec.in_target_units(scores.double())
        found = sk.root_mean_squared_error(*pair), sk.mean_absolute_error(*pair), sk.r2_score(*pair)
        return dict(zip(("rmse", "mae", "r2"), found, strict=True))
    if fed.spec.task == "multilabel":
        return {
            f"f1_{kind}": sk.f1_score(y, scores > 0, average=kind, zero_division=0)
            for kind in ("micro", "macro")
        } | ({"map": sk.average_precision_score(y, scores)} if client is None else {})
    found = {"f1_macro": sk.f1_score(y, scores.argmax(1), average="macro")}
    if fed.spec.num_classes == 2:
        found["auc"] = sk.roc_auc_score(y, scores.double().softmax(1)[:, 1])
    return found | {"accuracy": sk.accuracy_score(y, scores.argmax(1))}


@pytest.mark.parametrize(
    ("task", "outputs"),
    [
        ("regression", 1),
        ("regression", 2),
        ("multilabel", 4),
        *(("classification", k) for k in (2, 5)),
    ],
)
def test_the_metrics_are_scikit_learns(fed, task, outputs):
    data = fed(task, outputs=outputs)
    result = train(data, model="linear", rounds=8, lr=0.2)
    last = result.metrics[-1]
    for part in ("test", "val"):
        expected = sklearn_scores(data, result.model, part)
        found = {key[len(part) + 1 :]: v for key, v in last.items() if key.startswith(part)}
        assert {key: found[key] for key in expected} == pytest.approx(expected, rel=1e-5)
        assert ("auc" in found) == ("auc" in expected)
    assert last.get("test_r2", last.get("test_f1_macro")) > 0.6


@pytest.mark.filterwarnings("ignore:No positive class")
def test_ties_absent_labels_and_constant_targets_count_as_in_scikit_learn():
    rng = np.random.RandomState(0)
    scores, y = rng.randint(-2, 3, (3, 60)), rng.rand(3, 60) < [[0.3], [0.6], [0]]
    scores[2] = -1
    assert metrics.area_under_roc(scores[0], y[0]) == pytest.approx(
        sk.roc_auc_score(y[0], scores[0])
    )
    precisions = list(map(metrics.average_precision, scores, y))
    assert precisions == pytest.approx(sk.average_precision_score(y.T, scores.T, average=None))
    expected = sk.f1_score(y.T, scores.T > 0, average="macro", zero_division=0)
    assert metrics.f1_macro_of_labels(scores > 0, y) == pytest.approx(expected)
    predicted, classes = np.array([0, 5, 2, 2]), np.array([0, 0, 2, 3])
    expected = sk.f1_score(classes, predicted, average="macro")
    assert metrics.f1_macro_of_classes(predicted, classes) == pytest.approx(expected)
    targets, guesses = np.array([[1.0, 1, 0], [1, 1, 2]]), np.array([[1.0, 2, 1], [1, 1, 2]])
    found = metrics.r_squared(np.square(targets - guesses).mean(0), targets)
    assert found == pytest.approx(sk.r2_score(targets, guesses))


@pytest.mark.parametrize("engine", ["sequential", "stacked"])
@pytest.mark.parametrize("task", NEW)
def test_a_round_equals_a_plain_loop(fed, task, engine):
    data, first = fed(task), nn.Linear(6, 2)
    stored = torch.tensor(data.data.parts["train"].labels).double()
    loader, average = data.train_loader(16), torch.zeros(14)
    for client in range(4):
        local = deepcopy(first)
        optimizer = torch.optim.SGD(local.parameters(), 0.05)
        loader.set_clients([client], round=1)
        for x, y in loader:
            if task == "regression":
                standard = (y - stored.mean(0)) / stored.std(0, correction=0)
                loss = mse_loss(local(x), standard.float())
            else:
                loss = binary_cross_entropy_with_logits(local(x), y, reduction="sum") / len(y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        share = len(data.client(client)) / len(data.train)
        average += share * nn.utils.parameters_to_vector(local.parameters()).detach()
    trained = train(data, model=first, rounds=1, engine=engine).model
    torch.testing.assert_close(nn.utils.parameters_to_vector(trained.parameters()), average)


class Anchored(Algorithm):
    """Uses `step.mean` on values for each output, and on values for each row."""

    def on_loss(self, step, losses):
        assert step.mask.shape == step.target.shape[:2]
        return losses + step.mean(step.scores * step.target) + step.mean(step.scores[..., 0] ** 2)


@pytest.mark.parametrize("task", NEW)
def test_every_other_method_trains_alike_on_both_engines(fed, task):
    names = [name for name in ALGORITHMS if name not in (*NEED_CLASSES, "fedbn", "fedex_lora")]
    for algorithm in [*names, Anchored]:
        one, other = (
            train(fed(task), algorithm=algorithm, engine=engine, batch_size=32, rounds=1, **SMALL)
            for engine in ("sequential", "stacked")
        )
        assert_same_model(one.model, other.model, 1e-4)
        expected = pytest.approx(other.metrics[0] | {"seconds": 0}, rel=1e-3)
        assert one.metrics[0] | {"seconds": 0} == expected, algorithm


@pytest.mark.parametrize(
    ("loss", "engine"),
    [
        (nn.MSELoss(), "stacked"),
        (nn.MSELoss(reduction="none"), "stacked"),
        (lambda scores, y: mse_loss(scores, y).sqrt(), "sequential"),
    ],
)
def test_a_users_loss_is_stacked_only_if_its_rows_are_independent(fed, tmp_path, loss, engine):
    data = fed("regression")
    result = train(data, tmp_path, model="linear", loss=loss)
    assert read_record(tmp_path)["engine"]["name"] == engine
    plain = train(
        data, model="linear", loss="mse" if engine == "stacked" else loss, engine="sequential"
    )
    assert_same_model(result.model, plain.model)
    assert result.metrics[-1]["test_loss"] == pytest.approx(plain.metrics[-1]["test_loss"], 1e-4)


@pytest.mark.parametrize(
    ("task", "kind", "flags"),
    [
        ("regression", "images", {"model": "lenet"}),
        ("multilabel", "images", {"model": "resnet20", "algorithm": "fedbn"}),
        ("multilabel", "ids", {"model": "bow"}),
        ("regression", "ids", {"model": "bilstm", "model_args": {"hidden": 4}}),
    ],
)
def test_models_of_images_and_texts(fed, task, kind, flags):
    result = train(fed(task, kind), rounds=1, local_steps=1, **flags)
    expected = sklearn_scores(fed(task, kind), result.model, "test")
    assert {key: result.metrics[0][f"test_{key}"] for key in expected} == pytest.approx(
        expected, 1e-4
    )


@pytest.mark.parametrize(
    ("task", "metric", "worst"), [(NEW[0], "rmse", max), (NEW[1], "f1_micro", min)]
)
def test_clients_are_scored_by_the_tasks_metric(fed, task, metric, worst):
    data = fed(task)
    result = train(data, personal="head", rounds=4, lr=0.2, **SMALL)
    own = [sklearn_scores(data, result.personal_model(c), "test", c)[metric] for c in range(4)]
    servers = [sklearn_scores(data, result.model, "test", c)[metric] for c in range(4)]
    assert [row[f"personal_{metric}"] for row in result.clients] == pytest.approx(own, 1e-5)
    assert [row[f"test_{metric}"] for row in result.clients] == pytest.approx(servers, 1e-5)
    assert result.metrics[-1][f"personal_{metric}_worst_tenth"] == pytest.approx(worst(own), 1e-5)
    shared = train(data, **SMALL).metrics[-1]
    assert shared[f"personal_{metric}"] == pytest.approx(shared[f"test_{metric}"])


def test_a_saved_model_predicts_in_the_targets_units(fed, tmp_path):
    data = fed("regression", outputs=1)
    train(data, tmp_path, model="linear", rounds=8)
    model = build_model(data.spec, "linear")
    model.load_state_dict(torch.load(tmp_path / "model.pt", weights_only=True))
    # The target is 50,000 + 2,000 times the first feature, and some noise.
    predicted = data.spec.in_target_units(model(torch.eye(6)[:2]))
    assert predicted[:, 0].tolist() == pytest.approx([52_000, 50_000], abs=300)
    assert read_record(tmp_path)["target_scale"]["std"] == data.spec.target_scale.std


class Counting(Algorithm):
    def on_start(self, round, stack):
        stack.given["counts"] = stack.label_counts


@pytest.mark.parametrize("task", NEW)
def test_what_does_not_fit_the_task_is_refused_by_name(fed, task):
    other = "bce" if task == "regression" else "mse"
    refused = {name: {"algorithm": name} for name in NEED_CLASSES}
    refused |= {name: {"loss": name} for name in ("hinge", "cross_entropy", other)}
    refused["label_flip"] = {"attack": "label_flip", "attackers": 1}
    refused["label_counts"] = {"algorithm": Counting}
    for name, flags in refused.items():
        with pytest.raises(FedpipeError, match=f"{name}.* task (is )?{task}"):
            train(fed(task), **flags)
    with pytest.raises(FedpipeError, match=r"shaped \(2, 2\), not \(2, 3\)"):
        train(fed(task), model=nn.Linear(6, 3))
    with pytest.raises(FedpipeError, match="mse does not fit the task classification"):
        train(fed("classification"), loss="mse")


def test_a_config_without_a_loss_keeps_its_folder_and_params():
    runs = read_experiment(
        {"dataset": "x", "clients": 2, "train": {"loss": [None, "cross_entropy"]}}
    ).runs
    left_out, named = ((name_of(run), params_of(run)) for run in runs)
    assert left_out == named and (named[0], named[1]["loss"]) == ("fedavg", "cross_entropy")


def test_a_regression_that_diverges_says_so(fed):
    with pytest.raises(FedpipeError, match="diverged"):
        train(fed("regression"), model="linear", lr=1e4, rounds=9)


@pytest.mark.slow
def test_ranks_and_interruptions_change_no_bit(fed, tmp_path):
    turned = task_split(tmp_path, "multilabel", "images", rotation=50, feature_noise=0.1)
    usual = {"batch_size": 8, "local_steps": 2, "rounds": 3, **SMALL}
    cases = [
        (fed("regression").split.path, {"algorithm": "ditto", **usual}),
        (turned, {"model": "mlp", "finetune_epochs": 1, **usual}),
    ]
    assert check_all(cases) == [None, None]
