"""Models and algorithms that provoke what a check looks for."""

import os
import signal

import torch
from torch import Tensor, nn

from fedpipe import DataSpec
from fedpipe.training.algorithms.base import Round
from fedpipe.training.algorithms.scaffold import Scaffold

KILL_IN_ROUND = "FEDPIPE_CHECK_KILL_IN_ROUND"


def normed(spec: DataSpec) -> nn.Module:
    """Return a model whose batch norm rules out stacking, so clients are captured one at a time."""
    first = nn.Linear(spec.shape[0], 32)
    return nn.Sequential(first, nn.BatchNorm1d(32), nn.Tanh(), nn.Linear(32, spec.num_classes))


class _Stateful(nn.Module):
    """A model that counts its steps in Python. Its dropout shows whether the generator works."""

    def __init__(self, spec: DataSpec) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Dropout(0.3), nn.Linear(spec.shape[0], spec.num_classes))
        self.steps = 0

    def forward(self, x: Tensor) -> Tensor:
        self.steps += self.training
        return self.layers(x)


class Unrecordable(_Stateful):
    """A model that reads a result during capture, which CUDA forbids and no trial step shows."""

    def forward(self, x: Tensor) -> Tensor:
        scores = super().forward(x)
        # A tape records the third step.
        if torch.cuda.is_current_stream_capturing() if x.is_cuda else self.steps == 3:
            scores.sum().item()
        return scores


class Counting(_Stateful):
    """A model whose scores depend on its step count, which a replay would not advance."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) / (1 + self.steps)


class KilledInRound(Scaffold):
    """Kills its process in the round that the environment names."""

    def prepare(self, round: Round) -> None:
        if os.environ.get(KILL_IN_ROUND) == str(round.number):
            os.kill(os.getpid(), signal.SIGKILL)
        super().prepare(round)
