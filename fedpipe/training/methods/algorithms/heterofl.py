"""HeteroFL (Diao, Ding and Tarokh, arXiv:2010.01264): clients train narrower copies of the model.

As in the authors' code, the widest clients hold the server's whole model, a share of a layer is
rounded up, and a hidden layer's output is divided by the share before any norm.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, Field

from fedpipe.errors import FedpipeError, error_context
from fedpipe.training.api.algorithm import Algorithm, because
from fedpipe.training.api.part import argument
from fedpipe.training.api.round import Round

if TYPE_CHECKING:
    from torch import nn


def _with_whole(widths: list[float]) -> list[float]:
    if 1 not in widths:
        raise FedpipeError(
            "one share must be 1, or some of the server's model would never train. For narrow "
            "clients alone, make the model narrower with `model_args`."
        )
    return widths


Widths = Annotated[list[Annotated[float, Field(gt=0, le=1)]], AfterValidator(_with_whole)]


@dataclass(eq=False)
class HeteroFl(Algorithm):
    widths: Widths = argument("The shares of each hidden layer that clients hold.", [1, 0.5])

    refuses = because("clients are scored with the whole model", "personal", "finetune_epochs")

    def submodels(self, model: nn.Module, data: Any) -> Sequence[nn.Module]:
        from fedpipe.training.methods.narrowing import narrowed

        if min(self.widths) == 1:
            return ()
        with error_context("`algorithm` heterofl cannot slice this model"):
            return [narrowed(model, share, data) for share in self.widths]

    def on_setup(self, round: Round) -> None:
        round.layout.refuse_running_statistics("`algorithm` heterofl", "each width has its own")
