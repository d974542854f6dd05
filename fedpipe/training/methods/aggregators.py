"""Rules that turn a round's updates into one. All but `Mean` are robust."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fedpipe.errors import FedpipeError, error_context
from fedpipe.options import Count, NonNegativeInt, Positive
from fedpipe.training.api.part import Part, argument
from fedpipe.training.methods import geometry

if TYPE_CHECKING:
    from torch import Tensor

    from fedpipe.training.api.round import Round, Updates

_MAX_ITERATIONS, _CONVERGED = 10_000, 1e-12
MAX_COMPARED = 10_000  # updates, whose distances from one another then take about 4 GB
_SET_F = "Set `f` in `aggregator_args` to the number of attackers that it is to withstand"
_MORE_CLIENTS = "Raise `clients_per_round`, `buffer` or `clients`"


@dataclass(eq=False)
class Aggregator(Part):
    """Override `combine`. It gets the updates after any `clip` and `mix`."""

    f: NonNegativeInt | None = argument(
        "The attackers to withstand. By default, `attackers`.", None
    )
    clip: Positive | None = argument("First shorten each update to this.", None)
    mix: bool = argument("Then replace each by the mean of its n − f nearest.", False)

    needs_cohort = True
    compares_pairs = False  # whether `combine` needs the distance between every two updates

    def combine(self, round: Round, deltas: Tensor, p: Tensor, f: int) -> Tensor:
        """Return one update `(parameters,)` for the n `deltas`, whose averaging weights are `p`."""
        raise NotImplementedError(f"{type(self).__name__} must define `combine`")

    def bears(self, n: int) -> int:
        """Return the most attackers among n clients that the rule withstands."""
        return (n - 1) // 2

    def fewest_updates(self, f: int) -> int:
        """Return the smallest n for which the rule is defined."""
        return f + 1

    def is_plain_mean(self, n: int, f: int) -> str | None:
        """If the rule would only average its n updates, return what to change."""
        return _SET_F if self.mix and not f else None

    def check_cohort(self, n: int, attackers: int) -> None:
        """Refuse what the rule cannot do in rounds of n updates."""
        f = self._faults(n, attackers)
        if n < (fewest := self.fewest_updates(f)):
            remedy = "Lower `f` in `aggregator_args`" if f else _MORE_CLIENTS
            raise FedpipeError(
                f"with `f` {f} it needs {fewest} updates, and a round has {n}. {remedy}."
            )
        if change := self.is_plain_mean(n, f):
            size = f" and {n} updates" * (n < MAX_COMPARED)
            raise FedpipeError(f"with `f` {f}{size} it would be the plain mean. {change}.")
        if n > MAX_COMPARED and (self.mix or self.compares_pairs):
            raise FedpipeError(
                f"it compares every two of a round's {n:,} updates, and the limit is "
                f"{MAX_COMPARED:,} updates. Lower `clients_per_round`, or use `median` alone."
            )

    def applies(self, n: int) -> bool:
        """Return whether a round of n updates counts. Too few would let an attacker through."""
        f = self._faults(n, self.settings.attackers or 0)
        return n >= self.fewest_updates(f) and not self.is_plain_mean(n, f)

    def on_send(self, round: Round, updates: Updates) -> None:
        if n := len(updates.clients):
            f, extra = self._faults(n, self.settings.attackers or 0), self.settings.extra_attackers
            everyone = len(round.cohort) + extra * len(round.population.attackers)
            if not self.applies(n) and self.applies(everyone):
                raise FedpipeError(
                    f"`aggregator` {self.settings.aggregator} cannot protect a `round.train` of "
                    f"only {n} clients. Train larger groups."
                )
            combined = self(round, updates.delta, updates.p, f) if self.applies(n) else round.x * 0
            if (shape := getattr(combined, "shape", None)) != round.x.shape:
                found = type(combined).__name__ if shape is None else tuple(shape)
                raise FedpipeError(f"`combine` must return one update like x, not {found}.")
            updates.delta, updates.p = combined[None], combined.new_ones(1)
            updates.clients, updates.staleness = np.array([-1]), np.zeros(1, int)

    def combine_buffers(self, changes: Tensor, n: int) -> Tensor:
        """Return one change of the running statistics, in a round of n updates.

        It is the median, as `combine` may have a radius in the parameters' units, or a state.
        """
        median = geometry.middle_mean(changes, (len(changes) - 1) // 2)
        return median if self.applies(n) else median.new_zeros(len(median))

    def __call__(self, round: Round, deltas: Tensor, p: Tensor, f: int) -> Tensor:
        if self.clip:
            deltas = geometry.clip_rows(deltas, self.clip)
        return self.combine(round, _mix_nearest(deltas, f) if self.mix else deltas, p, f)

    def _faults(self, n: int, attackers: int) -> int:
        return max(0, min(attackers, self.bears(n))) if self.f is None else self.f


class Mean(Aggregator):
    def combine(self, round: Round, deltas: Tensor, p: Tensor, f: int) -> Tensor:
        return p @ deltas

    def fewest_updates(self, f: int) -> int:
        return f + 1 if self.mix else 1


@dataclass(eq=False)
class RobustLearningRate(Mean):
    """The mean, reversed where too few agree on its sign (Ozdayi et al., arXiv:2007.03767)."""

    threshold: Count = argument("The mean is reversed where the signs' sum is nearer 0 than this.")

    def combine(self, round: Round, deltas: Tensor, p: Tensor, f: int) -> Tensor:
        mean = p @ deltas
        return mean.where(deltas.sign().sum(0).abs_() >= self.threshold, -mean)

    def fewest_updates(self, f: int) -> int:
        return max(self.threshold, super().fewest_updates(f))

    def check_cohort(self, n: int, attackers: int) -> None:
        if n < self.threshold:
            raise FedpipeError(f"it would reverse all of a round's {n} updates. Lower `threshold`.")
        super().check_cohort(n, attackers)


class MajorityRule(Aggregator):
    """A rule that needs most of the updates to be honest."""

    def fewest_updates(self, f: int) -> int:
        return 2 * f + 1


class Median(MajorityRule):
    """Each coordinate's median (Yin et al., arXiv:1803.01498)."""

    def combine(self, round: Round, deltas: Tensor, p: Tensor, f: int) -> Tensor:
        return geometry.middle_mean(deltas, (len(deltas) - 1) // 2)

    def is_plain_mean(self, n: int, f: int) -> str | None:
        return _MORE_CLIENTS if n < 3 else super().is_plain_mean(n, f)


class TrimmedMean(MajorityRule):
    """Each coordinate's mean, without its f lowest and f highest values (ibid.)."""

    def combine(self, round: Round, deltas: Tensor, p: Tensor, f: int) -> Tensor:
        return geometry.middle_mean(deltas, f)

    def is_plain_mean(self, n: int, f: int) -> str | None:
        return _MORE_CLIENTS if n < 3 else None if f else _SET_F


@dataclass(eq=False)
class Krum(Aggregator):
    """The updates nearest to their n − f − 2 neighbours (Blanchard et al., arXiv:1703.02757)."""

    m: Count = argument("How many of the best updates are averaged.", 1)

    compares_pairs = True

    def combine(self, round: Round, deltas: Tensor, p: Tensor, f: int) -> Tensor:
        n = len(deltas)
        # The first of each sorted row is the update's distance from itself.
        scores = np.sort(geometry.squared_distances(deltas))[:, 1 : max(2, n - f - 1)].sum(1)
        best = np.argsort(scores, kind="stable")[: min(self.m, max(1, np.isfinite(scores).sum()))]
        return deltas[best].mean(0)

    def bears(self, n: int) -> int:
        return (n - 3) // 2

    def fewest_updates(self, f: int) -> int:
        return 2 * f + 3

    def is_plain_mean(self, n: int, f: int) -> str | None:
        return "Lower `m` in `aggregator_args`" if self.m >= n else super().is_plain_mean(n, f)


class GeometricMedian(Median):
    """The point with the least sum of distances (Pillutla et al., arXiv:1912.13445)."""

    compares_pairs = True

    def combine(self, round: Round, deltas: Tensor, p: Tensor, f: int) -> Tensor:
        distances = geometry.squared_distances(deltas)
        reachable = np.isfinite(distances)
        finite = np.flatnonzero(reachable[reachable.sum(1).argmax()])
        weights = np.zeros(len(deltas))
        weights[finite] = _weiszfeld(distances[np.ix_(finite, finite)])
        return geometry.weighted_sums(weights, deltas)


@dataclass(eq=False)
class CenteredClipping(MajorityRule):
    """v += the mean of Δᵢ − v clipped to τ (Karimireddy, He and Jaggi, arXiv:2012.10333)."""

    tau: Positive = argument("The radius τ around the last round's aggregate.")
    steps: Count = argument("How often the step is repeated.", 1)

    def combine(self, round: Round, deltas: Tensor, p: Tensor, f: int) -> Tensor:
        v = self.state.get("v", deltas.new_zeros(deltas.shape[1]))
        for _ in range(self.steps):
            shares = np.nan_to_num(geometry.shortening(deltas, v, self.tau)) / len(deltas)
            v = (1 - shares.sum()) * v + geometry.weighted_sums(shares, deltas)
        self.state["v"] = v
        return v


class FlTrust(Aggregator):
    """Trusts an update as far as it agrees with the server's own (Cao et al., arXiv:2012.13995)."""

    def on_setup(self, round: Round) -> None:
        with error_context("`aggregator` fltrust"):
            round.server_batches()

    def combine(self, round: Round, deltas: Tensor, p: Tensor, f: int) -> Tensor:
        own = round.server_update()
        length, lengths = own.norm(), geometry.lengths(deltas)
        trust = (deltas @ own / lengths / length).nan_to_num_(0, 0, 0).clamp_(min=0)
        shares = (trust / trust.sum() * length / lengths).nan_to_num_(0, 0, 0)
        return geometry.weighted_sums(shares.cpu().numpy(), deltas)

    def bears(self, n: int) -> int:
        return n - 1


class StalenessDiscount(Part):
    """FedBuff's discount of late updates (Nguyen et al., arXiv:2106.06639): Δᵢ/√(1 + staleness)."""

    def on_send(self, round: Round, updates: Updates) -> None:
        updates.delta /= updates.delta.new_tensor((1 + updates.staleness) ** 0.5)[:, None]


def _mix_nearest(deltas: Tensor, f: int) -> Tensor:
    """Nearest-neighbour mixing (Allouah et al., arXiv:2302.01772)."""
    n, distances = len(deltas), geometry.squared_distances(deltas)
    np.fill_diagonal(distances, -1)  # so that each is its own nearest, also among equal updates
    nearest = np.argsort(distances, kind="stable")[:, : n - f]
    weights = np.zeros((n, n))
    np.put_along_axis(weights, nearest, 1 / (n - f), axis=1)
    # An update that would be mixed with an infinitely distant one is faulty, or is among too many
    # faulty ones. Either way it stays as it is.
    faulty = np.isinf(np.take_along_axis(distances, nearest, axis=1)).any(1)
    weights[faulty] = 0
    mixed = geometry.weighted_sums(weights, deltas)
    mixed[np.flatnonzero(faulty)] = deltas[np.flatnonzero(faulty)]
    return mixed


def _weiszfeld(squared: np.ndarray) -> np.ndarray:
    """Return the geometric median as weights on points with these squared distances.

    The squared distance from point i to the mean with weights w is (Dw)ᵢ − wᵀDw/2. So an iteration
    costs n² operations, however many parameters there are.
    """
    # The start is near the most central point, as the plain mean may be dragged arbitrarily far.
    radii = np.sqrt(squared[np.sqrt(squared).sum(1).argmin()])
    if not (typical := np.median(radii)):  # most of the points are one point
        return (radii == 0) / (radii == 0).sum()
    weights = 1 / np.maximum(radii, typical)
    weights /= weights.sum()
    for _ in range(_MAX_ITERATIONS):
        to_each = squared @ weights
        radii = np.sqrt(np.maximum(to_each - weights @ to_each / 2, (_CONVERGED * typical) ** 2))
        previous, weights = weights, (1 / radii) / (1 / radii).sum()
        if np.abs(weights - previous) @ radii <= _CONVERGED * typical:
            break
    return weights
