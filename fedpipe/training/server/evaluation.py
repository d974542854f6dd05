"""Evaluating the global model on the test and validation rows, with each row counted once."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedpipe.data.batch.gather import Gatherer
from fedpipe.data.federation import DataSpec, Federation
from fedpipe.randomness import derive_seed
from fedpipe.training.client.local_steps import LocalTrainer
from fedpipe.training.client.threads import ClientThreads
from fedpipe.training.distributed.group import Ranks
from fedpipe.training.engines.base import Engine
from fedpipe.training.layout import Layout
from fedpipe.training.parts.context import Model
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
        parts: EvaluationParts,
        settings: Settings,
        layout: Layout,
        threads: ClientThreads,
        ranks: Ranks,
        watchdog: Watchdog,
        spec: DataSpec,
    ) -> None:
        self._parts, self._settings, self._layout = parts, settings, layout
        self._threads, self._ranks, self._watchdog = threads, ranks, watchdog
        self._device = threads.trainers[0].engine.device
        factor = _BATCH_FACTOR_ON_CPU if self._device.type == "cpu" else _BATCH_FACTOR_ON_GPU
        least = _MIN_BATCH_SIZE
        if spec.task == "language_model":  # its (time, batch, vocab) scores would soon fill a GPU
            factor, least = 1, 1 if spec.tokenizer else least
        self._batch_size = max(least, factor * settings.batch_size)

    def __call__(self, model: Model) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return the metrics of `model`, and each part's `row_statistics`, shaped `(3, rows)`."""
        engines = [trainer.engine for trainer in self._threads.trainers]
        metrics: dict[str, Any] = {}
        with ExitStack() as loaded:
            for engine in engines:
                loaded.enter_context(self.loaded(engine, model))
            stats = {name: self._evaluate_part(*part) for name, part in self._parts.items()}
        for name, of_rows in stats.items():
            of_part = engines[0].objective.metrics(*of_rows.sum(1, dtype=np.float64).tolist())
            of_part.setdefault("samples", of_rows.shape[1])
            metrics |= {f"{name}_{key}": value for key, value in of_part.items()}
        return metrics, stats

    @contextmanager
    def loaded(self, engine: Engine, model: Model) -> Iterator[None]:
        """Put `model` into `engine`, in evaluation mode, for the length of the block."""
        # In this order, as a layer may derive something from its weights when its mode changes.
        self._layout.load(engine.model, model)
        engine.eval()
        yield
        engine.train()

    def count_correct(self, trainer: LocalTrainer, part: str, positions: np.ndarray) -> Tensor:
        """Return how many of these rows of `part` the `loaded` model gets right, as a scalar."""
        gather, rows = self._parts[part]
        batch = partial(self._evaluate_batch, gather, rows[positions], trainer)
        starts = range(0, len(positions), self._batch_size)
        return sum(
            (batch(start)[1].sum() for start in starts), torch.zeros((), device=self._device)
        )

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
        if trainer.model_is_random:
            seed_generators(self._device, derive_seed(self._settings.seed, "evaluation", start))
        data, target = gather(rows[start : start + self._batch_size])
        engine = trainer.engine
        return engine.objective.row_statistics(engine.scores(engine.model, data), target)
