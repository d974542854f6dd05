"""One invocation of Snakemake: the config's plan, the lock on `results`, and what must be run."""

import gc
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import fedpipe
from fedpipe.errors import FedpipeError
from fedpipe.pipeline.config.check import check_config, with_demo
from fedpipe.pipeline.config.file import read_config_file
from fedpipe.pipeline.job import temporary_outputs
from fedpipe.pipeline.job_batches.batch import batch_path
from fedpipe.pipeline.job_batches.grouping import BATCHED
from fedpipe.pipeline.job_batches.pending import PendingJobs
from fedpipe.pipeline.origin import Origin, read_origin
from fedpipe.pipeline.planner import plan_jobs
from fedpipe.pipeline.snakemake import listener
from fedpipe.pipeline.snakemake.internals import Snakemake, WorkflowError, logger
from fedpipe.pipeline.staleness import INPUT_CHANGED, MISSING, stale_outputs
from fedpipe.store.locks import build_lock

_UNTESTED_SNAKEMAKE = (
    "this version of Snakemake may work differently from the one that fedpipe was tested with, "
    "which workflow/envs/fedpipe.yaml names. Install that one, and please report it."
)


class Build:
    """Checks the config and plans its jobs, and has Snakemake run those whose outputs are stale.

    A workflow that uses this one as a module may put a prefix before every path. `results`, `jobs`
    and `pending` hold the real paths, with that prefix. `rule_results` is without it, since
    Snakemake adds the prefix to each path in a rule.
    """

    def __init__(self, workflow: Any, config: Mapping[str, Any]) -> None:
        # A large sweep's plan and DAG are many long-lived objects. At Python's default
        # threshold, scanning them for garbage takes a seventh of a build that has nothing to do.
        gc.set_threshold(100_000)
        self.snakemake = snakemake = Snakemake(workflow)
        with _without_traceback():
            for path in snakemake.config_files:
                read_config_file(path)  # for the errors that Snakemake's reader hides
            demo = snakemake.snakefile_folder.parent / "config" / "config.yaml"
            checked = check_config(with_demo(config, demo))
            self.rule_results = checked.results
            self.results = Path(snakemake.add_prefix(str(checked.results / "_"))).parent
            self.jobs = plan_jobs(replace(checked, results=self.results))
        self.temporary = temporary_outputs(self.jobs)
        # Stays empty on a cluster's node, which is told what to build and judges nothing.
        self.pending = PendingJobs({}, (), None)
        self.lock = ExitStack()
        self._origins_before: dict[Path, Origin | None] | None = None
        if snakemake.is_main_process:
            snakemake.before_dag(self._find_stale_outputs)
            snakemake.after_success(self._check_nothing_is_stale)
        # Read by envs/fedpipe.post-deploy.sh, which links this package into a conda environment.
        os.environ["FEDPIPE_PACKAGE"] = str(Path(fedpipe.__file__).parent)

    def request(self, outputs: Iterable[Path]) -> None:
        """Form the batches of splits and runs that `outputs` need."""
        for batch in self.pending.request(outputs):
            self.snakemake.force(batch.marker)  # a killed build may have left one
            if self.snakemake.executes:
                batch.write()

    def force_if_stale(self, output: Path) -> bool:
        """Have Snakemake rebuild `output` if it is stale, and return whether it is."""
        reason = self.pending.stale.get(output)
        if reason not in (None, MISSING):
            if reason != INPUT_CHANGED:
                logger.info(f"{output} is out of date: {reason}.")
                self.pending.stale[output] = INPUT_CHANGED  # so that it is logged once
            self.snakemake.force(output)
        return reason is not None

    def _find_stale_outputs(self) -> None:
        snakemake = self.snakemake
        listener.current.dag_starting(snakemake.builds)
        listener.current.planned(self.jobs)
        with _without_traceback():
            if snakemake.executes and self.lock.enter_context(build_lock(self.results)):
                snakemake.unlock(self.results)
            self.pending = PendingJobs(self.jobs, self._forced_outputs(), snakemake.cores)
            stale = self.pending.stale if snakemake.builds else {}
            self._origins_before = {p: _origin(p) for p in stale if stale[p] != MISSING}
            # A file in a run's folder stands for the run.
            self.request(one for path in snakemake.targets for one in (path, path.parent / "done"))
        batched = (output for output, job in self.jobs.items() if job.stage in BATCHED)
        snakemake.ignore_metadata(self.results, [*batched, *self.temporary.values()])
        snakemake.allow_early_outputs("split_file", "run_done", "run_file")

    def _forced_outputs(self) -> set[Path]:
        """Return the outputs that the user forces. `--forcerun split` forces every split."""
        any_split_batch = batch_path(self.results, "split", "any", "0").with_suffix(".done")
        all_splits = self.snakemake.is_forced(any_split_batch)
        return {
            output
            for output, job in self.jobs.items()
            if self.snakemake.is_forced(output) or (all_splits and job.stage == "split")
        }

    def _check_nothing_is_stale(self) -> None:
        """Raise if Snakemake reports success, but has left an output stale that the targets need.

        Forcing a job relies on Snakemake's internals. Should they change, that must give an error,
        and never an old result.
        """
        if not self.snakemake.builds or self.snakemake.submits_only:
            return
        with _without_traceback():
            if self._origins_before is None:
                raise FedpipeError(f"the results may be out of date: {_UNTESTED_SNAKEMAKE}")
            requested = self._origins_before.keys() & self.snakemake.dag_outputs()
            # An output that was rebuilt is only stale again if the user has edited a file since.
            unchanged = [path for path in requested if _origin(path) == self._origins_before[path]]
            stale = stale_outputs(self.jobs) if unchanged else {}
            for output in sorted(stale.keys() & unchanged):
                if not any(path in stale for path in self.jobs[output].inputs.values()):
                    raise FedpipeError(
                        f"Snakemake has finished, but {output} is still out of date: "
                        f"{stale[output]}. Build again. If this repeats, {_UNTESTED_SNAKEMAKE}"
                    )


def _origin(path: Path) -> Origin | None:
    try:
        return read_origin(path)
    except FedpipeError:
        return None


@contextmanager
def _without_traceback() -> Iterator[None]:
    try:
        yield
    except FedpipeError as error:
        listener.current.failed_with(error)
        raise WorkflowError(str(error)) from None
