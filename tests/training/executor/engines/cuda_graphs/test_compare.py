"""Checking a new graph's result against the eager step's."""

import pytest
import torch
from torch import nn

from fedpipe.training.executor.engines.cuda_graphs.compare import StepState, record_and_compare


@pytest.mark.parametrize(
    "tolerance, error, accepted",
    [(1e-3, 1e-4, True), (1e-3, 1e-2, False), (0, 0, True), (0, 1e-4, False)],
)
def test_a_replay_is_judged_by_what_the_step_changed(tolerance, error, accepted):
    y = torch.tensor([1e3, -torch.inf, torch.nan], dtype=torch.float64)
    state = StepState([y], nn.Identity(), tolerance)
    outcome = record_and_compare(lambda: y.add_(1), lambda: lambda: y.add_(1 + error), state)
    assert callable(outcome) == accepted and y[0] == 1001


def test_a_replay_that_gives_nan_is_refused():
    y = torch.ones(3)
    state = StepState([y], nn.Identity(), 1e-3)
    assert "another result" in record_and_compare(
        y.zero_, lambda: lambda: y.fill_(torch.nan), state
    )
