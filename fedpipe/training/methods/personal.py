"""What a client has of its own: personal parameters, which are never sent, or an architecture."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from fedpipe.training.api.part import Part

if TYPE_CHECKING:
    from torch import nn

    from fedpipe.training.api.clients import Stack
    from fedpipe.training.api.round import Round


class Personal(Part):
    """The server's copy of them never changes, so a new client starts from the first model's."""

    evaluates_from_memory = True

    def on_start(self, round: Round, stack: Stack) -> None:
        shared, columns = len(round.x), round.layout.personal_buffers
        stack.y[:, shared:] = self.memory.read(stack.clients, round.model.parameters[shared:])
        if len(columns):
            first = round.model.buffers[columns]
            stack.buffers[:, columns] = self.memory["buffers"].read(stack.clients, first)

    def on_finish(self, round: Round, stack: Stack) -> None:
        self.memory.write(stack.clients, stack.y[:, len(round.x) :])
        if len(columns := round.layout.personal_buffers):
            self.memory["buffers"].write(stack.clients, stack.buffers[:, columns])
            stack.buffers[:, columns] = round.model.buffers[columns]

    def on_evaluate(self, round: Round, stack: Stack) -> None:
        self.on_start(round, stack)


class OwnArchitecture(Part):
    """Under `client_models`, the run's model is the list of them."""

    def submodels(self, model: nn.Module, data: Any) -> list[nn.Module]:
        return list(model.children())

    def on_evaluate(self, round: Round, stack: Stack) -> None:
        """Defined so that each client is scored by itself, with the model that it holds."""
