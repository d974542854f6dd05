"""Differential privacy, for each client or for each row.

Both divide a noisy sum by the expected number of its terms, because the actual one would reveal who
took part. Whoever knows the noise can subtract it, and whoever knows the sample undoes what
sampling adds to the privacy. So both come from a secret, which is written only to the checkpoint.
"""

from __future__ import annotations

import hmac
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.training.api.part import ClientStep, Part, is_built_in
from fedpipe.training.methods.accounting import Accountant, WorstCase
from fedpipe.training.methods.geometry import clip_rows
from fedpipe.training.methods.sampling import Poisson, Sampler, poisson_subset

if TYPE_CHECKING:
    from torch import Tensor

    from fedpipe.training.api.clients import Stack
    from fedpipe.training.api.round import Round, Updates


SECRET = "secret"  # its key in `Privacy.state`


class Privacy(Part):
    def __init__(self, secret: str) -> None:
        """A resumed run goes on with its checkpoint's secret, and not with this one."""
        self._fresh_secret = secret

    def key(self, purpose: str, *numbers: int) -> bytes:
        """Return 32 bytes that depend on the secret, on `purpose` and on `numbers`."""
        text = " ".join(map(str, (purpose, *numbers)))
        return hmac.digest(self.state[SECRET].encode(), text.encode(), "sha256")

    def rng(self, purpose: str, *numbers: int) -> np.random.RandomState:
        return np.random.RandomState(np.random.PCG64(int.from_bytes(self.key(purpose, *numbers))))

    def on_finish(self, round: Round, stack: Stack) -> None:
        # A buffer that starts to change only later in training must not reach the server either.
        if len(shared := round.layout.shared_buffers):
            stack.buffers[:, shared] = round.model.buffers[shared]

    def _reports_epsilon(self, number: int) -> bool:
        """The PRV accountant takes about as long as an evaluation."""
        evaluated = number % self.settings.eval_every == 0 or number == self.settings.rounds
        return self.settings.dp_accountant == "rdp" or evaluated


class ClientPrivacy(Privacy):
    """x ← x + (Σ clipped Δᵢ + noise of deviation zC)/(qN) (McMahan et al., arXiv:1710.06963)."""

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
        round.log(noise_multiplier=self._noise)
        if self._reports_epsilon(round.number):
            round.log(epsilon=self._accountant.epsilon(self._noise, round.number))

    def on_send(self, round: Round, updates: Updates) -> None:
        clip_rows(updates.delta, self.settings.dp_clip)
        updates.p = updates.p.new_full(updates.p.shape, 1 / self._expected)

    def on_average(self, round: Round, move: Tensor) -> Tensor:
        from fedpipe.training.api.noise import secret_normal

        deviation = self._noise * self.settings.dp_clip / self._expected
        return move - deviation * secret_normal(self.key("noise", round.number), len(move), round.x)


class RecordPrivacy(Privacy):
    """DP-SGD in each client (Abadi et al., arXiv:1607.00133). Its number of rows is public.

    The rows enter nothing but the noisy gradients, so whatever is made of those is private too.
    """

    def __init__(self, secret: str, sampler: Sampler) -> None:
        super().__init__(secret)
        self._sampler = sampler

    def on_setup(self, round: Round) -> None:
        settings, sizes = self.settings, round.population.sizes(np.arange(round.num_clients))
        if settings.bptt or round.spec.windows:
            raise FedpipeError(
                "`dp_level: record` cannot protect windows of a running text, as one sentence "
                "affects many of them. Use `dp_level: client`."
            )
        # Clipping alone has nothing to keep secret, and is repeatable.
        self.state[SECRET] = str(settings.seed) if settings.dp_noise == 0 else self._fresh_secret
        self.state["turns"] = np.zeros_like(sizes)
        self._sizes, self._rates = sizes, settings.batch_size / sizes.clip(min=settings.batch_size)
        per_turn = settings.local_steps or settings.local_epochs * -(-sizes // settings.batch_size)
        self._steps = per_turn * (sizes > 0)
        self._accountant = WorstCase(settings.dp_accountant, self._rates, settings.dp_delta)
        self._noise = settings.dp_noise
        if self._noise is None:
            steps = self._steps * self._most_turns(round)
            steps = steps if steps.any() else self._steps  # sampling may never draw a client
            self._noise = self._accountant.noise_for(settings.dp_epsilon, steps)

    def step_gradient(self, round: Round, step: ClientStep) -> Tensor:
        from fedpipe.training.api.noise import secret_normal_pairs

        client, limit = step.client, self.settings.dp_clip
        if step.number >= self._steps[client]:
            raise FedpipeError(
                "`dp_level: record` counts one pass of local steps for each turn, and the "
                "algorithm takes more."
            )
        moment = round.number, client, step.turn, step.number
        rng = self.rng("batch", *moment)
        rows = poisson_subset(rng, self._sizes[client], self._rates[client])
        # Secret too, as with known dropout masks a new row would shift the masks of the others.
        total = step.clipped_sum(rows, limit, int.from_bytes(self.key("draws", *moment)[:8]))
        if self._noise:
            noise = secret_normal_pairs(self.key("noise", *moment), len(total), total)
            total.add_(noise, alpha=self._noise * limit)
        return total.div_(min(self.settings.batch_size, self._sizes[client]))

    def conclude(self, round: Round, turns: Mapping[int, int]) -> None:
        # A copy, as an interrupted round goes back to the old counts.
        counts = self.state["turns"] = self.state["turns"].copy()
        counts[list(turns)] += np.fromiter(turns.values(), counts.dtype)
        round.log(noise_multiplier=self._noise)
        if self._reports_epsilon(round.number):
            round.log(epsilon=self._accountant.epsilon(self._noise, counts * self._steps))

    def _most_turns(self, round: Round) -> np.ndarray:
        """Return how often each client may train in the whole run."""
        population, rounds = round.population, self.settings.rounds
        turns = np.zeros(round.num_clients, np.int64)
        # A user's sampler may depend on the rounds before, and so cannot be asked ahead.
        if not is_built_in(type(self._sampler)):
            turns[population.ids] = rounds
            return turns
        for number in range(1, rounds + 1):
            turns[population.ids[self._sampler.sample(number, population.rows)]] += 1
        return turns


class SecretPoisson(Poisson):
    """Poisson sampling that the run's seed does not give away."""

    def __init__(self, privacy: Privacy) -> None:
        self._privacy = privacy

    def rng(self, number: int) -> np.random.RandomState:
        return self._privacy.rng("cohort", number)
