"""Client-level differential privacy (McMahan et al., arXiv:1710.06963).

x ← x + (Σ clipped Δᵢ + noise of deviation zC)/(qN). The denominator is the expected cohort, because
the actual one would reveal whether a client took part.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from fedpipe.errors import FedpipeError
from fedpipe.training.parts.accounting import Accountant
from fedpipe.training.parts.base import Part
from fedpipe.training.parts.geometry import clip_rows

if TYPE_CHECKING:
    from torch import Tensor

    from fedpipe.training.client.stack import Stack
    from fedpipe.training.parts.context import Round, Updates


class Privacy(Part):
    def on_setup(self, round: Round) -> None:
        settings, population = self.settings, len(round.population.ids)
        if changing := round.layout.changing_shared_buffers:
            raise FedpipeError(
                f"`dp_clip` cannot protect the buffer {changing[0]}, which training changes and "
                "the server would average. Use group norm, or keep it with `personal: norm`."
            )
        self._expected = settings.clients_per_round or population
        self._accountant = Accountant(
            settings.dp_accountant, self._expected / population, settings.dp_delta
        )
        self._noise = settings.dp_noise
        if self._noise is None:
            self._noise = self._accountant.noise_for(settings.dp_epsilon, settings.rounds)

    def on_finish(self, round: Round, stack: Stack) -> None:
        # A buffer that starts to change only later in training must not reach the server either.
        if len(shared := round.layout.shared_buffers):
            stack.buffers[:, shared] = round.model.buffers[shared]

    def on_send(self, round: Round, updates: Updates) -> None:
        clip_rows(updates.delta, self.settings.dp_clip)
        updates.p = updates.p.new_full(updates.p.shape, 1 / self._expected)

    def on_average(self, round: Round, move: Tensor) -> Tensor:
        settings, number = self.settings, round.number
        round.log(noise_multiplier=self._noise)
        # The PRV accountant takes about as long as an evaluation.
        evaluated = number % settings.eval_every == 0 or number == settings.rounds
        if settings.dp_accountant == "rdp" or evaluated:
            round.log(epsilon=self._accountant.epsilon(self._noise, number))
        deviation = self._noise * settings.dp_clip / self._expected
        return move - deviation * round.normal("privacy", len(move))
