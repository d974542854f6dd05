"""Averaging the clients' updates: a weighted sum over the cohort, in one all-reduce.

Each client gets a weight pᵢ, and the weights sum to 1. `Algorithm.report` weights the updates of
one stack of clients, which for FedAvg gives Σpᵢ(x − yᵢ). `RoundSums` adds these terms over all
stacks and ranks, so the cohort's updates are gathered in one place only if a part `needs_cohort`.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedpipe.data.device import to_device
from fedpipe.errors import FedpipeError
from fedpipe.training.chain import Chain
from fedpipe.training.client.cohort import StackReport
from fedpipe.training.client.reports import Sent
from fedpipe.training.distributed.group import Ranks
from fedpipe.training.distributed.reduce import Reducer
from fedpipe.training.parts.base import Part
from fedpipe.training.parts.context import Round, Updates, WeightsOf
from fedpipe.training.parts.geometry import middle_mean
from fedpipe.training.population import Population
from fedpipe.training.settings import Settings

# These are summed along with the algorithm's terms, under keys that it is unlikely to use.
_LOSS, _ROWS, _BUFFERS = "<loss>", "<rows>", "<buffers>"
_STOP, _CHECKPOINT, _GRAPHS_DISABLED = "<stop>", "<checkpoint>", "<graphs disabled>"
# The gathered updates, and what an attack or a rule derives from them, such as the mixed ones.
_COPIES_OF_COHORT = 3


class RoundTotals(NamedTuple):
    """The outcome of a round's all-reduce. It is the same on every rank."""

    sums: dict[str, Tensor]  # the terms of `Algorithm.report`, summed over the cohort
    buffer_change: Tensor | None  # (buffers,): the weighted mean change, if any can change
    loss: float  # summed over the rows of all local steps
    num_rows: float  # how many rows those were
    # Each flag is true if it was true on any rank.
    stop: bool
    checkpoint: bool
    graphs_disabled: bool


def averaging_weights(
    cohort: np.ndarray, draws: np.ndarray | None, population: Population, settings: Settings
) -> WeightsOf:
    """Return the function that gives some of the cohort's clients their weights pᵢ."""

    def raw(clients: np.ndarray) -> np.ndarray:
        if draws is not None:
            return draws.searchsorted(clients, "right") - draws.searchsorted(clients)
        return population.sizes(clients) if by_samples else np.ones(len(clients))

    by_samples = settings.weighting == "samples"
    total = raw(cohort).sum()
    return lambda clients: raw(clients) / total


class RoundSums:
    """The weighted mean of one round's updates. Call `add` for each stack, then `all_reduce`."""

    def __init__(self, x: Tensor, settings: Settings) -> None:
        self._x = x
        self._reducer = Reducer(settings.deterministic, like=x)
        self._reduced: dict[str, Tensor] = {}

    def add(self, report: StackReport) -> None:
        """Add one stack's weighted updates to this rank's sum."""
        terms = {**report.terms, _LOSS: report.loss, _ROWS: report.num_rows}
        if report.buffer_change is not None and report.weight is not None:
            terms[_BUFFERS] = report.weight * report.buffer_change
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
        buffer_change = sums.pop(_BUFFERS, None)
        return RoundTotals(
            sums, buffer_change, loss, num_rows, bool(stop), checkpoint > 0, any(disabled)
        )


class CohortUpdates:
    """All of a round's updates on every rank, in the order of the round's cohort.

    `guarded` holds the positions of the buffers that must not bypass a robust rule.
    """

    def __init__(
        self, x: Tensor, cohort: np.ndarray, staleness: np.ndarray, guarded: Tensor
    ) -> None:
        self._cohort, self._staleness, self._guarded = cohort, staleness, guarded
        self._buffer_changes = x.new_empty(len(cohort), len(guarded), dtype=torch.float64)
        self._delta = x.new_empty(len(cohort), len(x))
        self._p_and_steps = x.new_empty(len(cohort), 2)
        self._gradient = x.new_empty(len(cohort), 0)
        self._is_local = np.zeros(len(cohort), bool)

    def add(self, sent: Sent, buffer_change: Tensor | None, positions: np.ndarray) -> None:
        """Put one stack's updates at their `positions` in the cohort."""
        if sent.gradient.shape[1] > self._gradient.shape[1]:
            self._gradient = torch.empty_like(self._delta)
        rows = to_device(positions, self._delta.device)
        self._delta[rows], self._gradient[rows] = sent.updates.delta, sent.gradient
        self._p_and_steps[rows] = torch.stack([sent.updates.p, sent.steps], 1)
        if buffer_change is not None and len(self._guarded):
            self._buffer_changes[rows] = buffer_change[self._guarded]
        self._is_local[positions] = True

    def all_gather(self, ranks: Ranks) -> Sent:
        if ranks.world_size > 1:
            elsewhere = to_device(np.flatnonzero(~self._is_local), self._delta.device)
            matrices = self._delta, self._p_and_steps, self._gradient, self._buffer_changes
            for matrix in filter(torch.numel, matrices):
                # Added to zeros as integers, a row keeps every bit, also those of −0 and NaN.
                ranks.all_reduce(matrix.index_fill_(0, elsewhere, 0).view(-1).view(torch.uint8))
        p, steps = self._p_and_steps.T.contiguous()
        updates = Updates(self._cohort, self._delta, p, self._staleness)
        return Sent(updates, steps, self._gradient)

    def guard(self, mean_change: Tensor, rule: Any, extra_attackers: int) -> None:
        """After `all_gather`, put each guarded buffer's median change in place of its mean.

        The median, as the run's rule may have a radius in the parameters' units, or a state.
        """
        if self._buffer_changes.numel():
            trim = (len(self._cohort) - 1) // 2
            median = middle_mean(self._buffer_changes, trim).to(mean_change)
            counts = rule.applies(len(self._cohort) + extra_attackers)
            mean_change[self._guarded] = median if counts else 0


@contextmanager
def room_for_updates(updates: int, like: Tensor) -> Iterator[None]:
    """Keep a GPU's memory for so many gathered updates from what the block sizes by free memory."""
    try:
        held = like.new_empty(0 if like.is_cpu else _COPIES_OF_COHORT * updates * len(like))
    except torch.OutOfMemoryError as error:
        raise FedpipeError(
            f"the `aggregator` or `attack` needs all {updates:,} updates of a round at once, "
            f"{_COPIES_OF_COHORT * updates * like.nbytes / 1e9:.1f} GB with their copies, and the "
            "GPU lacks the room. Lower `clients_per_round` or `buffer`, or set `device: cpu`."
        ) from error
    yield
    del held


def send_on_server(chain: Chain, part: Part, round: Round, updates: Updates) -> None:
    """Call `on_send` on gathered updates.

    With `buffer`, a fast client may have sent several. A part that does not ask for the cohort gets
    them one after another, as it would on that client.
    """
    on_send = chain.method(part, "on_send")
    earlier: Counter[int] = Counter()
    repeats = np.zeros(len(updates.clients), int)
    for row, client in enumerate(updates.clients.tolist()):
        repeats[row] = earlier[client]
        earlier[client] += 1
    if part.needs_cohort or not repeats.any():
        return on_send(round, updates)
    for repeat in range(repeats.max() + 1):
        rows = np.flatnonzero(repeats == repeat)
        some = Updates(**{name: values[rows] for name, values in vars(updates).items()})
        on_send(replace(round, repeat=repeat), some)
        updates.delta[rows], updates.p[rows] = some.delta, some.p
