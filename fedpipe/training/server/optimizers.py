"""The server's optimizers. Adam and Yogi are those of Reddi et al., arXiv:2003.00295."""

import torch
from torch import Tensor

from fedpipe.training.settings import Settings

_BETA_1, _BETA_2, _TAU = 0.9, 0.99, 1e-3


def server_step(
    settings: Settings, state: dict[str, Tensor], x: Tensor, gradient: Tensor
) -> Tensor:
    """Return the next global model, and update the optimizer's `state` in place.

    `gradient` is the pseudo-gradient from `Algorithm.aggregate`. All tensors are `(parameters,)`.
    """
    if settings.server_opt == "sgd":
        if settings.server_momentum:
            gradient = state["m"] = settings.server_momentum * state.get("m", 0) + gradient
        return x - settings.server_lr * gradient
    m = state["m"] = _BETA_1 * state.get("m", 0) + (1 - _BETA_1) * gradient
    v, square = state.get("v", _TAU**2), gradient**2
    excess = v - square if settings.server_opt == "adam" else square * torch.sign(v - square)
    state["v"] = v - (1 - _BETA_2) * excess
    return x - settings.server_lr * m / (state["v"].sqrt() + _TAU)
