"""Checking that a new graph does the same as the eager step, starting from the same state."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.linalg import vector_norm

from fedpipe.training.models.generators import preserve_generators

Replay = Callable[[], None]


class StepState(NamedTuple):
    """Everything that a step may change."""

    tensors: Sequence[Tensor]
    model: nn.Module  # whose Python attributes may change
    # A replay's allowed error, as a fraction of the step's change. 0 asks for identical bits.
    tolerance: float


def record_and_compare(
    step: Callable[[], None], record: Callable[[], Replay], state: StepState
) -> Replay | str:
    """Take one eager step, then capture it. Return the replay if it agrees, and else the reason.

    Either way the tensors, the model and the generators end as the eager step left them.
    """
    tensors = [tensor.detach() for tensor in state.tensors if tensor.numel()]
    device = tensors[0].device
    generator = _generator(device)
    copies, rng_before = [tensor.clone() for tensor in tensors], generator.get_state()
    step()
    rng_after = generator.get_state()
    limits = [
        _allowed_difference(new, old, state.tolerance)
        for new, old in zip(tensors, copies, strict=True)
    ]
    # A stack is large, so one copy holds first the old state and then the step's result.
    _swap(tensors, copies)
    outer_error = sys.exception()
    try:
        with preserve_generators(device), preserve_attributes(state.model):
            generator.set_state(rng_before)
            replay = record()
            replay()
            if not torch.equal(generator.get_state(), rng_after):
                return "a replayed step drew other random numbers than the uncaptured one"
        if not all(map(_agree, tensors, copies, limits)):
            return "a replayed step gave another result than the uncaptured one"
        return replay
    except Exception as error:  # the eager step has just worked, so the capture is the cause
        return f"a step could not be captured ({_first_cause(error, outer_error)})"
    finally:
        for tensor, result in zip(tensors, copies, strict=True):
            tensor.copy_(result)


def _generator(device: torch.device) -> torch.Generator:
    on_gpu = device.type == "cuda"
    return torch.cuda.default_generators[device.index] if on_gpu else torch.default_generator


def _swap(tensors: Sequence[Tensor], others: list[Tensor]) -> None:
    for index, tensor in enumerate(tensors):
        values = tensor.clone()
        tensor.copy_(others[index])
        others[index] = values


def _allowed_difference(new: Tensor, old: Tensor, tolerance: float) -> float:
    """Return the tolerance as a norm. It scales with the change, as one step changes little."""
    if not tolerance or not new.is_floating_point():
        return 0
    rounding = torch.finfo(new.dtype).eps * _finite_norm(new.clone())
    return tolerance * _finite_norm(new - old) + rounding


def _agree(one: Tensor, other: Tensor, limit: float) -> bool:
    """Compare two tensors. NaN and infinity only need to match, since a run may diverge."""
    if not limit:
        return bool(((one == other) | (one.isnan() & other.isnan())).all())
    return torch.equal(one.isfinite(), other.isfinite()) and _finite_norm(one - other) <= limit


def _finite_norm(scratch: Tensor) -> float:
    return vector_norm(scratch.nan_to_num_(0, 0, 0)).item()


@contextmanager
def preserve_attributes(model: nn.Module) -> Iterator[None]:
    """Restore the model's Python attributes, because a capture calls `forward` one extra time."""
    before = [(vars(layer), dict(vars(layer))) for layer in model.modules()]
    try:
        yield
    finally:
        for attributes, values in before:
            attributes.clear()
            attributes.update(values)


def _first_cause(error: BaseException, outer_error: BaseException | None) -> str:
    """Return the original error's first line. Ending a failed capture raises a second error."""
    while error.__context__ and error.__context__ is not outer_error:
        error = error.__context__
    return str(error).partition("\n")[0] or type(error).__name__
