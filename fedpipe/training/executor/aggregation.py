"""Averaging the clients' updates: a weighted sum over the cohort, in one all-reduce.

Each client gets a weight pᵢ, and the weights sum to 1. `Algorithm.report` weights the updates of
one stack of clients, which for FedAvg gives Σpᵢ(x − yᵢ). `RoundSums` adds these terms over all
stacks and ranks, so the cohort's updates are gathered in one place only if a part `needs_cohort`.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedpipe.data.device import to_device
from fedpipe.errors import FedpipeError
from fedpipe.training.api.part import Part
from fedpipe.training.api.round import Updates
from fedpipe.training.executor.chain import Chain
from fedpipe.training.executor.client.round_view import RoundView
from fedpipe.training.executor.client.uplink import Sent, StackReport
from fedpipe.training.executor.distributed.group import Ranks
from fedpipe.training.executor.distributed.reduce import Reducer

# These are summed along with the algorithm's terms, under keys that it is unlikely to use.
_LOSS, _COUNTS, _BUFFERS, _FURTHER = "<loss>", "<counts>", "<buffers>", "<further> "
_ALIGNMENT = 64  # torch's own. The bits of a matrix product may depend on it
# The gathered updates, and what an attack or a rule derives from them, such as the mixed ones.
_COPIES_OF_COHORT = 3


class Flags(NamedTuple):
    """They are summed with the updates, so the ranks agree on them without a second all-reduce."""

    stop: bool
    checkpoint: bool
    graphs_disabled: bool


class Totals(NamedTuple):
    """The outcome of an all-reduce. It is the same on every rank."""

    terms: dict[str, Tensor]  # of `Algorithm.report`, summed over the clients
    further: dict[str, Tensor]  # of `train_client`, likewise
    buffer_change: Tensor | None  # (buffers,): the weighted mean change, if any can change
    loss: float  # summed over the rows of all local steps
    num_rows: float  # how many rows those were
    flags: Flags  # each is true if it was on any rank


class RoundSums:
    """Call `add` for each stack, then `all_reduce`, and then `totals`."""

    def __init__(self, like: Tensor, exact: bool, ranks: Ranks) -> None:
        self._like, self._ranks, self._reducer = like, ranks, Reducer(exact, like)
        self._reduced: dict[str, Tensor] = {}
        self._counts = [0]  # the rows, and then the flags

    def add(self, report: StackReport) -> None:
        terms = {**report.terms, _LOSS: report.loss}
        if report.buffer_change is not None and report.weight is not None:
            terms[_BUFFERS] = report.weight * report.buffer_change
        self._reducer.add(terms)
        for tensors in report.further:
            self._reducer.add({_FURTHER + name: tensor for name, tensor in tensors.items()})
        self._counts[0] += report.num_rows

    def all_reduce(self, flags: Flags, names_vary: bool) -> None:
        """Sum over the ranks, without waiting for a GPU to finish."""
        self._counts += flags
        if self._ranks.world_size > 1:
            counts = torch.tensor(self._counts, dtype=self._like.dtype)
            self._reducer.add({_COUNTS: to_device(counts, self._like.device)})
            if names_vary:
                self._reducer.agree(self._ranks)
        self._reduced = self._reducer.all_reduce(self._ranks)

    def totals(self) -> Totals:
        """Return the result of `all_reduce`. Reading its scalars waits for a GPU, once."""
        sums = self._reduced
        if _COUNTS in sums:
            loss, *counts = torch.cat([sums.pop(_LOSS)[None], sums.pop(_COUNTS)]).tolist()
        else:
            loss, counts = sums.pop(_LOSS).item(), list(self._counts)
        buffer_change, names = sums.pop(_BUFFERS, None), sorted(sums)
        further = {n.removeprefix(_FURTHER): sums.pop(n) for n in names if n.startswith(_FURTHER)}
        return Totals(sums, further, buffer_change, loss, counts[0], Flags(*map(bool, counts[1:])))


class CohortUpdates:
    """All of a round's updates on every rank, in the order of the round's cohort.

    `guarded` holds the positions of the buffers that must not bypass a robust rule.
    """

    def __init__(
        self, x: Tensor, cohort: np.ndarray, staleness: np.ndarray, guarded: Tensor
    ) -> None:
        self._cohort, self._staleness, self._guarded = cohort, staleness, guarded
        self._buffer_changes = x.new_empty(len(cohort), len(guarded), dtype=torch.float64)
        self._delta = _empty_rows(len(cohort), x)
        self._p_and_steps = x.new_empty(len(cohort), 2)
        self._gradient = x.new_empty(len(cohort), 0)
        self._is_local, self._num_bytes = np.zeros(len(cohort), bool), 0

    def add(self, sent: Sent, buffer_change: Tensor | None, positions: np.ndarray) -> None:
        """Put one stack's updates at their `positions` in the cohort."""
        if sent.gradient.shape[1] > self._gradient.shape[1]:
            self._gradient = torch.empty_like(self._delta)
        rows = to_device(positions, self._delta.device)
        self._delta[rows], self._gradient[rows] = sent.updates.delta, sent.gradient
        self._p_and_steps[rows] = torch.stack([sent.updates.p, sent.steps], 1)
        if buffer_change is not None and len(self._guarded):
            self._buffer_changes[rows] = buffer_change[self._guarded]
        self._is_local[positions], self._num_bytes = True, sent.updates.num_bytes

    def all_gather(self, ranks: Ranks) -> Sent:
        if ranks.world_size > 1:
            elsewhere = to_device(np.flatnonzero(~self._is_local), self._delta.device)
            matrices = self._delta, self._p_and_steps, self._gradient, self._buffer_changes
            for matrix in filter(torch.numel, matrices):
                # Added to zeros as integers, a row keeps every bit, also those of −0 and NaN.
                ranks.all_reduce(matrix.index_fill_(0, elsewhere, 0).view(-1).view(torch.uint8))
        p, steps = self._p_and_steps.T.contiguous()
        updates = Updates(self._cohort, self._delta, p, self._staleness, self._num_bytes)
        return Sent(updates, steps, self._gradient)

    def guard(self, mean_change: Tensor, rule: Any, extra_attackers: int) -> None:
        """After `all_gather`, put the rule's change of each guarded buffer in place of the mean."""
        if self._buffer_changes.numel():
            change = rule.combine_buffers(self._buffer_changes, len(self._cohort) + extra_attackers)
            mean_change[self._guarded] = change.to(mean_change)


def _empty_rows(count: int, x: Tensor) -> Tensor:
    """On a CPU this is numpy's memory, whose huge pages are far cheaper to touch first."""
    if not x.is_cpu:
        return x.new_empty(count, len(x))
    raw = np.empty(count * x.nbytes + _ALIGNMENT, np.uint8)
    aligned = raw[-raw.ctypes.data % _ALIGNMENT :][: count * x.nbytes]
    return torch.from_numpy(aligned.view(f"i{x.itemsize}").reshape(count, len(x))).view(x.dtype)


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


def send_on_server(chain: Chain, part: Part, round: RoundView, updates: Updates) -> None:
    """Call `on_send` on gathered updates.

    With `buffer`, a fast client may have sent several. A part that does not ask for the cohort gets
    them one after another, as it would on that client.
    """
    on_send = chain.hook("on_send", part)
    earlier: Counter[int] = Counter()
    repeats = np.zeros(len(updates.clients), int)
    for row, client in enumerate(updates.clients.tolist()):
        repeats[row] = earlier[client]
        earlier[client] += 1
    if part.needs_cohort or not repeats.any():
        return on_send(round, updates)
    num_bytes = updates.num_bytes
    for repeat in range(repeats.max() + 1):
        rows = np.flatnonzero(repeats == repeat)
        ids, staleness = updates.clients[rows], updates.staleness[rows]
        some = Updates(ids, updates.delta[rows], updates.p[rows], staleness, num_bytes)
        on_send(round.view(repeat=repeat), some)
        updates.delta[rows], updates.p[rows], updates.num_bytes = some.delta, some.p, some.num_bytes
