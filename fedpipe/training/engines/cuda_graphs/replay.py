"""Steps that are recorded once as CUDA graphs, checked, and then replayed without Python."""

import logging
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Protocol

from torch import Tensor

from fedpipe.training.engines.cuda_graphs.compare import Replay, StepState, record_and_compare

log = logging.getLogger(__name__)

# Rarer shapes than these run eagerly, which bounds the memory that graphs take.
_MOST_GRAPHS = 128


class Recorder(Protocol):
    def warming_up(self) -> AbstractContextManager[None]: ...

    def record(self, work: Callable[[], None]) -> Replay: ...


class Graphs:
    """A step runs uncaptured the first time, both ways the second time, and then from its graph.

    After one graph has failed, every step runs uncaptured and `given_up` says why.
    """

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._warm: set[Hashable] = set()
        self._recorded: dict[Hashable, tuple[Replay, list[Tensor]]] = {}
        self.given_up: str | None = None

    def run(
        self,
        key: Hashable,
        step: Callable[..., None],
        inputs: Sequence[Tensor],
        state: Callable[[], StepState],
    ) -> None:
        """`step(*inputs)`. Steps with one key must differ in nothing but their inputs' values.

        `state()` lists what the step changes. It is called only when a graph is to be checked.
        """
        if key in self._recorded:
            replay, slots = self._recorded[key]
            for slot, tensor in zip(slots, inputs, strict=True):
                slot.copy_(tensor)
            replay()
        elif self.given_up:
            step(*inputs)
        elif key in self._warm and len(self._recorded) < _MOST_GRAPHS:
            slots = [tensor.clone() for tensor in inputs]
            record = partial(self._recorder.record, partial(step, *slots))
            outcome = record_and_compare(partial(self._warm_up, step, inputs), record, state())
            if isinstance(outcome, str):
                self.give_up(outcome)
            else:
                self._recorded[key] = outcome, slots
        else:
            self._warm.add(key)
            self._warm_up(step, inputs)

    def give_up(self, reason: str) -> None:
        log.warning("Going on without CUDA graphs, which is slower, as %s.", reason)
        self.given_up = reason
        self._recorded.clear()

    def _warm_up(self, step: Callable[..., None], inputs: Sequence[Tensor]) -> None:
        with self._recorder.warming_up():
            step(*inputs)
