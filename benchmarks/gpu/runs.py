"""Short runs with and without CUDA graphs, and the distance between their results."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from logging.handlers import BufferingHandler
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from benchmarks.gpu import inputs
from benchmarks.gpu.outcomes import CheckContext, require
from fedpipe.training import build_model, run
from fedpipe.training.executor.client import setup
from fedpipe.training.executor.engines.cuda_graphs.capture import CudaRecorder
from fedpipe.training.executor.engines.select import EngineChoice, choose_engine

# Few steps at a low rate, since training magnifies rounding. Each shape of step still comes often
# enough to be warmed up, checked and then replayed.
_FLAGS = {"rounds": 2, "batch_size": 8, "lr": 0.01, "eval_every": 99, "progress": False}
_DEEP_LR = 1e-5


def recorder_class(context: CheckContext) -> type:
    if context.gpus:
        return CudaRecorder
    from tests.training.executor.engines.cuda_graphs.tape import TapeRecorder

    return TapeRecorder


@dataclass
class GraphStats:
    """Counts of a run's captured graphs and their launches, and the run's warnings."""

    choice: EngineChoice | None = None
    graphs: int = 0
    launches: int = 0
    warnings: list[str] = field(default_factory=list)

    @property
    def replays(self) -> int:
        """The steps that only a graph took. Each graph's first launch merely checks the graph."""
        return self.launches - self.graphs

    def require_replays(self) -> None:
        assert self.choice is not None
        require(self.choice.captured, f"capture was not chosen: {self.choice.why}")
        require(not self.warnings, " ".join(self.warnings))
        require(self.replays > 0, "no step was replayed")


@contextmanager
def track_graphs(context: CheckContext, capture: bool = True) -> Iterator[GraphStats]:
    """Make runs choose their engine as on a GPU, and count graphs. A CPU uses `TapeRecorder`."""
    stats = GraphStats()

    def choose_and_record(*arguments: Any) -> EngineChoice:
        *parts, settings, has_own_loop = arguments
        if not context.gpus and not settings.stack_size:  # a CPU's cache may allow only one client
            settings = replace(settings, stack_size=len(inputs.SIZES))
        stats.choice = choice = choose_engine(*parts, settings, has_own_loop, as_on_gpu=True)
        return choice if capture else choice.without_graphs("that is being compared")

    class CountingRecorder(recorder_class(context)):
        def record(self, work: Callable[[], None]) -> Callable[[], None]:
            replay = super().record(work)
            stats.graphs += 1

            def counted() -> None:
                stats.launches += 1
                replay()

            return counted

    logger = logging.getLogger("fedpipe.training.executor.engines")
    handler = BufferingHandler(capacity=1000)
    handler.setLevel(logging.WARNING)
    logger.addHandler(handler)
    try:
        with patch.multiple(setup, choose_engine=choose_and_record, CudaRecorder=CountingRecorder):
            yield stats
    finally:
        logger.removeHandler(handler)
        stats.warnings = [record.getMessage() for record in handler.buffer]


@dataclass(frozen=True)
class TrainedModel:
    changes: list[Tensor]  # of the parameters and of the buffers: the server's, then a client's
    losses: Tensor  # (rounds + 1,): each round's training loss, and then the test loss
    stats: GraphStats

    def distance(self, other: "TrainedModel") -> float:
        """Return the largest relative difference. Comparing whole weights would hide a bad step."""
        pairs = zip([*self.changes, self.losses], [*other.changes, other.losses], strict=True)
        gaps = [(a - b).norm() / b.norm() for a, b in pairs if not torch.equal(a, b)]
        return torch.stack(gaps).max().item() if gaps else 0

    def require_near(self, other: "TrainedModel", limit: float, what: str) -> str:
        distance = self.distance(other)
        require(distance <= limit, f"{what}: {distance:.0e} apart, and the limit is {limit:.0e}")
        return f"{what}: {distance:.0e}" if distance else f"{what}: same bits"


class Workload:
    """One model and algorithm on one dataset. All its runs start from the same weights."""

    def __init__(
        self,
        context: CheckContext,
        data: str,
        model: str | list[str],
        model_args: dict[str, Any] | None = None,
        **flags: Any,
    ) -> None:
        self._context, self._data = context, data
        fed = inputs.federation(context.folder, data)
        torch.manual_seed(0)
        spec = replace(fed.spec, num_classes=1) if flags.get("loss") == "bce" else fed.spec
        self.model = build_model(spec, model, **model_args or {})
        is_several = isinstance(model, list)
        self._flags = _FLAGS | flags
        self._flags |= {"client_models": model} if is_several else {"model": self.model}
        # The server's and client 1's.
        self._starts = self.model, self.model.get_submodule("1" if is_several else "")
        if data == "stream":
            self._flags |= {"bptt": 8, "lr": 0.5}
        if str(model).startswith("resnet"):
            self._flags["lr"] = _DEEP_LR
        # Where rounding flips a ReLU or a maximum, the gradient jumps. Convolutions have many.
        convolves = any(isinstance(layer, nn.Conv2d) for layer in self.model.modules())
        self.tolerance = 3e-2 if convolves else 2e-3

    def captured(self, **flags: Any) -> TrainedModel:
        """Train with graphs, and fail unless some steps were replayed."""
        trained = self.on_device(capture=True, **flags)
        trained.stats.require_replays()
        return trained

    def on_device(self, capture: bool, **flags: Any) -> TrainedModel:
        with track_graphs(self._context, capture) as stats:
            return self._train(stats, device=self._context.device, **flags)

    def on_cpu(self) -> TrainedModel:
        """Train the reference: on the CPU, with the sequential engine, in fp32."""
        return self._train(GraphStats(), device="cpu", engine="sequential", precision="fp32")

    def _train(self, stats: GraphStats, **flags: Any) -> TrainedModel:
        fed = inputs.federation(self._context.folder, self._data)
        result = run(fed, **self._flags | flags)
        # Without personal parameters, a client's model is the server's.
        ends = result.model, result.personal_model(1)
        changes = [a - b for a, b in zip(_vectors(ends), _vectors(self._starts), strict=True)]
        require(changes[0].any(), "training did not move the model")
        losses = [line["train_loss"] or 0 for line in result.metrics]
        losses.append(result.metrics[-1]["test_loss"])
        return TrainedModel(changes, torch.tensor(losses, dtype=torch.float64), stats)


def _vectors(models: Sequence[nn.Module]) -> list[Tensor]:
    kinds = nn.Module.parameters, nn.Module.buffers
    groups = ([tensor for model in models for tensor in kind(model)] for kind in kinds)
    return [
        torch.cat([torch.empty(0), *(one.detach().flatten() for one in group)]).double()
        for group in groups
    ]
