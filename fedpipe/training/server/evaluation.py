"""Evaluating the global model on the test and validation rows, with each row counted once."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedpipe.data.batch.gather import Gatherer
from fedpipe.data.federation import Federation
from fedpipe.randomness import derive_seed
from fedpipe.store.ragged import Ragged
from fedpipe.training.client.local_steps import LocalTrainer
from fedpipe.training.client.threads import ClientThreads
from fedpipe.training.distributed.group import Ranks
from fedpipe.training.parameters import load_model
from fedpipe.training.runtime.rng import seed_generators
from fedpipe.training.runtime.signals import Watchdog
from fedpipe.training.settings import Settings

# Without gradients a batch can be this many times training's. On a CPU it should fit the cache.
_BATCH_FACTOR_ON_CPU, _BATCH_FACTOR_ON_GPU = 4, 16
_MIN_BATCH_SIZE = 64

EvaluationParts = dict[str, tuple[Gatherer, np.ndarray]]


def evaluation_parts(fed: Federation, settings: Settings, device: torch.device) -> EvaluationParts:
    """Return a gatherer and row indices for `test` and `val`. This copies their data to a GPU."""
    parts = {
        "test": ("test", np.arange(len(fed.test))),
        "val": (fed.split.val_part, fed.split.val),
    }
    return {
        name: (fed.gatherer(source, device, normalize=not settings.no_normalize), rows)
        for name, (source, rows) in parts.items()
        if len(rows)
    }


class Evaluator:
    """Computes the global model's metrics, on the clients' threads and copies of the model.

    Rows are grouped into batches before the batches are assigned to ranks, so the metrics do not
    depend on the number of ranks.
    """

    def __init__(
        self,
        fed: Federation,
        parts: EvaluationParts,
        settings: Settings,
        threads: ClientThreads,
        ranks: Ranks,
        watchdog: Watchdog,
        model_is_random: bool,
    ) -> None:
        self._parts, self._client_test_rows, self._settings = parts, fed.split.test, settings
        self._threads, self._ranks, self._watchdog = threads, ranks, watchdog
        self._device, self._model_is_random = threads.trainers[0].engine.device, model_is_random
        factor = _BATCH_FACTOR_ON_CPU if self._device.type == "cpu" else _BATCH_FACTOR_ON_GPU
        if settings.bptt:  # a language model's (time, batch, vocab) scores would soon fill a GPU
            factor = 1
        self._batch_size = max(_MIN_BATCH_SIZE, factor * settings.batch_size)

    def __call__(self, x: Tensor, buffers: Tensor) -> dict[str, Any]:
        """Return the metrics of the model with `x` `(parameters,)` and `buffers` `(buffers,)`."""
        engines = [trainer.engine for trainer in self._threads.trainers]
        for engine in engines:
            load_model(engine.model.eval(), x, buffers)
        metrics: dict[str, Any] = {}
        for name, (gather, rows) in self._parts.items():
            stats = self._evaluate_part(gather, rows)
            of_part = engines[0].objective.metrics(*stats.sum(1, dtype=np.float64).tolist())
            of_part.setdefault("samples", len(rows))
            metrics |= {f"{name}_{key}": value for key, value in of_part.items()}
            if name == "test":
                metrics |= client_accuracies(self._client_test_rows, stats[1], stats[2])
        for engine in engines:
            engine.model.train()
        return metrics

    def _evaluate_part(self, gather: Gatherer, rows: np.ndarray) -> np.ndarray:
        """Return `Objective.row_statistics` for all of `rows`, shaped `(3, rows)`."""
        ranks = self._ranks
        starts = range(0, len(rows), self._batch_size)[ranks.rank :: ranks.world_size]
        stats = torch.zeros(3, len(rows), device=self._device)
        results = self._threads.map(partial(self._evaluate_batch, gather, rows), starts)
        for start, result in zip(starts, results, strict=True):
            stats[:, start : start + self._batch_size] = result
        # Each row is zero on all ranks but one, so this sum is exact.
        return ranks.all_reduce(stats).cpu().numpy()

    @torch.no_grad()
    def _evaluate_batch(
        self, gather: Gatherer, rows: np.ndarray, trainer: LocalTrainer, start: int
    ) -> Tensor:
        self._watchdog.heartbeat()
        if self._model_is_random:
            seed_generators(self._device, derive_seed(self._settings.seed, "evaluation", start))
        data, target = gather(rows[start : start + self._batch_size])
        engine = trainer.engine
        return engine.objective.row_statistics(engine.scores(engine.model, data), target)


def client_accuracies(
    client_rows: Ragged, correct: np.ndarray, predictions: np.ndarray
) -> dict[str, float]:
    """Return statistics of accuracy over the clients that have test rows, weighted equally.

    `correct` and `predictions` count the predictions for each test row, and are shaped `(rows,)`.
    """
    owners, rows = client_rows.owners, client_rows.values
    hits, counts = (np.bincount(owners, column[rows]) for column in (correct, predictions))
    accuracies = np.sort(hits[counts > 0] / counts[counts > 0])
    if not len(accuracies):
        return {}
    return {
        "client_accuracy_mean": float(accuracies.mean()),
        "client_accuracy_std": float(accuracies.std()),
        "client_accuracy_worst_tenth": float(accuracies[: -(-len(accuracies) // 10)].mean()),
    }
