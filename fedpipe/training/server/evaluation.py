"""Evaluating the global model on the test and validation rows, with each row counted once."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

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
from fedpipe.training.long_texts import gather_in_pieces
from fedpipe.training.parts.context import Model
from fedpipe.training.runtime.rng import seed_generators
from fedpipe.training.runtime.signals import Watchdog
from fedpipe.training.settings import Settings

# Without gradients a batch can be this many times training's. On a CPU it should fit the cache.
_BATCH_FACTOR_ON_CPU, _BATCH_FACTOR_ON_GPU = 4, 16
_MIN_BATCH_SIZE = 64
_SAMPLED_ROWS = 256


class EvaluationPart(NamedTuple):
    gather: Gatherer
    rows: np.ndarray
    labels: np.ndarray  # of `rows`, as stored. Empty for data without labels


EvaluationParts = dict[str, EvaluationPart]


def evaluation_parts(fed: Federation, settings: Settings, device: torch.device) -> EvaluationParts:
    """Return those of `test` and `val` that have rows. This copies their data to a GPU."""

    def part(source: str, rows: np.ndarray) -> EvaluationPart:
        gather = fed.gatherer(source, device, normalize=not settings.no_normalize, standardize=True)
        labels = fed.data.parts[source].labels
        return EvaluationPart(gather, rows, labels[rows] if len(labels) else labels)

    parts = {
        "test": ("test", np.arange(len(fed.test))),
        "val": (fed.split.val_part, fed.split.val),
    }
    return {name: part(source, rows) for name, (source, rows) in parts.items() if len(rows)}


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
        self._spec, self.objective = spec, threads.trainers[0].engine.objective
        self._device = threads.trainers[0].engine.device
        self._width = self.objective.num_statistics(spec)
        factor = _BATCH_FACTOR_ON_CPU if self._device.type == "cpu" else _BATCH_FACTOR_ON_GPU
        least = _MIN_BATCH_SIZE
        if spec.task == "language_model":  # its (time, batch, vocab) scores would soon fill a GPU
            factor, least = 1, 1 if spec.tokenizer else least
        self._batch_size = max(least, factor * threads.trainers[0].batches.batch_size)

    def __call__(self, model: Model) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return the metrics of `model`, and each part's `row_statistics`."""
        return self._evaluate(model, self._parts)

    def loss_on_sample(self, model: Model) -> float:
        """Return the loss on some validation rows, or else test rows. Without either, NaN."""
        if not (part := self._parts.get("val") or self._parts.get("test")):
            return math.nan
        some = slice(None, None, -(-len(part.rows) // _SAMPLED_ROWS))
        sample = EvaluationPart(part.gather, part.rows[some], part.labels[some])
        return self._evaluate(model, {"sample": sample})[0]["sample_loss"]

    def _evaluate(
        self, model: Model, parts: EvaluationParts
    ) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        metrics: dict[str, Any] = {}
        with ExitStack() as loaded:
            for trainer in self._threads.trainers:
                loaded.enter_context(self.loaded(trainer.engine, model))
            stats = {name: self._evaluate_part(part) for name, part in parts.items()}
        for name, of_rows in stats.items():
            with np.errstate(invalid="ignore"):  # the loop reports a model that has diverged
                of_part = self.objective.metrics(of_rows, parts[name].labels, self._spec)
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

    def tally(self, trainer: LocalTrainer, part: str, positions: np.ndarray) -> Tensor:
        """Return the `loaded` model's sums of `Objective.tallied` on these rows of `part`."""
        gather, rows, _ = self._parts[part]
        batch = partial(self._evaluate_batch, gather, rows[positions], trainer)
        sums = torch.zeros(self._width, dtype=torch.float64, device=self._device)
        for start in range(0, len(positions), self._batch_size):
            sums += batch(start).sum(1, dtype=torch.float64)
        return sums[self.objective.tallied]

    def _evaluate_part(self, part: EvaluationPart) -> np.ndarray:
        """Return `Objective.row_statistics` for all of the part's rows."""
        ranks, gather, rows = self._ranks, part.gather, part.rows
        starts = range(0, len(rows), self._batch_size)[ranks.rank :: ranks.world_size]
        stats = torch.zeros(self._width, len(rows), device=self._device)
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
        data, target = gather_in_pieces(gather, rows[start : start + self._batch_size])
        engine = trainer.engine
        return engine.objective.row_statistics(engine.call_model(data), target)
