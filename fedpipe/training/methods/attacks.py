"""What the attackers train on, or send in place of their updates."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fedpipe.options import Count, NonNegative
from fedpipe.training.api.clients import Batch
from fedpipe.training.api.part import Part, argument

if TYPE_CHECKING:
    from torch import Tensor

    from fedpipe.training.api.round import Round, Updates


@dataclass(eq=False)
class Attack(Part):
    """Override `poison` or `forge`. One that looks at the honest updates sets `needs_cohort`."""

    first_round: Count = argument("Before this round, the attackers are honest.", 1)
    last_round: Count | None = argument("And after this one.", None)

    needs_data = False  # whether an attacker must have trained, which `extra_attackers` have not
    only_poisons = False  # True if its arguments make `forge` change nothing

    def attacks_in(self, number: int) -> bool:
        return self.first_round <= number <= (self.last_round or number)

    def forge(self, round: Round, clients: np.ndarray, own: Tensor, honest: Tensor) -> Tensor:
        """Return what the attackers `clients` send: a row for each, or one vector for all.

        `own` holds their true updates. `honest` holds the others', if the attack `needs_cohort`.
        """
        return own

    def on_send(self, round: Round, updates: Updates) -> None:
        attacking = np.isin(updates.clients, round.population.attacking)
        if attacking.any():
            delta, rows = updates.delta, np.flatnonzero(attacking)
            honest = delta[np.flatnonzero(~attacking)] if self.needs_cohort else delta[:0]
            delta[rows] = self.forge(round, updates.clients[rows], delta[rows], honest)


class LabelFlip(Attack):
    """Attackers train on the label K − 1 − y."""

    needs_data = True

    def on_setup(self, round: Round) -> None:
        self._classes = round.population.require_classes("`attack` label_flip")

    def poison(self, rows: Tensor, data: Any, target: Tensor) -> Batch:
        return data, self._classes - 1 - target


@dataclass(eq=False)
class SignFlip(Attack):
    scale: NonNegative = argument("An attacker sends −scale times its update.", 1.0)

    needs_data = True

    def forge(self, round: Round, clients: np.ndarray, own: Tensor, honest: Tensor) -> Tensor:
        return -self.scale * own


@dataclass(eq=False)
class Gaussian(Attack):
    sigma: NonNegative = argument("An attacker sends noise of this standard deviation.", 1.0)

    def forge(self, round: Round, clients: np.ndarray, own: Tensor, honest: Tensor) -> Tensor:
        return self.sigma * round.normal("attack", len(round.x), clients)


@dataclass(eq=False)
class InnerProductManipulation(Attack):
    """Xie, Koyejo and Gupta, arXiv:1903.03936."""

    scale: NonNegative = argument("Attackers send −scale times the honest updates' mean.", 2.0)

    needs_cohort = True

    def forge(self, round: Round, clients: np.ndarray, own: Tensor, honest: Tensor) -> Tensor:
        return -self.scale * _mean(honest)


@dataclass(eq=False)
class ALittleIsEnough(Attack):
    """Baruch, Baruch and Goldberg, arXiv:1902.06156."""

    z: float = argument("Attackers send the honest mean plus z deviations.", 1.5)

    needs_cohort = True

    def forge(self, round: Round, clients: np.ndarray, own: Tensor, honest: Tensor) -> Tensor:
        mean = _mean(honest)
        variance = (honest - mean).square_().sum(0) / max(1, len(honest) - 1)
        return mean + self.z * variance.sqrt()


class ExtraAttackers(Part):
    """Adds attackers without data to every cohort. Each weighs as much as its mean client."""

    needs_cohort = True

    def on_send(self, round: Round, updates: Updates) -> None:
        import torch

        attackers, honest = round.population.attackers, len(updates.clients)
        extra, total = len(attackers), honest + len(attackers)
        updates.clients = np.append(updates.clients, attackers)
        updates.staleness = np.append(updates.staleness, np.zeros_like(attackers))
        updates.delta = torch.cat([updates.delta, round.x.new_zeros(extra, len(round.x))])
        updates.p = torch.cat([updates.p * (honest / total), round.x.new_full((extra,), 1 / total)])


def _mean(honest: Tensor) -> Tensor:
    """Return the mean row, or zeros if the cohort has only attackers."""
    return honest.sum(0) / max(1, len(honest))
