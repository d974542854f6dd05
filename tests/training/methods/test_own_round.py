"""`run_round` and its calls, against plain loops."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import fedpipe
from fedpipe.errors import FedpipeError
from fedpipe.training import Algorithm
from fedpipe.training.methods.algorithms import ALGORITHMS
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
from tests.training.support import train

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
    ],
)
def test_a_mistake_is_named_with_its_line(fed, function, words):
    with pytest.raises(FedpipeError, match=words) as caught:
        train(fed, model=Net(), algorithm=own(function), unseen_clients=0.15, seed=1)
    assert caught.match(rf"^at .*test_own_round\.py:{function.__code__.co_firstlineno}: ")
