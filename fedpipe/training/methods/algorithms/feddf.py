"""FedDF (Lin et al., arXiv:2006.07242): after averaging, the server distils the clients' models.

Each architecture starts from the mean of its clients' models. Its steps cycle through one shuffled
pass over the server's rows, so the clients' mean logits are computed once for each row.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle, islice
from typing import TYPE_CHECKING, Any

import numpy as np

from fedpipe.errors import error_context
from fedpipe.options import Count, Positive
from fedpipe.training.api.algorithm import Algorithm, because
from fedpipe.training.api.part import argument
from fedpipe.training.api.round import Round
from fedpipe.training.api.task import by_class

if TYPE_CHECKING:
    from torch import Tensor, nn


@dataclass(eq=False)
class FedDf(Algorithm):
    steps: Count = argument("Steps of Adam on the server's rows in a round.", 100)
    rate: Positive = argument("Their learning rate.", 0.001)

    sends_more = True  # not in bytes, but the server needs each client's model
    refuses = because("the server needs the clients' whole models", "personal")

    def on_setup(self, round: Round) -> None:
        name = "`algorithm` feddf"
        round.population.require_classes(name)
        round.layout.refuse_running_statistics(name, "each teacher needs its own")
        with error_context(name):
            self._module = _for_distilling(round, next(round.server_batches())[0])

    def run_round(self, round: Round) -> None:
        moves = round.train(round.cohort, each=True)["move"]
        with round.all_threads():
            self._distil(round, moves, self._module)
        round.step(round.x - round.vector(self._module))

    def _distil(self, round: Round, moves: Tensor, model: nn.Module) -> None:
        import torch

        members = list(model.children()) if self.settings.client_models else [model]
        batches = [data for data, _ in islice(round.server_batches(), self.steps)]
        kinds, p = round.cohort % len(members), round.weights(round.cohort)
        logits: list[Any] = [0] * len(batches)
        with torch.no_grad():
            for kind, move in zip(kinds.tolist(), moves, strict=True):
                _load(round, model, round.x - move)
                logits = [
                    total + members[kind](x) for total, x in zip(logits, batches, strict=True)
                ]
        targets = [by_class(total / len(moves)).softmax(1) for total in logits]
        # A move is zero outside its client's architecture.
        _load(round, model, round.x - moves.new_tensor(p / np.bincount(kinds, p)[kinds]) @ moves)
        for member in members:
            optimizer = torch.optim.Adam(member.parameters(), self.rate, fused=True)
            for x, target in islice(cycle(zip(batches, targets, strict=True)), self.steps):
                # It differs from the KL divergence by a constant.
                torch.nn.functional.cross_entropy(by_class(member(x)), target).backward()
                optimizer.step()
                optimizer.zero_grad()


def _for_distilling(round: Round, data: Any) -> nn.Module:
    """Return a module that draws no random numbers, so that all ranks take the same steps."""
    import torch

    model = round.module()
    with suppress(RuntimeError):  # such as `view` on a convolution's output
        if round.x.is_cpu:
            (faster := round.module().to(memory_format=torch.channels_last))(data)
            model = faster
    for layer in model.modules():
        if isinstance(layer, torch.nn.RNNBase):  # cuDNN differentiates one only in training mode
            layer.train().dropout = 0
    return model


def _load(round: Round, model: nn.Module, x: Tensor) -> None:
    for name, values in round.layout.by_name(x).items():
        model.get_parameter(name).data.copy_(values)
