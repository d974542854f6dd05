"""What `client.optimizer()` returns where that is not one of torch's own optimizers."""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from fedpipe.training.api.algorithm import Move


class PlainSgd(torch.optim.Optimizer):
    """SGD without momentum. torch's spends a sixth of a small model's step on its options."""

    def __init__(self, parameters: Iterable[Any], lr: float, decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": decay})

    def zero_grad(self, set_to_none: bool = True) -> None:
        if not set_to_none:
            return super().zero_grad(False)
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.grad = None

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure and closure()
        with torch.no_grad():
            for group in self.param_groups:
                if trained := [p for p in group["params"] if p.grad is not None]:
                    if decay := group["weight_decay"]:
                        torch._foreach_mul_(trained, 1 - group["lr"] * decay)
                    torch._foreach_add_(trained, [p.grad for p in trained], alpha=-group["lr"])
        return loss


class FlatOptimizer(torch.optim.Optimizer):
    """A user's `local_opt`. Those of a group's parameters that have a gradient are one vector."""

    def __init__(self, rule: Any, parameters: Iterable[Any], lr: float, decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": decay})
        self._rule = rule

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure and closure()
        self._update()
        return loss

    @torch.no_grad()
    def _update(self) -> None:
        for group in self.param_groups:
            if not (trained := [p for p in group["params"] if p.grad is not None]):
                continue
            y = torch.cat([p.flatten() for p in trained])[None]
            d = torch.cat([p.grad.flatten() for p in trained])[None]
            if not self._rule.decays_weights:
                d.add_(y, alpha=group["weight_decay"])
            if not (state := self.state[trained[0]]):
                state["vectors"] = [torch.zeros_like(y) for _ in range(self._rule.num_vectors)]
                state["step"] = y.new_zeros((), dtype=torch.float64)
            move = Move(d, None, d, None, y.new_tensor(group["lr"]))
            self._rule.update(y, move, state["vectors"], state["step"])
            for p, values in zip(trained, y[0].split([p.numel() for p in trained]), strict=True):
                p.copy_(values.view_as(p))
