"""What SCAFFOLD and EPISODE share: each corrects a client's gradients by a mean over clients."""

from dataclasses import dataclass

from fedpipe.options import Choice
from fedpipe.training.algorithms.base import Algorithm
from fedpipe.training.parts.arguments import argument
from fedpipe.training.parts.context import BYTES_PER_NUMBER, Round


@dataclass(eq=False, repr=False)
class Corrected(Algorithm):
    """Training ends where that mean is zero, so its weights decide the objective."""

    corrections: str | None = argument(
        Choice("weighted", "plain"),
        "Average the clients' gradients as `weighting` says (the default), or equally, as the "
        "papers do.",
        None,
    )

    needs_memory = True
    sends_more = True

    def is_weighted(self, round: Round) -> bool:
        return self.corrections != "plain" and not round.population.weighs_equally

    def prepare(self, round: Round) -> None:
        size = BYTES_PER_NUMBER * len(round.x)
        round.count_bytes(up=size, down=size)  # a client's gradient, and the mean
