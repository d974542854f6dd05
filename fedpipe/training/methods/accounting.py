"""The ε of the Poisson-sampled Gaussian mechanism, from Opacus's accountants."""

import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from fedpipe.errors import FedpipeError

# Opacus's own orders end at 63, which puts a floor of about 0.1 under ε.
_ORDERS = [*(1 + k / 10 for k in range(1, 100)), *range(11, 64), 128, 256, 512, 1024]
_LARGEST_FOR_PRV = 200  # its grid grows with ε, and such an ε promises nothing anyway
_RELATIVE_ERROR = 1e-3  # how far below its target the ε of `noise_for` may lie


@dataclass(frozen=True)
class Accountant:
    kind: str  # rdp or prv
    rate: float  # q: the probability that a client joins a round, or a row a batch
    delta: float

    def epsilon(self, noise: float, rounds: int) -> float:
        """Return the ε that `rounds` rounds with the noise multiplier `noise` spend."""
        if not noise:
            return math.inf
        with _accounting():
            from opacus.accountants import PRVAccountant
            from opacus.accountants.analysis.rdp import get_privacy_spent

            spent = rounds * _rdp_of_one_round(self.rate, noise)
            bound = float(get_privacy_spent(orders=_ORDERS, rdp=spent, delta=self.delta)[0])
            if self.kind == "rdp" or bound > _LARGEST_FOR_PRV:
                return max(0, bound)
            accountant = PRVAccountant()
            accountant.history = [(noise, self.rate, rounds)]
            return max(0, float(accountant.get_epsilon(self.delta)))

    def noise_for(self, epsilon: float, rounds: int) -> float:
        """Return the noise multiplier with which `rounds` rounds spend just under `epsilon`."""
        with _accounting():
            from opacus.accountants.utils import get_noise_multiplier

            return get_noise_multiplier(
                target_epsilon=epsilon,
                target_delta=self.delta,
                sample_rate=self.rate,
                steps=rounds,
                accountant=self.kind,
                epsilon_tolerance=_RELATIVE_ERROR * epsilon,
                **({"alphas": _ORDERS} if self.kind == "rdp" else {}),
            )


@dataclass(frozen=True)
class WorstCase:
    """Accounts for the most exposed of many clients, each with a rate and a number of steps."""

    kind: str
    rates: np.ndarray
    delta: float

    def epsilon(self, noise: float, steps: np.ndarray) -> float:
        return self._worst(noise, steps)[0]

    def noise_for(self, epsilon: float, steps: np.ndarray) -> float:
        client, noise = int((self.rates**2 * steps).argmax()), 0.0  # as a rule, the first is right
        while True:
            accountant = Accountant(self.kind, self.rates[client], self.delta)
            if (needed := accountant.noise_for(epsilon, int(steps[client]))) <= noise:
                return noise
            noise = needed
            spent, client = self._worst(noise, steps)
            if spent <= epsilon:
                return noise

    def _worst(self, noise: float, steps: np.ndarray) -> tuple[float, int]:
        def spent(kind: str, client: int) -> float:
            return Accountant(kind, self.rates[client], self.delta).epsilon(
                noise, int(steps[client])
            )

        # ε grows with the rate and with the steps, so skip a client that another tops in both.
        order = np.flatnonzero(steps)
        order = order[np.lexsort((-steps[order], -self.rates[order]))]
        exposed = order[np.diff(np.maximum.accumulate(steps[order]), prepend=0) > 0].tolist()
        worst = 0.0, 0
        for bound, client in sorted(((spent("rdp", c), c) for c in exposed), reverse=True):
            if bound > worst[0]:
                worst = max(worst, (spent(self.kind, client), client))
        return worst


def import_opacus() -> None:
    with _accounting():
        import_module("opacus.accountants")


@cache
def _rdp_of_one_round(rate: float, noise: float) -> Any:
    from opacus.accountants.analysis.rdp import compute_rdp

    return compute_rdp(q=rate, noise_multiplier=noise, steps=1, orders=_ORDERS)


@contextmanager
def _accounting() -> Iterator[None]:
    # On import, Opacus would give the root logger a handler of its own, unless that has one.
    logging.root.addHandler(placeholder := logging.NullHandler())
    # Opacus warns whenever the best order is its first or last, which a search always meets.
    with warnings.catch_warnings(action="ignore"):
        try:
            yield
        except (ValueError, RuntimeError, MemoryError) as error:
            raise FedpipeError(
                f"the privacy accountant failed ({error}). Check `dp_epsilon`, `dp_noise` and "
                "`dp_delta`, or choose the other `dp_accountant`."
            ) from error
        finally:
            logging.root.removeHandler(placeholder)
