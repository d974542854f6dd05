"""Client-level differential privacy (McMahan et al., arXiv:1710.06963).

x ← x + (Σ clipped Δᵢ + noise of deviation zC)/(qN). The denominator is the expected cohort, because
the actual one would reveal whether a client took part.

Whoever knows the noise can subtract it, and whoever knows the cohorts undoes what sampling adds to
the privacy. So both come from a secret, which is written only to the checkpoint.
"""

from __future__ import annotations

import hmac
from typing import TYPE_CHECKING

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.training.api.part import Part
from fedpipe.training.methods.accounting import Accountant
from fedpipe.training.methods.geometry import clip_rows
from fedpipe.training.methods.sampling import Poisson

if TYPE_CHECKING:
    from torch import Tensor

    from fedpipe.training.api.clients import Stack
    from fedpipe.training.api.round import Round, Updates


SECRET = "secret"  # its key in `Privacy.state`


class Privacy(Part):
    def __init__(self, secret: str) -> None:
        """A resumed run goes on with its checkpoint's secret, and not with this one."""
        self._fresh_secret = secret

    def key(self, purpose: str, number: int) -> bytes:
        """Return 32 bytes that depend on the secret, on `purpose` and on the round."""
        return hmac.digest(self.state[SECRET].encode(), f"{purpose} {number}".encode(), "sha256")

    def on_setup(self, round: Round) -> None:
        settings, population = self.settings, len(round.population.ids)
        if changing := round.layout.changing_shared_buffers:
            raise FedpipeError(
                f"`dp_clip` cannot protect the buffer {changing[0]}, which training changes and "
                "the server would average. Use group norm, or keep it with `personal: norm`."
            )
        self.state[SECRET] = self._fresh_secret
        self._expected = settings.clients_per_round or population
        self._accountant = Accountant(
            settings.dp_accountant, self._expected / population, settings.dp_delta
        )
        self._noise = settings.dp_noise
        if self._noise is None:
            self._noise = self._accountant.noise_for(settings.dp_epsilon, settings.rounds)

    def prepare(self, round: Round) -> None:
        settings, number = self.settings, round.number
        round.log(noise_multiplier=self._noise)
        # The PRV accountant takes about as long as an evaluation.
        evaluated = number % settings.eval_every == 0 or number == settings.rounds
        if settings.dp_accountant == "rdp" or evaluated:
            round.log(epsilon=self._accountant.epsilon(self._noise, number))

    def on_finish(self, round: Round, stack: Stack) -> None:
        # A buffer that starts to change only later in training must not reach the server either.
        if len(shared := round.layout.shared_buffers):
            stack.buffers[:, shared] = round.model.buffers[shared]

    def on_send(self, round: Round, updates: Updates) -> None:
        clip_rows(updates.delta, self.settings.dp_clip)
        updates.p = updates.p.new_full(updates.p.shape, 1 / self._expected)

    def on_average(self, round: Round, move: Tensor) -> Tensor:
        from fedpipe.training.api.noise import secret_normal

        deviation = self._noise * self.settings.dp_clip / self._expected
        return move - deviation * secret_normal(self.key("noise", round.number), len(move), round.x)


class SecretPoisson(Poisson):
    """Poisson sampling that the run's seed does not give away."""

    def __init__(self, privacy: Privacy) -> None:
        self._privacy = privacy

    def rng(self, number: int) -> np.random.RandomState:
        seed = int.from_bytes(self._privacy.key("cohort", number))
        return np.random.RandomState(np.random.PCG64(seed))
