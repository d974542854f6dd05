"""FedExP (Jhunjhunwala, Wang and Joshi, arXiv:2301.09604): the server extrapolates.

Its rate is max(1, mean‖Δᵢ‖² / (2(‖Δ̄‖² + ε))). `state` holds the model w that clients train from.
x, which is scored and saved, is the mean of the last two w.
"""

from dataclasses import dataclass

from fedpipe.options import Positive
from fedpipe.training.api.algorithm import SERVER_OPTIMIZER, Algorithm, Local, Tensors, because
from fedpipe.training.api.part import argument
from fedpipe.training.api.round import Round


@dataclass(eq=False)
class FedExp(Algorithm):
    eps: Positive = argument("The ε that limits the server's rate.", 0.001)

    sends_more = True  # not in bytes, but the rate needs each client's plain update
    refuses = because("it sets the server's rate itself", *SERVER_OPTIMIZER)

    def prepare(self, round: Round) -> None:
        round.count_bytes(up=0)  # the server can derive `squares` from the updates

    def report(self, round: Round, local: Local) -> Tensors:
        moves = round.x - local.y
        return {"move": local.p @ moves, "squares": local.p @ moves.square_().sum(1)}

    def run_round(self, round: Round) -> None:
        w = self.state.get("w", round.x)
        sums = round.train(round.cohort, start=w)
        rate = (sums["squares"] / (2 * (sums["move"].square().sum() + self.eps))).clamp(min=1)
        self.state["w"] = w - rate * sums["move"]
        round.step(round.x - (w + self.state["w"]) / 2)
        round.log(server_rate=rate)
