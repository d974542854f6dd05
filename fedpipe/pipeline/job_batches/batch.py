"""A batch: splits or runs of one dataset, which one process builds one after another."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from fedpipe.pipeline.job import Job
from fedpipe.pipeline.stages import STAGES
from fedpipe.store.atomic import read_json, write_json
from fedpipe.store.digest import json_digest


def batch_path(results: Path, stage: str, dataset: str, batch: str) -> Path:
    """Return the path of a batch's list of jobs. Its other files differ only in their suffix."""
    return results / dataset / "logs" / "batches" / f"{stage}-{batch}.json"


@dataclass(frozen=True)
class JobBatch:
    jobs: Sequence[Job]  # of one stage, and with the same resources

    @property
    def stage(self) -> str:
        return self.jobs[0].stage

    @cached_property
    def path(self) -> Path:
        """The file that lists the jobs, so that a cluster's node plans nothing from the config.

        The user may edit the config while the batch waits in the queue.
        """
        results, wildcards = STAGES[self.stage].parse_output(self.jobs[0].output)
        name = json_digest([job.to_json() for job in self.jobs])[:12]
        return batch_path(results, self.stage, wildcards["dataset"], name)

    @property
    def marker(self) -> Path:
        """The file written when the batch ends, with a line for each job that failed."""
        return self.path.with_suffix(".done")

    @property
    def checked(self) -> Path:
        """The file that the rule `check_splits` writes if no split of the batch failed."""
        return self.path.with_suffix(".checked")

    def write(self) -> None:
        write_json(self.path, [json.loads(job.to_json()) for job in self.jobs])

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls([Job.from_json(json.dumps(fields)) for fields in read_json(path)])
