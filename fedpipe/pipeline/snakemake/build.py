"""One invocation of Snakemake: the config's plan, the lock on `results`, and what must be run."""

import atexit
import gc
import os
import shlex
import shutil
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import fedpipe
from fedpipe.errors import FedpipeError
from fedpipe.pipeline.config.check import check_config, with_demo
from fedpipe.pipeline.config.file import read_config_file
from fedpipe.pipeline.job import temporary_outputs
from fedpipe.pipeline.job_batches.grouping import BATCHED
from fedpipe.pipeline.job_batches.pending import PendingJobs
from fedpipe.pipeline.logs import FAILED
from fedpipe.pipeline.planner import plan_jobs
from fedpipe.pipeline.snakemake import backup, listener, status_files
from fedpipe.pipeline.snakemake.invocation import Invocation
from fedpipe.pipeline.stages import log_of, report
from fedpipe.pipeline.stages.rereading import leaving_no_notes
from fedpipe.store.digest import json_digest
from fedpipe.store.locks import build_lock

STAMP = ".done"
_NOTES = Path(".snakemake/fedpipe")
_BUILDS: dict[tuple[int, str, str], "Build"] = {}


class Build:
    """Checks the config, plans its jobs, and finds those whose outputs are stale.

    A workflow that uses this one as a module may put a prefix before every path. `results`, `jobs`
    and `pending` hold the real paths, with that prefix. `rule_results` is without it, since
    Snakemake adds the prefix to each path in a rule.
    """

    def __init__(self, workflow: Any, config: Mapping[str, Any]) -> None:
        # A large sweep's plan and DAG are many long-lived objects. At Python's default
        # threshold, scanning them for garbage takes a seventh of a build that has nothing to do.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)  # and freeing them one by one at the end takes a tenth
        self.invocation = invocation = Invocation(workflow)
        with exiting_on_error():
            for path in invocation.config_files:
                read_config_file(path)  # for the errors that Snakemake's reader hides
            demo = invocation.snakefile_folder.parent / "config" / "config.yaml"
            checked = check_config(with_demo(config, demo))
            self.rule_results = checked.results
            self.results = Path(invocation.add_prefix(str(checked.results / "_"))).parent
            self.jobs = plan_jobs(replace(checked, results=self.results))
        self.temporary = temporary_outputs(self.jobs)
        self.page = report.STAGE.path(self.results)
        self._folder = Path.cwd()  # which Snakemake leaves before it exits
        self._notes = _NOTES / json_digest(str(self.results))[:6]
        self._lock, self._has_begun = ExitStack(), False
        # Read by envs/fedpipe.post-deploy.sh, which links this package into a conda environment.
        os.environ["FEDPIPE_PACKAGE"] = str(Path(fedpipe.__file__).parent)
        _give_python_a_plain_path()

    @classmethod
    def of(cls, workflow: Any, config: Mapping[str, Any]) -> "Build":
        """Return one build for all rules: Snakemake reads a module again for each `use rule`."""
        key = id(workflow), Invocation(workflow).add_prefix("_"), repr(config)
        if key not in _BUILDS:
            _BUILDS[key] = cls(workflow, config)
        return _BUILDS[key]

    @cached_property
    def pending(self) -> PendingJobs:
        """Found for the first input function that asks: only then are Snakemake's flags known."""
        invocation = self.invocation
        if not invocation.is_main_process:  # a cluster's node is told what to build
            return PendingJobs({}, (), None)
        listener.current.dag_starting(self.jobs, invocation.builds)
        with exiting_on_error(), nullcontext() if invocation.builds else leaving_no_notes():
            if invocation.builds:
                self._lock.enter_context(build_lock(self._folder / self.results))
                atexit.register(self._lock.close)
            # Two modules may share one `results`.
            if not any(one._has_begun for one in _BUILDS.values() if one.results == self.results):
                self._clear_up()
            self._has_begun = True
            if invocation.builds:
                backup.link(self.results, self.deleted_by_snakemake)
            pending = PendingJobs(self.jobs, self._forced_outputs(), invocation.cores)
            self._write_statuses(pending.stale)
            # Together, so that they share batches. A file in a run's folder stands for the run.
            targets = list(map(Path, invocation.targets))
            self._request(pending, [*targets, *(path.parent / "done" for path in targets)])
        return pending

    @cached_property
    def stamps(self) -> dict[Path, Path]:
        """By the output of a split or a run, the file for which our later rules wait."""
        batched = (job for job in self.jobs.values() if job.stage in BATCHED)
        return {job.output: log_of(job).with_suffix(STAMP) for job in batched}

    @property
    def deleted_by_snakemake(self) -> list[Path]:
        """The files that are gone when their job starts."""
        outputs = [path for path, job in self.jobs.items() if job.stage not in BATCHED]
        return [*outputs, *map(self.page.with_name, report.TABLES)]

    def request(self, outputs: Iterable[Path]) -> None:
        """Form the batches of splits and runs that `outputs` need."""
        with exiting_on_error():
            self._request(self.pending, outputs)

    def status_file(self, output: Path) -> Path:
        return self._notes / f"{output.relative_to(self.results)}.status"

    def batch_list(self, name: str) -> Path:
        """Return the file with a batch's jobs, so that it plans nothing from the config.

        The user may edit the config, or try a dry run, while the batch waits in a queue.
        """
        is_real = self.invocation.builds or not self.invocation.is_main_process
        # A folder for each, as Snakemake lists a folder only once.
        return self._notes / (".batches" if is_real else ".dry-run") / name / "jobs.json"

    def restore_backups(self) -> None:
        temporary = {self._folder / path for path in self.temporary}
        backup.restore(self._folder / self.results, temporary)

    def _request(self, pending: PendingJobs, outputs: Iterable[Path]) -> None:
        for batch in pending.request(outputs):
            batch.write(self.batch_list(batch.name))

    def _clear_up(self) -> None:
        """Deal with what the last build has left, which may have been killed."""
        shutil.rmtree(self.batch_list("_").parents[1], ignore_errors=True)
        if self.invocation.builds:
            self.restore_backups()
            # Snakemake calls no handler in a module, or when it has nothing to do.
            atexit.register(self.restore_backups)

    def _write_statuses(self, stale: Mapping[Path, str]) -> None:
        builds = self.invocation.builds
        if builds:
            status_files.date_before_now([*self.jobs, *self.stamps.values()], self._notes / ".now")
        for output, job in self.jobs.items():
            if job.stage not in BATCHED:
                status_files.write_status(self.status_file(output), stale.get(output), builds)

    def _forced_outputs(self) -> set[Path]:
        """Return the outputs that the user forces. In a module, a rule's name has a prefix."""
        if self.invocation.forces_all:
            return set(self.jobs)
        forced = self.invocation.forced
        return {
            output
            for output, job in (self.jobs.items() if forced else ())
            if str(output) in forced or any(f"_{one}".endswith(f"_{job.stage}") for one in forced)
        }


def _give_python_a_plain_path() -> None:
    """`script:` puts Python's path into a shell command unquoted, where a space would cut it."""
    if shlex.quote(sys.executable) != sys.executable:
        link = _NOTES / f"python-{json_digest(sys.prefix)[:6]}"
        if not link.is_symlink():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(sys.prefix)
        sys.executable = str(link / Path(sys.executable).relative_to(sys.prefix))


@contextmanager
def exiting_on_error() -> Iterator[None]:
    """End the build: past an input function's exception, Snakemake uses any file that exists."""
    try:
        yield
    except FedpipeError as error:
        listener.current.failed_with(error)
        print(f"{FAILED}{error}", file=sys.stderr)
        sys.exit(1)
    except Exception:
        traceback.print_exc()
        sys.exit(1)
