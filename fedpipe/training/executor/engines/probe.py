"""A trial step that shows whether a model can be stacked and captured, and its memory use."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from fedpipe.data.device import to_device
from fedpipe.training.executor.batches import ClientBatches
from fedpipe.training.executor.device import gpu_backend_flags
from fedpipe.training.executor.engines.base import Engine
from fedpipe.training.executor.engines.cuda_graphs.obstacles import obstacle_to_capture
from fedpipe.training.executor.engines.sequential import SequentialEngine
from fedpipe.training.executor.engines.vmap import VmapEngine
from fedpipe.training.executor.objective import Objective
from fedpipe.training.executor.user_errors import explain_failure
from fedpipe.training.models.generators import generator_states
from fedpipe.training.models.parameters import gradient_hooks, read_buffers, read_parameters

_ROWS, _PADDING, _TARGETS = 4, 3, 256
_SEARCHED_ROWS, _SEARCHED_COLUMNS = 1 << 18, 16


class ModelProbe:
    """Takes one sequential step on a few rows, and compares the faster ways of running with it."""

    def __init__(self, model: nn.Module, objective: Objective, batches: ClientBatches) -> None:
        self._model, self._objective, self._gather = model, objective, batches.gather
        self._padding = 0 if batches.fixed_length else _PADDING
        self._x = read_parameters(model)[None]
        self._rows = np.resize(batches.rows_by_client.values[:_ROWS], _ROWS)
        self._everyone = batches.rows_by_client.values
        self.lengths = [int(n) for n in batches.padded_lengths(self._rows, axes=0)]

        plain = self._engine = SequentialEngine(model, objective, "fp32")
        states, buffers = generator_states(plain.device), list(plain.model.buffers())
        counting = _count_saved_bytes(plain.model.parameters())
        with explain_failure("training the model"), counting as sizes, self._without_tf32():
            y, *batch = self._gradient_arguments(plain)
            g, loss = plain.gradient(y, *batch)
        self._reference = g.clone(), loss
        self._changes_weights = not torch.allclose(y, self._x, rtol=0, atol=0, equal_nan=True)
        self.bytes_per_row = sum(size // _ROWS for size in sizes)
        after = generator_states(plain.device)
        drawn = {name for name, state in states.items() if state != after[name]}
        self.random, self._draws_on_host = bool(drawn), bool(drawn - {plain.device.type})
        self.draws_by_thread = drawn == {"thread"}
        self._changes_buffers = not torch.equal(read_buffers(model), read_buffers(plain.model))
        pairs = zip(buffers, plain.model.buffers(), strict=True)
        self._rebinds_buffers = any(old is not new for old, new in pairs)

    def supports_channels_last(self) -> bool:
        try:
            engine = SequentialEngine(self._model, self._objective, "fp32", channels_last=True)
            engine.gradient(*self._gradient_arguments(engine))
        except RuntimeError:  # such as `view` on a convolution's output
            return False
        return True

    def obstacle_to_stacking(self, precision: str, classes: int) -> str | None:
        """Return why the vmap engine cannot train this model correctly, or None if it can."""
        if self.random:
            return "the model draws random numbers, which are seeded client by client"
        if self._changes_buffers:
            return "the model keeps running statistics, which a short batch's padding would enter"
        if any(map(gradient_hooks, self._model.parameters())):
            return "a parameter has a hook on its gradient"
        if self._changes_weights:
            return "the model changes its own weights, which a short batch's padding could affect"
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("error", ".*batching rule")
                if precision == "bf16":
                    bf16_engine = VmapEngine(self._model, self._objective, precision)
                    bf16_engine.gradient(*self._gradient_arguments(bf16_engine))
                engine = VmapEngine(self._model, self._objective, "fp32")
                with self._without_tf32():
                    g, losses = engine.gradient(*self._gradient_arguments(engine))
                    # vmap can be right for the first client alone.
                    rows = np.resize(self._rows, _ROWS + _PADDING)
                    batch = self._gather(rows, None, self.lengths)
                    second = self._engine.gradient(self._x / 2, *batch, None)
        except Exception as error:  # a user's module may raise anything
            return f"vmap cannot run the model ({' '.join(str(error).split()).split('. ')[0]})"
        if not _agree(g[:1], losses[:1], *self._reference):
            return "padding a batch changes the model's loss"
        if second[0].isfinite().all() and not _agree(g[1:], losses[1:], *second):
            return "under vmap, the model's gradient is wrong for a stack's second client"
        return self._obstacle_in_loss(classes)

    def obstacle_to_single_rows(self, classes: int) -> str | None:
        """Return why a row's gradient depends on other rows, or None if it does not."""
        for name, layer in self._engine.model.named_modules():
            if isinstance(layer, _BatchNorm) and (layer.training or layer.running_mean is None):
                return f"the batch norm {name!r} mixes the rows. Use a group or layer norm"
        if self._changes_buffers or self._changes_weights:
            return "the model's forward pass changes its buffers or weights"
        return self._obstacle_in_loss(classes, one_by_one=True)

    def _obstacle_in_loss(self, classes: int, one_by_one: bool = False) -> str | None:
        with torch.no_grad():
            scores = self._engine.model(self._gather(self._rows, None, self.lengths)[0])
        y = self._varied_targets()
        if y is None or self._objective.weights_rows_equally(scores, y, classes, one_by_one):
            return None
        return "the loss weighs the rows of a batch against each other"

    def obstacle_to_capture(self, engine: Engine) -> str | None:
        """Return why a CUDA graph cannot replay `engine`'s step, or None if one can."""
        if self._rebinds_buffers:
            return "the model replaces its buffers"
        if self._draws_on_host:
            return "the model draws random numbers on the host"
        arguments = self._gradient_arguments(engine)
        op = obstacle_to_capture(lambda: engine.gradient(*arguments), engine.device)
        return op and f"{op} synchronizes with the CPU"

    def saved_bytes(self, engine: Engine, rows: int) -> int:
        """Return the bytes that `engine` saves for one client's backward pass on `rows` rows.

        Text has the lengths `self.lengths`. The result is not `bytes_per_row` times `rows`, because
        bf16 saves a copy of a weight for each use of the weight.
        """
        batch = np.resize(self._rows, (1, rows) if engine.stacked else rows)
        data, target = self._gather(batch, None, self.lengths)
        y = self._x.clone()
        with _count_saved_bytes([y, *engine.model.parameters()]) as sizes:
            engine.gradient(y, data, target, to_device(batch >= 0, engine.device))
        return sum(sizes)

    def _varied_targets(self) -> Tensor | None:
        """Return some rows' targets, with each column's extremes, such as a rare event."""

        def spread(count: int) -> Any:
            return self._gather.labels(
                np.array(self._everyone[:: -(-len(self._everyone) // count)])
            )

        some = spread(_TARGETS)
        if some is None or some.ndim != 2 or some.shape[1] > _SEARCHED_COLUMNS:
            return some
        many = spread(_SEARCHED_ROWS)
        return torch.cat([some, many[many.argmax(0)], many[many.argmin(0)]])

    def _gradient_arguments(self, engine: Engine) -> tuple[Tensor, Any, Tensor, Tensor]:
        """Return the arguments of `engine.gradient` for the trial rows.

        For a stacked engine the batch gains padding rows, padding tokens and a second client, none
        of which may change the first client's result.
        """
        y, rows, lengths = self._x.clone(), self._rows, self.lengths
        if engine.stacked:
            rows = np.stack([np.append(rows, [-1] * _PADDING), np.resize(rows, _ROWS + _PADDING)])
            y, lengths = torch.cat([y, y / 2]), [length + self._padding for length in lengths]
        return y, *self._gather(rows, None, lengths), to_device(rows >= 0, y.device)

    def _without_tf32(self) -> AbstractContextManager[None]:
        """Turn off TF32, whose rounding could hide a real difference or cause a false one."""
        deterministic = torch.are_deterministic_algorithms_enabled()
        return gpu_backend_flags("fp32", deterministic) if self._x.is_cuda else nullcontext()


def _agree(g: Tensor, loss: Tensor, plain_g: Tensor, plain_loss: Tensor) -> bool:
    # The tolerance is loose for gradients, because rounding may flip a ReLU or a maximum.
    gradients_agree = bool((g - plain_g).norm() <= 1e-2 * plain_g.norm())
    return gradients_agree and torch.allclose(loss, plain_loss, rtol=1e-4, atol=1e-6)


@contextmanager
def _count_saved_bytes(weights: Iterable[Tensor]) -> Iterator[list[int]]:
    """Yield a list of the bytes of each storage that autograd saves, except for `weights`."""
    known = {weight.untyped_storage().data_ptr() for weight in weights}
    sizes: list[int] = []

    def count(saved: Tensor) -> Tensor:
        if saved.layout == torch.strided and saved.untyped_storage().data_ptr() not in known:
            known.add(saved.untyped_storage().data_ptr())
            sizes.append(saved.untyped_storage().nbytes())
        return saved.detach()

    with torch.autograd.graph.saved_tensors_hooks(count, lambda saved: saved):
        yield sizes
