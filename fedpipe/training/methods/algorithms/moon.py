"""MOON (Li, He and Song, arXiv:2103.16257): a contrastive loss on the head's input z.

It draws z towards the z of the model that the client received, and away from that of the client's
last model, which `memory` holds. Those two models run in evaluation mode.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from fedpipe.options import NonNegative, Positive
from fedpipe.training.api.algorithm import Algorithm
from fedpipe.training.api.part import argument
from fedpipe.training.api.round import Round

if TYPE_CHECKING:
    from torch import Tensor

    from fedpipe.training.api.clients import Stack, Step


@dataclass(eq=False)
class Moon(Algorithm):
    mu: NonNegative = argument("The weight μ of the contrastive loss.", 1.0)
    tau: Positive = argument("Its temperature τ.", 0.5)

    feature_layers = ("head",)

    def on_start(self, round: Round, stack: Stack) -> None:
        received, last = stack.fork(), stack.fork().recall(self.memory)
        stack.given |= {"x": received.y, "x buffers": received.buffers}
        stack.given |= {"last": last.y, "last buffers": last.buffers}

    def on_loss(self, step: Step, losses: Tensor) -> Tensor:
        from torch.nn.functional import cosine_similarity, softplus

        z, given = step.features["head"], step.given
        others = (step.outputs(given[key], given[f"{key} buffers"]) for key in ("x", "last"))
        near, far = (cosine_similarity(z, other.features["head"], dim=-1) for other in others)
        # The cross-entropy of two scores against the first is the softplus of their difference.
        return losses + self.mu * step.mean(softplus((far - near) / self.tau))

    def on_finish(self, round: Round, stack: Stack) -> None:
        stack.keep(self.memory)
