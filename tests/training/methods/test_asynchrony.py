"""FedBuff and the simulated clock, against a simulation that trains each client as it starts."""

import itertools
from collections import Counter

import numpy as np
import pytest

from fedpipe.randomness import seeded_rng
from fedpipe.training import Part
from fedpipe.training.executor.schedule import BufferedSchedule
from tests.training.methods.plain import BATCH, Net, Plain, assert_close, batches
from tests.training.support import train


def durations(fed, sigma):
    factors = np.exp(sigma * seeded_rng(0, "speeds").normal(size=fed.num_clients))
    return -(-fed.split.train.sizes // BATCH) * factors


def simulate(fed, plain, draws, at_once, buffer, sigma, rounds):
    """Yield each round's clock and mean staleness. `draws` has the clients of each start."""
    clock, version, working, arrived, starts = 0, 0, {}, [], Counter()
    while True:
        starting = next(draws)
        assert len(set(starting) | working.keys()) == len(starting) + len(working) == at_once
        for client in starting:
            model, repeat = plain.local_model(client), starts[client, version]
            purpose = f"batches, repeat {repeat}" if repeat else "batches"
            plain.descend(model, model.parameters(), batches(fed, client, version + 1, purpose))
            delta = plain.vector(model) - plain.vector(plain.model)
            head = {n: t for n, t in model.state_dict().items() if n.startswith(plain.kept)}
            working[client] = clock + durations(fed, sigma)[client], version, delta, head
            starts[client, version] += 1
        clock = min(end for end, *_ in working.values())
        for client in sorted(c for c in working if working[c][0] == clock):
            _, since, delta, plain.own[client] = working.pop(client)
            arrived.append((version - since, delta))
            if len(arrived) == buffer:
                step = sum(delta / (1 + late) ** 0.5 for late, delta in arrived) / buffer
                plain.move_to(plain.vector(plain.model) + step)
                yield clock, np.mean([late for late, _ in arrived])
                version, arrived = version + 1, []
                if version == rounds:
                    return


@pytest.mark.parametrize("personal", [None, "head"])
@pytest.mark.parametrize(
    "at_once, buffer, sigma", [(3, 2, 1), (7, 3, 0), (5, 1, 0), (2, 5, 0.5), (7, 7, 1.5)]
)
def test_fedbuff(fed, monkeypatch, engine, at_once, buffer, sigma, personal):
    draws, draw = [], BufferedSchedule._draw_idle

    def recording(self, is_first):
        draws.append(draw(self, is_first).tolist())
        return np.array(draws[-1])

    monkeypatch.setattr(BufferedSchedule, "_draw_idle", recording)
    flags = {"clients_per_round": at_once, "buffer": buffer, "speed_sigma": sigma}
    result = train(fed, model=Net(), lr=0.1, rounds=8, engine=engine, personal=personal, **flags)
    plain = Plain(fed, Net(), kept=("out",) if personal else ())
    expected = list(simulate(fed, plain, iter(draws), at_once, buffer, sigma, 8))
    assert [(line["clock"], line["staleness"]) for line in result.metrics] == expected
    assert any(staleness for _, staleness in expected)
    for client in range(fed.num_clients):
        assert_close(result.personal_model(client), plain.local_model(client))


@pytest.mark.parametrize("cohort", [3, 7])
def test_with_equal_speeds_and_a_full_buffer_it_is_fedavg(fed, engine, cohort):
    flags = {"model": Net(), "local_steps": 2, "clients_per_round": cohort, "engine": engine}
    buffered = train(fed, buffer=cohort, rounds=4, **flags)
    synchronous = train(fed, weighting="uniform", rounds=4, **flags)
    assert_close(buffered.model, synchronous.model, 0)
    assert [line["clock"] for line in buffered.metrics] == [2, 4, 6, 8]


@pytest.mark.parametrize("at_once", [2, 5])
def test_every_idle_client_is_as_likely_to_start(fed, at_once):
    counts = Counter()

    class Arrivals(Part):
        def prepare(self, round):
            counts.update(round.cohort.tolist())

    flags = {"clients_per_round": at_once, "buffer": 40, "local_steps": 1, "eval_every": 99}
    train(fed, model="linear", parts=[Arrivals()], rounds=35, **flags)
    assert len(counts) == 7 and all(160 < count < 240 for count in counts.values())


def test_a_synchronous_round_waits_for_its_slowest_client(fed):
    cohorts = [[0, 2], [2, 5], [1, 3, 4]]
    lines = train(fed, cohorts=cohorts, rounds=3, speed_sigma=1).metrics
    slowest = (durations(fed, 1)[cohort].max() for cohort in cohorts)
    assert [line["clock"] for line in lines] == list(itertools.accumulate(slowest))
