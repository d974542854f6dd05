"""Minibatch SGD: clients only take gradients at x, and the server takes one step along them."""

from torch import Tensor

from fedpipe.training.algorithms.base import Algorithm, Local, Round, Tensors
from fedpipe.training.algorithms.clipping import clip_factor


class Minibatch(Algorithm):
    moves = False
    needs_gradient = True

    def report(self, round: Round, local: Local) -> Tensors:
        return {"g": local.p @ local.gradient}

    def aggregate(self, round: Round, sums: Tensors) -> Tensor:
        d = sums["g"] + self.settings.weight_decay * round.x
        return round.lr * d * (clip_factor(self.settings, d) if self.settings.clip else 1)
