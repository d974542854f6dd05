"""FedProto (Tan et al., arXiv:2105.00243): clients share each class's mean z, and no weights.

z is the head's input. The prototype P_c is the plain mean over the cohort's clients that have class
c, and stays if none has. If the `client_models` differ in the width of z, each z is average-pooled
to the narrowest.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.options import NonNegative
from fedpipe.training.api.algorithm import SERVER_OPTIMIZER, Algorithm, Tensors, because
from fedpipe.training.api.part import argument
from fedpipe.training.api.round import BYTES_PER_NUMBER, Round

if TYPE_CHECKING:
    from torch import Tensor

    from fedpipe.training.api.clients import Stack, Step

_FAR = 1e9  # the squared distance to a class without a prototype


@dataclass(eq=False)
class FedProto(Algorithm):
    lam: NonNegative = argument("The weight λ of the distance to the prototypes.", 1.0)

    personal_parameters = ("all",)
    feature_layers = ("head",)
    sends_more = rereads_rows = True
    fixed_settings: ClassVar[Mapping[str, Any]] = {"weighting": "uniform"}
    refuses = because("its clients send no weights", "attack", "compress", *SERVER_OPTIMIZER)

    def on_setup(self, round: Round) -> None:
        import torch

        round.population.require_classes("`algorithm` fedproto")
        heads = {
            n: t for n, t in round.layout.by_name(round.layout.mask("head")).items() if t.all()
        }
        self._heads = [name.removesuffix("weight") for name in heads if name.endswith("weight")]
        if not self._heads or any(f"{head}bias" not in heads for head in self._heads):
            raise FedpipeError("`algorithm` fedproto needs a head whose weights and bias train.")
        classes, widths = zip(*(heads[f"{head}weight"].shape for head in self._heads), strict=True)
        self._pools = {
            width: torch.adaptive_avg_pool1d(torch.eye(width), [min(widths)]).to(round.x)
            for width in set(widths) - {min(widths)}
        }
        prototypes = round.x.new_zeros(max(2, classes[0]), min(widths))
        self.state |= {"prototypes": prototypes, "known": round.x.new_zeros(len(prototypes))}

    def inputs(self, round: Round, clients: np.ndarray) -> Tensors:
        return {"prototypes": self.state["prototypes"][None], "known": self.state["known"]}

    def on_loss(self, step: Step, losses: Tensor) -> Tensor:
        z, prototypes = self._pooled(step.features["head"]), step.given["prototypes"][0]
        distances = (z - prototypes[step.target]).square().mean(-1)
        return losses + self.lam * step.mean(distances * step.given["known"][step.target])

    def on_train(self, round: Round, stack: Stack) -> Tensors:
        from torch.nn.functional import one_hot

        stack.train()
        means, holders = (self.state[key] * 0 for key in ("prototypes", "known"))
        for index in range(len(stack.clients)):
            sums, counts = means * 0, holders * 0
            for (_, features), target in stack.outputs(index):
                labels = one_hot(target, len(counts)).to(sums)
                sums.addmm_(labels.T, self._pooled(features["head"]))
                counts += labels.sum(0)
            means, holders = means + sums / counts.clamp(min=1)[:, None], holders + (counts > 0)
        return {"means": means, "holders": holders}

    def run_round(self, round: Round) -> None:
        sums, old, known = round.train(round.cohort), self.state["prototypes"], self.state["known"]
        holders, size = sums["holders"], BYTES_PER_NUMBER * (old.shape[1] + 1)
        # The sums count as if each client had sent every class.
        absent = len(round.cohort) * len(holders) - int(holders.sum())
        round.count_bytes(up=-size, clients=absent)
        round.count_bytes(down=size * int(known.sum()))
        self.state["prototypes"] = (sums["means"] / holders[:, None]).where(
            holders[:, None] > 0, old
        )
        self.state["known"] = (known + holders).clamp(max=1)

    def on_evaluate(self, round: Round, stack: Stack) -> None:
        """The nearest prototype has the largest 2z·P − ‖P‖², so it fits into the saved head."""
        prototypes, parameters = self.state["prototypes"], stack.parameters
        offsets = -prototypes.square().sum(1).where(self.state["known"] > 0, _FAR)
        for head in self._heads:
            weight, bias = parameters[f"{head}weight"], parameters[f"{head}bias"]
            pool = self._pools.get(weight.shape[-1])
            slopes = 2 * (prototypes if pool is None else prototypes @ pool.T)
            is_lone = bias.shape[-1] == 1  # a logit for the second of two classes
            weight[:], bias[:] = (t.diff(dim=0) if is_lone else t for t in (slopes, offsets))

    def _pooled(self, z: Tensor) -> Tensor:
        return z @ self._pools[z.shape[-1]] if z.shape[-1] in self._pools else z
