"""Trial calls of an algorithm's own `report`, which show what its terms are made from."""

import math
from contextlib import suppress
from copy import copy
from dataclasses import replace

import torch
from torch import Tensor

from fedpipe.errors import FedpipeError
from fedpipe.training.api.algorithm import Local, Tensors
from fedpipe.training.api.part import is_built_in
from fedpipe.training.executor.chain import Chain, copy_of_state
from fedpipe.training.executor.client.round_view import RoundView
from fedpipe.training.executor.journal import deferring_effects
from fedpipe.training.executor.user_errors import mistake
from fedpipe.training.models.generators import preserve_generators
from fedpipe.training.settings.combinations import Way


class ReportChecks:
    """Each check follows a real call, and is made until that call's terms have settled it."""

    def __init__(self, chain: Chain) -> None:
        self._algorithm = chain.algorithm
        self._summed: set[str] = set()  # terms whose first axis is known not to be the clients
        self._uses_weights = is_built_in(type(chain.algorithm))
        self._slot = None if self._uses_weights else chain.ruled_out.get(Way.IN_PLACE_OF_UPDATES)

    def is_summed(self, round: RoundView, local: Local, terms: Tensors) -> None:
        for name in terms.keys() - self._summed if len(local.clients) else ():
            # The size may be a coincidence, but then the term keeps it for no clients.
            if terms[name].shape[:1] == (len(local.clients),):
                nobody = Local(**{key: value[:0] for key, value in vars(local).items()})
                if self._trial(round, nobody).get(name, terms[name]).shape[:1] == (0,):
                    raise self._refusal(
                        f"returns a row for each client under {name!r}, and its terms are added "
                        "up over stacks. Return a sum over the clients or, to get every update, "
                        "call `round.train` with `each=True` or write an `aggregator`."
                    )
            self._summed.add(name)

    def uses_weights(self, round: RoundView, local: Local, move: Tensor, slot: str) -> None:
        """With p = 1, a `move` that has other weights would be a share, and no whole update."""
        if self._uses_weights or not _is_telling(move):
            return
        unweighted = self._trial(round, replace(local, p=0 * local.p)).get("move")
        if unweighted is not None and unweighted.any():
            raise self._refusal(
                "must weight its `move` by `local.p`. Another weight does not combine with "
                f"{slot}. For equal weights, set `weighting: uniform`."
            )
        self._uses_weights = True

    def uses_updates(self, round: RoundView, local: Local, terms: Tensors) -> None:
        """Attacks and compression act on `local.y` alone, so the model must move by that."""
        if not (slot := self._slot) or not len(local.clients):
            return
        large = [name for name, term in terms.items() if term.numel() >= len(round.x)]
        names = ["move"] if "move" in terms else large
        if not (names := [name for name in names if _is_telling(terms[name])]):
            return
        other = self._trial(round, replace(local, y=round.x + 2 * (round.x - local.y) + 1))
        is_bypass = all(name in other and torch.equal(other[name], terms[name]) for name in names)
        if names == ["move"] and local.gradient.numel():
            blind = self._trial(round, replace(local, gradient=local.gradient * math.nan))
            is_bypass |= "move" in blind and bool(blind["move"].isnan().any())
        if is_bypass:
            raise self._refusal(
                f"makes {names[0]!r} from more than the updates, which does not combine with "
                f"{slot}. Take the step in `stack.y` or `client.model`, and report `local.y`."
            )
        self._slot = None

    def _trial(self, round: RoundView, local: Local) -> Tensors:
        """Return the terms without any effect, or none if `report` fails on such made-up values."""
        algorithm = copy(self._algorithm)  # as on gathered updates, `report` may change `state`
        algorithm.state = copy_of_state(algorithm.state)
        with (
            suppress(Exception),
            preserve_generators(round.x.device),
            deferring_effects(local.clients, is_trial=True),
        ):
            return algorithm.report(round, local)
        return {}

    def _refusal(self, fault: str) -> FedpipeError:
        algorithm = self._algorithm
        return mistake(algorithm, "report", f"`report` of {type(algorithm).__name__} {fault}")


def _is_telling(term: Tensor) -> bool:
    return bool(term.any() and term.isfinite().all())
