"""The fastest correct way to run a model's clients.

It follows from rules and a trial step, and never from a clock, so that it is the same every time.
"""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from fedpipe.data.device import memory_budget
from fedpipe.data.federation import Federation
from fedpipe.training.batches import Batches, padded_for_graphs
from fedpipe.training.engines.base import Engine
from fedpipe.training.engines.probe import Trial
from fedpipe.training.engines.sequential import Sequential
from fedpipe.training.engines.vmap import Stacked
from fedpipe.training.objective import Objective
from fedpipe.training.parameters import read_parameters
from fedpipe.training.settings import Settings

# Past these numbers of parameters, arithmetic and not Python is what a step costs.
_SMALL_ON_CPU, _SMALL_CONVOLUTIONAL_ON_GPU = 150_000, 2_000_000
_CPU_STACK_BYTES = 1 << 26
# Small enough to leave work for several ranks.
_DETERMINISTIC_STACK = 16
_CAPTURED = "; steps replay as CUDA graphs"


@dataclass(frozen=True)
class Choice:
    stacked: bool
    why: str
    stack_size: int = 1
    random: bool = False
    channels_last: bool = False
    captured: bool = False
    client_bytes: int = 0  # of a GPU's memory, for each client of a stack

    @property
    def name(self) -> str:
        return "stacked" if self.stacked else "sequential"

    def describe(self) -> dict[str, Any]:
        """The `engine` of run.json."""
        facts = {key: value for key, value in asdict(self).items() if key != "client_bytes"}
        return {"name": self.name, **facts}

    def uncaptured(self, reason: str, when: str = "") -> "Choice":
        why = f"{self.why}; no CUDA graph{when}, as {reason}"
        return replace(self, why=why.replace(_CAPTURED, ""), captured=False)

    def engine(self, model: nn.Module, objective: Objective, precision: str) -> Engine:
        if self.stacked:
            return Stacked(model, objective, precision)
        return Sequential(model, objective, precision, self.channels_last)


def choose(
    fed: Federation,
    model: nn.Module,
    objective: Objective,
    batches: Batches,
    settings: Settings,
    as_on_gpu: bool = False,
) -> Choice:
    """`as_on_gpu` applies a GPU's rules on the CPU, for a stand-in that replays steps there."""
    trial = Trial(model, objective, batches)
    x = read_parameters(model)
    on_gpu = x.is_cuda or as_on_gpu
    convolves = any(isinstance(part, nn.Conv1d | nn.Conv2d | nn.Conv3d) for part in model.modules())
    stacked, why = preference(settings.engine, on_gpu, convolves, len(x))
    if stacked and (
        obstacle := trial.obstacle_to_stacking(settings.precision, fed.spec.num_classes)
    ):
        stacked, why = False, obstacle
    # On a GPU that layout serves the tensor cores, which fp32 does not use.
    helps = convolves and not stacked and (not on_gpu or settings.precision != "fp32")
    choice = Choice(stacked, why, 1, trial.random, helps and trial.takes_channels_last())
    if on_gpu:
        engine = choice.engine(model, objective, settings.precision)
        choice = replace(choice, client_bytes=_client_bytes(fed, trial, engine, x, settings))
    if stacked:
        size = settings.stack_size or _stack_size(trial, x, choice.client_bytes, settings)
        choice = replace(choice, stack_size=size)
    # Asking for the sequential engine is the way out for a model whose Python must run every step.
    if not on_gpu or settings.engine == "sequential":
        return choice
    if trial.lengths and not stacked and not batches.fixed_length:
        return choice.uncaptured("the length of the text varies")
    if obstacle := trial.obstacle_to_capture(engine):
        return choice.uncaptured(obstacle)
    return replace(choice, why=f"{why}{_CAPTURED}", captured=True)


def preference(asked: str, on_gpu: bool, convolves: bool, parameters: int) -> tuple[bool, str]:
    """Whether to stack a model that allows it, and why."""
    if asked != "auto":
        return asked == "stacked", "it was asked for"
    if on_gpu and convolves and parameters > _SMALL_CONVOLUTIONAL_ON_GPU:
        return False, "one client's convolutions fill the GPU"
    if on_gpu:
        return True, "one client alone would leave the GPU idle"
    if convolves:
        return False, "stacking does not speed up convolutions on a CPU"
    if parameters > _SMALL_ON_CPU:
        return False, "a model of this size gains nothing from stacking on a CPU"
    return True, "the model is so small that Python would be most of a lone client's step"


def _client_bytes(
    fed: Federation, trial: Trial, engine: Engine, x: torch.Tensor, settings: Settings
) -> int:
    """The most of a GPU's memory that one client's steps take."""
    rows = min(settings.batch_size, int(fed.split.train.sizes.max()))
    saved = trial.saved_bytes(engine, rows)
    if trial.lengths:
        longest = np.array([field.sizes.max() for field in fed.data.parts["train"].text])
        padded = longest if fed.data.framing.fixed_length else padded_for_graphs(longest)
        saved = math.ceil(saved * padded.sum() / sum(trial.lengths))
    # A step's peak is up to twice what it saves, and about 5 vectors. The graphs' pool holds one
    # such peak while a new shape runs uncaptured beside it. The model, momentum, summed gradients
    # and corrections are 5 more vectors, and are copied while a graph is checked.
    return 20 * x.nbytes + 4 * saved


def _stack_size(trial: Trial, x: torch.Tensor, client_bytes: int, settings: Settings) -> int:
    if not x.is_cuda:
        # Models, gradients, momentum, corrections and their temporaries; activations and theirs.
        size = _CPU_STACK_BYTES // (10 * x.nbytes + 3 * trial.bytes_per_row * settings.batch_size)
    elif settings.deterministic:
        # What is free differs between ranks and days, and fixed stacks must not.
        size = torch.cuda.mem_get_info(x.device)[1] // 4 // client_bytes
    else:
        size = memory_budget(x.device) // client_bytes
    return max(1, min(size, _DETERMINISTIC_STACK) if settings.deterministic else size)
