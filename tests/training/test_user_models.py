"""What users' models and losses do that the built-in ones do not."""

import random

import numpy as np
import pytest
import torch
from torch import nn

from fedpipe.store.data import Framing
from tests.tiny import tiny_split
from tests.training.support import Scaled, assert_same_model, feature_split, read_record, train


@pytest.mark.parametrize("library", [random, np.random], ids=["python", "numpy"])
def test_other_generators_follow_the_seed_and_are_left_as_they_were(tiny, library):
    def trained(seed, before):
        library.seed(before)
        wanted = library.random()
        library.seed(before)
        # One batch holds all of a client's rows, so only the model's draws can tell seeds apart.
        result = train(tiny("features"), model=model, batch_size=64, seed=seed)
        assert library.random() == wanted
        return result.model.weight

    model = Scaled(library.random)
    assert torch.equal(trained(0, before=1), trained(0, before=2))
    assert not torch.allclose(trained(0, before=1), trained(1, before=1), atol=1e-4)


@pytest.mark.parametrize("weights, stacks", [([1.0, 1.0, 9.0], False), (None, True)])
def test_class_weights_count_though_the_first_rows_share_a_label(tmp_path, weights, stacks):
    rows, labels = np.random.RandomState(0).normal(size=(12, 6)), np.arange(12) // 4
    split, model = feature_split(tmp_path, rows, labels, [12]), nn.Linear(6, 3)
    loss = nn.CrossEntropyLoss(weights and torch.tensor(weights))
    result = train(split, tmp_path / "run", model=model, loss=loss, rounds=1, engine="stacked")
    assert read_record(tmp_path / "run")["engine"]["stacked"] == stacks

    loss(model(torch.tensor(rows).float()), torch.tensor(labels)).backward()
    torch.optim.SGD(model.parameters(), 0.05).step()
    assert_same_model(result.model, model)


class Shared(nn.Module):
    """A layer under two names, and a weight in two layers."""

    def __init__(self):
        super().__init__()
        twice, tied = nn.Linear(6, 6), nn.Linear(6, 6)
        tied.weight = twice.weight
        self.layers = nn.Sequential(twice, nn.Tanh(), twice, tied, nn.Linear(6, 3))

    def forward(self, x):
        return self.layers(x)


def test_shared_layers_and_tied_weights_stack(tiny, tmp_path):
    model = Shared()
    stacked = train(tiny("features"), tmp_path, model=model, engine="stacked")
    assert read_record(tmp_path)["engine"]["stacked"]
    assert_same_model(
        stacked.model, train(tiny("features"), model=model, engine="sequential").model
    )


class Summed(nn.Embedding):
    def forward(self, x):
        return (super().forward(x[0]) * (x[0] > 0)[..., None]).sum(0)


def test_sparse_gradients_train_as_dense_ones(tiny):
    dense, sparse = Summed(31, 3), Summed(31, 3, sparse=True)
    sparse.load_state_dict(dense.state_dict())
    assert_same_model(*(train(tiny("ids"), model=one).model for one in (dense, sparse)))


class Positional(nn.Linear):
    def forward(self, x):
        return super().forward(x[0].transpose(0, 1).flatten(1))


def test_batches_have_the_datasets_fixed_length(tmp_path):
    split, model = (
        tiny_split(tmp_path, "sentence", framing=Framing(fixed_length=11)),
        Positional(88, 3),
    )
    stacked = train(split, tmp_path / "run", model=model, engine="stacked")
    assert read_record(tmp_path / "run")["engine"]["stacked"]
    assert_same_model(stacked.model, train(split, model=model, engine="sequential").model)
