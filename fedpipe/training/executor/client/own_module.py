"""The module that one thread's clients train in turn, in a user's own loop."""

from functools import partial
from operator import is_

import torch
from torch import Tensor, nn

from fedpipe.errors import FedpipeError
from fedpipe.training.api.round import Model
from fedpipe.training.executor.engines.base import in_bf16
from fedpipe.training.executor.engines.sequential import SequentialEngine
from fedpipe.training.executor.layout import ModelLayout
from fedpipe.training.executor.objective import Objective
from fedpipe.training.models.parameters import OwnMemory, load_vector, split_like


class OwnModule:
    """It keeps torch's usual memory layout, and computes in the run's precision when called."""

    def __init__(
        self, model: nn.Module, objective: Objective, precision: str, layout: ModelLayout
    ) -> None:
        self._engine_of, self._layout = (
            partial(SequentialEngine, model, objective, precision),
            layout,
        )
        self._is_bf16 = precision == "bf16"
        self._build()

    def _build(self) -> None:
        self._engine = self._engine_of()
        self.module = module = self._engine.model
        if self._is_bf16:
            vars(module)["forward"] = partial(in_bf16, self._engine.device.type, module.forward)
        self._trained: list[Tensor] = [self._engine.parameters[name] for name in self._layout.names]
        self._frozen = {name: p for name, p in module.named_parameters() if not p.requires_grad}
        self._layers, self._buffers = list(module.modules()), list(module.buffers())
        self._members, self._modes = self._find_members(), self._find_modes()
        self._memory = OwnMemory(module)
        self._held: tuple[Tensor | None, int] = None, 0  # the buffers' source, and their version

    def load(self, model: Model, shared_buffers: Tensor | None) -> nn.Module:
        """Return the module with these weights, whatever the last client's loop has done to it.

        `shared_buffers` is the source of the model's buffers, if other clients have the same.
        """
        if not self._is_intact():
            self._build()
        self._memory.restore()
        if self._find_modes() != self._modes:
            self._engine.train()
        for parameter in self._trained:
            parameter.requires_grad, parameter.grad = True, None
        with torch.no_grad():
            torch._foreach_copy_(self._trained, split_like(model.parameters, self._trained))
        if shared_buffers is None or not self._still_holds(shared_buffers):
            load_vector(self._buffers, model.buffers)
            self._held = shared_buffers, self._buffers_version()
        return self.module

    def store(self, module: nn.Module, parameters: Tensor) -> bool:
        """Copy the weights of `module` to `parameters`. Return whether its buffers may be new."""
        if module is not self.module or not self._is_intact():
            parameters.copy_(self._layout.read(module).parameters)
            return True
        with torch.no_grad():
            torch.cat([parameter.reshape(-1) for parameter in self._trained], out=parameters)
        return self._held[0] is None or not self._still_holds(self._held[0])

    def refuse_thawed(self) -> None:
        for name, parameter in self._frozen.items():
            if parameter.grad is not None:
                raise FedpipeError(
                    f"the loop trained {name!r}, which the run's model does not train, and no "
                    "client sends. Unfreeze only what the loop froze."
                )

    def _still_holds(self, buffers: Tensor) -> bool:
        return self._held[0] is buffers and self._held[1] == self._buffers_version()

    def _buffers_version(self) -> int:
        return sum(buffer._version for buffer in self._buffers)

    def _is_intact(self) -> bool:
        """Return whether no layer or tensor has been replaced by another."""
        members = self._find_members()
        return len(members) == len(self._members) and all(map(is_, members, self._members))

    def _find_members(self) -> list[object]:
        # Not `parameters()` and its like, which would take as long as a small model's step.
        tables = (t for m in self._layers for t in (m._modules, m._parameters, m._buffers))
        return [member for table in tables for member in table.values()]

    def _find_modes(self) -> list[bool]:
        return [layer.training for layer in self._layers]
