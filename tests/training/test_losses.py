"""The built-in losses."""

import torch

from fedpipe.training.tasks.losses import hinge


def test_hinge_is_crammer_and_singers():
    scores = torch.tensor([[3.0, 1.0, 2.5], [5.0, 1.0, 2.0], [0.0, 2.0, 1.0]])
    assert hinge(scores, torch.tensor([0, 0, 0])).tolist() == [0.5, 0, 3]
