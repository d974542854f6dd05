"""`fedpipe build`: Snakemake on the packaged workflow."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fedpipe.paths import SNAKEFILE
from fedpipe.pipeline.commands.init import CONFIG
from fedpipe.pipeline.config.file import read_config_file
from fedpipe.pipeline.console.console import Console
from fedpipe.pipeline.snakemake import invocation, listener
from fedpipe.store.locks import folder_lock
from fedpipe.store.run import RECORD

SHOW_SNAKEMAKE = "--show-snakemake"


def launch(words: Sequence[str]) -> int:
    """Run Snakemake in this process, so that signals reach it. Return its exit status.

    `words` are Snakemake's own arguments, and perhaps the path of a config.
    """
    for_snakemake = [word for word in words if word != SHOW_SNAKEMAKE]
    given = invocation.parse_arguments(for_snakemake)
    configs = [target for target in given.targets if _is_config(Path(target))]
    flags = [word for word in for_snakemake if word not in configs]
    configs += given.configfile or []
    default_config = Path(given.directory or ".") / CONFIG
    if not configs and default_config.exists():
        print(f"Using {default_config}.", file=sys.stderr)
        configs = [str(default_config)]
    for config in configs:
        read_config_file(Path(config))  # Snakemake's reader would give a traceback for a typo

    # Last, since --configfile and --cores would swallow a target that follows them.
    added = ["--snakefile", str(SNAKEFILE), *(["--configfile", *map(str, configs)] * bool(configs))]
    if not (given.profile or given.executor or given.cores or given.jobs):
        added += ["--cores", "all"]
    # So that the same command goes on after a kill: every write is atomic, and the system frees
    # the build's own lock on `results`, where it has locks, however the build ends.
    added += [] if given.ignore_incomplete else ["--rerun-incomplete"]
    with suppress(OSError), folder_lock(Path(given.directory or ".", ".snakemake")) as has_locks:
        added += ["--nolock"] if has_locks and not given.unlock else []
    end = flags.index("--") if "--" in flags else len(flags)
    # These flags ask for Snakemake's own output. With --no-hooks there is no progress to show.
    verbose = (given.verbose, given.printshellcmds, given.debug, given.debug_dag, given.no_hooks)
    quiet = SHOW_SNAKEMAKE not in words and not any(verbose)
    return _run_with_console([*flags[:end], *added, *flags[end:]], quiet)


def _run_with_console(arguments: list[str], quiet: bool) -> int:
    previous, status = listener.current, 1
    listener.current = console = Console(quiet)
    try:
        status = invocation.run_in_this_process(arguments)
    finally:
        listener.current = previous
        console.close(status)
    return status


def _is_config(target: Path) -> bool:
    built = target.name in ("manifest.json", RECORD) or target.parent.name == "sources"
    return target.suffix.lower() in (".yaml", ".yml", ".json") and not built
