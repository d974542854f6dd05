"""What SCAFFOLD and EPISODE share: each corrects a client's gradients by a mean over clients."""

from __future__ import annotations

from dataclasses import dataclass

from fedpipe.options import Choice
from fedpipe.training.algorithms.base import Algorithm, Round
from fedpipe.training.parts.arguments import argument
from fedpipe.training.parts.context import BYTES_PER_NUMBER

# Sizes differ much once their standard deviation is this share of their mean.
_UNEQUAL = 0.5


@dataclass(eq=False, repr=False)
class Corrected(Algorithm):
    corrections: str = argument(
        Choice("plain", "weighted"),
        "Average the clients' gradients equally, as the papers do, or by their weights.",
        "plain",
    )

    needs_memory = True
    sends_more = True

    def on_setup(self, round: Round) -> None:
        settings, sizes = self.settings, round.population.rows.sizes
        mismatched = self.corrections == "plain" and settings.weighting == "samples"
        if mismatched and sizes.std() > _UNEQUAL * sizes.mean():
            round.journal.warn(
                f"the clients have from {sizes.min():,} to {sizes.max():,} rows, but the "
                f"corrections of {settings.algorithm} weigh them equally, so it converges to the "
                "optimum of equal weights. For that of `weighting: samples`, set "
                "`algorithm_args: {corrections: weighted}`."
            )

    def prepare(self, round: Round) -> None:
        size = BYTES_PER_NUMBER * len(round.x)
        round.count_bytes(up=size, down=size)  # a client's gradient, and the mean
