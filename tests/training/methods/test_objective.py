"""Every algorithm optimises what `weighting` names, with defaults that suit it."""

import numpy as np
import pytest
import torch
from torch import nn

import fedpipe
from fedpipe.training import Part
from fedpipe.training.methods.algorithms import ALGORITHMS
from tests.training.methods.plain import Net, assert_close
from tests.training.support import Quadratic, feature_split, read_record, train

SIZES, A, B = np.array([16, 1, 2, 1]), np.array([1, 2, 0.5, 1.5]), np.array([0, 10, -4, 6])
BY_ROWS, BY_CLIENTS = (SIZES * A) @ B / (SIZES @ A), A @ B / A.sum()
# These need classes, or keep all of this model's one parameter on the clients.
NOT_FOR_A_QUADRATIC = "fedlc", "moon", "fed3r", "fedncm", "fedper", "fedbn", "fedrep", "local"
NOT_FOR_A_QUADRATIC += ("central",)  # and this has no clients to weight
NOT_FOR_A_QUADRATIC += "heterofl", "fedproto", "feddf", "ifca", "fedex_lora"
NOT_FOR_A_QUADRATIC += "dsgd", "gradient_tracking"  # they count all clients equally
# With several local steps, only these have no bias towards their clients' own optima.
CORRECTING = "scaffold", "episode", "episodepp", "feddyn"
ARGS = {"feddyn": {"alpha": 1}, "fedsam": {"rho": 1e-6}, "dshb": {"beta": 0.3}}
ARGS |= {"hierfavg": {"edge_rounds": 1}, "fedexp": {"eps": 100}, "qffl": {"q": 0}}


@pytest.fixture(scope="module")
def unequal(tmp_path_factory):
    rows = np.stack([A, B], 1).repeat(SIZES, 0)
    folder = tmp_path_factory.mktemp("unequal")
    return fedpipe.load(feature_split(folder, rows, np.zeros(len(rows), int), SIZES))


def optimum(fed, **flags):
    quadratic = {"model": Quadratic([0.0]), "loss": lambda scores, y: scores[:, 0]}
    return train(fed, **{"rounds": 50, "lr": 0.3, "eval_every": 999, **quadratic, **flags}).model.x


@pytest.mark.parametrize("weighting, expected", [(None, BY_ROWS), ("uniform", BY_CLIENTS)])
@pytest.mark.parametrize("name", [name for name in ALGORITHMS if name not in NOT_FOR_A_QUADRATIC])
def test_unequal_quadratics(unequal, name, weighting, expected):
    flags = {"algorithm": name, "algorithm_args": ARGS.get(name), "weighting": weighting}
    found = optimum(unequal, local_steps=3 if name in CORRECTING else 1, **flags)
    assert found.item() == pytest.approx(expected, abs=1e-3)


def test_tracking_removes_the_bias_of_a_ring(unequal):
    plain, tracked = (
        optimum(unequal, algorithm=n, rounds=99) for n in ("dsgd", "gradient_tracking")
    )
    assert abs(tracked.item() - BY_CLIENTS) < 1e-3 < 0.1 < abs(plain.item() - BY_CLIENTS)


@pytest.mark.parametrize("sampling", ["uniform", "size"])
@pytest.mark.parametrize("name", ["scaffold", "feddyn"])
def test_the_objective_stays_when_clients_are_sampled(unequal, name, sampling):
    flags = {"algorithm": name, "algorithm_args": ARGS.get(name), "sampling": sampling}
    found = optimum(unequal, local_steps=3, clients_per_round=3, rounds=250, **flags)
    assert found.item() == pytest.approx(BY_ROWS, abs=1e-2)


@pytest.mark.parametrize("name", ["scaffold", "episode", "episodepp"])
def test_plain_corrections_are_the_papers(unequal, name):
    flags = {"algorithm": name, "algorithm_args": {"corrections": "plain"}, "local_steps": 3}
    assert optimum(unequal, **flags).item() == pytest.approx(BY_CLIENTS, abs=1e-3)


@pytest.mark.parametrize("weighting", [None, "uniform"])
def test_sampling_by_size_weights_each_client_by_its_rows_on_average(unequal, weighting):
    class Weights(Part):
        total = np.zeros(4)

        def prepare(self, round):
            p = round.weights(round.cohort)
            assert p.sum() == pytest.approx(1) and np.allclose(3 * p, np.round(3 * p))
            self.total[round.cohort] += p

    flags = {"sampling": "size", "clients_per_round": 3, "weighting": weighting}
    optimum(unequal, rounds=400, parts=[Weights()], **flags)
    np.testing.assert_allclose(Weights.total / 400, SIZES / SIZES.sum(), atol=0.025)


@pytest.mark.parametrize("name, rate", [("sgd", 0.05), ("adam", 0.001), ("adamw", 0.001)])
def test_each_optimizer_has_a_rate_of_its_own(fed, tmp_path, name, rate):
    unset = train(fed, tmp_path, model=Net(), local_opt=name)
    assert read_record(tmp_path)["settings"]["lr"] == rate
    assert_close(unset.model, train(fed, model=Net(), local_opt=name, lr=rate).model, 0)


@pytest.mark.parametrize("fault", [1e6, float("nan")])
@pytest.mark.parametrize("rule", ["median", "krum"])
def test_one_faulty_client_cannot_set_the_running_statistics(fed, rule, fault):
    class Faulty(Part):
        def on_finish(self, round, stack):
            stack.buffers[stack.clients == 0] = fault
            seen.append(round.layout.buffers_by_name(stack.buffers)["norm.running_mean"].clone())

    seen = []
    flags = {"aggregator": rule, "aggregator_args": {"f": 1}, "rounds": 1}
    model = train(fed, model=Net(nn.BatchNorm1d), parts=[Faulty()], **flags).model
    middle = torch.cat(seen).nan_to_num(torch.inf).sort(0).values[3]
    torch.testing.assert_close(model.norm.running_mean, middle)
    assert middle.abs().max() < 1


@pytest.mark.parametrize("size", ["full", 1e9, 1e30])
def test_a_batch_of_any_size_holds_a_clients_rows(fed, engine, size):
    found = train(fed, model=Net(), batch_size=size, engine=engine)
    assert_close(found.model, train(fed, model=Net(), batch_size=40).model)


@pytest.mark.parametrize(
    "flags, exploded",
    [
        ({"lr": 0.3}, False),
        ({"lr": 3}, True),
        ({"lr": 3, "personal": "all"}, True),
        ({"lr": 3, "attack": "sign_flip", "attackers": 1}, False),
        ({"lr": 0.3, "dp_clip": 1, "dp_noise": 1e4}, False),
    ],
    ids=str,
)
def test_a_run_that_explodes_ends_and_is_marked(unequal, tmp_path, flags, exploded):
    optimum(unequal, out=tmp_path, rounds=8, **flags)
    record = read_record(tmp_path)
    assert (record["status"], record["exploded"]) == ("complete", exploded)
