"""What Snakemake was asked to do, read from the Snakefile's `workflow` object.

Nothing here changes that object, and no other module imports Snakemake. Each attribute that is read
has a test in tests/pipeline/snakemake/test_invocation.py.
"""

from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from snakemake import cli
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


class Invocation:
    """Construct it while the Snakefile is read. Its properties are known in input functions."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        self.snakefile_folder = Path(str(workflow.current_basedir))
        # A workflow that uses this one as a module may put a prefix before every path.
        self.add_prefix: Callable[[str], str] = workflow.modifier.modify_path
        main = workflow.modifier.is_main_snakefile()
        # A module's config comes from the Snakefile that uses it.
        self.config_files = list(map(Path, workflow.configfiles)) if main else []
        # False in the Snakemake that runs one job on a cluster's node.
        self.is_main_process: bool = workflow.is_main_process

    @property
    def builds(self) -> bool:
        """False for a dry run, `--touch`, `--summary`, `--dag` and the like."""
        workflow = self._workflow
        return workflow.execution_settings is not None and not (workflow.dryrun or workflow.touch)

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
    def targets(self) -> list[str]:
        """The rules and files that the command line asks for."""
        return sorted(map(str, self._workflow.dag_settings.targets))

    @property
    def forces_all(self) -> bool:
        return self._workflow.dag_settings.forceall

    @property
    def forced(self) -> set[str]:
        """The rules and files of `--forcerun`, and the targets under `--force`."""
        settings = self._workflow.dag_settings
        return {*map(str, settings.forcerun), *self.targets * settings.forcetargets}

    def has_resource(self, rule: str, name: str) -> bool:
        """Whether the rule has this resource, which a profile's `set-resources` may have added."""
        return name in self._workflow.get_rule(rule).resources
