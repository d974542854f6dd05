"""A user's `Task`, and a subclass of a built-in one."""

import copy

import numpy as np
import pytest
import torch
from scipy.stats import somersd
from sklearn import metrics as sk
from torch import nn
from torch.nn import functional as F

import fedpipe
from fedpipe import FedpipeError
from fedpipe.training import Classification, MultiLabel, Regression, Task, build_model
from tests.sources import building
from tests.tasks import task_split
from tests.training.methods.plain import assert_close, batches, step_with
from tests.training.methods.published import Loop
from tests.training.support import read_record, train


class Ranking(Task):
    """Cox's loss without censoring: the first target is a time, and the score a risk."""

    def __init__(self, sign=1):
        self.sign = sign

    def num_outputs(self, spec):
        return 1

    def loss(self, scores, targets):
        risks = self.sign * scores[targets[:, 0].argsort(descending=True), 0]
        return (risks.logcumsumexp(0) - risks).mean()

    def metrics(self, scores, targets):
        earlier = targets[:, None, 0] < targets[None, :, 0]
        riskier = self.sign * (scores - scores.T) > 0
        return {"cindex": (earlier & riskier).sum().item() / earlier.sum().item()}


@pytest.fixture(scope="module")
def fed(tmp_path_factory):
    return fedpipe.load(task_split(tmp_path_factory.mktemp("own"), "regression"))


def cindex(fed, model, part, client=None):
    [(x, y)] = fed.eval_loader(part, client=client)
    return (somersd(y[:, 0].numpy(), -model(x).detach().numpy()[:, 0]).statistic + 1) / 2


@pytest.mark.parametrize("algorithm", ["fedavg", Loop])
def test_a_round_equals_a_plain_loop_on_the_sources_targets(fed, tmp_path, algorithm):
    first = nn.Linear(6, 1)
    result = train(fed, tmp_path, task=Ranking, algorithm=algorithm, model=first, rounds=1)
    mean = dict.fromkeys(first.state_dict(), 0)
    for client in range(fed.num_clients):
        optimizer = torch.optim.SGD((model := copy.deepcopy(first)).parameters(), 0.05)
        for x, y in batches(fed, client, 1):
            assert y[:, 0].min() > 40_000
            step_with(optimizer, Ranking().loss(model(x), y))
        for name, tensor in model.state_dict().items():
            mean[name] = mean[name] + tensor * len(fed.client(client)) / len(fed.split.train.values)
    torch.testing.assert_close(result.model.state_dict(), mean)
    record = read_record(tmp_path)
    assert record["engine"]["name"] == "sequential" and "target_scale" not in record
    assert record["task_metrics"] == {"cindex": "max", "loss": "min"}


def test_its_metrics_are_those_of_each_part_and_each_client(fed, tmp_path):
    flags = {"task": f"{__name__}:Ranking", "model": "linear", "rounds": 5, "personal": "1.bias"}
    result = train(fed, tmp_path, **flags)
    line = result.metrics[-1]
    for part in ("test", "val"):
        assert line[f"{part}_cindex"] == pytest.approx(cindex(fed, result.model, part))
    assert line["test_cindex"] > 0.8 and line["test_samples"] == 90
    own = [cindex(fed, result.personal_model(c), "test", c) for c in range(fed.num_clients)]
    assert [row["personal_cindex"] for row in result.clients] == pytest.approx(own)
    assert line["personal_cindex_worst_tenth"] == pytest.approx(min(own))
    model = build_model(Ranking().model_spec(fed.spec), "linear")
    model.load_state_dict(torch.load(tmp_path / "model.pt"))
    with pytest.raises(FedpipeError, match="--task-args"):
        train(fed, tmp_path, task_args="sign=-1", **flags)


def test_a_client_for_whom_the_metric_is_undefined_has_no_score(tmp_path):
    fed = fedpipe.load(task_split(tmp_path, "regression", clients=60, alpha=100))
    result = train(fed, task=Ranking, model="linear", rounds=1)
    unscored = [row["test_rows"] for row in result.clients if row["test_cindex"] is None]
    assert unscored and max(unscored) == 1 and result.metrics[0]["client_cindex_mean"] > 0


@pytest.mark.parametrize(
    "base, task, name, expected",
    [
        (
            Classification,
            "classification",
            "kappa",
            lambda s, y: sk.cohen_kappa_score(y, s.argmax(1)),
        ),
        (Regression, "regression", "mape", lambda s, y: sk.mean_absolute_percentage_error(y, s)),
        (MultiLabel, "multilabel", "hamming", lambda s, y: sk.hamming_loss(y, s > 0)),
    ],
)
def test_a_subclass_adds_a_metric_and_changes_nothing_else(tmp_path, base, task, name, expected):
    class More(base):
        def metrics(self, scores, targets):
            return super().metrics(scores, targets) | {name: expected(scores, targets)}

    fed = fedpipe.load(task_split(tmp_path, task))
    ours, usual = (train(fed, model="linear", task=one) for one in (More, None))
    assert_close(ours.model, usual.model, 0)
    line, usual_line = ours.metrics[-1] | {"seconds": 0}, usual.metrics[-1] | {"seconds": 0}
    assert {key: line[key] for key in usual_line} == pytest.approx(usual_line, rel=1e-4)
    [(x, y)] = fed.eval_loader("test")
    scores = ours.model(x).detach()
    scores = fed.spec.in_target_units(scores) if base is Regression else scores
    assert line[f"test_{name}"] == pytest.approx(expected(scores, y), rel=1e-5)


def test_a_regressions_own_loss_is_in_the_targets_units(fed):
    class Relative(Regression):
        def loss(self, scores, targets):
            assert scores[:, 0].min() > 30_000 < targets[:, 0].min()
            return super().loss(scores, targets)

    flags = {"model": "linear", "engine": "sequential"}
    assert_close(train(fed, task=Relative, **flags).model, train(fed, **flags).model, 1e-4)


def test_targets_of_any_shape(tmp_path):
    class Masks(Task):
        def loss(self, scores, targets):
            return F.cross_entropy(scores, targets.long())

        def metrics(self, scores, targets):
            return {"pixels": (scores.argmax(1) == targets).double().mean()}

    images = np.random.RandomState(0).randint(256, size=(80, 5, 7)).astype(np.uint8)
    np.savez(tmp_path / "masks.npz", x=images, y=images > 127)
    keys = {"format": "arrays", "source": str(tmp_path / "masks.npz"), "task": "regression"}
    config = building.config(tmp_path, **keys)
    fed = fedpipe.load(fedpipe.build_splits(config)[0])
    [(x, y)] = fed.eval_loader("test")
    assert fed.spec.target_shape == (5, 7) and torch.equal(y > 0, x[:, 0] > x[:, 0][y == 0].max())
    flags = {"task": Masks, "model": nn.Conv2d(1, 2, 1), "lr": 1, "rounds": 10}
    results = [train(fed, engine=engine, **flags) for engine in ("sequential", "stacked")]
    assert_close(*(result.model for result in results), 1e-5)
    right = (results[0].model(x).argmax(1) == y).double().mean().item()
    assert results[0].metrics[-1]["test_pixels"] == right > 0.9
    flat = train(fed, model="linear")
    errors = (fed.spec.in_target_units(flat.model(x)) - y.flatten(1)).detach()
    assert flat.metrics[-1]["test_mae"] == pytest.approx(errors.abs().mean().item(), rel=1e-5)


def faulty(base=Ranking, **members):
    return type("Faulty", (base,), members)


@pytest.mark.parametrize(
    "task, words",
    [
        (faulty(loss=lambda _, scores, targets: 0.5), "mean as a tensor, not float"),
        (faulty(loss=lambda _, scores, targets: scores @ targets), "RuntimeError"),
        (faulty(loss=lambda _, scores, targets: scores - targets[:, 0]), r"not \(batch, batch\)"),
        (faulty(loss=lambda _, scores, targets: scores.detach().mean()), "has no gradient"),
        (faulty(loss=lambda scores, targets: 0), "TypeError"),
        (faulty(metric=lambda *_: {}), "Did you mean `metrics`"),
        (faulty(minimise=["cindex"], loss=Ranking.loss), "Did you mean `minimize`"),
        (faulty(metrics=lambda _, scores, targets: 0.5), "a dict with one number"),
        (faulty(metrics=lambda _, scores, targets: {"c": scores}), "a dict with one number"),
        (faulty(metrics=lambda _, scores, targets: {"c": targets[:, 2]}), "IndexError"),
        (faulty(num_outputs=lambda _, spec: 1.0), "an integer"),
        (faulty(minimize="cindx", metrics=Ranking.metrics), "Did you mean 'cindex'"),
        (faulty(Regression, metric=lambda *_: {}), "Did you mean `metrics`"),
    ],
)
def test_a_mistake_is_named_with_its_line_before_any_round(fed, tmp_path, task, words):
    with pytest.raises(FedpipeError, match=words) as caught:
        train(fed, tmp_path, task=task, model="linear", eval_every=99)
    assert caught.match(r"at .*test_own_task\.py:\d+")
    assert not (tmp_path / "run.json").exists()


@pytest.mark.parametrize(
    "flags, words",
    [
        ({"task": Ranking, "loss": "mse"}, "`loss` has no effect"),
        ({"task": Classification}, "Derive it from fedpipe.training.Regression"),
        ({"task": Task}, "must define `loss"),
        ({"task": Loop}, "subclass of fedpipe.training.Task"),
        ({"task_args": "sign=1"}, "`task_args` has no effect"),
    ],
)
def test_what_does_not_fit_is_refused(fed, flags, words):
    with pytest.raises(FedpipeError, match=words):
        train(fed, **flags)


class RareEvents(Ranking):
    """Only the row with the latest time has an event."""

    def __init__(self, latest, when_none=None):
        self.sign, self.latest, self.when_none = 1, latest, when_none

    def loss(self, scores, targets):
        events = targets[:, 0] >= self.latest
        if self.when_none is not None and not events.any():
            return scores.sum() * self.when_none if self.when_none else torch.tensor(0.0)
        return ((scores.logsumexp(0) - scores[:, 0]) * events).sum() / events.sum().clamp(min=1)


def latest_time(fed):
    return float(fed.data.parts["train"].labels[fed.split.train.values, 0].max())


def test_a_loss_with_rare_events_is_not_taken_row_by_row(fed, tmp_path, monkeypatch):
    class Penalised(RareEvents):
        def loss(self, scores, targets):
            return super().loss(scores, targets) + scores.square().mean()

    monkeypatch.setattr("fedpipe.training.executor.engines.probe._TARGETS", 2)
    for index, task in enumerate([RareEvents(np.inf), Penalised(latest_time(fed))]):
        train(fed, tmp_path / str(index), task=task, model="linear", rounds=1)
        assert "weighs the rows" in read_record(tmp_path / str(index))["engine"]["why"]


@pytest.mark.parametrize("algorithm", ["fedavg", Loop])
def test_a_constant_zero_loss_has_a_zero_gradient(fed, algorithm):
    ours, expected = (
        train(fed, task=RareEvents(latest_time(fed), one), model="linear", algorithm=algorithm)
        for one in (0, None)
    )
    assert_close(ours.model, expected.model, 0)


def test_a_loss_that_is_nan_is_named(fed):
    with pytest.raises(FedpipeError, match=r"the loss of \S+RareEvents is undefined"):
        train(fed, task=RareEvents(np.inf, np.nan), model="linear")
