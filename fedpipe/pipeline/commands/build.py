"""`fedpipe build`: Snakemake on the packaged workflow."""

import sys
from collections.abc import Sequence
from pathlib import Path

from snakemake import cli

from fedpipe.paths import SNAKEFILE
from fedpipe.pipeline.commands.init import CONFIG
from fedpipe.pipeline.config.file import read_config_file
from fedpipe.pipeline.console.console import Console
from fedpipe.pipeline.layout import OUTPUTS
from fedpipe.pipeline.snakemake import listener
from fedpipe.store.run import RECORD

SHOW_SNAKEMAKE = "--show-snakemake"


def launch(words: Sequence[str]) -> int:
    """Runs Snakemake in this process, so that signals reach it. Returns its exit status.

    `words` are Snakemake's own, and perhaps a config.
    """
    theirs = [word for word in words if word != SHOW_SNAKEMAKE]
    given = cli.get_argument_parser().parse_intermixed_args(theirs)
    configs = [target for target in given.targets if _is_config(Path(target))]
    flags = [word for word in theirs if word not in configs]
    configs += given.configfile or []
    beside = Path(given.directory or ".") / CONFIG
    if not configs and beside.exists():
        print(f"Using {beside}.", file=sys.stderr)
        configs = [str(beside)]
    for config in configs:
        read_config_file(Path(config))  # Snakemake's reader would answer a fault with a traceback

    # Last, since --configfile and --cores would swallow a target that follows them.
    ours = ["--snakefile", str(SNAKEFILE), *(["--configfile", *map(str, configs)] * bool(configs))]
    if not (given.profile or given.executor or given.cores or given.jobs):
        ours += ["--cores", "all"]
    end = flags.index("--") if "--" in flags else len(flags)
    # Who asks for more of Snakemake's output wants to see it. Without hooks there is no other.
    loud = (given.verbose, given.printshellcmds, given.debug, given.debug_dag, given.no_hooks)
    quiet = SHOW_SNAKEMAKE not in words and not any(loud)
    return _follow([*flags[:end], *ours, *flags[end:]], quiet)


def _follow(arguments: list[str], quiet: bool) -> int:
    nobody, status = listener.current, 1
    listener.current = console = Console(quiet)
    try:
        cli.main(arguments)
    except SystemExit as end:
        status = int(end.code or 0)
    finally:
        listener.current = nobody
        console.close(status)
    return status


def _is_config(target: Path) -> bool:
    built = target.name in (OUTPUTS["manifest"], RECORD) or target.parent.name == "sources"
    return target.suffix.lower() in (".yaml", ".yml", ".json") and not built
