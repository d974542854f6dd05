"""A thread pool that trains several clients in parallel on a CPU."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from queue import SimpleQueue
from typing import TypeVar

import torch

from fedpipe.training.executor.client.local_steps import LocalTrainer

T = TypeVar("T")
R = TypeVar("R")

# This bounds how many results wait in memory behind one slow item.
_PENDING_PER_THREAD = 4


class ClientThreads:
    """As many threads as `trainers`. No two threads use the same trainer at once."""

    def __init__(self, trainers: Sequence[LocalTrainer]) -> None:
        self.trainers = trainers
        self._idle: SimpleQueue[LocalTrainer] = SimpleQueue()
        for trainer in trainers:
            self._idle.put(trainer)
        # OpenMP and MKL keep a thread count for each thread, and a new thread's would be all cores.
        limit_threads = partial(torch.set_num_threads, torch.get_num_threads())
        self._pool = ThreadPoolExecutor(len(trainers), initializer=limit_threads)

    def map(
        self, function: Callable[[LocalTrainer, T], R], items: Iterable[T]
    ) -> Generator[R, None, None]:
        """Yield `function(trainer, item)` in the order of `items`, so that sums are repeatable."""
        if len(self.trainers) == 1:
            yield from (function(self.trainers[0], item) for item in items)
            return
        pending: deque[Future[R]] = deque()
        try:
            for item in items:
                pending.append(self._pool.submit(self._call_with_idle_trainer, function, item))
                if len(pending) > _PENDING_PER_THREAD * len(self.trainers):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        except GeneratorExit:  # the caller stopped early, and may now use the trainers itself
            wait([future for future in pending if not future.cancel()])
            raise

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _call_with_idle_trainer(self, function: Callable[[LocalTrainer, T], R], item: T) -> R:
        trainer = self._idle.get()
        try:
            return function(trainer, item)
        finally:
            self._idle.put(trainer)
