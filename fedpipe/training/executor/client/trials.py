"""Trial steps that show whether a user's step hooks suit stacks and CUDA graphs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from fedpipe.training.executor.engines.cuda_graphs.compare import StepState, preserve_attributes
from fedpipe.training.models.generators import preserve_generators
from fedpipe.training.models.parameters import preserve_values


@contextmanager
def undone(state: StepState) -> Iterator[None]:
    """Undo whatever the block does to `state` and to the generators."""
    with (
        preserve_values(state.tensors),
        preserve_generators(state.tensors[0].device),
        preserve_attributes(state.model),
    ):
        yield


def short_batches(rows: np.ndarray) -> np.ndarray:
    """Return the clients whose batch in `rows`, `(clients, batch)`, has both rows and padding."""
    return np.flatnonzero((rows[:, 0] >= 0) & (rows[:, -1] < 0))


def padding_effect(
    gradient: Callable[[Tensor, np.ndarray], Tensor], y: Tensor, rows: np.ndarray, state: StepState
) -> float:
    """Return the relative change of `gradient(y, rows)` when other rows stand in the padding."""
    # Away from x, where a penalty on leaving x would have no gradient.
    y = y + y.abs().mean() * torch.arange(y.shape[1], device=y.device).sin() / 4
    found = []
    for padded in (rows, np.where(rows < 0, rows[:, :1], rows)):
        with undone(state):
            found.append(gradient(y.clone(), padded)[short_batches(rows)])
    return float((found[0] - found[1]).norm() / found[0].norm())
