"""Threads that each own a stack, so that single-threaded clients run side by side on a CPU."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import TypeVar

import torch

from fedpipe.training.client.local_steps import Stack

Job = TypeVar("Job")
Outcome = TypeVar("Outcome")

# For each thread. It bounds the outcomes that wait in memory for a slow job before them.
_JOBS_AHEAD = 4


class Workers:
    def __init__(self, stacks: Sequence[Stack]) -> None:
        self.stacks = stacks
        self._idle: SimpleQueue[Stack] = SimpleQueue()
        for stack in stacks:
            self._idle.put(stack)
        # OpenMP and MKL keep a count for each thread, and a new thread's would be all cores.
        share = partial(torch.set_num_threads, torch.get_num_threads())
        self._pool = ThreadPoolExecutor(len(stacks), initializer=share)

    def map(self, work: Callable[[Stack, Job], Outcome], jobs: Iterable[Job]) -> Iterator[Outcome]:
        """In the order of `jobs`, so that a sum of the outcomes is the same every time."""
        if len(self.stacks) == 1:
            yield from (work(self.stacks[0], job) for job in jobs)
            return
        waiting: deque[Future[Outcome]] = deque()
        for job in jobs:
            waiting.append(self._pool.submit(self._on_idle_stack, work, job))
            if len(waiting) > _JOBS_AHEAD * len(self.stacks):
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _on_idle_stack(self, work: Callable[[Stack, Job], Outcome], job: Job) -> Outcome:
        stack = self._idle.get()
        try:
            return work(stack, job)
        finally:
            self._idle.put(stack)
