"""Averaging the clients' updates: a weighted sum over the cohort, in one all-reduce.

Each client gets a weight pᵢ, and the weights sum to 1. `Algorithm.report` weights the updates of
one stack of clients, which for FedAvg gives Σpᵢ(x − yᵢ). The `Aggregator` sums these terms over all
stacks and ranks, so the cohort's models are never gathered in one place.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedpipe.training.algorithms.base import Round
from fedpipe.training.batches import ClientBatches
from fedpipe.training.client.cohort import StackReport
from fedpipe.training.distributed.group import Ranks
from fedpipe.training.distributed.reduce import Reducer
from fedpipe.training.settings import Settings

# These are summed along with the algorithm's terms, under keys that it is unlikely to use.
_LOSS, _ROWS, _BUFFERS = "<loss>", "<rows>", "<buffers>"
_STOP, _CHECKPOINT, _GRAPHS_DISABLED = "<stop>", "<checkpoint>", "<graphs disabled>"


class RoundTotals(NamedTuple):
    """The outcome of a round's all-reduce. It is the same on every rank."""

    sums: dict[str, Tensor]  # the terms of `Algorithm.report`, summed over the cohort
    buffer_change: Tensor | int  # (buffers,): the weighted mean change of the buffers, or 0
    loss: float  # summed over the rows of all local steps
    num_rows: float  # how many rows those were
    # Each flag is true if it was true on any rank.
    stop: bool
    checkpoint: bool
    graphs_disabled: bool


class Aggregator:
    """The weighted mean of one round's updates. Call `add` for each stack, then `all_reduce`."""

    def __init__(self, round: Round, settings: Settings, batches: ClientBatches) -> None:
        self._x, self._batches = round.x, batches
        self._by_samples = settings.weighting == "samples"
        self._total_weight = self._raw_weights(round.cohort).sum()
        self._reducer = Reducer(settings.deterministic, like=round.x)
        self._reduced: dict[str, Tensor] = {}

    def weights(self, clients: np.ndarray) -> np.ndarray:
        """Return the weights pᵢ of some of the cohort's clients, shaped `(clients,)`."""
        return self._raw_weights(clients) / self._total_weight

    def add(self, report: StackReport) -> None:
        """Add one stack's weighted updates to this rank's sum."""
        terms = {**report.terms, _LOSS: report.loss, _ROWS: report.num_rows}
        if report.buffer_change is not None:
            terms[_BUFFERS] = report.buffer_change
        self._reducer.add(terms)

    def all_reduce(
        self, ranks: Ranks, *, stop: bool, checkpoint: bool, graphs_disabled: bool | None
    ) -> None:
        """Sum over the ranks, without waiting for a GPU to finish.

        This rank's flags are summed with the model update, so the ranks agree on them without a
        second all-reduce. `graphs_disabled` is None in a run that uses no CUDA graphs.
        """
        flags = {_STOP: stop, _CHECKPOINT: checkpoint}
        if graphs_disabled is not None:
            flags[_GRAPHS_DISABLED] = graphs_disabled
        self._reducer.add({key: self._x.new_full((), flag) for key, flag in flags.items()})
        self._reduced = self._reducer.all_reduce(ranks)

    def totals(self) -> RoundTotals:
        """Return the result of `all_reduce`. Reading its scalars waits for a GPU, once."""
        sums = dict(self._reduced)
        keys = _LOSS, _ROWS, _STOP, _CHECKPOINT, _GRAPHS_DISABLED
        scalars = torch.stack([sums.pop(key) for key in keys if key in sums])
        loss, num_rows, stop, checkpoint, *disabled = scalars.tolist()
        buffer_change = sums.pop(_BUFFERS, 0)
        return RoundTotals(
            sums, buffer_change, loss, num_rows, bool(stop), checkpoint > 0, any(disabled)
        )

    def _raw_weights(self, clients: np.ndarray) -> np.ndarray:
        return self._batches.sizes(clients) if self._by_samples else np.ones(len(clients))
