"""Short runs, captured or not, and how far apart their results are."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from logging.handlers import BufferingHandler
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from benchmarks.gpu import inputs
from benchmarks.gpu.outcomes import Setting, require
from fedpipe.training import build_model, run
from fedpipe.training.engines.cuda_graphs.capture import CudaRecorder
from fedpipe.training.engines.select import EngineChoice, choose_engine
from fedpipe.training.server import round

# Few steps at a low rate, since training magnifies rounding. Each shape of step still comes often
# enough to be warmed up, checked and then replayed.
_FLAGS = {"rounds": 2, "batch_size": 8, "lr": 0.01, "eval_every": 99, "progress": False}
_DEEP_LR = 1e-5


def recorder_kind(setting: Setting) -> type:
    if setting.gpus:
        return CudaRecorder
    from tests.training.engines.cuda_graphs.tape import TapeRecorder

    return TapeRecorder


@dataclass
class Watch:
    """What became of a run's graphs."""

    choice: EngineChoice | None = None
    graphs: int = 0
    launches: int = 0
    warnings: list[str] = field(default_factory=list)

    @property
    def replays(self) -> int:
        """Steps that a graph alone took. Each graph's first launch only checks it."""
        return self.launches - self.graphs

    def require_replays(self) -> None:
        assert self.choice is not None
        require(self.choice.captured, f"capture was not chosen: {self.choice.why}")
        require(not self.warnings, " ".join(self.warnings))
        require(self.replays > 0, "no step was replayed")


@contextmanager
def watched(setting: Setting, capture: bool = True) -> Iterator[Watch]:
    """Runs meanwhile take a GPU's engine. Without a GPU, a tape stands in for its graphs."""
    watch = Watch()

    def choosing(*arguments: Any) -> EngineChoice:
        *parts, settings = arguments
        if not setting.gpus and not settings.stack_size:  # a CPU's cache may allow only one client
            settings = replace(settings, stack_size=len(inputs.SIZES))
        watch.choice = choice = choose_engine(*parts, settings, as_on_gpu=True)
        return choice if capture else choice.without_graphs("that is being compared")

    class Counting(recorder_kind(setting)):
        def record(self, work: Callable[[], None]) -> Callable[[], None]:
            replay = super().record(work)
            watch.graphs += 1

            def counted() -> None:
                watch.launches += 1
                replay()

            return counted

    logger, heard = logging.getLogger("fedpipe"), BufferingHandler(capacity=1000)
    heard.setLevel(logging.WARNING)
    logger.addHandler(heard)
    try:
        with patch.multiple(round, choose_engine=choosing, CudaRecorder=Counting):
            yield watch
    finally:
        logger.removeHandler(heard)
        watch.warnings = [record.getMessage() for record in heard.buffer]


@dataclass(frozen=True)
class Trained:
    moves: list[Tensor]  # how far training moved the parameters, and the buffers
    losses: Tensor  # of each round, and on the test rows
    watch: Watch

    def distance(self, other: "Trained") -> float:
        """The largest relative difference. The weights themselves would hide a wrong step."""
        pairs = zip([*self.moves, self.losses], [*other.moves, other.losses], strict=True)
        gaps = [(a - b).norm() / b.norm() for a, b in pairs if not torch.equal(a, b)]
        return torch.stack(gaps).max().item() if gaps else 0

    def require_near(self, other: "Trained", limit: float, what: str) -> str:
        distance = self.distance(other)
        require(distance <= limit, f"{what}: {distance:.0e} apart, and the limit is {limit:.0e}")
        return f"{what}: {distance:.0e}" if distance else f"{what}: same bits"


class Subject:
    """One model and algorithm on one dataset. Every run of it starts from the same weights."""

    def __init__(
        self,
        setting: Setting,
        data: str,
        model: str,
        model_args: dict[str, Any] | None = None,
        **flags: Any,
    ) -> None:
        self._setting, self._data = setting, data
        fed = inputs.federation(setting.folder, data)
        torch.manual_seed(0)
        self.model = build_model(fed.spec, model, **model_args or {})
        self._flags = _FLAGS | flags
        if data == "stream":
            self._flags |= {"bptt": 8, "lr": 0.5}
        if model.startswith("resnet"):
            self._flags["lr"] = _DEEP_LR
        # Where rounding tips a ReLU or a maximum, the gradient jumps. Convolutions have many.
        convolves = any(isinstance(part, nn.Conv2d) for part in self.model.modules())
        self.rounding = 3e-2 if convolves else 2e-3

    def captured(self, **flags: Any) -> Trained:
        """On the device. Fails unless graphs took steps."""
        trained = self.on_device(capture=True, **flags)
        trained.watch.require_replays()
        return trained

    def on_device(self, capture: bool, **flags: Any) -> Trained:
        with watched(self._setting, capture) as watch:
            return self._train(watch, device=self._setting.device, **flags)

    def on_cpu(self) -> Trained:
        """The reference: client by client, in fp32."""
        return self._train(Watch(), device="cpu", engine="sequential", precision="fp32")

    def _train(self, watch: Watch, **flags: Any) -> Trained:
        fed = inputs.federation(self._setting.folder, self._data)
        result = run(fed, model=self.model, **self._flags | flags)
        moves = [a - b for a, b in zip(_vectors(result.model), _vectors(self.model), strict=True)]
        require(moves[0].any(), "training did not move the model")
        losses = [line["train_loss"] for line in result.metrics] + [result.metrics[-1]["test_loss"]]
        return Trained(moves, torch.tensor(losses, dtype=torch.float64), watch)


def _vectors(model: nn.Module) -> list[Tensor]:
    groups = model.parameters(), model.buffers()
    return [
        torch.cat([torch.empty(0), *(one.detach().flatten() for one in group)]).double()
        for group in groups
    ]
