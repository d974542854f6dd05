"""What one build has to do: the jobs whose outputs are stale, and the batches that hold them."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from fedpipe.pipeline.job import Job
from fedpipe.pipeline.job_batches.batch import JobBatch
from fedpipe.pipeline.job_batches.grouping import BATCHED, form_batches
from fedpipe.pipeline.staleness import stale_outputs


class PendingJobs:
    def __init__(
        self, jobs: Mapping[Path, Job], forced: Collection[Path], cores: int | None
    ) -> None:
        self.jobs, self._cores = jobs, cores
        self.stale = stale_outputs(jobs, forced)  # the reason, by output
        self.batches: dict[str, JobBatch] = {}  # by their names
        self.batch_of: dict[Path, JobBatch] = {}  # by a job's output
        self.requested: set[Path] = set()  # the stale outputs that the targets need

    def request(self, outputs: Iterable[Path]) -> list[JobBatch]:
        """Batch the jobs that `outputs` need and no earlier call covered. Return the new batches.

        No other job joins these batches, so that asking for one run trains only that run.
        """
        found, stack = [], list(outputs)[::-1]
        while stack:
            if (output := stack.pop()) in self.stale and output not in self.requested:
                self.requested.add(output)
                found.append(self.jobs[output])
                stack += reversed(list(found[-1].inputs.values()))
        awaited = {path for job in found if job.stage == "choice" for path in job.inputs.values()}
        batched = (
            replace(job, context={**job.context, "is_awaited": True})
            if job.output in awaited
            else job
            for job in found
            if job.stage in BATCHED
        )
        batches = form_batches(batched, self.jobs, self._cores)
        for batch in batches:
            self.batches[batch.name] = batch
            self.batch_of |= dict.fromkeys((job.output for job in batch.jobs), batch)
        return batches
