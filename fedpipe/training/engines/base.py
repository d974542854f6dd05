"""The interface of an engine, and the mixed precision that both engines share."""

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
    """Computes the gradients of a stack of clients, on its own copy of the model."""

    stacked: bool  # whether its batches have a leading client axis

    def __init__(self, model: nn.Module, objective: Objective, precision: str) -> None:
        self.model = clone(model).train()
        self.objective = objective
        self.parameters = trainable(self.model)
        self.device = next(iter(self.parameters.values())).device
        self._bf16 = precision == "bf16"
        if self._bf16 and self.device.type == "cuda":
            for layer in self.model.modules():
                if isinstance(layer, nn.RNNBase):
                    vars(layer)["forward"] = partial(_outside_autocast, layer, layer.forward)

    @abstractmethod
    def gradient(
        self, y: Tensor, data: Any, target: Tensor, mask: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return the gradients `(clients, parameters)` and mean losses `(clients,)` of one step.

        - `y`: the clients' models, `(clients, parameters)`
        - `data`: `(clients, batch, *features)`, or text with words `(clients, time, batch, ...)`
        - `target`: `(clients, batch)`, or `(clients, time, batch)` for a language model
        - `mask`: `(clients, batch)`, False on padding rows

        The sequential engine's batch has no client axis and no padding rows, so it ignores `mask`.
        """

    def scores(self, forward: Any, *arguments: Any) -> Tensor:
        """Return `forward(*arguments)`, computed in the run's precision."""
        if not self._bf16:
            return forward(*arguments)
        # A cached cast would outlive the weights it was made from when a graph is replayed.
        with torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False):
            return forward(*arguments).float()


def _outside_autocast(
    rnn: nn.RNNBase, forward: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    """Run `rnn` in the dtype of its weights.

    Whatever dtype autocast is set to, it runs cuDNN's RNNs in float16 (torch's AutocastRNN.cpp),
    where small gradients become zero unless the loss is scaled.
    """
    weight = next(rnn.parameters())
    args, kwargs = tree_map_only(
        Tensor, lambda t: t.to(weight.dtype) if t.is_floating_point() else t, (args, kwargs)
    )
    with torch.autocast(weight.device.type, enabled=False):
        return forward(*args, **kwargs)
