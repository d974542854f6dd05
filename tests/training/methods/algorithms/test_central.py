"""Centralised training against an ordinary loop over all rows."""

import pytest
import torch
from torch.nn import functional as F

import fedpipe
from fedpipe.errors import FedpipeError
from fedpipe.training import run
from fedpipe.training.methods.algorithms import ALGORITHMS
from tests.tiny import tiny_split
from tests.training.support import assert_same_run, batch_norm_model

FLAGS = {"algorithm": "central", "progress": False, "no_normalize": True}


@pytest.fixture
def fed(tmp_path):
    return fedpipe.load(tiny_split(tmp_path, "features"))


def test_it_is_one_optimizer_on_all_rows_across_rounds_and_sends_nothing(fed, tmp_path):
    model, plain = torch.nn.Linear(6, 3), torch.nn.Linear(6, 3).double()
    plain.load_state_dict(model.state_dict())
    flags = {"model": model, "local_opt": "adam", "lr": 0.1, "batch_size": "full", "milestones": 2}
    for rounds in (1, 4):  # so the optimizer also has to outlive a checkpoint
        result = run(fed, tmp_path / "out", rounds=rounds, local_epochs=2, **flags, **FLAGS)

    [(x, y)], optimizer = fed.eval_loader("train"), torch.optim.Adam(plain.parameters())
    for lr in [0.1] * 4 + [0.01] * 4:
        optimizer.param_groups[0]["lr"] = lr
        optimizer.zero_grad()
        F.cross_entropy(plain(x.double()), y).backward()
        optimizer.step()
    torch.testing.assert_close(result.model.weight.double(), plain.weight, atol=1e-5, rtol=0)
    assert {(line["bytes_up"], line["bytes_down"]) for line in result.metrics} == {(0, 0)}


@pytest.mark.parametrize("work", [{"local_steps": 7}, {"local_epochs": 2, "clients_per_round": 2}])
def test_it_sees_as_many_samples_as_the_federation_from_all_clients(fed, work):
    def rows_seen(base):
        seen = {}

        class Counting(base):
            def train_client(self, round, client):
                for x, _ in client.batches() if self.is_federated else client.pooled_batches():
                    seen.setdefault(round.number, []).extend(x[:, 0].tolist())
                return super().train_client(round, client)

        run(fed, rounds=6, batch_size=8, model="linear", **work, **FLAGS | {"algorithm": Counting})
        return seen

    federated, pooled = rows_seen(ALGORITHMS["fedavg"]), rows_seen(ALGORITHMS["central"])
    assert list(map(len, pooled.values())) == list(map(len, federated.values()))
    assert len({row for rows in pooled.values() for row in rows}) == 100


def test_what_only_a_federation_has_is_refused(fed):
    with pytest.raises(FedpipeError, match="`compress` has no effect without a federated algo"):
        run(fed, compress="topk", **FLAGS)


def test_a_model_that_draws_is_resumed_exactly(tmp_path):
    split = tiny_split(tmp_path, "images")
    for folder, rounds in (("whole", 3), ("resumed", 2), ("resumed", 3)):
        run(split, tmp_path / folder, model=batch_norm_model, rounds=rounds, **FLAGS)
    assert_same_run(tmp_path / "resumed", tmp_path / "whole")
