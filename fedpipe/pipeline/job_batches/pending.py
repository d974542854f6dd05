"""What one build has to do: the jobs that are due, and the batches that they are dealt into."""

from collections.abc import Collection, Iterable, Mapping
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
        self.due = stale_outputs(jobs, forced)
        self.batches: dict[Path, JobBatch] = {}  # by their own path
        self.batch_of: dict[Path, JobBatch] = {}  # by a job's output
        self._wanted: set[Path] = set()

    def want(self, outputs: Iterable[Path]) -> list[JobBatch]:
        """Batches what these outputs need and no earlier call covered. Returns the new batches.

        Nothing else is put beside them, so that asking for one run trains only that run.
        """
        found, ahead = [], list(outputs)[::-1]
        while ahead:
            if (output := ahead.pop()) in self.due and output not in self._wanted:
                self._wanted.add(output)
                found.append(self.jobs[output])
                ahead += reversed(list(found[-1].inputs.values()))
        batches = form_batches((j for j in found if j.stage in BATCHED), self.jobs, self._cores)
        for batch in batches:
            self.batches[batch.path] = batch
            self.batch_of |= dict.fromkeys((job.output for job in batch.jobs), batch)
        return batches
