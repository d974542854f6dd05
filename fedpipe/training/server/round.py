"""One round of federated training, and the state that passes from round to round."""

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
from fedpipe.training.batches import ClientBatches
from fedpipe.training.client.cohort import CohortTrainer, RoundStart
from fedpipe.training.client.local_steps import LocalTrainer
from fedpipe.training.client.state import ClientMemory
from fedpipe.training.client.threads import ClientThreads
from fedpipe.training.distributed.group import Ranks
from fedpipe.training.engines.cuda_graphs.capture import CudaRecorder
from fedpipe.training.engines.cuda_graphs.replay import StepGraphs
from fedpipe.training.engines.select import choose_engine
from fedpipe.training.objective import Objective
from fedpipe.training.parameters import load_model, read_buffers, read_parameters
from fedpipe.training.runtime.signals import Stopped, Watchdog
from fedpipe.training.server.aggregation import Aggregator
from fedpipe.training.server.evaluation import Evaluator, evaluation_parts
from fedpipe.training.server.optimizers import server_step
from fedpipe.training.server.sampling import sample_cohort
from fedpipe.training.settings import Settings


class Server:
    """Holds the global model and runs rounds. Every rank has an identical copy of the server.

    The global model is `x`, shaped `(parameters,)`, and `buffers`, shaped `(buffers,)`.
    """

    def __init__(
        self,
        fed: Federation,
        settings: Settings,
        model: nn.Module,
        objective: Objective,
        algorithm: Algorithm,
        cohorts: Sequence[np.ndarray] | None,
        ranks: Ranks,
        watchdog: Watchdog,
        cores: int,
    ) -> None:
        self._settings, self._model, self._fixed_cohorts = settings, model, cohorts
        self._num_clients, self._ranks, self._watchdog = fed.num_clients, ranks, watchdog
        self.x, self.buffers = read_parameters(model), read_buffers(model)
        self._optimizer_state: dict[str, Tensor] = {}
        self._algorithm = algorithm
        algorithm.settings, algorithm.state = settings, {}
        # GPU memory goes first to the data, then to the stack, and last to the per-client state.
        self._batches = batches = ClientBatches(fed, settings, self.x.device)
        parts = evaluation_parts(fed, settings, self.x.device)

        # Each rank must be able to compute the others' stacks, so all ranks adopt one choice.
        choices = ranks.run_on_all(lambda: choose_engine(fed, model, objective, batches, settings))
        choice = min(choices, key=lambda choice: choice.stack_size)
        cohort_size = max(map(len, cohorts or [sample_cohort(settings, batches.rows_by_client, 1)]))
        choice = replace(choice, stack_size=min(choice.stack_size, cohort_size))
        self.engine_choice = choice
        stack_bytes = choice.stack_size * choice.client_bytes
        algorithm.memory = ClientMemory(self.x, fed.num_clients, ranks, stack_bytes)
        trainers = [
            LocalTrainer(
                choice.build_engine(model, objective, settings.precision),
                algorithm,
                batches,
                self.x,
                choice.stack_size,
                StepGraphs(CudaRecorder()) if choice.captured else None,
            )
            for _ in range(self._divide_cores(cores, -(-cohort_size // ranks.world_size)))
        ]
        self.threads = threads = ClientThreads(trainers)
        self._cohort_trainer = CohortTrainer(algorithm, batches, choice, threads, ranks, watchdog)
        self._evaluator = Evaluator(fed, parts, settings, threads, ranks, watchdog, choice.random)

    def run_round(self, number: int, wants_checkpoint: bool = False) -> tuple[float | None, bool]:
        """Run one round. Return its mean training loss, and whether any rank wants a checkpoint.

        The loss is NaN if the model diverged, and None if no sampled client has training data.
        After a signal this raises Stopped, and the state is still that of the previous round.
        """
        settings, algorithm = self._settings, self._algorithm
        cohort_trainer, uses_graphs = self._cohort_trainer, self.engine_choice.captured

        # 1. Sample the clients.
        cohort = self._cohort(number)
        if not len(cohort):
            return None, False
        lr = settings.lr * settings.decay ** bisect_left(settings.milestones or [], number)
        start = RoundStart(number, self.x, self.buffers)
        measure = partial(cohort_trainer.measure_gradients, start)
        round = Round(number, self.x, lr, cohort, self._num_clients, measure)
        previous_state = dict(algorithm.state)
        algorithm.prepare(round)

        # 2. The clients take their local steps, one stack after another.
        aggregator = Aggregator(round, settings, self._batches)
        for report in cohort_trainer.train(start, round, aggregator.weights):
            aggregator.add(report)

        # 3. Average their updates over all ranks.
        aggregator.all_reduce(
            self._ranks,
            stop=bool(self._watchdog.signal),
            checkpoint=wants_checkpoint,
            graphs_disabled=bool(cohort_trainer.why_graphs_disabled()) if uses_graphs else None,
        )
        if uses_graphs and number < settings.rounds:  # while the GPU is still busy
            cohort_trainer.plan_ahead(number + 1, self._cohort(number + 1))
        totals = aggregator.totals()
        if totals.graphs_disabled:
            self._record_disabled_graphs(number)
        if totals.stop:
            algorithm.state = previous_state
            raise Stopped

        # 4. Take the server's step.
        algorithm.memory.commit()
        self.buffers = self.buffers + totals.buffer_change
        pseudo_gradient = algorithm.aggregate(round, totals.sums)
        self.x = server_step(settings, self._optimizer_state, self.x, pseudo_gradient)
        loss = totals.loss / totals.num_rows if self.x.sum().isfinite() else math.nan
        return loss, totals.checkpoint

    def evaluate(self) -> dict[str, float]:
        """Return the global model's test and validation metrics."""
        return self._evaluator(self.x, self.buffers)

    def model(self) -> nn.Module:
        """Return the global model as a module on the CPU."""
        load_model(self._model, self.x, self.buffers)
        return self._model.cpu()

    def describe_engine(self) -> dict[str, Any]:
        """Return run.json's `engine`. It is the same on all ranks, and needs no communication."""
        return self.engine_choice.describe()

    def state_dict(self) -> dict[str, Tensor]:
        """Return all that the next round depends on.

        Every rank must call this. Only rank 0's result has every client's vector.
        """
        groups = {
            "model": {"x": self.x, "buffers": self.buffers},
            "server": self._optimizer_state,
            "algorithm": self._algorithm.state,
            "memory": self._algorithm.memory.state_dict(),
        }
        return {f"{group}/{key}": t for group, named in groups.items() for key, t in named.items()}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Restore what `state_dict` returned. Only rank 0 needs the key `memory/values`."""

        def group(prefix: str) -> dict[str, Tensor]:
            keys = (key for key in state if key.startswith(prefix))
            return {key.removeprefix(prefix): state[key].to(self.x.device) for key in keys}

        model = group("model/")
        if (model["x"].shape, model["buffers"].shape) != (self.x.shape, self.buffers.shape):
            raise FedpipeError(
                "the checkpoint is of a model of another size, so the model's code has changed. "
                "Change the code back, or choose another --out."
            )
        self.x, self.buffers = model["x"], model["buffers"]
        self._optimizer_state, self._algorithm.state = group("server/"), group("algorithm/")
        self._algorithm.memory.restore(state["memory/clients"], state.get("memory/values"))

    def _cohort(self, number: int) -> np.ndarray:
        """Return the round's sampled clients, without those that have no training data."""
        if self._fixed_cohorts:
            cohort = self._fixed_cohorts[number - 1]
        else:
            cohort = sample_cohort(self._settings, self._batches.rows_by_client, number)
        return cohort[self._batches.sizes(cohort) > 0]

    def _record_disabled_graphs(self, number: int) -> None:
        """Note for run.json which rank disabled its CUDA graphs, and why. All ranks call this."""
        reasons = self._ranks.run_on_all(self._cohort_trainer.why_graphs_disabled)
        rank, reason = next((rank, reason) for rank, reason in enumerate(reasons) if reason)
        where = f" on rank {rank}" if self._ranks.world_size > 1 else ""
        when = f"{where} from round {number}"
        self.engine_choice = self.engine_choice.without_graphs(reason, when)

    def _divide_cores(self, cores: int, clients: int) -> int:
        """Return how many clients train in parallel, and divide torch's threads among them."""
        # Threads share torch's generator, so a model that draws random numbers gets one thread.
        serial = self.x.is_cuda or self.engine_choice.stacked or self.engine_choice.random
        parallel = 1 if serial else min(cores, clients)
        torch.set_num_threads(1 if self._settings.deterministic else cores // parallel)
        return parallel
