"""Evaluating the global model on the test and validation rows, with each row counted once."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fedpipe.data.batch.gather import Gatherer
from fedpipe.data.federation import Federation
from fedpipe.randomness import derive_seed
from fedpipe.store.run import OF_TEST_ROWS
from fedpipe.training.api.algorithm import Predictor
from fedpipe.training.api.round import Model, Round
from fedpipe.training.executor.client.cohort import CohortTrainer
from fedpipe.training.executor.client.local_steps import LocalTrainer
from fedpipe.training.executor.journal import joined
from fedpipe.training.executor.long_texts import gather_in_pieces
from fedpipe.training.executor.scoring import scoring_of
from fedpipe.training.executor.user_errors import mistake, shape_of
from fedpipe.training.models.generators import seed_generators
from fedpipe.training.models.parameters import OwnMemory
from fedpipe.training.settings.flags import Settings

# Without gradients a batch can be this many times training's. On a CPU it should fit the cache.
_BATCH_FACTOR_ON_CPU, _BATCH_FACTOR_ON_GPU = 4, 16
_MIN_BATCH_SIZE = 64
_SAMPLED_ROWS = 256


class EvaluationPart(NamedTuple):
    gather: Gatherer
    rows: np.ndarray
    targets: np.ndarray  # of `rows`, as the source has them. Empty for data without labels

    def take(self, positions: np.ndarray | slice) -> "EvaluationPart":
        targets = self.targets[positions] if len(self.targets) else self.targets
        return EvaluationPart(self.gather, self.rows[positions], targets)


EvaluationParts = dict[str, EvaluationPart]
# From a batch's data and targets to some numbers for each row: `(statistics, batch)`.
_Measure = Callable[[LocalTrainer, Predictor, Any, Tensor], Tensor]


def evaluation_parts(
    fed: Federation, settings: Settings, device: torch.device, standardize: bool
) -> EvaluationParts:
    """Return those of `test` and `val` that have rows. This copies their data to a GPU."""

    def part(source: str, rows: np.ndarray) -> EvaluationPart:
        options = {"normalize": not settings.no_normalize, "standardize": standardize}
        targets = fed.gatherer(source, resident=False).labels(np.array(rows))
        stored = np.empty(0) if targets is None else targets.numpy()
        return EvaluationPart(fed.gatherer(source, device, **options), rows, stored)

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

    def __init__(self, parts: EvaluationParts, trainer: CohortTrainer) -> None:
        self.parts, self._threads, self._ranks = parts, trainer.threads, trainer.ranks
        self._chain, self._watchdog = trainer.chain, trainer.watchdog
        engine = trainer.threads.trainers[0].engine
        self._device, task = engine.device, engine.objective.task
        self.scoring = scoring_of(engine.objective)
        factor = _BATCH_FACTOR_ON_CPU if self._device.type == "cpu" else _BATCH_FACTOR_ON_GPU
        least = _MIN_BATCH_SIZE
        if task.no_target is not None:  # scores (time, batch, vocab) would soon fill a GPU
            factor, least = 1, 1 if task.spec.tokenizer else least
        self._batch_size = max(least, factor * trainer.batches.batch_size)

    def __call__(self, round: Round) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return the metrics of the round's model, and each part's `row_statistics`."""
        stats, metrics = self._statistics(round.model, self.parts, round), dict[str, Any]()
        for name, of_rows in stats.items():
            with np.errstate(invalid="ignore"):  # the loop reports a model that has diverged
                of_part = self.scoring.metrics(of_rows, self.parts[name].targets)
            of_part.setdefault("samples", of_rows.shape[1])
            metrics |= {f"{name}_{key}": value for key, value in of_part.items()}
        if self._chain.test_metrics and "test" in self.parts:
            metrics = joined(metrics, self._metrics_of_hooks(round))
        return metrics, stats

    def statistics_of(self, parts: EvaluationParts, round: Round) -> dict[str, np.ndarray]:
        """Return the `row_statistics` of the round's model on another view of the parts."""
        return self._statistics(round.model, parts, round)

    def find_metrics(self, model: Model) -> None:
        """Try a task's own `metrics`, so that a mistake in them shows before any training."""
        for name, part in list(self.parts.items())[: not self.scoring.names]:
            self.scoring.metrics(self._statistics(model, {name: part})[name], part.targets)
        self.scoring.names = self.scoring.names or ["loss"]

    def loss_on_sample(self, model: Model) -> float:
        """Return the loss on some validation rows, or else test rows. Without either, NaN."""
        if not (part := self.parts.get("val") or self.parts.get("test")):
            return math.nan
        sample = part.take(slice(None, None, -(-len(part.rows) // _SAMPLED_ROWS)))
        with np.errstate(invalid="ignore"):
            return self.scoring.loss(self._statistics(model, {"": sample})[""], sample.targets)

    @contextmanager
    def loaded(
        self, trainer: LocalTrainer, model: Model | Predictor, round: Round | None
    ) -> Iterator[Predictor]:
        """Yield what is scored for `model`. Without a `round`, that is no `predictor`."""
        found: Any = trainer.evaluate(model).model if isinstance(model, Model) else model
        if isinstance(found, nn.Module) and found is not trainer.engine.model:
            found.eval()
        if round and self._chain.has_predictor and isinstance(found, nn.Module):
            memory = OwnMemory(trainer.engine.model)
            yield self._chain.hook("predictor")(round, found)
            memory.restore()
        else:
            yield found
        trainer.engine.train()

    def rows_statistics(
        self, trainer: LocalTrainer, predictor: Predictor, part: EvaluationPart
    ) -> Tensor:
        """Return the `row_statistics` of all of a part's rows, computed on this thread."""
        predictors = {trainer: predictor}
        batch = partial(self._evaluate_batch, self._row_statistics, predictors, part, trainer)
        return torch.cat(list(map(batch, range(0, len(part.rows), self._batch_size))), 1)

    def _metrics_of_hooks(self, round: Round) -> dict[str, float | None]:
        names: list[str] = []

        def measure(trainer: LocalTrainer, predictor: Predictor, data: Any, y: Tensor) -> Tensor:
            model, found = partial(trainer.engine.call_model, model=predictor), dict[str, Any]()
            for hook in self._chain.test_metrics:
                found = joined(found, hook(model, data, y))
            names[:] = sorted(found)
            return torch.stack([found[name].float() for name in sorted(found)])

        stats = self._statistics(round.model, {"": self.parts["test"]}, round, measure)[""]
        counted = (values[~np.isnan(values)] for values in stats)
        means = [float(one.mean(dtype=np.float64)) if len(one) else None for one in counted]
        keys = (name if name.startswith(OF_TEST_ROWS) else f"test_{name}" for name in names)
        return dict(zip(keys, means, strict=True))

    def _statistics(
        self,
        model: Model,
        parts: EvaluationParts,
        round: Round | None = None,
        measure: _Measure | None = None,
    ) -> dict[str, np.ndarray]:
        with ExitStack() as loaded:
            predictors = {
                trainer: loaded.enter_context(self.loaded(trainer, model, round))
                for trainer in self._threads.trainers
            }
            batch = partial(self._evaluate_batch, measure or self._row_statistics, predictors)
            return {name: self._evaluate_part(part, batch) for name, part in parts.items()}

    def _evaluate_part(self, part: EvaluationPart, batch: Callable[..., Tensor]) -> np.ndarray:
        ranks, size, stats = self._ranks, self._batch_size, None
        starts = range(0, len(part.rows), size)[ranks.rank :: ranks.world_size]
        # A rank without a batch of its own learns from the first how many statistics there are.
        results = self._threads.map(partial(batch, part), starts or [0])
        for start, result in zip(starts or [None], results, strict=True):
            if stats is None:
                stats = torch.zeros(len(result), len(part.rows), device=self._device)
            if start is not None:
                stats[:, start : start + size] = result
        assert stats is not None
        # Each row is zero on all ranks but one, so this sum is exact.
        return ranks.all_reduce(stats).cpu().numpy()

    @torch.no_grad()
    def _evaluate_batch(
        self,
        measure: _Measure,
        predictors: dict[LocalTrainer, Predictor],
        part: EvaluationPart,
        trainer: LocalTrainer,
        start: int,
    ) -> Tensor:
        self._watchdog.heartbeat()
        if trainer.model_is_random:
            seed = derive_seed(self._chain.settings.seed, "evaluation", start)
            seed_generators(self._device, seed)
        data, target = gather_in_pieces(part.gather, part.rows[start : start + self._batch_size])
        return measure(trainer, predictors[trainer], data, target)

    def _row_statistics(
        self, trainer: LocalTrainer, predictor: Predictor, data: Any, target: Tensor
    ) -> Tensor:
        engine = trainer.engine
        outputs = engine.call_model(data, predictor)
        if predictor is not engine.model and not engine.objective.fits(outputs, target):
            hook = "predictor" if self._chain.has_predictor else "personal_model"
            fault = f"gave {shape_of(outputs)}, and not scores like the model's."
            raise mistake(self._chain.algorithm, hook, f"the result of `{hook}` {fault}")
        return self.scoring.row_statistics(outputs, target)
