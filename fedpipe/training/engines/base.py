"""What the two engines share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from fedpipe.training.objective import Objective
from fedpipe.training.parameters import clone, trainable


class Engine(ABC):
    """Gradients of a stack of clients. It works on its own copy of the model."""

    stacks: bool  # whether its batches have a leading client axis

    def __init__(self, model: nn.Module, objective: Objective, precision: str) -> None:
        self.model = clone(model).train()
        self.objective = objective
        self.parameters = trainable(self.model)
        self.device = next(iter(self.parameters.values())).device
        self._bf16 = precision == "bf16"
        if self._bf16 and self.device.type == "cuda":
            for part in self.model.modules():
                if isinstance(part, nn.RNNBase):
                    vars(part)["forward"] = partial(_outside_autocast, part, part.forward)

    @abstractmethod
    def gradient(
        self, y: Tensor, x: Any, target: Tensor, mask: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The gradients (C×P) and losses (C) of the models `y` on their batches.

        `mask` marks the real rows of a stack. A lone client has no others, and needs none.
        """

    def scores(self, forward: Any, *arguments: Any) -> Tensor:
        """`forward(*arguments)` in the run's precision."""
        if not self._bf16:
            return forward(*arguments)
        # A cached cast would outlive the weights it was made from when a graph is replayed.
        with torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False):
            return forward(*arguments).float()


def _outside_autocast(
    rnn: nn.RNNBase, forward: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    """Runs `rnn` in the type of its weights.

    Whatever type autocast is given, it runs cuDNN's RNNs in float16 (torch's AutocastRNN.cpp),
    where small gradients become zero unless the loss is scaled.
    """
    weight = next(rnn.parameters())
    args, kwargs = tree_map_only(
        Tensor, lambda t: t.to(weight.dtype) if t.is_floating_point() else t, (args, kwargs)
    )
    with torch.autocast(weight.device.type, enabled=False):
        return forward(*args, **kwargs)
