"""Calling `Algorithm.report`, and checking that its terms are sums over the clients."""

from contextlib import suppress
from typing import NamedTuple

from torch import Tensor

from fedpipe.errors import FedpipeError
from fedpipe.training.algorithms.base import Local, Tensors
from fedpipe.training.chain import Chain
from fedpipe.training.client.journal import deferring_effects
from fedpipe.training.parts.context import Round, Updates


class Sent(NamedTuple):
    """Updates, with the rest of what `Local` holds."""

    updates: Updates
    steps: Tensor
    gradient: Tensor


class Reporter:
    def __init__(self, chain: Chain) -> None:
        self._algorithm, self._overridden = chain.algorithm, chain.has_report
        self._cleared: set[str] = set()  # terms whose first axis is known not to be the clients

    def of_updates(self, round: Round, sent: Sent) -> Tensors:
        updates = sent.updates
        if not self._overridden:  # adding x and subtracting it again would round a small update
            return {"move": -(updates.p @ updates.delta)}
        y = round.x + updates.delta
        return self.of_models(round, Local(updates.clients, y, updates.p, *sent[1:]))

    def of_models(self, round: Round, local: Local) -> Tensors:
        terms = self._algorithm.report(round, local)
        if self._overridden and (count := len(local.clients)):
            for name in terms.keys() - self._cleared:
                if terms[name].shape[:1] == (count,) and self._shrinks(round, local, name):
                    raise FedpipeError(
                        f"`report` returns a row for each client under {name!r}, and its terms "
                        "are added up over stacks. Return a sum over the clients or, to get every "
                        "update, write an `aggregator`."
                    )
                self._cleared.add(name)
        return terms

    def _shrinks(self, round: Round, local: Local, name: str) -> bool:
        """Return whether the term has no rows for no clients. Its size may be a coincidence."""
        nobody = Local(**{key: value[:0] for key, value in vars(local).items()})
        # Only an idle rank needs `report` to work without clients.
        with suppress(Exception), deferring_effects(nobody.clients):
            return not len(self._algorithm.report(round, nobody)[name])
        return False
