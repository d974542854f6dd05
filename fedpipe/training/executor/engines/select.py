"""Choosing the fastest engine that trains a model correctly, and the size of its stacks.

The choice follows from rules and a trial step, never from timings, so it is the same every time.
"""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from fedpipe.data.device import memory_budget
from fedpipe.data.federation import Federation
from fedpipe.errors import FedpipeError
from fedpipe.training.executor.batches import ClientBatches, bucketed_text_lengths
from fedpipe.training.executor.engines.base import DEFAULT_WIRING, Engine, Wiring
from fedpipe.training.executor.engines.dense import DenseEngine, is_dense
from fedpipe.training.executor.engines.probe import ModelProbe
from fedpipe.training.executor.engines.rows import has_known_layers
from fedpipe.training.executor.engines.sequential import SequentialEngine
from fedpipe.training.executor.engines.vmap import VmapEngine
from fedpipe.training.executor.long_texts import largest_stack
from fedpipe.training.executor.objective import Objective
from fedpipe.training.models.parameters import read_parameters
from fedpipe.training.settings.flags import Settings

# Above these numbers of parameters, a step's time is mostly arithmetic and not Python overhead.
_SMALL_ON_CPU, _SMALL_CONVOLUTIONAL_ON_GPU = 150_000, 2_000_000
_CPU_STACK_BYTES = 1 << 26
_CPU_ROWS_BYTES, _GPU_ROWS_BYTES = 1 << 28, 1 << 30
# Small enough to leave work for several ranks.
_MAX_DETERMINISTIC_STACK = 16
_NOT_RECORDED = "client_bytes", "draws_by_thread", "rows_at_once"
_OWN_LOOP = "the algorithm has a loop of its own"
_CAPTURED = "; steps replay as CUDA graphs"


@dataclass(frozen=True)
class EngineChoice:
    """How a run computes its local steps. run.json stores these fields under `engine`."""

    stacked: bool
    why: str  # the reason, which the run prints
    stack_size: int = 1
    random: bool = False  # whether the model draws random numbers, as dropout does
    channels_last: bool = False
    captured: bool = False  # whether steps run as CUDA graphs
    client_bytes: int = 0  # the GPU memory that each client of a stack needs
    draws_by_thread: bool = False  # whether all its random numbers are from the thread's generator
    rows_at_once: int = 1  # of those whose gradients are clipped one by one

    @property
    def name(self) -> str:
        return "stacked" if self.stacked else "sequential"

    def describe(self) -> dict[str, Any]:
        """Return the `engine` entry of run.json."""
        entries = {key: value for key, value in asdict(self).items() if key not in _NOT_RECORDED}
        return {"name": self.name, **entries}

    def without_graphs(self, reason: str, when: str = "") -> "EngineChoice":
        """Return this choice with CUDA graphs turned off, and the reason added to `why`."""
        why = f"{self.why}; no CUDA graph{when}, as {reason}"
        return replace(self, why=why.replace(_CAPTURED, ""), captured=False)

    def build_engine(
        self,
        model: nn.Module,
        objective: Objective,
        precision: str,
        wiring: Wiring = DEFAULT_WIRING,
    ) -> Engine:
        if self.stacked:
            is_plain = is_dense(model) and not wiring.feature_layers and precision != "bf16"
            return (DenseEngine if is_plain else VmapEngine)(model, objective, precision, wiring)
        return SequentialEngine(model, objective, precision, self.channels_last, wiring)


def choose_engine(
    fed: Federation,
    model: nn.Module,
    objective: Objective,
    batches: ClientBatches,
    settings: Settings,
    has_own_loop: bool = False,
    as_on_gpu: bool = False,
) -> EngineChoice:
    """Return the engine, the stack size and the use of CUDA graphs for this model and device.

    `as_on_gpu` applies a GPU's rules on the CPU, for tests that replay steps there.
    """
    probe = ModelProbe(model, objective, batches)
    x = read_parameters(model)
    on_gpu = (x.is_cuda or as_on_gpu) and not has_own_loop
    has_convolutions = any(
        isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Conv3d) for layer in model.modules()
    )
    size = sum(map(torch.numel, model.parameters()))  # frozen ones cost arithmetic too
    stacked, why = prefers_stacking(settings.engine, on_gpu, has_convolutions, size)
    # Such a loop takes its clients one by one. A stack only shares the work around them, which
    # counts for the smallest models, and its clients cannot change their buffers.
    if has_own_loop and not (stacked and is_dense(model) and x.is_cpu):
        stacked, why = False, _OWN_LOOP
    elif has_own_loop:
        why = f"{_OWN_LOOP}, around which a stack shares the work"
    limit = None
    if stacked and batches.gather.lengths_vary:
        lengths = [field.sizes for field in fed.data.parts["train"].text]
        limit = largest_stack(lengths, min(settings.batch_size, int(fed.split.train.sizes.max())))
    if limit == 0:
        stacked, why = False, "a stack would pad every client's batch to one very long text"
    if stacked and (
        obstacle := probe.obstacle_to_stacking(settings.precision, fed.spec.num_classes)
    ):
        stacked, why = False, obstacle
    # On a GPU, channels-last helps only the tensor cores, which fp32 does not use.
    layout_helps = has_convolutions and not stacked and (not on_gpu or settings.precision != "fp32")
    choice = EngineChoice(
        stacked, why, 1, probe.random, layout_helps and probe.supports_channels_last()
    )
    choice = replace(choice, draws_by_thread=probe.draws_by_thread)
    if on_gpu:
        engine = choice.build_engine(model, objective, settings.precision)
        choice = replace(choice, client_bytes=_client_bytes(fed, probe, engine, x, settings))
    if stacked:
        size = settings.stack_size or _stack_size(
            probe, x, choice.client_bytes, settings, batches.batch_size
        )
        choice = replace(choice, stack_size=settings.stack_size or min(size, limit or size))
    # `--engine sequential` also turns off graphs, for a model whose Python must run at every step.
    if not on_gpu or settings.engine == "sequential":
        return choice
    if probe.lengths and not stacked and not batches.fixed_length:
        return choice.without_graphs("the length of the text varies")
    if obstacle := probe.obstacle_to_capture(engine):
        return choice.without_graphs(obstacle)
    return replace(choice, why=f"{why}{_CAPTURED}", captured=True)


def choose_for_rows(
    fed: Federation,
    model: nn.Module,
    objective: Objective,
    batches: ClientBatches,
    settings: Settings,
) -> EngineChoice:
    """Return the engine for `ClippedSums`. Clients train one by one, and a stack holds rows."""
    probe = ModelProbe(model, objective, batches)
    x, classes = read_parameters(model), fed.spec.num_classes
    if obstacle := probe.obstacle_to_single_rows(classes):
        key = "`dp_level: record`" if settings.dp_level == "record" else "`step_gradient`"
        raise FedpipeError(f"{key} needs a gradient for each row alone, but {obstacle}.")
    by_layer = has_known_layers(model) and settings.precision != "bf16"
    why = None
    if settings.engine == "sequential":
        why = "it was asked for"
    elif settings.engine == "auto" and by_layer:
        why = "the lengths of the rows' gradients follow from the layers' inputs"
    why = why or probe.obstacle_to_stacking(settings.precision, classes)
    row_bytes = 3 * probe.bytes_per_row + (0 if why else 3 * x.nbytes)
    rows = (_CPU_ROWS_BYTES if x.is_cpu else _GPU_ROWS_BYTES) // max(1, row_bytes)
    return EngineChoice(
        stacked=not why,
        why=why or "the rows of a batch make up a stack",
        random=probe.random,
        channels_last=bool(why) and by_layer and x.is_cpu,
        draws_by_thread=probe.draws_by_thread,
        rows_at_once=settings.stack_size or max(1, rows),
    )


def prefers_stacking(
    requested: str, on_gpu: bool, has_convolutions: bool, parameters: int
) -> tuple[bool, str]:
    """Return whether to stack a model that allows it, and the reason."""
    if requested != "auto":
        return requested == "stacked", "it was asked for"
    if on_gpu and has_convolutions and parameters > _SMALL_CONVOLUTIONAL_ON_GPU:
        return False, "one client's convolutions fill the GPU"
    if on_gpu:
        return True, "one client alone would leave the GPU idle"
    if has_convolutions:
        return False, "stacking does not speed up convolutions on a CPU"
    if parameters > _SMALL_ON_CPU:
        return False, "a model of this size gains nothing from stacking on a CPU"
    return True, "the model is so small that Python would be most of a lone client's step"


def _client_bytes(
    fed: Federation, probe: ModelProbe, engine: Engine, x: torch.Tensor, settings: Settings
) -> int:
    """Estimate the peak GPU memory that one client's local steps need."""
    rows = min(settings.batch_size, int(fed.split.train.sizes.max()))
    saved = probe.saved_bytes(engine, rows)
    if probe.lengths:
        longest = np.array([field.sizes.max() for field in fed.data.parts["train"].text])
        padded = longest if fed.data.framing.fixed_length else bucketed_text_lengths(longest)
        saved = math.ceil(saved * padded.sum() / sum(probe.lengths))
    # A step peaks at up to twice its saved activations, plus about 5 model-sized vectors. The
    # graphs' memory pool holds one such peak while a new shape runs eagerly beside it. The model,
    # momentum, summed gradients and corrections are 5 more vectors, copied when a graph is checked.
    return 20 * x.nbytes + 4 * saved


def _stack_size(
    probe: ModelProbe, x: torch.Tensor, client_bytes: int, settings: Settings, batch_size: int
) -> int:
    """Return how many clients fit into a stack's share of the memory."""
    if not x.is_cuda:
        # With temporaries: 10 vectors for model, gradient, momentum and correction; 3× activations.
        size = _CPU_STACK_BYTES // (10 * x.nbytes + 3 * probe.bytes_per_row * batch_size)
    elif settings.deterministic:
        # Free memory differs between ranks and runs, so deterministic stacks use the total.
        size = torch.cuda.mem_get_info(x.device)[1] // 4 // client_bytes
    else:
        size = memory_budget(x.device) // client_bytes
    return max(1, min(size, _MAX_DETERMINISTIC_STACK) if settings.deterministic else size)
