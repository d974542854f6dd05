"""Linear heads in closed form, from sums that every client sends once.

Sums do not depend on who holds which row, so the head is the same on every split.

- Fed3R (Fanì et al., arXiv:2406.01116): ridge regression onto one-hot labels.
- FedNCM (Legate et al., arXiv:2306.03937): the mean of each class.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.options import Positive
from fedpipe.training.api.algorithm import Algorithm, Local, Tensors
from fedpipe.training.api.part import argument
from fedpipe.training.api.round import BYTES_PER_NUMBER, Round

if TYPE_CHECKING:
    from torch import Tensor

    from fedpipe.training.api.clients import Stack

_MAX_RIDGE_FEATURES = 16_384  # ZᵀZ then takes 2 GB

_ONE_PASS = {
    **{"rounds": 1, "clients_per_round": None, "sampling": "uniform", "sampling_param": None},
    **{"server_opt": "sgd", "server_lr": 1.0, "server_momentum": 0.0, "weighting": "samples"},
    **{"local_steps": None, "local_epochs": 1, "milestones": None, "no_normalize": True},
    "lr_schedule": "constant",
}
# These matter only if the clients go on to fine-tune the head.
_OF_STEPS = {"lr": 0.05, "batch_size": 32, "weight_decay": 0.0, "clip": None, "local_opt": "sgd"}


class ClosedFormHead(Algorithm):
    """A subclass gives the `terms` of some rows, and the `head` for their sums over all rows."""

    moves = False
    sends_more = rereads_rows = True
    sums_in_float64 = True
    fixed_settings: ClassVar[Mapping[str, Any]] = {
        "model": "linear",
        "model_args": None,
        "freeze": None,
    }

    @classmethod
    def ignored_settings(cls, values: Mapping[str, Any]) -> Mapping[str, Any]:
        return _ONE_PASS if values.get("finetune_epochs") else _ONE_PASS | _OF_STEPS

    def terms(self, z: Tensor, one_hot: Tensor) -> dict[str, Tensor]:
        raise NotImplementedError

    def head(self, sums: Tensors) -> tuple[Tensor, Tensor]:
        """Return the weights `(classes, features)` and biases `(classes,)`, before scaling."""
        raise NotImplementedError

    def on_setup(self, round: Round) -> None:
        self._classes = round.population.require_classes(f"`algorithm` {self.settings.algorithm}")
        self._features = round.module()[:-1]  # type: ignore[index]
        round.x.zero_()  # so that x minus the pseudo-gradient is the head, without rounding

    def prepare(self, round: Round) -> None:
        sent = self.terms(*self._no_rows(round)).values()
        round.count_bytes(up=sum(term.nbytes for term in sent) - BYTES_PER_NUMBER * len(round.x))

    def on_train(self, round: Round, stack: Stack) -> None:
        """Take no steps."""

    def report(self, round: Round, local: Local) -> Tensors:
        sums = self.terms(*self._no_rows(round))
        for z, one_hot in self._rows(round, local.clients):
            for name, term in self.terms(z, one_hot).items():
                sums[name] += term
        return sums

    def aggregate(self, round: Round, sums: Tensors) -> Tensor:
        import torch

        weights, biases = self.head(sums)
        norms = weights.norm(dim=1)
        norms = norms.where(norms > 0, 1)  # a class without rows keeps a score of 0
        return round.x - torch.cat([(weights / norms[:, None]).flatten(), biases / norms]).float()

    def _no_rows(self, round: Round) -> tuple[Tensor, Tensor]:
        classes, x = self._classes, round.x.double()
        return x.new_zeros(0, len(x) // classes - 1), x.new_zeros(0, classes)

    def _rows(self, round: Round, clients: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield what the linear layer receives, and one-hot labels, in float64."""
        from torch.nn.functional import one_hot

        for data, target in round.rows_of(clients):
            yield self._features(data).double(), one_hot(target, self._classes).double()


@dataclass(eq=False)
class Fed3R(ClosedFormHead):
    lam: Positive = argument("The ridge penalty λ.", 0.01)

    def terms(self, z: Tensor, one_hot: Tensor) -> dict[str, Tensor]:
        from torch.nn.functional import pad

        if z.shape[1] > _MAX_RIDGE_FEATURES:
            raise FedpipeError(
                f"fed3r takes up to {_MAX_RIDGE_FEATURES:,} features, and these rows have "
                f"{z.shape[1]:,}. Give the dataset an `encoder`, or use fedncm."
            )
        z = pad(z, (0, 1), value=1)
        return {"ZᵀZ": z.T @ z, "ZᵀY": z.T @ one_hot}

    def head(self, sums: Tensors) -> tuple[Tensor, Tensor]:
        import torch

        gram = sums["ZᵀZ"].clone()
        gram.diagonal().add_(self.lam)
        solution = torch.linalg.solve(gram, sums["ZᵀY"])
        return solution[:-1].T, solution[-1]


class FedNcm(ClosedFormHead):
    def terms(self, z: Tensor, one_hot: Tensor) -> dict[str, Tensor]:
        return {"sums": one_hot.T @ z}

    def head(self, sums: Tensors) -> tuple[Tensor, Tensor]:
        # A class's sum points the same way as its mean, so no counts are needed.
        return sums["sums"], sums["sums"].new_zeros(len(sums["sums"]))
