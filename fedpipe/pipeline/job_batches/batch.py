"""A batch: splits or runs of one dataset, which one process builds one after another."""

import json
import time
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Self

from fedpipe.pipeline.job import Job
from fedpipe.pipeline.stages import STAGES
from fedpipe.store.atomic import read_json, write_json, write_text

# Below the results folder. It is written when the batch ends, with a line for each job.
MARKER = "{dataset}/logs/batches/{stage}-{batch}.done"

# Names sort by time, and none is used twice, so no marker of an earlier build passes for a new one.
_NAMES = map(f"{time.time_ns() // 1_000_000}-{{}}".format, count(1))


@dataclass(frozen=True)
class JobBatch:
    jobs: Sequence[Job]  # of one stage, and with the same resources
    name: str = field(default_factory=_NAMES.__next__)

    @property
    def stage(self) -> str:
        return self.jobs[0].stage

    @cached_property
    def marker(self) -> Path:
        results, wildcards = STAGES[self.stage].parse_output(self.jobs[0].output)
        # One rule for all that trains, so that a profile's settings for it reach searches too.
        rule = "split" if self.stage == "split" else "train"
        return results / MARKER.format(stage=rule, batch=self.name, **wildcards)

    @cached_property
    def checked(self) -> Path:
        """The file that says that no job of the batch has failed."""
        return _checked(self.marker)

    def write_marker(self, failed: Container[Path]) -> None:
        results, outputs = self.marker.parents[3], (job.output for job in self.jobs)
        lines = (f"{'failed' if p in failed else 'made'} {p.relative_to(results)}" for p in outputs)
        write_text(self.marker, "".join(f"{line}\n" for line in lines))

    def write(self, path: Path) -> None:
        jobs = [json.loads(job.to_json()) for job in self.jobs]
        write_json(path, {"name": self.name, "jobs": jobs})

    @classmethod
    def read(cls, path: Path) -> Self:
        stored = read_json(path)
        return cls([Job.from_json(json.dumps(job)) for job in stored["jobs"]], stored["name"])


def last_markers(results: Path) -> dict[str, Path]:
    """Return, by a split's or run's output, the `checked` file of the last batch that made it."""
    found: dict[str, Path] = {}
    for marker in sorted(results.glob(MARKER.format(dataset="*", stage="*", batch="*"))):
        if (checked := _checked(marker)).exists():
            lines = marker.read_text(encoding="utf-8", errors="replace").splitlines()
            found |= {str(results / line.removeprefix("made ")): checked for line in lines}
    return found


def _checked(marker: Path) -> Path:
    # A batch of splits succeeds in spite of failures, and the rule `check_splits` looks for them.
    return marker.with_suffix(".checked") if marker.name.startswith("split") else marker
