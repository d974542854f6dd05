"""The one way by which anything leaves a client: as an update, an answer or a measured gradient.

Here the slots act on it, or refuse it, and its bytes are counted. All ranks call alike.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map_only

from fedpipe.errors import FedpipeError, Stopped
from fedpipe.training.api.algorithm import Tensors
from fedpipe.training.api.clients import Client
from fedpipe.training.api.round import BYTES_PER_NUMBER, WeightsOf
from fedpipe.training.executor.aggregation import (
    CohortUpdates,
    Flags,
    RoundSums,
    Totals,
    send_on_server,
)
from fedpipe.training.executor.batches import MEASURING, TRAINING
from fedpipe.training.executor.client.cohort import CohortTrainer, Group
from fedpipe.training.executor.client.own_loop import LiveClient
from fedpipe.training.executor.client.round_view import RoundView
from fedpipe.training.executor.client.stack import LiveStack
from fedpipe.training.executor.client.uplink import Uplink, as_tensors_like
from fedpipe.training.executor.distributed.reduce import Reducer
from fedpipe.training.executor.journal import standing_in_for_clients
from fedpipe.training.executor.schedule import Wave, independent, positions
from fedpipe.training.settings.combinations import Way


class Received(NamedTuple):
    sums: dict[str, Tensor]  # what `Round.train` returns
    totals: Totals
    bytes_up: int  # of the updates, and of what `train_client` returned
    bytes_of_terms: int  # of `report`, beyond the updates


class Channel:
    def __init__(self, trainer: CohortTrainer, guarded_buffers: Tensor) -> None:
        """`guarded_buffers` holds the positions of those that must not bypass a robust rule."""
        self.trainer, self._chain, self._ranks = trainer, trainer.chain, trainer.ranks
        self._uplink, self._guarded = Uplink(trainer.chain, trainer.store), guarded_buffers

    def updates(
        self,
        round: RoundView,
        waves: Sequence[Wave],
        seen_by: Callable[[Wave], RoundView],
        each: bool,
        wants_checkpoint: bool,
        while_waiting: Callable[[], None],
    ) -> Received:
        """Train the clients of `waves`. With `each`, `move` has a row for each, in their order."""
        chain, trainer, x = self._chain, self.trainer, round.x
        like = x.double() if chain.algorithm.sums_in_float64 else x
        sums, gathered = RoundSums(like, chain.settings.deterministic, self._ranks), None
        if each or chain.cohort_senders:
            clients = np.concatenate([wave.clients for wave in waves])
            gathered = CohortUpdates(x, clients, staleness_of(waves, round.number), self._guarded)
        turn, further = partial(self._uplink, round.number, round.model.buffers, each), 0
        for index, together in enumerate(independent(waves, trainer.uses_memory)):
            if index:  # a fast client is in these waves again, and needs what it wrote before
                trainer.store.commit()
            groups = [Group(seen_by(wave), wave.clients) for wave in together]
            trainer.plan_together(groups)
            for report in trainer.map_stacks(turn, groups, TRAINING):
                sums.add(report)
                further += sum(t.numel() for of_one in report.further for t in of_one.values())
                if gathered and (sent := report.sent):
                    rows = positions(waves, report.start, sent.updates.clients)
                    gathered.add(sent, report.buffer_change, rows)

        lost_graphs = trainer.choice.captured and bool(trainer.why_graphs_disabled())
        flags = Flags(bool(trainer.watchdog.signal), wants_checkpoint, lost_graphs)
        sums.all_reduce(flags, names_vary=chain.has_own_loop)
        while_waiting()
        totals = sums.totals()
        if totals.flags.graphs_disabled:
            trainer.note_disabled_graphs(round.number)
        if totals.flags.stop:
            raise Stopped
        chain.seed_generators(x.device, round.number, "aggregate", round.repeat)
        terms, each_update = totals.terms, report.update_bytes
        if gathered:
            terms, each_update = self._on_server(round, gathered, totals, each)
        senders = sum(len(wave.clients) for wave in waves)
        if chain.has_own_loop:
            further = sum(self._ranks.run_on_all(lambda: further))
        else:
            further = senders * sum(map(torch.numel, totals.further.values()))
        of_updates = each_update * (senders + round.population.num_extra)
        if submodels := round.run.submodels:
            clients, move = np.concatenate([wave.clients for wave in waves]), terms.get("move")
            p, of_updates = round.weights(clients), BYTES_PER_NUMBER * submodels.numbers_in(clients)
            submodels.average(clients, p, None if each else move, totals.buffer_change)
        beyond = 0 if each else max(0, sum(map(torch.numel, terms.values())) - len(x))
        return Received(
            self._averaged(round, terms, totals.further, each),
            totals,
            of_updates + BYTES_PER_NUMBER * further,
            BYTES_PER_NUMBER * beyond * senders,
        )

    def answers(
        self, round: RoundView, function: Callable[[Client], Any], clients: np.ndarray, purpose: str
    ) -> tuple[dict[int, Any], list[int], int]:
        """Return each client's answer, the clients that needed the model, and the bytes sent."""
        self._chain.allow(Way.QUERIES, "`round.ask`")
        self._chain.allow(Way.ROWS, "`round.ask`")
        trainer, device = self.trainer, round.x.device

        def ask(stack: LiveStack) -> list[tuple[int, Any, bool]]:
            self._uplink.start(stack, with_inputs=False)
            found = []
            with stack.narrowed() as own:
                for index in range(len(own.clients)):
                    client = LiveClient(own, index, trainer.store, purpose)
                    answer = _copied(client.run(function, keeps_model=False), torch.device("cpu"))
                    found.append((client.id, answer, client.needs_model))
            return found

        stacks = trainer.map_stacks(ask, [Group(round, clients)], purpose)
        own = [one for of_stack in stacks for one in of_stack]
        found = [one for of_rank in self.agree(own) for one in of_rank]
        sizes = [list(map(_numbers, tree_flatten(answer)[0])) for _, answer, _ in found]
        if len(round.x) > 1 and any(sum(one) >= len(round.x) for one in sizes):
            self._chain.allow(Way.WHOLE_MODELS, "an answer to `round.ask` that is as large as x")
        answers = {client: _copied(answer, device) for client, answer, _ in found}
        users = [client for client, _, has_model in found if has_model]
        return answers, users, BYTES_PER_NUMBER * sum(map(sum, sizes))

    def gradients(
        self, round: RoundView, clients: np.ndarray, pooled: bool, weights: WeightsOf | None
    ) -> Tensor:
        """Store the clients' gradients at x, and return their sum."""
        chain = self._chain
        chain.allow(Way.EXTRA_TENSORS, "`round.measure`")
        chain.allow(Way.ROWS, "`round.measure`")

        def measure(stack: LiveStack) -> Tensors:
            self._uplink.start(stack, with_inputs=False)
            # Only step hooks read `given` here, and `inputs` may need what is being measured.
            with suppress(KeyError):
                stack.given |= chain.algorithm.inputs(round, stack.clients) if needs_given else {}
            g = stack.mean_gradient(MEASURING, pooled)[:, : len(round.x)]
            chain.algorithm.memory.write(stack.clients, g)
            if weights is None:
                return {"g": g.sum(0)}
            return {"g": as_tensors_like(g, weights(stack.clients))[0] @ g}

        reducer, needs_given = Reducer(chain.settings.deterministic, round.x), chain.has_step_hooks
        for terms in self.trainer.map_stacks(measure, [Group(round, clients)], MEASURING):
            reducer.add(terms)
        self.agree(None)
        return reducer.all_reduce(self._ranks)["g"]

    def agree(self, value: Any) -> list[Any]:
        """Return each rank's `value`. If a signal has cut any rank's work short, stop them all."""
        by_rank = self._ranks.run_on_all(lambda: (self.trainer.watchdog.signal, value))
        if any(signal for signal, _ in by_rank):
            raise Stopped
        return [of_rank for _, of_rank in by_rank]

    def _on_server(
        self, round: RoundView, gathered: CohortUpdates, totals: Totals, each: bool
    ) -> tuple[dict[str, Tensor], int]:
        """Pass the gathered updates through the rest of the slots. Return terms and their bytes."""
        chain, sent = self._chain, gathered.all_gather(self._ranks)
        if totals.buffer_change is not None:
            gathered.guard(totals.buffer_change, chain.robust_rule, round.population.num_extra)
        with standing_in_for_clients():
            for part in chain.cohort_senders:
                send_on_server(chain, part, round, sent.updates)
            if each:  # in place, unless a hook may have kept the tensor
                delta = sent.updates.delta
                return {"move": -delta if chain.cohort_senders else delta.neg_()}, sent[0].num_bytes
            return dict(self._uplink.terms_of(round, sent)), sent.updates.num_bytes

    def _averaged(
        self, round: RoundView, terms: dict[str, Tensor], further: Tensors, each: bool
    ) -> dict[str, Tensor]:
        if self._chain.on_average and (each or "move" not in terms):
            part, why = self._chain.overriding("on_average")[0], "`report` has no `move`"
            why = "`round.train` with `each` takes no average" if each else why
            raise FedpipeError(f"`on_average` of {type(part).__name__} would never run, as {why}.")
        for on_average in self._chain.on_average:
            terms["move"] = on_average(round, terms["move"])
        for name in further.keys() & terms.keys():
            raise FedpipeError(
                f"the clients' training sends {name!r}, as `report` does. Rename it."
            )
        return terms | dict(further)


def staleness_of(waves: Sequence[Wave], now: int) -> np.ndarray:
    """Return how many of the server's steps each of the updates has missed."""
    return np.concatenate([np.full(len(wave.clients), now - wave.started) for wave in waves])


def _copied(answer: Any, device: torch.device) -> Any:
    """Return `answer` with memory of its own, since the next client reuses the module's."""
    answer = tree_map_only(np.ndarray, np.copy, answer)
    return tree_map_only(Tensor, lambda tensor: tensor.detach().to(device, copy=True), answer)


def _numbers(value: Any) -> int:
    if isinstance(value, Tensor | np.ndarray):
        return int(np.prod(value.shape))
    if value is None or isinstance(value, Number | np.generic | str):
        return -(-len(value) // BYTES_PER_NUMBER) if isinstance(value, str) else value is not None
    raise FedpipeError(
        f"an answer to `round.ask` holds a {type(value).__name__}. Send only tensors, arrays, "
        "numbers and strings, in any lists, tuples and dicts."
    )
