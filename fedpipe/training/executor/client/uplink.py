"""One stack's turn: its clients train, and what they send passes through the slots."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedpipe.data.device import to_device
from fedpipe.errors import FedpipeError
from fedpipe.training.api.algorithm import Local, Tensors
from fedpipe.training.api.round import BYTES_PER_NUMBER, Updates
from fedpipe.training.executor.chain import Chain
from fedpipe.training.executor.client.own_loop import LiveClient
from fedpipe.training.executor.client.report_checks import ReportChecks
from fedpipe.training.executor.client.round_view import RoundView
from fedpipe.training.executor.client.stack import LiveStack
from fedpipe.training.executor.client.state import ClientStore
from fedpipe.training.executor.journal import as_clients
from fedpipe.training.executor.user_errors import mistake, shape_of
from fedpipe.training.settings.combinations import Way
from fedpipe.training.settings.flags import OPTIONS

_OF_OPTIMIZER = "local_opt", "local_opt_args", "momentum", "weight_decay", "clip"


class Sent(NamedTuple):
    """Updates, with the rest of what `Local` holds."""

    updates: Updates
    steps: Tensor
    gradient: Tensor


class StackReport(NamedTuple):
    """What one stack of clients sends to the server."""

    start: tuple[int, int]  # the `number` and `repeat` of the stack's round
    terms: Tensors  # from `Algorithm.report`, so already summed over the stack's clients
    sent: Sent | None  # in place of `terms`, if the server needs each update
    update_bytes: int  # of each client's update
    further: list[Tensors]  # what `train_client` returned for each client, or `on_train` for all
    loss: Tensor  # a scalar: the loss, summed over the rows of all local steps
    num_rows: int  # how many rows those were
    buffer_change: Tensor | None  # (buffers,), of its one client. None if no buffer can change
    weight: Tensor | None  # a scalar: that client's weight


class Uplink:
    def __init__(self, chain: Chain, store: ClientStore) -> None:
        self._chain, self._store, self._algorithm = chain, store, chain.algorithm
        self._checks = ReportChecks(chain)
        values = vars(chain.settings)
        self._optimizer_keys = [key for key in _OF_OPTIMIZER if values[key] != OPTIONS[key].default]

    def __call__(self, now: int, buffers: Tensor, each: bool, stack: LiveStack) -> StackReport:
        """The updates arrive in round `now`, when the server has `buffers` and may want `each`."""
        chain, clients, round = self._chain, stack.clients, stack.round
        self.start(stack)
        further: list[Tensors] = []
        if chain.has_own_loop:
            with stack.narrowed() as own:
                further = self._run_own_loops(own)
        elif sums := chain.hook("on_train")(round, stack):
            self._check_tensors(sums, round, "on_train")
            further = [{name: tensor.detach() for name, tensor in sums.items()}]
        for on_finish in chain.on_finish:
            on_finish(round, stack)

        x = round.x
        p, steps = as_tensors_like(x, round.weights(clients), stack.steps)
        buffer_change = weight = None
        if len(buffers) and not stack.trainer.engine.stacked:
            # Changes are averaged, not values, so that a constant stays exact, even if infinite.
            new = stack.model(0).buffers if len(clients) else buffers
            buffer_change, weight = (new - buffers).masked_fill_(new == buffers, 0), p.sum()
        start, size = (round.number, round.repeat), len(x)
        rest = further, stack.loss.sum(), int(stack.num_rows.sum()), buffer_change, weight

        y, gradient = stack.y, stack.gradient
        if y.shape[1] > size:
            y, gradient = y[:, :size], gradient[:, :size]
        is_gathered, by_client = each or chain.cohort_senders, self._reports_by_client(each)
        if not (is_gathered or by_client or chain.client_senders or round.starts_of):
            terms = self._report(round, Local(clients, y, p, steps, gradient))
            return StackReport(start, terms, None, BYTES_PER_NUMBER * size, *rest)
        delta = y - (round.starts_of(clients) if round.starts_of else x)
        staleness = np.full(len(clients), now - round.number)
        sent = Sent(Updates(clients, delta, p, staleness, BYTES_PER_NUMBER * size), steps, gradient)
        self._send(round, sent, by_client)
        terms = {} if is_gathered else self.terms_of(round, sent)
        return StackReport(start, terms, sent if is_gathered else None, sent[0].num_bytes, *rest)

    def start(self, stack: LiveStack, with_inputs: bool = True) -> None:
        for on_start in self._chain.on_start:
            on_start(stack.round, stack)
        if with_inputs:
            stack.given |= self._chain.hook("inputs")(stack.round, stack.clients)

    def terms_of(self, round: RoundView, sent: Sent) -> Tensors:
        """Return the terms of `report` for updates that have passed all slots."""
        updates = sent.updates
        # Adding x and subtracting it again would round a small update.
        if not self._chain.has_report or self._reports_by_client(each=False):
            return {"move": -(updates.p @ updates.delta)}
        local = Local(updates.clients, round.x + updates.delta, updates.p, *sent[1:])
        with as_clients(updates.clients, has_sent=not self._algorithm.needs_gradient):
            terms = self._report(round, local)
        self._checks.uses_updates(round, local, terms)
        return terms

    def _reports_by_client(self, each: bool) -> bool:
        """Return whether a `report` of the algorithm's own must give one update for each client."""
        return self._chain.has_report and (each or Way.EXTRA_TENSORS in self._chain.ruled_out)

    def _send(self, round: RoundView, sent: Sent, by_client: bool) -> None:
        chain = self._chain
        own = sum(any(part is one for one in chain.method_parts) for part in chain.client_senders)
        for part in chain.client_senders[:own]:
            chain.hook("on_send", part)(round, sent.updates)
        for row in range(len(sent.updates.clients) if by_client else 0):
            sent.updates.delta[row] = -self._move_of(round, sent, slice(row, row + 1))
        for part in chain.client_senders[own:]:
            chain.hook("on_send", part)(round, sent.updates)

    def _move_of(self, round: RoundView, sent: Sent, row: slice) -> Tensor:
        updates, steps, gradient = sent
        y, p = round.x + updates.delta[row], round.x.new_ones(1)
        with as_clients(updates.clients[row]):
            local = Local(updates.clients[row], y, p, steps[row], gradient[row])
            terms = self._chain.hook("report")(round, local)
        why = self._chain.ruled_out.get(Way.EXTRA_TENSORS, "`each`, which gives only moves")
        if list(terms) == ["move"] and terms["move"].shape == round.x.shape:
            self._checks.uses_weights(round, local, terms["move"], why)
            return terms["move"]
        found = ", ".join(f"{name!r} {shape_of(term)}" for name, term in terms.items())
        raise mistake(
            self._algorithm,
            "report",
            f"`report` of {type(self._algorithm).__name__} sends {found}. Anything but one `move` "
            f"like x does not combine with {why}.",
        )

    def _report(self, round: RoundView, local: Local) -> Tensors:
        terms = self._chain.hook("report")(round, local)
        if self._chain.has_report:
            self._checks.is_summed(round, local, terms)
        return terms

    def _run_own_loops(self, stack: LiveStack) -> list[Tensors]:
        further, round = list[Tensors](), stack.round
        loop = partial(self._chain.hook("train_client"), round)
        is_watched = self._optimizer_keys or Way.IN_PLACE_OF_UPDATES in self._chain.ruled_out
        for index in range(len(stack.clients)):
            client = LiveClient(stack, index, self._store)
            start = stack.y[index].clone() if is_watched else None
            try:
                tensors = client.run(loop, keeps_model=True) or {}
                if start is not None:
                    self._check_step(client, tensors, round, start, stack.y[index])
                self._check_tensors(tensors, round, "train_client")
            except FedpipeError as error:
                raise mistake(self._algorithm, "train_client", error) from error
            further.append({name: t.detach().to(round.x, copy=True) for name, t in tensors.items()})
        return further

    def _check_step(
        self, client: LiveClient, tensors: Tensors, round: RoundView, start: Tensor, end: Tensor
    ) -> None:
        lacks_optimizer, size = self._optimizer_keys and not client.has_optimizer, len(round.x)
        if lacks_optimizer and (client.steps or client.has_loss or not torch.equal(start, end)):
            raise FedpipeError(
                f"`{self._optimizer_keys[0]}` has no effect, as `train_client` does not call "
                "`client.optimizer()`. Call it, or leave the key out."
            )
        # A client may rightly stand still, if its rate or its gradient is zero.
        if not round.lr or not tensors or not torch.equal(start[:size], end[:size]):
            return
        if 0 < size <= sum(t.numel() for t in tensors.values() if t.any()):
            what = f"sending {next(iter(tensors))!r} from `train_client` in place of a step"
            self._chain.allow(Way.IN_PLACE_OF_UPDATES, what)

    def _check_tensors(self, tensors: Tensors, round: RoundView, hook: str) -> None:
        if tensors:
            what = f"sending {next(iter(tensors))!r} from `{hook}`"
            self._chain.allow(Way.EXTRA_TENSORS, what)
            if not len(round.x):
                self._chain.allow(Way.WHOLE_MODELS, f"{what}, and no weights,")


def as_tensors_like(x: Tensor, *arrays: np.ndarray) -> tuple[Tensor, ...]:
    """Return `arrays`, each `(clients,)`, with the device and dtype of `x`, in a single copy."""
    return to_device(torch.from_numpy(np.array(arrays)).to(x.dtype), x.device).unbind()
