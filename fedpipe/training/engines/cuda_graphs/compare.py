"""Whether a new graph does what its step does uncaptured, from the same state."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.linalg import vector_norm

from fedpipe.training.runtime.rng import generators_kept

Replay = Callable[[], None]


class StepState(NamedTuple):
    """What a step may change."""

    tensors: Sequence[Tensor]
    model: nn.Module  # whose Python attributes may change
    # How far a replay may be off, as a share of what the step changed. 0 asks for the same bits.
    tolerance: float


def record_and_compare(
    step: Callable[[], None], record: Callable[[], Replay], state: StepState
) -> Replay | str:
    """Takes one step. Returns its graph's replay if that does the same, and else the reason.

    Either way the tensors, the model and the generators end as the uncaptured step left them.
    """
    tensors = [tensor.detach() for tensor in state.tensors if tensor.numel()]
    device = tensors[0].device
    generator = _generator(device)
    kept, first_draw = [tensor.clone() for tensor in tensors], generator.get_state()
    step()
    last_draw = generator.get_state()
    limits = [_limit(new, old, state.tolerance) for new, old in zip(tensors, kept, strict=True)]
    # A stack is large, so one copy holds first the old state and then the step's result.
    _swap(tensors, kept)
    callers = sys.exception()
    try:
        with generators_kept(device), _attributes_kept(state.model):
            generator.set_state(first_draw)
            replay = record()
            replay()
            if not torch.equal(generator.get_state(), last_draw):
                return "a replayed step drew other random numbers than the uncaptured one"
        if not all(map(_agree, tensors, kept, limits)):
            return "a replayed step gave another result than the uncaptured one"
        return replay
    except Exception as error:  # the step has just run, so whatever this is, capture is its cause
        return f"a step could not be captured ({_first_cause(error, callers)})"
    finally:
        for tensor, result in zip(tensors, kept, strict=True):
            tensor.copy_(result)


def _generator(device: torch.device) -> torch.Generator:
    on_gpu = device.type == "cuda"
    return torch.cuda.default_generators[device.index] if on_gpu else torch.default_generator


def _swap(tensors: Sequence[Tensor], others: list[Tensor]) -> None:
    for number, tensor in enumerate(tensors):
        values = tensor.clone()
        tensor.copy_(others[number])
        others[number] = values


def _limit(new: Tensor, old: Tensor, tolerance: float) -> float:
    """A share of the change, and not of the values, of which one step changes very little."""
    if not tolerance or not new.is_floating_point():
        return 0
    last_bit = torch.finfo(new.dtype).eps * _finite_norm(new.clone())
    return tolerance * _finite_norm(new - old) + last_bit


def _agree(one: Tensor, other: Tensor, limit: float) -> bool:
    """NaN and infinity must be in the same places: divergence is no fault of the graph."""
    if not limit:
        return bool(((one == other) | (one.isnan() & other.isnan())).all())
    return torch.equal(one.isfinite(), other.isfinite()) and _finite_norm(one - other) <= limit


def _finite_norm(scratch: Tensor) -> float:
    return vector_norm(scratch.nan_to_num_(0, 0, 0)).item()


@contextmanager
def _attributes_kept(model: nn.Module) -> Iterator[None]:
    """Recording runs the model's Python once more, which must not count as a step."""
    before = [(vars(part), dict(vars(part))) for part in model.modules()]
    try:
        yield
    finally:
        for attributes, values in before:
            attributes.clear()
            attributes.update(values)


def _first_cause(error: BaseException, callers: BaseException | None) -> str:
    """Ending a broken capture raises too, and that error only points back to the first."""
    while error.__context__ and error.__context__ is not callers:
        error = error.__context__
    return str(error).partition("\n")[0] or type(error).__name__
