"""Power of choice and client dropout, which take clients out of a round's cohort."""

import numpy as np
import pytest
import scipy.stats
from torch.nn.functional import cross_entropy

from fedpipe.errors import FedpipeError
from fedpipe.store.ragged import Ragged
from fedpipe.training import Algorithm
from fedpipe.training.methods.sampling import PowerOfChoice
from fedpipe.training.settings.flags import Settings
from tests.training.methods.plain import Net, Plain, assert_close
from tests.training.methods.test_against_plain_loops import Cohorts
from tests.training.support import train

MODEL_BYTES = 4 * 63
CHOICE = {"sampling": "power_of_choice", "clients_per_round": 2}


def sampler(candidates):
    found = PowerOfChoice(candidates=candidates)
    found.settings = Settings(clients_per_round=2)
    return found


@pytest.mark.parametrize("personal", [None, "head"])
def test_power_of_choice(fed, engine, personal):
    result = train(fed, model=Net(), lr=0.1, rounds=4, engine=engine, personal=personal, **CHOICE)
    plain = Plain(fed, Net(), weighting="uniform", kept=("out",) if personal else ())

    def loss(client):
        x, y = fed.gatherer("train")(np.array(fed.split.train[client]))
        return cross_entropy(plain.local_model(client)(x), y).item()

    for line in result.metrics:
        cohort = sorted(sampler(4).sample(line["round"], fed.split.train), key=loss)[2:]
        plain.round(line["round"], cohort)
        size = 4 * len(plain.vector(plain.model))
        assert (line["bytes_down"], line["bytes_up"]) == (4 * size, 2 * size + 4 * 4)
    assert_close(result.model, plain.model)


# With the second sizes, most draws are repeats of one client.
@pytest.mark.parametrize("sizes", [[1, 3, 0, 6], [1, 3, 0, 500]])
def test_candidates_are_drawn_by_size_without_replacement(sizes):
    rows, p = Ragged.from_sizes(np.arange(sum(sizes)), sizes), np.divide(sizes, sum(sizes))
    drawn = [tuple(sampler(2).sample(number, rows)) for number in range(1500)]
    pairs = (0, 3), (1, 3), (0, 1)
    chances = np.array([p[i] * p[j] * (1 / (1 - p[i]) + 1 / (1 - p[j])) for i, j in pairs])
    assert scipy.stats.chisquare(list(map(drawn.count, pairs)), 1500 * chances).pvalue > 0.001


def test_client_dropout(fed, engine):
    watcher, flags = Cohorts(), {"model": Net(), "lr": 0.1, "engine": engine}
    result = train(fed, rounds=4, client_dropout=0.4, parts=[watcher], **flags)
    assert_close(result.model, Plain(fed, Net()).run(watcher.seen).model)
    assert len(set(map(tuple, watcher.seen))) == 4
    clock = 0
    for line, cohort in zip(result.metrics, watcher.seen, strict=True):
        clock += -(-fed.split.train.sizes[cohort].max() // 16)
        sent = line["bytes_down"], line["bytes_up"], line["clock"]
        assert sent == (7 * MODEL_BYTES, len(cohort) * MODEL_BYTES, clock)


def test_clients_fail_as_often_as_asked_and_may_leave_a_round_empty(fed):
    flags = {"model": Net(), "algorithm": "scaffold", "local_steps": 1, "eval_every": 99}
    lines = train(fed, rounds=60, client_dropout=0.8, **flags).metrics
    answers = [line["bytes_up"] // (2 * MODEL_BYTES) for line in lines]
    assert scipy.stats.binomtest(sum(answers), 7 * 60, 0.2).pvalue > 0.001
    assert 0 in answers and [not n for n in answers] == [not line["train_loss"] for line in lines]


@pytest.mark.parametrize("algorithm", ["scaffold", "ifca"])
def test_a_client_that_fails_has_downloaded_the_second_vector_too(fed, algorithm):
    flags = {"model": "mlp", "algorithm": algorithm, "rounds": 3, "local_steps": 1}
    result = train(fed, client_dropout=0.4, **flags)
    size = 4 * sum(p.numel() for p in result.model.parameters())
    assert {line["bytes_down"] for line in result.metrics} == {7 * 2 * size}
    assert len({line["bytes_up"] for line in result.metrics}) > 1


def test_a_candidate_that_fails_has_downloaded_once(fed):
    lines = train(fed, model=Net(), rounds=4, client_dropout=0.5, **CHOICE).metrics
    assert {line["bytes_down"] for line in lines} == {4 * MODEL_BYTES}
    assert min(line["bytes_up"] for line in lines) < 2 * MODEL_BYTES


class TrainsEveryone(Algorithm):
    def run_round(self, round):
        round.step(round.train(round.population.ids)["move"])


class Drops(Algorithm):
    def aggregate(self, round, sums):
        round.drop(round.cohort)


@pytest.mark.parametrize(
    "flags, message",
    [
        ({"sampling": "power_of_choice"}, "needs `clients_per_round`"),
        (CHOICE | {"sampling_args": {"candidates": 1}}, "at least as many `candidates`"),
        (CHOICE | {"sampling_args": {"candidates": 8}}, "`candidates` asks for 8"),
        (CHOICE | {"weighting": "samples"}, "`weighting` must be uniform"),
        (CHOICE | {"algorithm": "central"}, "a federated algorithm"),
        ({"client_dropout": 0.5, "buffer": 2}, "client_dropout.*buffer"),
        ({"client_dropout": 0.5, "dp_clip": 1, "dp_noise": 1}, "dp_clip.*client_dropout"),
        ({"client_dropout": 0.5, "algorithm": TrainsEveryone}, "out of this round"),
        ({"algorithm": Drops}, "before the round's first `train`"),
        ({"algorithm": Drops, "buffer": 2}, "`round.drop` does not combine with `buffer"),
    ],
)
def test_refused(fed, flags, message):
    with pytest.raises(FedpipeError, match=message):
        train(fed, model=Net(), **flags)
