"""Models and algorithms that provoke what a check looks for."""

import os
import signal

import torch
from torch import Tensor, nn

from fedpipe import DataSpec
from fedpipe.training.algorithms.base import Algorithm
from fedpipe.training.algorithms.scaffold import Scaffold
from fedpipe.training.client.stack import Stack
from fedpipe.training.client.step import Step
from fedpipe.training.parts.context import Round

KILL_IN_ROUND = "FEDPIPE_CHECK_KILL_IN_ROUND"


def normed(spec: DataSpec) -> nn.Module:
    """Return a model whose batch norm rules out stacking, so clients are captured one at a time."""
    first = nn.Linear(spec.shape[0], 32)
    return nn.Sequential(first, nn.BatchNorm1d(32), nn.Tanh(), nn.Linear(32, spec.num_classes))


def layer_normed(spec: DataSpec) -> nn.Module:
    """Return a model that stacks, and has a norm layer for FedBN."""
    first = nn.Linear(spec.shape[0], 32)
    return nn.Sequential(first, nn.LayerNorm(32), nn.Tanh(), nn.Linear(32, spec.num_classes))


class EveryStepHook(Algorithm):
    """Uses each step hook, and a value that differs by client and round."""

    feature_layers = ("head",)

    def on_start(self, round: Round, stack: Stack) -> None:
        stack.given |= {"x": round.x, "scale": 1 + round.uniform("scale", 1, stack.clients)}

    def on_batch(self, step: Step) -> None:
        step.data = step.data * step.given["scale"][:, None]

    def on_scores(self, step: Step, scores: Tensor) -> Tensor:
        return scores - step.outputs(step.given["x"]).scores / 2

    def on_loss(self, step: Step, losses: Tensor) -> Tensor:
        distance = (step.y - step.given["x"]).square().sum(1)
        return losses + distance + step.mean(step.features["head"].square().mean(2))

    def on_gradient(self, step: Step, g: Tensor) -> Tensor:
        return (g + step.gradient_at(step.y - g / 10)) / 2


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
