"""Splits or runs of one dataset that one process makes in turn, as one of Snakemake's jobs."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from fedpipe.pipeline.job import Job
from fedpipe.pipeline.layout import BATCHES, names_in
from fedpipe.store.atomic import read_json, write_json
from fedpipe.store.digest import json_digest


@dataclass(frozen=True)
class JobBatch:
    jobs: Sequence[Job]  # of one stage, and with the same resources

    @property
    def stage(self) -> str:
        return self.jobs[0].stage

    @cached_property
    def path(self) -> Path:
        """Of its list of jobs, which a cluster's node must not plan anew from an edited config."""
        results, names = names_in(self.stage, self.jobs[0].output)
        name = json_digest([job.to_json() for job in self.jobs])[:12]
        return results / BATCHES[self.stage].format(dataset=names["dataset"], batch=name)

    @property
    def marker(self) -> Path:
        """Written at its end, with a line for each job that failed."""
        return self.path.with_suffix(".done")

    @property
    def checked(self) -> Path:
        """Of a batch of splits: there once it is known that none failed."""
        return self.path.with_suffix(".checked")

    def write(self) -> None:
        write_json(self.path, [json.loads(job.to_json()) for job in self.jobs])

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls([Job.from_json(json.dumps(fields)) for fields in read_json(path)])
