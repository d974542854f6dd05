"""`train_client`: a client's update as an ordinary PyTorch loop."""

import copy
import os
import signal
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from fedpipe.errors import FedpipeError, Stopped
from fedpipe.training import Algorithm, LocalOptimizer, Part, load_personal_model
from tests.training.methods.plain import Net, assert_close, batches, step_with
from tests.training.methods.published import KeptAdam, Loop, Prototypes
from tests.training.support import assert_same_run, batch_norm_model, read_record, train


class Heavy(LocalOptimizer):
    num_vectors = 1

    def velocity(self, d, vectors, t):
        return vectors[0].mul_(0.5).add_(d / d.norm(dim=1, keepdim=True)) / t


def assert_same_lines(one, other, tolerance):
    for ours, theirs in zip(one.metrics, other.metrics, strict=True):
        assert ours | {"seconds": 0} == pytest.approx(theirs | {"seconds": 0}, rel=tolerance)


@pytest.mark.parametrize(
    "flags",
    [
        {},
        {"momentum": 0.5, "weight_decay": 0.1, "clip": 0.01, "lr_schedule": "cosine"},
        {"local_opt": "adam", "weight_decay": 0.1, "local_steps": 3},
        {"local_opt": "adamw", "weight_decay": 0.1, "clip": 0.0005},
        {"local_opt": Heavy, "weight_decay": 0.1},
        {"personal": "head", "finetune_epochs": 1, "clients_per_round": 3},
        {"attack": "label_flip", "attackers": 5},
        {"attack": "ipm", "attackers": 2, "aggregator": "median", "compress": "topk"},
        {"buffer": 9, "speed_sigma": 1},
        {"batch_size": 2, "local_steps": 1},
        {"model": Net(nn.BatchNorm1d), "batch_size": 8, "freeze": "hidden.bias"},
    ],
    ids=lambda flags: " ".join(flags),
)
@pytest.mark.parametrize("model", [Net(), "mlp"], ids=["client by client", "in stacks"])
def test_the_plain_loop_is_fedavg(fed, model, flags):
    flags = {"model": model, **flags}
    ours, fedavg = (train(fed, algorithm=one, **flags) for one in (Loop, "fedavg"))
    assert_close(ours.model, fedavg.model, 1e-4 if model == "mlp" else 1e-9)
    assert_same_lines(ours, fedavg, 1e-3 if model == "mlp" else 1e-6)


@pytest.mark.parametrize(
    "kind, flags",
    [
        ("color", {"model": batch_norm_model, "lr": 0.01}),
        ("pairs", {"model": "birnn", "model_args": {"hidden": 4}}),
        ("features", {"precision": "bf16", "engine": "sequential"}),
    ],
)
def test_it_gets_the_same_augmentation_dropout_texts_and_precision(tiny, tmp_path, kind, flags):
    ours, fedavg = train(tiny(kind), tmp_path, algorithm=Loop, **flags), train(tiny(kind), **flags)
    assert_close(ours.model, fedavg.model, 2e-3 if "precision" in flags else 1e-5)
    assert read_record(tmp_path)["engine"]["why"].startswith("the algorithm has a loop of its own")


def test_a_clients_dict_lasts_as_in_a_plain_loop(fed):
    server, kept = Net(), {}
    cohorts = [[0, 1], [1, 3], [0, 1]]
    for number, cohort in enumerate(cohorts, 1):
        total, mean = sum(len(fed.client(c)) for c in cohort), dict.fromkeys(server.state_dict(), 0)
        for client in cohort:
            model = copy.deepcopy(server)
            optimizer = torch.optim.Adam(model.parameters(), 0.05)
            if client in kept:
                optimizer.load_state_dict(kept[client])
            for x, y in batches(fed, client, number):
                step_with(optimizer, F.cross_entropy(model(x), y))
            kept[client] = optimizer.state_dict()
            for name, tensor in model.state_dict().items():
                mean[name] = mean[name] + tensor * len(fed.client(client)) / total
        server.load_state_dict(mean)
    result = train(fed, model=Net(), algorithm=KeptAdam, cohorts=cohorts, rounds=3)
    assert_close(result.model, server)
    assert [line["adam_steps"] for line in result.metrics] == [2.5, 3, 6]


def test_what_one_loop_does_to_the_module_does_not_reach_the_next(fed):
    class Careless(Loop):
        def train_client(self, round, client):
            assert client.model.training and client.model.norm.training
            assert all(p.requires_grad and p.grad is None for p in client.model.parameters())
            super().train_client(round, client)
            client.model = copy.deepcopy(client.model.eval().requires_grad_(False))

    model = Net(nn.BatchNorm1d)
    assert_close(train(fed, model=model, algorithm=Careless).model, train(fed, model=model).model)


def test_a_loop_can_hold_running_statistics_still(fed):
    class Still(Loop):
        def train_client(self, round, client):
            client.model.norm.eval()
            super().train_client(round, client)

    assert not train(fed, model=Net(nn.BatchNorm1d), algorithm=Still).model.norm.running_mean.any()


def test_each_call_of_batches_draws_anew_and_train_loss_counts_a_batch_once(fed):
    class Twice(Algorithm):
        def train_client(self, round, client):
            passes = [torch.cat([x for x, _ in client.batches(epochs=1)]) for _ in range(2)]
            assert torch.equal(*(x.sort(0).values for x in passes))
            assert client.num_rows == len(passes[0])
            round.log(same_order=client.num_rows > 2 and torch.equal(*passes))
            for x, y in client.batches():
                loss = client.loss(client.model(x), y)
                loss += 100
                client.loss(-client.model(x), y)

    [line] = train(fed, model=Net(), algorithm=Twice, rounds=1).metrics
    x, y = fed.gatherer("train")(fed.split.train.values)
    assert line["train_loss"] == pytest.approx(F.cross_entropy(Net()(x), y).item())
    assert line["same_order"] == 0


def test_further_tensors_are_summed_by_name_and_counted(fed):
    class Sending(Loop):
        def train_client(self, round, client):
            super().train_client(round, client)
            return {"counts": client.label_counts, f"group {client.id % 2}": torch.ones(2)}

        def aggregate(self, round, sums):
            labels = fed.data.parts["train"].labels[fed.split.train.values]
            assert sums["counts"].tolist() == torch.tensor(labels).bincount().tolist()
            assert (sums["group 0"].tolist(), sums["group 1"].tolist()) == ([4, 4], [3, 3])
            return sums["move"]

    line = train(fed, model=Net(), algorithm=Sending).metrics[-1]
    assert (line["bytes_up"], line["bytes_down"]) == (7 * 4 * (63 + 3 + 2), 7 * 4 * 63)


def test_clients_of_two_architectures_predict_by_prototypes(fed):
    line = train(fed, model="linear", algorithm=Prototypes, rounds=8, lr=0.3).metrics[-1]
    assert line["personal_accuracy"] > 0.65
    assert (line["bytes_up"], line["bytes_down"]) == (7 * 4 * (9 + 3), 0)
    with pytest.raises(FedpipeError, match="another kind of module"):
        train(fed, model="linear", algorithm=Prototypes).personal_model(0)


def test_a_personal_model_is_scored_and_saved(fed):
    class Adapting(Algorithm):
        def personal_model(self, round, client):
            Loop.train_client(self, round, client)

    ours = train(fed, model=Net(), algorithm=Adapting)
    tuned = train(fed, model=Net(), finetune_epochs=1)
    assert ours.clients == tuned.clients
    [(x, y)] = fed.eval_loader("test", client=0)
    right = (ours.personal_model(0)(x).argmax(1) == y).double().mean().item()
    assert right == ours.clients[0]["personal_accuracy"]
    assert not torch.equal(ours.personal_model(0).out.bias, ours.model.out.bias)


class Stoppable(KeptAdam):
    def train_client(self, round, client):
        if (str(round.number), client.id) == (os.environ.get("STOP_IN_ROUND"), 4):
            os.kill(os.getpid(), signal.SIGTERM)
            next(client.batches())
        if (str(round.number), client.id) == (os.environ.get("FAIL_IN_ROUND"), 4):
            client.state["optimizer"] = client.modle
        super().train_client(round, client)


@pytest.mark.parametrize("fault, error", [("STOP", Stopped), ("FAIL", AttributeError)])
def test_a_stop_or_a_mistake_leaves_the_rounds_before_it(fed, tmp_path, monkeypatch, fault, error):
    run = partial(train, fed, model=Net(), algorithm=Stoppable, rounds=4)
    run(tmp_path / "whole")
    with monkeypatch.context() as patched, pytest.raises(error):
        patched.setenv(f"{fault}_IN_ROUND", "3")
        run(tmp_path / "cut")
    monkeypatch.setenv("FAIL_IN_ROUND", "2")  # which the run must not come to again
    run(tmp_path / "cut")
    assert_same_run(tmp_path / "cut", tmp_path / "whole")


def looping(function, **members):
    return type("Own", (Algorithm,), {"train_client": function, **members})


def without_optimizer(self, round, client):
    list(client.batches())


def thawing(self, round, client):
    client.model.requires_grad_(True)
    Loop.train_client(self, round, client)


def on_all_rows(self, round, client):
    optimizer = torch.optim.SGD(client.model.parameters(), round.lr)
    for x, y in client.rows():
        step_with(optimizer, client.loss(client.model(x), y))


def shrinking(self, round, client):
    for parameter in client.model.parameters():
        parameter.data.mul_(0.9)


class Penalty(Part):
    def on_loss(self, step, losses):
        return losses


@pytest.mark.parametrize(
    "flags, words",
    [
        ({"algorithm": looping(without_optimizer), "momentum": 0.9}, "`momentum` has no effect"),
        ({"algorithm": looping(without_optimizer), "clip": 1}, "`clip` has no effect"),
        ({"algorithm": looping(on_all_rows), "weight_decay": 1}, "`weight_decay` has no effect"),
        ({"algorithm": looping(shrinking), "freeze": "out"}, "frozen parameter 'out.weight'"),
        ({"algorithm": looping(thawing, personal_params=["head"])}, "`personal_parameters`"),
        ({"algorithm": looping(thawing), "freeze": "out"}, "trained 'out.weight'"),
        ({"algorithm": looping(lambda s, r, c: c.model)}, "must return a dict of tensors, not Net"),
        ({"algorithm": looping(lambda s, r, c: {"n": 3})}, "not int under 'n'"),
        ({"algorithm": looping(lambda s, r, c: c.state.update(m=c.model))}, "`client.state`"),
        ({"algorithm": looping(lambda s, r, c: s.state.update(n=[c.id]))}, "changed `state`"),
        ({"algorithm": looping(lambda s, r, c: r.train([0]))}, "belongs in `run_round`"),
        ({"algorithm": looping(lambda s, r, c: setattr(c, "model", nn.Linear(6, 3)))}, "lacks"),
        ({"algorithm": looping(thawing, direction=lambda *_: 0)}, "`direction` of Own would"),
        ({"algorithm": Loop, "parts": [Penalty]}, "`on_loss` of Penalty would have no effect"),
        ({"algorithm": type("Own", (Algorithm,), {"train_clients": thawing})}, "`train_client`"),
    ],
)
def test_a_mistake_is_named_with_its_line(fed, flags, words):
    with pytest.raises(FedpipeError, match=words) as caught:
        train(fed, model=Net(), **flags)
    assert caught.match(r"^at .*test_own_loop\.py:\d+: ")


def with_a_closure(self, round, client):
    optimizer = client.optimizer()
    for x, y in client.batches():

        def closure(x=x, y=y):
            optimizer.zero_grad()
            (loss := client.loss(client.model(x), y)).backward()
            return loss

        assert optimizer.step(closure) > 0 if client.id % 2 else optimizer.step(closure=closure)


def listed_and_reloaded(self, round, client):
    client.model.load_state_dict(round.module().state_dict())
    optimizer = client.optimizer()
    for x, y in list(client.batches()):
        step_with(optimizer, client.loss(client.model(x), y))


@pytest.mark.parametrize(
    "loop, flags",
    [
        (with_a_closure, {"clip": 0.001, "weight_decay": 0.1}),
        (with_a_closure, {"clip": 0.001, "local_opt": "adam"}),
        (with_a_closure, {"local_opt": Heavy}),
        (listed_and_reloaded, {"freeze": "out"}),
        (on_all_rows, {"batch_size": "full"}),
    ],
)
def test_other_ways_to_write_the_loop_are_fedavg(fed, loop, flags):
    ours, fedavg = (train(fed, model=Net(), algorithm=a, **flags) for a in (looping(loop), None))
    assert_close(ours.model, fedavg.model, 1e-9)
    assert_same_lines(ours, fedavg, 1e-6)


def test_a_personal_function_is_scored_without_dropout_and_cannot_be_loaded(fed, tmp_path):
    class Wrapping(Algorithm):
        def personal_model(self, round, client):
            copied = round.module().train()
            return lambda x: client.model(x) + copied(x)

    model = nn.Sequential(nn.Linear(6, 3), nn.Dropout(0.9))
    result = train(fed, tmp_path, model=model, algorithm=Wrapping)
    assert all(row["personal_accuracy"] == row["test_accuracy"] for row in result.clients)
    for load in (result.personal_model, partial(load_personal_model, tmp_path, model)):
        with pytest.raises(FedpipeError, match="client 3's model is not saved"):
            load(3)
