"""The server's model on the test and validation rows, each counted once."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedpipe.data.batch.gather import Gatherer
from fedpipe.data.federation import Federation
from fedpipe.randomness import derive_seed
from fedpipe.store.ragged import Ragged
from fedpipe.training.client.cohort import Clients
from fedpipe.training.client.local_steps import Stack
from fedpipe.training.parameters import load_model
from fedpipe.training.runtime.rng import seed_generators
from fedpipe.training.settings import Settings

# Without gradients a batch can be larger than training's. On a CPU it should stay in the cache.
_LARGER_ON_CPU, _LARGER_ON_GPU = 4, 16
_LEAST_BATCH = 64

Parts = dict[str, tuple[Gatherer, np.ndarray]]


def scored_parts(fed: Federation, settings: Settings, device: torch.device) -> Parts:
    """The gatherer and the rows of `test` and `val`. On a GPU this places their data."""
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
    """Batches are cut before they are dealt, so the figures do not depend on the ranks."""

    def __init__(
        self, fed: Federation, parts: Parts, clients: Clients, device: torch.device
    ) -> None:
        self._clients, self._device, self._shares = clients, device, fed.split.test
        self._settings = settings = clients.algorithm.settings
        larger = _LARGER_ON_CPU if device.type == "cpu" else _LARGER_ON_GPU
        # A window has a score for each token and word, which would soon fill a GPU.
        self._batch = max(_LEAST_BATCH, (1 if settings.bptt else larger) * settings.batch_size)
        self._parts = parts

    def __call__(self, x: Tensor, buffers: Tensor) -> dict[str, Any]:
        engines = [stack.engine for stack in self._clients.workers.stacks]
        for engine in engines:
            load_model(engine.model.eval(), x, buffers)
        metrics: dict[str, Any] = {}
        for name, (gather, rows) in self._parts.items():
            tallies = self._tallies(gather, rows)
            figures = engines[0].objective.figures(*tallies.sum(1, dtype=np.float64).tolist())
            figures.setdefault("samples", len(rows))
            metrics |= {f"{name}_{key}": value for key, value in figures.items()}
            if name == "test":
                metrics |= client_accuracies(self._shares, right=tallies[1], made=tallies[2])
        for engine in engines:
            engine.model.train()
        return metrics

    def _tallies(self, gather: Gatherer, rows: np.ndarray) -> np.ndarray:
        ranks = self._clients.ranks
        starts = range(0, len(rows), self._batch)[ranks.rank :: ranks.size]
        tallies = torch.zeros(3, len(rows), device=self._device)
        done = self._clients.workers.map(partial(self._tally, gather, rows), starts)
        for start, tally in zip(starts, done, strict=True):
            tallies[:, start : start + self._batch] = tally
        # Each row is zero on all ranks but one, so this sum is exact.
        return ranks.add_up(tallies).cpu().numpy()

    @torch.no_grad()
    def _tally(self, gather: Gatherer, rows: np.ndarray, stack: Stack, start: int) -> Tensor:
        self._clients.pulse.beat()
        if self._clients.choice.random:
            seed_generators(self._device, derive_seed(self._settings.seed, "evaluation", start))
        x, y = gather(rows[start : start + self._batch])
        return stack.engine.objective.tally(stack.engine.scores(stack.engine.model, x), y)


def client_accuracies(shares: Ragged, right: np.ndarray, made: np.ndarray) -> dict[str, float]:
    """Over the clients that have test rows, each counting alike."""
    owners = shares.owners
    hits, counts = (np.bincount(owners, column[shares.values]) for column in (right, made))
    accuracies = np.sort(hits[counts > 0] / counts[counts > 0])
    if not len(accuracies):
        return {}
    return {
        "client_accuracy_mean": float(accuracies.mean()),
        "client_accuracy_std": float(accuracies.std()),
        "client_accuracy_worst_tenth": float(accuracies[: -(-len(accuracies) // 10)].mean()),
    }
