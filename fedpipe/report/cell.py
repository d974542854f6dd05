"""One cell of a table: a result over seeds, with the seeds that have none."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from fedpipe.report.metrics import Metric
from fedpipe.report.runs import Run
from fedpipe.report.tuning import Trial


@dataclass(frozen=True)
class Cell:
    """The result of one algorithm on one split setting, over seeds."""

    runs: Sequence[Run]  # one for each seed
    values: Sequence[float]  # the reported metric of each run that did not diverge
    metric: Metric
    chosen: str = ""  # the tuned keys' values
    trials: Sequence[Trial] = ()  # all that there was to choose from
    tuned_on: Metric | None = None  # if there was a choice
    at_edge: Sequence[str] = ()  # the keys whose chosen value is at an end of its grid
    missing: int = 0  # seeds that the build did not finish

    @property
    def diverged(self) -> int:
        return sum(not run.reported for run in self.runs)

    @property
    def is_scored(self) -> bool:
        return bool(self.values) or self.diverged == len(self.runs)

    @property
    def contends(self) -> bool:
        """Whether it can be a column's best: a mean over only the lucky seeds cannot."""
        return len(self.values) == len(self.runs)

    @property
    def absent(self) -> str:
        """The seeds that have no result, as text to follow the number of those that do."""
        counts = {"diverged": self.diverged, "missing": self.missing}
        return "".join(f"; {count} {why}" for why, count in counts.items() if count)

    @property
    def mean(self) -> float:
        return statistics.fmean(self.values)

    @property
    def std(self) -> float:
        return statistics.stdev(self.values) if len(self.values) > 1 else 0.0

    def skew(self, measure: str) -> float:
        return statistics.fmean(run.split["skew"].get(measure, 0) for run in self.runs)

    def __str__(self) -> str:
        if self.diverged == len(self.runs):
            return f"diverged ({self.diverged}{f'; {self.missing} missing' * bool(self.missing)})"
        if not self.values:
            return "not scored"
        spread = f" ± {self.metric.text(self.std, like=self.mean)}" if len(self.values) > 1 else ""
        return f"{self.metric.text(self.mean)}{spread} ({len(self.values)}{self.absent})"


def values_of(runs: Sequence[Run], metric: Metric) -> list[float]:
    return [value for run in runs if (value := metric.value_in(run.reported)) is not None]
