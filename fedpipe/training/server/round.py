"""The server's half of a round, and all the state that rounds pass on."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedpipe.data.federation import Federation
from fedpipe.errors import FedpipeError
from fedpipe.training.algorithms.base import Algorithm, Round
from fedpipe.training.batches import Batches
from fedpipe.training.client.cohort import (
    BUFFERS,
    LOSS,
    ROWS,
    STOPPED,
    UNCAPTURED,
    VOTES,
    Clients,
    Start,
)
from fedpipe.training.client.local_steps import Stack
from fedpipe.training.client.state import ClientMemory
from fedpipe.training.client.threads import Workers
from fedpipe.training.distributed.group import Ranks
from fedpipe.training.engines.cuda_graphs.capture import CudaRecorder
from fedpipe.training.engines.cuda_graphs.replay import Graphs
from fedpipe.training.engines.select import choose
from fedpipe.training.objective import Objective
from fedpipe.training.parameters import load_model, read_buffers, read_parameters
from fedpipe.training.runtime.signals import Stopped, Watchdog
from fedpipe.training.server.evaluation import Evaluator, scored_parts
from fedpipe.training.server.optimizers import server_step
from fedpipe.training.server.sampling import draw_cohort
from fedpipe.training.settings import Settings


class Trainer:
    def __init__(
        self,
        fed: Federation,
        settings: Settings,
        model: nn.Module,
        objective: Objective,
        algorithm: Algorithm,
        cohorts: Sequence[np.ndarray] | None,
        ranks: Ranks,
        pulse: Watchdog,
        cores: int,
    ) -> None:
        self._settings, self._model, self._cohorts = settings, model, cohorts
        self._num_clients, self._ranks = fed.num_clients, ranks
        self.x, self.buffers = read_parameters(model), read_buffers(model)
        self._server: dict[str, Tensor] = {}
        self._algorithm = algorithm
        algorithm.settings, algorithm.state = settings, {}
        # A GPU's memory goes to the data, then to the stack, and then to the clients' vectors.
        self._batches = batches = Batches(fed, settings, self.x.device)
        parts = scored_parts(fed, settings, self.x.device)

        # Every rank must know every rank's stacks, so all take one choice.
        choices = ranks.each(lambda: choose(fed, model, objective, batches, settings))
        choice = min(choices, key=lambda one: one.stack_size)
        cohort = (
            max(map(len, cohorts)) if cohorts else len(draw_cohort(settings, batches.clients, 1))
        )
        self.choice = choice = replace(choice, stack_size=min(choice.stack_size, cohort))
        promised = choice.stack_size * choice.client_bytes
        algorithm.memory = ClientMemory(self.x, fed.num_clients, ranks, promised)
        stacks = [
            Stack(
                choice.engine(model, objective, settings.precision),
                algorithm,
                batches,
                self.x,
                choice.stack_size,
                Graphs(CudaRecorder()) if choice.captured else None,
            )
            for _ in range(self._share_threads(cores, -(-cohort // ranks.size)))
        ]
        self.workers = Workers(stacks)
        self._clients = Clients(algorithm, batches, choice, self.workers, ranks, pulse)
        self._evaluator = Evaluator(fed, parts, self._clients, self.x.device)

    def describe_engine(self) -> dict[str, Any]:
        """What run.json says of the engine now. It is the same on all ranks, and asks none."""
        return self.choice.describe()

    def train(self, number: int, vote: bool = False) -> tuple[float | None, bool]:
        """One round. Returns its mean loss, NaN if the model diverged, and whether any rank voted.

        The vote rides on the round's all-reduce, so that ranks agree without another.
        If it raises Stopped, the state is still that of the round before.
        """
        settings, algorithm = self._settings, self._algorithm
        cohort = self._cohort(number)
        if not len(cohort):
            return None, False
        lr = settings.lr * settings.decay ** bisect_left(settings.milestones or [], number)
        start = Start(number, self.x, self.buffers)
        measure = partial(self._clients.measure, start)
        round = Round(number, self.x, lr, cohort, self._num_clients, measure)
        before = dict(algorithm.state)
        algorithm.prepare(round)
        sums = self._clients.train(start, round, vote)
        if self.choice.captured and number < settings.rounds:
            self._clients.plan_ahead(number + 1, self._cohort(number + 1))

        own = [sums.pop(key) for key in (LOSS, ROWS, STOPPED, VOTES, UNCAPTURED) if key in sums]
        loss, rows, stopped, votes, *uncaptured = torch.stack(own).tolist()
        if self.choice.captured and any(uncaptured):
            self._note_uncaptured(number)
        if stopped:
            algorithm.state = before
            raise Stopped
        algorithm.memory.commit()
        self.buffers = self.buffers + sums.pop(BUFFERS, 0)
        self.x = server_step(settings, self._server, self.x, algorithm.aggregate(round, sums))
        return loss / rows if self.x.sum().isfinite() else math.nan, votes > 0

    def evaluate(self) -> dict[str, float]:
        return self._evaluator(self.x, self.buffers)

    def model(self) -> nn.Module:
        """The server's model, on the CPU."""
        load_model(self._model, self.x, self.buffers)
        return self._model.cpu()

    def state(self) -> dict[str, Tensor]:
        """All that the next round depends on. All ranks call this, and rank 0's is whole."""
        groups = {
            "model": {"x": self.x, "buffers": self.buffers},
            "server": self._server,
            "algorithm": self._algorithm.state,
            "memory": self._algorithm.memory.collect(),
        }
        return {f"{group}/{key}": t for group, named in groups.items() for key, t in named.items()}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """The inverse of `state`. Ranks other than 0 need no `memory/values`."""

        def group(prefix: str) -> dict[str, Tensor]:
            keys = (key for key in state if key.startswith(prefix))
            return {key.removeprefix(prefix): state[key].to(self.x.device) for key in keys}

        model = group("model/")
        if (model["x"].shape, model["buffers"].shape) != (self.x.shape, self.buffers.shape):
            raise FedpipeError(
                "the checkpoint is of a model of another size, so the model's code has changed. "
                "Change it back, or choose another --out."
            )
        self.x, self.buffers = model["x"], model["buffers"]
        self._server, self._algorithm.state = group("server/"), group("algorithm/")
        self._algorithm.memory.restore(state["memory/clients"], state.get("memory/values"))

    def _note_uncaptured(self, number: int) -> None:
        """All ranks call this together, once the round's sum shows that one has given up."""
        reasons = self._ranks.each(self._clients.why_uncaptured)
        rank, reason = next((rank, one) for rank, one in enumerate(reasons) if one)
        place = f" on rank {rank}" if self._ranks.size > 1 else ""
        self.choice = self.choice.uncaptured(reason, f"{place} from round {number}")

    def _cohort(self, number: int) -> np.ndarray:
        """Less the clients that have no rows."""
        if self._cohorts:
            cohort = self._cohorts[number - 1]
        else:
            cohort = draw_cohort(self._settings, self._batches.clients, number)
        return cohort[self._batches.sizes(cohort) > 0]

    def _share_threads(self, cores: int, clients: int) -> int:
        """Divides torch's threads among clients side by side, and returns how many those are."""
        # Threads share torch's generator, so a model that draws from it must run alone.
        alone = self.x.is_cuda or self.choice.stacked or self.choice.random
        workers = 1 if alone else min(cores, clients)
        torch.set_num_threads(1 if self._settings.deterministic else cores // workers)
        return workers
