"""How far a build has come, read from its jobs' logs, so that it works for a cluster too."""

import math
import shutil
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TextIO

from tqdm import tqdm

from fedpipe.pipeline import logs
from fedpipe.pipeline.job import Job
from fedpipe.pipeline.job_batches.grouping import BATCHED, estimated_steps
from fedpipe.pipeline.job_batches.pending import PendingJobs
from fedpipe.pipeline.stages import log_of
from fedpipe.store.run import RunFolder


class Phase:
    """Jobs of one kind, in queues that are each worked through in order."""

    def __init__(
        self,
        label: str,
        queues: Iterable[Sequence[Job]],
        work: Callable[[Job], float] | None = None,
        marks: Sequence[float] = (),
    ) -> None:
        """`work` estimates a job's cost; without it, the time left is not shown.

        Output that is redirected to a file gets a line at each fraction of the work in `marks`.
        """
        self._label, self._work, self._marks = label, work or (lambda _: 1), marks
        self._queues = list(map(deque, queues))
        self.size = sum(map(len, self._queues))
        self._total = sum(self._work(job) for queue in self._queues for job in queue)
        self._timed = work is not None
        self._ended, self._failed, self._ended_work, self._share = 0, 0, 0.0, 0.0
        self._first: tuple[float, float] | None = None  # when work was first seen, and how much
        self.has_begun = False

    def update(self) -> None:
        partly = 0.0
        for queue in self._queues:
            while queue and logs.has_ended(log := log_of(queue[0])):
                self._ended += logs.failure(log, logs.STOPPED) is None
                self._failed += logs.failure(log) is not None
                self._ended_work += self._work(queue.popleft())
            if queue and log_of(job := queue[0]).exists():
                self.has_begun = True
                partly += self._work(job) * _share_done(job)
        self._queues = list(filter(None, self._queues))
        self.has_begun |= bool(self._ended)
        self._share = min(0.99, (self._ended_work + partly) / self._total) if self._queues else 1
        # Timed from here, since neither the start nor what a checkpoint held says how fast it goes.
        if self._share and not self._first:
            self._first = time.monotonic(), self._share

    @property
    def is_under_way(self) -> bool:
        return bool(self._queues)

    @property
    def mark(self) -> int:
        return sum(self._share >= mark for mark in self._marks)

    def __str__(self) -> str:
        text = self._label.format(f"{self._ended:,} of {self.size:,}")
        text += f", {self._failed:,} failed" * bool(self._failed)
        if self._timed and self._first and self._first[1] < self._share < 1:
            rate = (self._share - self._first[1]) / (time.monotonic() - self._first[0])
            left = tqdm.format_interval(math.ceil((1 - self._share) / rate))
            text += f", {int(100 * self._share)}%, {left} left"
        return text


def _share_done(job: Job) -> float:
    if job.stage not in ("train", "choice"):
        return logs.share_done(log_of(job))
    folder = job.output.parent if job.stage == "train" else logs.run_in_training(log_of(job))
    return min(1, RunFolder(folder).rounds_done() / job.params["rounds"]) if folder else 0


def phases(pending: PendingJobs, outputs: Sequence[Path]) -> list[Phase]:
    jobs = [pending.jobs[output] for output in outputs]
    batches = {batch.name: batch for path in outputs if (batch := pending.batch_of.get(path))}

    def unbatched(*stages: str) -> list[list[Job]]:
        return [[job] for job in jobs if job.stage in stages]

    def batched(*stages: str) -> list[Sequence[Job]]:
        return [batch.jobs for batch in batches.values() if batch.stage in stages]

    def work(job: Job) -> float:
        return estimated_steps(job, pending.jobs)

    last = ("manifest", "report")
    first = {job.stage for job in jobs} - {"encode", *BATCHED, *last}
    tenths = [0.02, *(tenth / 10 for tenth in range(1, 11))]
    found = [
        Phase("Preparing data: {} files", unbatched(*first)),
        Phase("Encoding: {} shards", unbatched("encode"), lambda _: 1, [0.02, 0.25, 0.5, 0.75, 1]),
        Phase("Splitting: {} splits", batched("split"), work, [0.1, 0.5, 1]),
        Phase("Searching: {} searches", batched("search"), work, [0.1, 0.5, 1]),
        Phase("Training: {} runs", batched("train", "choice"), work, tenths),
        Phase("Writing the report", unbatched(*last)),
    ]
    return [phase for phase in found if phase.size]


class Progress:
    """Shows progress as one changing line on a terminal, and in at most 30 lines elsewhere."""

    def __init__(self, phases: Sequence[Phase], stream: TextIO) -> None:
        self._phases, self._stream = phases, stream
        self._printed: dict[Phase, int] = {}
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def end(self) -> None:
        self._ended.set()
        self._thread.join()
        self._show()
        self._rewrite("")

    def _follow(self) -> None:
        pause = 0.2
        while not self._ended.wait(pause):
            start = time.monotonic()
            self._show()
            pause = max(0.5, 50 * (time.monotonic() - start))  # a shared file system may be slow

    def _show(self) -> None:
        for phase in self._phases:
            phase.update()
        begun = [phase for phase in self._phases if phase.has_begun]
        if self._stream.isatty():
            # Searches and runs may be under way together.
            shown = [phase for phase in begun if phase.is_under_way] or begun[-1:]
            return self._rewrite("; ".join(map(str, shown)) or "Waiting for the first job")
        for phase in begun:
            if phase.mark > self._printed.get(phase, -1):
                self._printed[phase] = phase.mark
                print(phase, file=self._stream, flush=True)

    def _rewrite(self, line: str) -> None:
        if self._stream.isatty():
            width = shutil.get_terminal_size().columns - 1
            print(f"\r\x1b[K{line[:width]}", end="", file=self._stream, flush=True)
