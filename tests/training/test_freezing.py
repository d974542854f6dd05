"""The key `freeze`, and frozen weights that the engines share."""

import torch
from torch import nn

from tests.training.support import assert_same_model, read_record, train

PLACES = set()


def normed(spec):
    return nn.Sequential(nn.Linear(6, 5), nn.BatchNorm1d(5), nn.Linear(5, 3))


class Drifting(nn.Linear):
    """It keeps a running mean in a frozen parameter."""

    def __init__(self, spec):
        super().__init__(6, 3)
        self.mean = nn.Parameter(torch.zeros(6), requires_grad=False)

    def forward(self, x):
        if self.training:
            self.mean.data.lerp_(x.mean(0), 0.1)
        return super().forward(x - self.mean)


class Wide(nn.Linear):
    def __init__(self, spec):
        super().__init__(6, 3)
        self.base = nn.Parameter(torch.ones(200_000), requires_grad=False)

    def forward(self, x):
        PLACES.add(self.base.data_ptr())
        return super().forward(x * self.base[:6])


def test_freeze_is_the_same_as_freezing_by_hand(tiny):
    def by_hand(spec):
        module = normed(spec)
        module[:2].requires_grad_(False)[1].eval()
        return module

    frozen = train(tiny("features"), model=normed, freeze="0,1.*").model
    assert_same_model(frozen, train(tiny("features"), model=by_hand).model, 0)
    assert not frozen[1].running_mean.any()


def test_frozen_weights_exist_once_and_count_for_the_engine(tiny, tmp_path):
    PLACES.clear()
    train(tiny("features"), tmp_path / "run", model=Wide)
    assert len(PLACES) == 1
    assert read_record(tmp_path / "run")["engine"]["name"] == "sequential"


def test_frozen_weights_that_a_model_writes_to_are_not_shared(tiny):
    assert not train(tiny("features"), model=Drifting, engine="sequential").model.mean.any()
