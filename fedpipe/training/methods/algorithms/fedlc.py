"""FedLC (Zhang et al., arXiv:2209.00189): train on the scores s_c − τ·n_c^(−1/4).

n_c is the client's own count of label c.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from fedpipe.options import NonNegative
from fedpipe.training.api.algorithm import Algorithm
from fedpipe.training.api.part import argument
from fedpipe.training.api.round import Round

if TYPE_CHECKING:
    from torch import Tensor

    from fedpipe.training.api.clients import Stack, Step

_ABSENT = 1e-8  # the count of a label that the client lacks


@dataclass(eq=False)
class FedLc(Algorithm):
    tau: NonNegative = argument("The strength τ of the calibration.", 1.0)

    def on_setup(self, round: Round) -> None:
        round.population.require_classes("`algorithm` fedlc")

    def on_train(self, round: Round, stack: Stack) -> None:
        stack.given["margins"] = self.tau * stack.label_counts.clamp(min=_ABSENT) ** -0.25
        stack.train()

    def on_scores(self, step: Step, scores: Tensor) -> Tensor:
        margins = step.given["margins"]
        if spare := scores.shape[-1] - margins.shape[-1]:  # scores of labels that no row has
            from torch.nn.functional import pad

            margins = pad(margins, (0, spare), value=self.tau * _ABSENT**-0.25)
        return scores - margins[:, None]
