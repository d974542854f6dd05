"""One cell of a table: a result over seeds, with the seeds that have none."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from fedpipe.report.metrics import Metric
from fedpipe.report.runs import Run


@dataclass(frozen=True)
class Cell:
    """The result of one algorithm on one split setting, over seeds."""

    runs: Sequence[Run]  # one for each seed
    values: Sequence[float]  # the reported metric of each run that did not diverge
    chosen: str  # the tuned flags' values, where there was a choice
    candidates: int  # how many combinations of the tuned flags there were to choose from
    metric: Metric
    missing: int = 0  # seeds that the build did not finish

    @property
    def diverged(self) -> int:
        return sum(not run.reported for run in self.runs)

    @property
    def is_scored(self) -> bool:
        return bool(self.values) or self.diverged == len(self.runs)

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


def cell_of(runs: Sequence[Run], metric: Metric, chosen: str = "", candidates: int = 1) -> Cell:
    values = [value for run in runs if (value := metric.value_in(run.reported)) is not None]
    return Cell(runs, values, chosen, candidates, metric)
