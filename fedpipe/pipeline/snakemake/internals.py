"""All that fedpipe asks of Snakemake beyond what a Snakefile is documented to do."""

from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from snakemake.logging import logger
from snakemake.settings.types import DeploymentMethod


class Snakemake:
    """A view of the Snakefile's `workflow`. The second half is only there once the DAG is."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        # A workflow that uses this one as a module may put a prefix before every path.
        self.prefixed: Callable[[str], str] = workflow.modifier.modify_path
        main = workflow.modifier.is_main_snakefile()
        self.config_files = [Path(path) for path in workflow.overwrite_configfiles] if main else []
        self.is_main_process: bool = workflow.is_main_process

    def before_dag(self, work: Callable[[], object]) -> None:
        """While the Snakefile is read, nothing yet says whether any job is to be run."""
        build = self._workflow._build_dag

        def build_dag() -> None:
            work()
            build()

        self._workflow._build_dag = build_dag

    @property
    def executes(self) -> bool:
        """False for a dry run, `--summary`, `--dag` and the like."""
        return self._workflow.execution_settings is not None and not self._workflow.dryrun

    @property
    def only_touches(self) -> bool:
        return self._workflow.touch

    @property
    def keeps_going(self) -> bool:
        return getattr(self._workflow.execution_settings, "keep_going", False)

    @property
    def uses_conda(self) -> bool:
        return DeploymentMethod.CONDA in self._workflow.deployment_settings.deployment_method

    @property
    def cores(self) -> int | None:
        """None on a cluster, also in a dry run for one."""
        given = self._workflow.resource_settings
        if self._workflow.non_local_exec or (self._workflow.dryrun and given.nodes):
            return None
        return given.cores or 1

    @property
    def targets(self) -> list[Path]:
        return sorted(map(Path, self._workflow.dag.targetfiles))

    def is_forced(self, *paths: Path) -> bool:
        """By `--forcerun`, `--force` or `--forceall`."""
        rules, files = self._forced
        return any(
            str(path) in files or any(rule.is_producer(str(path)) for rule in rules)
            for path in paths
        )

    @cached_property
    def _forced(self) -> tuple[list[Any], set[str]]:
        return list(self._workflow.dag.forcerules), set(map(str, self._workflow.dag.forcefiles))

    def force(self, output: Path) -> None:
        """What `--forcerun` does."""
        self._workflow.dag.forcefiles.add(str(output))

    def has_resource(self, rule: str, name: str) -> bool:
        """From a profile, for one."""
        return name in self._workflow.get_rule(rule).resources

    def due_outputs(self) -> Iterator[Path]:
        return (Path(path) for job in self._workflow.dag.needrun_jobs() for path in job.output)

    def disregard_notes(
        self, on: Callable[[Path], bool], on_inputs: Callable[[Path], bool]
    ) -> None:
        """Has Snakemake believe the artifacts' own records rather than its notes.

        The outputs `on` are never incomplete. Those `on_inputs` are also not made again because
        their job's inputs differ from last time, as they must once its batch has gone.
        """
        notes = self._workflow.persistence
        incomplete = notes.incomplete

        async def still_incomplete(job: Any) -> list[str]:
            return [path for path in await incomplete(job) if not on(Path(path))]

        def unless_disregarded(changed: Callable[..., Any]) -> Callable[..., Any]:
            def ask(job: Any, file: str | None = None) -> Any:
                if any(on_inputs(Path(path)) for path in job.output):
                    return False if file else ()
                return changed(job, file=file)

            return ask

        notes.incomplete = still_incomplete
        notes.input_changed = unless_disregarded(notes.input_changed)
        notes.code_changed = unless_disregarded(notes.code_changed)

    def expect_early(self, *rules: str) -> None:
        """Silences the warning that these rules' outputs, which batches make, are there already."""
        endings = [f"{rule} were not present when the DAG was created" for rule in rules]
        logger.addFilter(lambda record: not any(one in str(record.msg) for one in endings))

    def unlock(self, results: Path) -> None:
        """Removes the locks that a killed build of `results` left, and no other workflow's."""
        for lock in Path(self._workflow.persistence.path, "locks").glob("*.output.lock"):
            if any(Path(line).is_relative_to(results) for line in lock.read_text().splitlines()):
                lock.unlink()
                lock.with_name(lock.name.replace("output", "input")).unlink(missing_ok=True)
