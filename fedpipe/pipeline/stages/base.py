"""What a stage declares (`Stage`), and what it is shown while it plans its jobs (`Plan`)."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from fedpipe.options import Options
from fedpipe.pipeline.checked_config import Config, DatasetConfig, Route
from fedpipe.pipeline.job import Job, Params
from fedpipe.pipeline.origin import Origin


@dataclass(frozen=True)
class Stage:
    """One step of the chain, which writes one file for each of its jobs."""

    name: str
    # Patterns of paths below the results folder. The braces are also Snakemake's wildcards.
    output: str
    log: str
    # Yields the jobs that a config needs of this stage.
    plan: Callable[["Plan"], Iterable[Job]]
    # Writes one job's output, whole or not at all.
    run: Callable[[Job], None]
    # Raise it when the same params and inputs start to give other contents: old files are rebuilt.
    version: int = 1
    # Says why an output is stale although its params and inputs are as the job's, or None.
    outdated: Callable[[Job, Origin], str | None] | None = None
    # Keys that the stage adds to each entry of the config's `datasets`.
    options: Options = field(default_factory=dict)
    # Whether those keys are refused for a dataset that has no text.
    text_only: bool = False
    # For jobs that run in batches: sets the process up once, and yields entries for their contexts.
    batch_setup: Callable[[Sequence[Job]], AbstractContextManager[dict[str, Any]]] | None = None

    def path(self, results: Path, **wildcards: object) -> Path:
        """Return the output for these values of the wildcards."""
        return results / self.output.format(**wildcards)

    def parse_output(self, output: Path) -> tuple[Path, dict[str, str]]:
        """The inverse of `path`: return the results folder and the wildcards' values."""
        depth = self.output.count("/")
        found = self._regex.fullmatch("/".join(output.parts[-depth - 1 :]))
        assert found, output
        return output.parents[depth], found.groupdict()

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        return re.compile(re.sub(r"{(\w+)}", r"(?P<\1>[^/]+)", self.output))


class Shown(NamedTuple):
    """A job whose run is in the tables of an experiment."""

    place: tuple[int, int, int]  # the numbers of the experiment, of its split and of its run
    output: Path
    settings: Sequence[tuple[Params, Params]]  # those that it may have: as given, and complete


class Plan:
    """A config, and the jobs that earlier stages have planned for it."""

    def __init__(self, config: Config) -> None:
        self.config, self.results = config, config.results
        self.jobs: dict[Path, Job] = {}
        self.shown: list[Shown] = []
        typed = (name for experiment in config.experiments for name in experiment.datasets)
        used = {dataset.name: dataset for dataset in map(config.datasets.__getitem__, typed)}
        # Only the datasets that an experiment names are built.
        self.datasets: list[DatasetConfig] = list(used.values())

    def on_route(self, route: Route) -> list[DatasetConfig]:
        return [dataset for dataset in self.datasets if dataset.route == route]

    def job_for(self, path: str) -> Job:
        """Return the job that writes `path` below the results folder, such as `MNIST/data.h5`."""
        return self.jobs[self.results / path]

    def table(self, name: str) -> list[Shown]:
        """Return what is planned so far for a table, in the config's order."""
        experiments = self.config.experiments
        found = (one for one in self.shown if name in experiments[one.place[0]].tables)
        return sorted(found, key=lambda one: one.place)

    def new_job(
        self,
        stage: Stage,
        dataset: DatasetConfig,
        params: Mapping[str, Any],
        **inputs: Path,
    ) -> Job:
        """Return the job of a stage that writes one file for each dataset."""
        return Job(stage.name, stage.path(self.results, dataset=dataset.name), params, inputs)
