"""All that fedpipe uses of Snakemake beyond what a Snakefile is documented to do.

No other module imports Snakemake or touches its `workflow` object. Each assumption made here has a
test in tests/pipeline/snakemake/test_internals.py: run that first after upgrading Snakemake.
"""

from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from snakemake import cli
from snakemake.exceptions import WorkflowError as WorkflowError
from snakemake.io import ancient as ancient
from snakemake.logging import logger as logger
from snakemake.settings.types import DeploymentMethod


def parse_arguments(words: Sequence[str]) -> Namespace:
    """Parse a command line as Snakemake does, with targets before, between or after the flags."""
    return cli.get_argument_parser().parse_intermixed_args(words)


def run_in_this_process(words: Sequence[str]) -> int:
    """Run the command `snakemake WORDS`, and return its exit status."""
    try:
        cli.main(list(words))
    except SystemExit as end:
        return int(end.code or 0)
    return 1  # `main` ends by exiting, with success too


class Snakemake:
    """A view of the Snakefile's `workflow` object. Construct it while that Snakefile is read."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        self.snakefile_folder = Path(str(workflow.current_basedir))
        # A workflow that uses this one as a module may put a prefix before every path.
        self.add_prefix: Callable[[str], str] = workflow.modifier.modify_path
        main = workflow.modifier.is_main_snakefile()
        # Those of --configfile. A module's config comes from the Snakefile that uses it.
        self.config_files = [Path(path) for path in workflow.overwrite_configfiles] if main else []
        # False in the Snakemake that runs one job on a cluster's node.
        self.is_main_process: bool = workflow.is_main_process

    def set_default_target(self, rule: str) -> None:
        """Make `rule` the default unless there is one. An included file's default is forgotten."""
        self._workflow.default_target = self._workflow.default_target or rule

    def before_dag(self, callback: Callable[[], object]) -> None:
        """Call back just before the DAG is built, when the settings below are first known."""
        build_dag = self._workflow._build_dag

        def wrapper() -> None:
            callback()
            build_dag()

        self._workflow._build_dag = wrapper

    def after_success(self, callback: Callable[[], object]) -> None:
        """Like `onsuccess`, but also with nothing to be done, with --no-hooks and in a module."""
        execute = self._workflow.execute

        def wrapper(*arguments: Any, **keywords: Any) -> None:
            execute(*arguments, **keywords)
            callback()

        self._workflow.execute = wrapper

    # Settings of the command line, known from `before_dag` on.

    @property
    def executes(self) -> bool:
        """False for a dry run, `--summary`, `--dag` and the like."""
        return self._workflow.execution_settings is not None and not self._workflow.dryrun

    @property
    def builds(self) -> bool:
        """Like `executes`, but also False for `--touch`."""
        return self.executes and not self._workflow.touch

    @property
    def submits_only(self) -> bool:
        """True for `--immediate-submit`, which returns before the jobs have run."""
        return self._workflow.remote_execution_settings.immediate_submit

    @property
    def keeps_going(self) -> bool:
        return getattr(self._workflow.execution_settings, "keep_going", False)

    @property
    def uses_conda(self) -> bool:
        return DeploymentMethod.CONDA in self._workflow.deployment_settings.deployment_method

    @property
    def cores(self) -> int | None:
        """The value of `--cores`. None on a cluster, also in a dry run for one."""
        settings = self._workflow.resource_settings
        if self._workflow.non_local_exec or (self._workflow.dryrun and settings.nodes):
            return None
        return settings.cores or 1

    @property
    def targets(self) -> list[Path]:
        """The files that the command line asks for."""
        return sorted(map(Path, self._workflow.dag.targetfiles))

    def has_resource(self, rule: str, name: str) -> bool:
        """Whether the rule has this resource, which a profile's `set-resources` may have added."""
        return name in self._workflow.get_rule(rule).resources

    # The DAG.

    def is_forced(self, output: Path) -> bool:
        """Whether the user forces `output`, with `--forcerun`, `--force` or `--forceall`."""
        rules, files = self._forced
        return str(output) in files or any(rule.is_producer(str(output)) for rule in rules)

    @cached_property
    def _forced(self) -> tuple[list[Any], set[str]]:
        return list(self._workflow.dag.forcerules), set(map(str, self._workflow.dag.forcefiles))

    def force(self, output: Path) -> None:
        """Do what `--forcerun` does. This works as late as in the job's own input function."""
        self._workflow.dag.forcefiles.add(str(output))

    def outputs_to_build(self) -> Iterator[Path]:
        """Yield the outputs of the jobs that have yet to run."""
        return (Path(path) for job in self._workflow.dag.needrun_jobs() for path in job.output)

    def dag_outputs(self) -> set[Path]:
        """Return the outputs of all jobs that the targets need, whether these ran or not."""
        return {Path(path) for job in self._workflow.dag.jobs for path in job.output}

    # What Snakemake keeps in `.snakemake/`.

    def ignore_metadata(self, folder: Path, outputs: Iterable[Path]) -> None:
        """Have Snakemake believe the artifacts' own records rather than its metadata.

        No file in `folder` counts as incomplete after a killed build. None of `outputs` is rebuilt
        because its job's list of inputs or code differs from last time. A split's or a run's inputs
        do differ, once its batch has gone.
        """
        ignored = set(map(str, outputs))
        metadata = self._workflow.persistence
        find_incomplete = metadata.incomplete

        async def still_incomplete(job: Any) -> list[str]:
            paths = await find_incomplete(job)
            return [path for path in paths if not Path(path).is_relative_to(folder)]

        def unless_ignored(find_changed: Callable[..., Any]) -> Callable[..., Any]:
            def wrapper(job: Any, file: str | None = None) -> Any:
                if not ignored.isdisjoint(map(str, job.output)):
                    return False if file else ()
                return find_changed(job, file=file)

            return wrapper

        metadata.incomplete = still_incomplete
        metadata.input_changed = unless_ignored(metadata.input_changed)
        metadata.code_changed = unless_ignored(metadata.code_changed)

    def allow_early_outputs(self, *rules: str) -> None:
        """Silence the warning that these rules' outputs exist before their jobs have run."""
        endings = [f"{rule} were not present when the DAG was created" for rule in rules]
        logger.addFilter(lambda record: not any(one in str(record.msg) for one in endings))

    def unlock(self, results: Path) -> None:
        """Remove the locks that a killed build of `results` left, and no other workflow's."""
        for lock in Path(self._workflow.persistence.path, "locks").glob("*.output.lock"):
            if any(Path(line).is_relative_to(results) for line in lock.read_text().splitlines()):
                lock.unlink()
                lock.with_name(lock.name.replace("output", "input")).unlink(missing_ok=True)
