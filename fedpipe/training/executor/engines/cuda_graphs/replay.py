"""Steps that are captured once as CUDA graphs, checked, and then replayed without Python."""

import logging
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Protocol

from torch import Tensor

from fedpipe.training.executor.engines.cuda_graphs.compare import (
    Replay,
    StepState,
    record_and_compare,
)

log = logging.getLogger(__name__)

# Further shapes run eagerly, which bounds the memory that graphs take.
_MAX_GRAPHS = 128


class Recorder(Protocol):
    """The interface of `CudaRecorder`."""

    def warming_up(self) -> AbstractContextManager[None]: ...

    def record(self, function: Callable[[], None]) -> Replay: ...


class StepGraphs:
    """A CUDA graph for each shape of step.

    A step runs eagerly the first time, both ways the second time, and afterwards from its graph.
    Once any graph has failed, every step runs eagerly and `why_disabled` holds the reason.
    """

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._warmed_up: set[Hashable] = set()
        self._recorded: dict[Hashable, tuple[Replay, list[Tensor]]] = {}
        self.why_disabled: str | None = None

    def run(
        self,
        key: Hashable,
        step: Callable[..., None],
        inputs: Sequence[Tensor],
        state: Callable[[], StepState],
    ) -> None:
        """Do `step(*inputs)`. Steps with the same key may differ only in their inputs' values.

        `state()` returns what the step changes. It is called only when a graph is to be checked.
        """
        if key in self._recorded:
            replay, static_inputs = self._recorded[key]
            for static, tensor in zip(static_inputs, inputs, strict=True):
                static.copy_(tensor)
            replay()
        elif self.why_disabled:
            step(*inputs)
        elif key in self._warmed_up and len(self._recorded) < _MAX_GRAPHS:
            static_inputs = [tensor.clone() for tensor in inputs]
            record = partial(self._recorder.record, partial(step, *static_inputs))
            outcome = record_and_compare(partial(self._warm_up, step, inputs), record, state())
            if isinstance(outcome, str):
                self.disable(outcome)
            else:
                self._recorded[key] = outcome, static_inputs
        else:
            self._warmed_up.add(key)
            self._warm_up(step, inputs)

    def disable(self, reason: str) -> None:
        log.warning("Going on without CUDA graphs, which is slower, as %s.", reason)
        self.why_disabled = reason
        self._recorded.clear()

    def _warm_up(self, step: Callable[..., None], inputs: Sequence[Tensor]) -> None:
        with self._recorder.warming_up():
            step(*inputs)
