"""`run_round` and its calls, against plain loops."""

import copy
import os

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import fedpipe
from fedpipe.errors import FedpipeError
from fedpipe.training import Algorithm, load_personal_model
from fedpipe.training.methods.algorithms import ALGORITHMS
from fedpipe.training.runtime.checkpoint import read_checkpoint
from tests.tasks import task_split
from tests.training.methods.plain import Net, assert_close, batches, step_with
from tests.training.methods.published import (
    Clusters,
    Distilled,
    Ring,
    ShiftedBase,
    TwoEdges,
    loss_on_own_rows,
)
from tests.training.support import assert_same_run, read_record, train

FIRST = parameters_to_vector(Net().parameters()).detach()


def module(x):
    vector_to_parameters(x.clone(), (model := Net()).parameters())
    return model


def trained(fed, x, client, number, turn=0):
    optimizer = torch.optim.SGD((model := module(x)).parameters(), 0.05)
    for data, y in batches(fed, client, number, f"batches, repeat {turn}" if turn else "batches"):
        step_with(optimizer, F.cross_entropy(model(data), y))
    return parameters_to_vector(model.parameters()).detach()


def averaged(fed, x, clients, *when):
    sizes = {client: len(fed.client(client)) for client in clients}
    return sum(n * trained(fed, x, c, *when) for c, n in sizes.items()) / sum(sizes.values())


def own(function):
    return type("Own", (Algorithm,), {"run_round": function})


def test_a_hierarchy(fed, engine):
    x = FIRST
    for number in (1, 2):
        edges = range(4), range(4, 7)
        x = sum(averaged(fed, averaged(fed, x, one, number), one, number, 1) for one in edges) / 2
    result = train(fed, model=Net(), algorithm=TwoEdges, engine=engine)
    assert_close(result.model, module(x))
    line = result.metrics[-1]
    assert line["norm"] == pytest.approx(x.norm().item())
    assert (line["bytes_up"], line["bytes_down"]) == (2 * 7 * 4 * 63,) * 2
    assert line["clock"] == 2 * 2 * 3  # rounds, turns, and the steps of the largest client


def test_a_ring(fed, engine):
    y = [FIRST] * 7
    for number in (1, 2):
        y = [trained(fed, y[client], client, number) for client in range(7)]
        y = [(y[client - 1] + y[client] + y[(client + 1) % 7]) / 3 for client in range(7)]
    assert_close(train(fed, model=Net(), algorithm=Ring, engine=engine).model, module(sum(y) / 7))


def test_two_server_models(fed, engine):
    def best(client):
        x, y = fed.gatherer("train")(fed.split.train[client])
        return np.argmin([F.cross_entropy(module(one)(x), y).item() for one in models])

    class Recorded(Clusters):
        def on_setup(self, round):
            super().on_setup(round)
            models.extend(self.state["models"])

    models = []
    result = train(fed, model=Net(), algorithm=Recorded, engine=engine, rounds=1)
    members = [[client for client in range(7) if best(client) == k] for k in (0, 1)]
    assert all(members)
    models[:] = (averaged(fed, models[k], members[k], 1) for k in (0, 1))
    assert_close(result.model, module(models[0]))
    for row in result.clients:
        [(x, y)] = fed.eval_loader("test", client=row["client"])
        right = module(models[best(row["client"])])(x).argmax(1) == y
        assert row["personal_accuracy"] == right.double().mean().item()
        assert_close(result.personal_model(row["client"]), module(models[best(row["client"])]))


def test_answers_come_in_the_order_asked_and_their_bytes_count(fed, engine):
    def run_round(self, round):
        losses = round.ask(lambda client: loss_on_own_rows(client, client.model), [5, 0, 3])
        for client, loss in zip([5, 0, 3], losses, strict=True):
            x, y = fed.gatherer("train")(fed.split.train[client])
            assert loss.item() == pytest.approx(F.cross_entropy(Net()(x), y).item())
        assert round.ask(lambda c: {"n": c.num_rows, "id": [c.id]}, [2]) == [{"n": 2, "id": [2]}]
        round.step(round.train([0, 1])["move"])

    result = train(fed, model=Net(), algorithm=own(run_round), rounds=1, engine=engine)
    assert_close(result.model, module(averaged(fed, FIRST, [0, 1], 1)))
    # Client 0 has the model already when it trains, and client 2 never needs it.
    line = result.metrics[0]
    assert (line["bytes_up"], line["bytes_down"]) == (4 * (3 + 2 + 2 * 63), 4 * 4 * 63)


@pytest.mark.parametrize("algorithm", ["fedprox", "scaffold", "fedper"])
def test_a_cohort_in_two_halves_gives_the_same_round(fed, algorithm):
    class Halves(ALGORITHMS[algorithm]):
        def run_round(self, round):
            halves = round.cohort[::-2], round.cohort[1::2]
            shares, sums = [round.weights(one).sum() for one in halves], map(round.train, halves)
            total = {}
            for share, of_half in zip(shares, sums, strict=True):
                for name, term in of_half.items():
                    total[name] = total.get(name, 0) + term * (share if name == "move" else 1)
            round.step(self.aggregate(round, total))

    flags = {"model": Net(), "rounds": 3, "server_momentum": 0.5}
    ours, usual = (train(fed, algorithm=one, **flags) for one in (Halves, algorithm))
    assert_close(ours.model, usual.model)
    for key in ("train_loss", "bytes_up", "bytes_down", "clock"):
        assert ours.metrics[-1][key] == pytest.approx(usual.metrics[-1][key])


def test_running_statistics_are_averaged_over_a_rounds_trainings(fed):
    def run_round(self, round):
        round.step(sum(round.train([client])["move"] for client in round.cohort) / 7)

    flags = {"model": Net(nn.BatchNorm1d), "weighting": "uniform"}
    assert_close(train(fed, algorithm=own(run_round), **flags).model, train(fed, **flags).model)


def test_the_server_trains_on_rows_that_no_client_has(tmp_path):
    fed = fedpipe.load(task_split(tmp_path, "classification", outputs=3, server_rows=12))
    assert not np.isin(fed.split.server, [*fed.split.train.values, *fed.split.val]).any()
    expected = copy.deepcopy(train(fed, model=Net(), rounds=1).model)
    x, y = fed.collate(list(fed.server))
    step_with(torch.optim.SGD(expected.parameters(), 0.1), F.cross_entropy(expected(x), y))
    assert_close(train(fed, model=Net(), rounds=1, algorithm=Distilled).model, expected)


def test_the_server_can_change_a_frozen_weight(fed, tmp_path, engine):
    model = nn.Sequential(nn.Linear(6, 4), nn.Tanh(), nn.Linear(4, 3)).requires_grad_(False)
    model[2].requires_grad_()
    before = model[0].bias.clone()
    expected = train(fed, model=model, rounds=1, engine=engine).model
    expected[0].bias += 0.125
    flags = {"model": model, "algorithm": ShiftedBase, "engine": engine}
    first = train(fed, tmp_path, rounds=1, **flags)
    assert_close(first.model, expected, 0)
    [(x, y)] = fed.eval_loader("test")
    assert first.metrics[0]["test_loss"] == pytest.approx(F.cross_entropy(expected(x), y).item())
    assert_close(train(fed, tmp_path, **flags).model, train(fed, **flags).model, 0)
    assert torch.equal(model[0].bias, before)


@pytest.mark.parametrize(
    "function, words",
    [
        (lambda _, round: round.step(round.train([0])), r"like x, shaped \(63,\), not dict"),
        (lambda _, round: round.train([0], start=round.x[1:]), r"\(63,\), not \(62,\)"),
        (lambda _, round: round.train([0, 1], start=round.x[None]), r"\(2, 63\)"),
        (lambda _, round: round.train([7]), "no client 7"),
        (lambda _, round: round.train([1, 1]), "comes twice"),
        (lambda _, round: round.train(round.population.unseen), "is unseen"),
        (lambda _, round: round.ask(lambda c: c.model, round.cohort), "holds a Net"),
        (lambda _, round: setattr(round, "x", 0), "`round.step"),
        (lambda _, round: next(round.server_batches()), "`server_rows`"),
        (lambda _, round: round.x, "returned a value"),
        (lambda _, round: round.step(round.x.sub_(1)), "`round.x` in place"),
    ],
)
def test_a_mistake_is_named_with_its_line(fed, function, words):
    with pytest.raises(FedpipeError, match=words) as caught:
        train(fed, model=Net(), algorithm=own(function), unseen_clients=0.15, seed=1)
    assert caught.match(rf"^at .*test_own_round\.py:{function.__code__.co_firstlineno}: ")


def test_a_wrong_move_is_blamed_on_the_hook_that_gave_it(fed):
    stepping = type("Own", (Algorithm,), {"prepare": lambda _, round: round.step(round.x[:1])})
    with pytest.raises(FedpipeError, match=r"round\.py:\d+: `round\.step` takes"):
        train(fed, algorithm=stepping)
    with pytest.raises(FedpipeError, match=r"round\.py:\d+: `aggregate` must return"):
        train(fed, algorithm=type("Own", (Algorithm,), {"aggregate": lambda *_: None}))


def test_arrays_in_answers_are_each_clients_own(fed):
    def mark(client):
        return client.model[-1].bias.detach().fill_(client.id).numpy()

    def run_round(self, round):
        round.log(total=sum(answer[0] for answer in round.ask(mark, round.cohort)))

    assert train(fed, model="linear", algorithm=own(run_round)).metrics[0]["total"] == 21


def test_a_vector_that_is_put_into_a_module_is_not_overwritten(fed, engine):
    class Lending(Algorithm):
        def on_setup(self, round):
            self.state["ones"] = torch.ones_like(round.x)

        def _lend(self, model):
            vector_to_parameters(self.state["ones"], model.parameters())

        def prepare(self, round):
            round.ask(lambda client: self._lend(client.model), round.cohort)
            round.log(kept=(self.state["ones"] == 1).all())

        def predictor(self, round, model):
            self._lend(model)
            return model

    result = train(fed, model=Net(), algorithm=Lending, engine=engine, eval_every=1)
    assert [line["kept"] for line in result.metrics] == [1, 1]
    assert_close(result.model, train(fed, model=Net(), engine=engine).model)


def test_a_clients_module_has_its_personal_parameters_and_is_saved(fed, tmp_path):
    same = type("Own", (Algorithm,), {"personal_model": lambda _, round, c: round.module(round.x)})
    flags = {"model": Net(nn.BatchNorm1d), "personal": "head,norm"}
    ours, fedper = train(fed, tmp_path, algorithm=same, **flags), train(fed, **flags)
    assert ours.clients == fedper.clients
    assert_close(load_personal_model(tmp_path, flags["model"], 3), fedper.personal_model(3), 0)


class Mispredicting(Algorithm):
    def predictor(self, round, model):
        fails = str(round.number) == os.environ.get("FAIL_IN_ROUND")
        return (lambda x: x[:, :1]) if fails else model


def test_a_mistake_in_an_evaluation_leaves_its_round(fed, tmp_path, monkeypatch):
    flags = {"model": Net(), "algorithm": Mispredicting, "rounds": 3, "eval_every": 2}
    train(fed, tmp_path / "whole", **flags)
    with monkeypatch.context() as patched, pytest.raises(FedpipeError, match="`predictor` gave"):
        patched.setenv("FAIL_IN_ROUND", "2")
        train(fed, tmp_path / "cut", **flags)
    assert len(read_checkpoint(tmp_path / "cut")[0].metrics) == 2
    train(fed, tmp_path / "cut", **flags)
    assert_same_run(tmp_path / "cut", tmp_path / "whole")


def only_train(self, round):
    round.train(round.cohort)


@pytest.mark.parametrize(
    "members, is_warned",
    [
        ({}, True),
        ({"personal_parameters": ["head"]}, True),
        ({"personal_parameters": ["all"]}, False),
        ({"personal_model": lambda *_: None}, False),
        ({"on_evaluate": lambda *_: None}, False),
    ],
)
def test_scores_of_a_model_that_never_changed_carry_a_warning(
    fed, tmp_path, caplog, members, is_warned
):
    train(fed, tmp_path, algorithm=type("Own", (own(only_train),), members))
    assert ("never changed" in caplog.text) == is_warned
    assert read_record(tmp_path).get("warnings", []) == caplog.messages
