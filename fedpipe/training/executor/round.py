"""The `Round` of `prepare` and `run_round`: the calls by which a method drives its clients."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from fedpipe.data.arguments import client_ids
from fedpipe.data.device import to_device
from fedpipe.errors import FedpipeError, error_context
from fedpipe.training.api.clients import Batch, Client
from fedpipe.training.api.round import BYTES_PER_NUMBER, Model, WeightsOf
from fedpipe.training.executor.channel import Channel
from fedpipe.training.executor.client.round_view import RoundView, Run
from fedpipe.training.executor.client.server_stack import server_update
from fedpipe.training.executor.schedule import Arrivals, Wave
from fedpipe.training.executor.server_models import ServerModels
from fedpipe.training.executor.user_errors import mistake, shape_of
from fedpipe.training.settings.combinations import Way


class WrongMove(FedpipeError):
    """`round.step` was given no tensor like x."""


class ServerRound(RoundView):
    """Adds up what the round's calls cost and bring. Nothing outside it changes until it ends."""

    def __init__(
        self,
        run: Run,
        number: int,
        models: ServerModels,
        arrivals: Arrivals,
        channel: Channel,
        wants_checkpoint: bool,
        plan_ahead: Callable[[], None],
    ) -> None:
        super().__init__(run, number, models.current, models.first)
        self._models, self._arrivals, self._channel = models, arrivals, channel
        self._chain, self._plan_ahead = channel.trainer.chain, plan_ahead
        if self._chain.users_parts:  # so that a change in place cannot reach the last checkpoint
            self.model = Model(self.model.parameters.clone(), self.model.buffers)
        self._versions, self._has_stepped, self._has_read_rows = self._find_versions(), False, False
        self._sampled = np.concatenate([wave.clients for wave in arrivals.waves])
        self.cohort = self._sampled.copy()  # which a method may shuffle
        self.weights = self.weights_among(self._sampled, arrivals.draws)
        self.frozen = {name: tensor.clone() for name, tensor in run.frozen.items()}
        self.wants_checkpoint = wants_checkpoint
        self.loss_sum = self.num_rows = 0.0
        self.bytes_of_terms = 0  # which the algorithm's own count would replace
        self.trained: list[np.ndarray] = []  # the clients of each `train`
        self.train_on_server = partial(server_update, channel.trainer)
        self._calls, self._dropped = 0, np.arange(0)
        self._have_x = np.arange(0)  # the clients that `ask` has sent the current x
        self._buffer_changes: list[
            tuple[int, Tensor]
        ] = []  # since the last step, with their clients

    @property
    def is_as_sampled(self) -> bool:
        """Whether just the sampled clients have trained, once."""
        is_whole = not len(self._dropped)
        return is_whole and len(self.trained) == 1 and self.trained[0] is self._sampled

    @property
    def turns(self) -> Counter[int]:
        """How often each client has trained."""
        return Counter(client for clients in self.trained for client in clients.tolist())

    def train(
        self, clients: ArrayLike, start: Tensor | None = None, each: bool = False
    ) -> dict[str, Tensor]:
        self._begin_call()
        # For the server's own hooks, each training is a turn, so that their noise is fresh.
        view = self.view(repeat=len(self.trained))
        is_sampled = not self.trained and np.array_equal(clients, self._sampled)
        ids = able = self._sampled if is_sampled else self._ids("train", clients)
        if is_sampled or (not self.trained and np.array_equal(np.sort(ids), self._sampled)):
            waves = self._arrivals.waves
        else:
            self._chain.allow(Way.OWN_ROUND, "a `round.train` besides one of the whole cohort")
            waves, able = self._waves_of(ids), ids[self.population.sizes(ids) > 0]
            view.weights = self.weights_among(able, self._arrivals.draws)
        if each:
            self._chain.allow(Way.EXTRA_TENSORS, "`round.train` with `each`")
        if start is not None:
            if self.run.settings.buffer:
                self._chain.allow(Way.OWN_ROUND, "`round.train` with a `start`")
            self._start_from(view, start, ids)

        def seen_by(wave: Wave) -> RoundView:
            if wave.started == self.number:
                return view if wave.repeat == view.repeat else view.view(repeat=wave.repeat)
            model, lr = self._models.at_start_of(wave.started), self.run.lr_in(wave.started)
            return view.view(number=wave.started, lr=lr, model=model, repeat=wave.repeat)

        sums, totals, bytes_up, bytes_of_terms = self._channel.updates(
            view, waves, seen_by, each, self.wants_checkpoint, self._plan_ahead
        )
        self.trained.append(able)
        self.wants_checkpoint = totals.flags.checkpoint
        self.loss_sum, self.num_rows = self.loss_sum + totals.loss, self.num_rows + totals.num_rows
        if totals.buffer_change is not None:
            self._buffer_changes.append((len(able), totals.buffer_change))
        self.bytes_of_terms += bytes_of_terms
        self.journal.bytes_up += bytes_up
        self._count_downloads(able, self.population.num_extra, is_x=start is None)
        if each:
            sums["move"] = _in_order(sums["move"], waves, ids)
        return sums

    def drop(self, clients: ArrayLike, downloaded: bool = False) -> None:
        self._chain.allow(Way.OWN_COHORT, "`round.drop`")
        if self.trained:
            raise FedpipeError("`round.drop` belongs before the round's first `train`.")
        gone = np.intersect1d(self._ids("drop", clients), self._sampled)
        if downloaded:
            self._count_downloads(gone)
            self.num_failed += len(gone)
        self._dropped, kept = np.append(self._dropped, gone), np.setdiff1d(self._sampled, gone)
        self._arrivals = self._arrivals._replace(waves=[Wave(self.number, 0, kept)])
        self._sampled, self.cohort = kept, kept.copy()
        self.weights = self.weights_among(kept, self._arrivals.draws)

    def step(self, move: Tensor) -> None:
        self._refuse_change_in_place()
        x = self.x
        if not isinstance(move, Tensor) or move.shape != x.shape:
            raise WrongMove(
                f"`round.step` takes a tensor like x, shaped {shape_of(x)}, not {shape_of(move)}."
            )
        new = self._chain.hook("step", self._chain.server_optimizer)(x, move.detach()).to(x.dtype)
        whole = self.model.parameters
        self.model = Model(
            new if x is whole else torch.cat([new, whole[len(x) :]]), self._buffers()
        )
        self._have_x, self._versions = self._have_x[:0], self._find_versions()
        self._has_stepped = True

    def rows_of(self, clients: np.ndarray) -> Iterator[Batch]:
        self._has_read_rows = True
        return super().rows_of(clients)

    def ask(self, function: Callable[[Client], Any], clients: ArrayLike) -> list[Any]:
        turn, ids = self._begin_call(), self._ids("ask", clients)
        for client in ids[self.population.sizes(ids) == 0]:
            raise FedpipeError(f"`round.ask`: client {client} has no training rows.")
        answers, users, size = self._channel.answers(
            self.view(), function, np.unique(ids), f"asking {turn}"
        )
        self.journal.bytes_up += size
        self._count_downloads(with_model := np.array(users, np.int64))
        self._have_x = np.union1d(self._have_x, with_model)
        self._chain.seed_generators(self.x.device, self.number, "after asking", turn)
        return [answers[client] for client in ids.tolist()]

    def measure(
        self, clients: np.ndarray, pooled: bool, weights: WeightsOf | None = None
    ) -> Tensor:
        turn, ids = self._begin_call(), np.asarray(clients)
        ids = ids[(self.population.sizes(ids) > 0) & ~np.isin(ids, self.population.unseen)]
        total = self._channel.gradients(self.view(), ids, pooled, weights)
        self.bytes_of_terms += BYTES_PER_NUMBER * len(total) * len(ids)
        # Each rank has drawn for its own clients.
        self._chain.seed_generators(self.x.device, self.number, "after measuring", turn)
        return total

    def finish(self) -> None:
        """Bring `model` up to date, and let the ranks agree on what a training would have."""
        self._refuse_change_in_place()
        if self._has_stepped and not self.trained and (self._calls or self._has_read_rows):
            what = "a step from the clients' answers or rows, without `round.train`,"
            self._chain.allow(Way.IN_PLACE_OF_UPDATES, what, (self._chain.suspect, "run_round"))
        if self._buffer_changes:
            self.model = Model(self.model.parameters, self._buffers())
        if not self.trained:
            self.wants_checkpoint = any(self._channel.agree(self.wants_checkpoint))
        for name in self.frozen.keys() | self.run.frozen.keys():
            if shape_of(self.frozen.get(name)) != shape_of(self.run.frozen.get(name)):
                fault = f"`round.frozen` must keep its names and shapes, and {name!r} does not."
                raise mistake(self._chain.algorithm, "run_round", fault)

    def _find_versions(self) -> tuple[int, int]:
        return self.model.parameters._version, self.first.parameters._version

    def _refuse_change_in_place(self) -> None:
        if self._find_versions() != self._versions:
            raise mistake(
                self._chain.suspect,
                "run_round",
                "a hook changed `round.x` in place, as `x -= move` does. Write `x = x - move`, "
                "keep a `clone()`, and move the server's model with `round.step`.",
            )

    def _begin_call(self) -> int:
        """Let the clients see what they wrote in earlier calls, and return how many there were."""
        if self._calls:
            self._channel.trainer.store.commit()
        self._calls += 1
        return self._calls - 1

    def _ids(self, call: str, clients: ArrayLike) -> np.ndarray:
        with error_context(f"`round.{call}`"):
            ids = client_ids(
                clients.cpu() if isinstance(clients, Tensor) else clients, self.num_clients
            )
            for client in np.intersect1d(ids, self.population.unseen):
                raise FedpipeError(f"client {client} is unseen. Choose among `population.ids`.")
        return ids

    def _waves_of(self, ids: np.ndarray) -> list[Wave]:
        """Group clients by their turns so far, as a client's batches depend on its turn."""
        if len(np.unique(ids)) < len(ids):
            raise FedpipeError("`round.train`: a client comes twice. Call it once for each turn.")
        for client in np.intersect1d(ids, self._dropped) if len(self._dropped) else ():
            raise FedpipeError(
                f"`round.train`: `client_dropout`, `sampling` or `round.drop` has taken client "
                f"{client} out of this round. Choose among `round.cohort`."
            )
        ids, turns = np.sort(ids[self.population.sizes(ids) > 0]), self.turns
        repeats = np.array([turns[client] for client in ids.tolist()], np.int64)
        return [Wave(self.number, k, ids[repeats == k]) for k in np.unique(repeats).tolist() or [0]]

    def _start_from(self, view: RoundView, start: Tensor, ids: np.ndarray) -> None:
        if getattr(start, "ndim", 1) != 2:
            view.model = self.with_x(start, "the `start` of `round.train`")
            return
        if (found := shape_of(start)) != (wanted := (len(ids), len(self.x))):
            raise FedpipeError(f"a `start` for each client must be shaped {wanted}, not {found}.")
        order, rows = ids.argsort(), start.detach().to(self.x)
        view.starts_of = lambda some: rows.index_select(
            0, to_device(order[ids.searchsorted(some, sorter=order)], rows.device)
        )

    def _count_downloads(self, clients: np.ndarray, others: int = 0, is_x: bool = True) -> None:
        if is_x and len(self._have_x):
            clients = clients[~np.isin(clients, self._have_x)]
        numbers = self.layout.shared * (len(clients) + others)
        numbers = self.run.submodels.numbers_in(clients) if self.run.submodels else numbers
        self.journal.count_bytes(0, BYTES_PER_NUMBER, numbers)

    def _buffers(self) -> Tensor:
        """Return the model's buffers, with the mean of their changes since the last step."""
        changes, self._buffer_changes = self._buffer_changes, []
        if len(changes) < 2:
            return self.model.buffers + changes[0][1] if changes else self.model.buffers
        total = max(1, sum(count for count, _ in changes))
        return self.model.buffers + sum(count / total * change for count, change in changes)


def _in_order(moves: Tensor, waves: list[Wave], ids: np.ndarray) -> Tensor:
    """Return a row of `moves` for each of `ids`. That of a client without rows is zero."""
    trained, order = np.concatenate([wave.clients for wave in waves]), ids.argsort()
    if np.array_equal(trained, ids):
        return moves
    rows = moves.new_zeros(len(ids), moves.shape[1])
    rows[order[ids.searchsorted(trained, sorter=order)]] = moves
    return rows
