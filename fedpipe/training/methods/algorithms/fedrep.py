"""FedRep (Collins et al., arXiv:2102.07078): train the personal head alone, then the body alone."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from fedpipe.options import Count
from fedpipe.training.api.algorithm import Algorithm
from fedpipe.training.api.part import argument
from fedpipe.training.api.round import Round

if TYPE_CHECKING:
    from fedpipe.training.api.clients import Stack


@dataclass(eq=False)
class FedRep(Algorithm):
    head_epochs: Count = argument("Passes that train the head alone.", 1)

    personal_parameters = ("head",)
    rereads_rows = True

    def on_train(self, round: Round, stack: Stack) -> None:
        stack.train(epochs=self.head_epochs, only="personal", purpose="head")
        stack.train(only="shared")
