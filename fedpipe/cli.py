"""The `fedpipe` command. Each subcommand imports what it needs, so that all of them start fast."""

import argparse
import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fedpipe.errors import FedpipeError
from fedpipe.version import __version__

if TYPE_CHECKING:
    from fedpipe.pipeline.config.check import Config

_CONFIG = "by default config.yaml; without one, the demo"


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        # Snakemake's flags have their own parser, which ours must not get ahead of.
        if words[:1] == ["build"] and not {"-h", "--help"} & set(words):
            from fedpipe.pipeline.commands.build import launch

            return launch(words[1:])
        logging.basicConfig(format="%(message)s")
        arguments = _parser().parse_args(words)
        code = arguments.command(arguments) or 0
        sys.stdout.flush()
        return code
    except FedpipeError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would complain again while it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fedpipe", description="Reproducible client splits and fast federated training."
    )
    parser.add_argument("--version", action="version", version=f"fedpipe {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, text: str, **settings: object) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=text, description=text)
        command.set_defaults(**settings)
        return command

    init = add("init", "Write a starter config.", command=_init)
    init.add_argument("path", nargs="?", type=Path, default=Path(), help="a folder or a file name")
    init.add_argument("--from", dest="ready", metavar="NAME", help="copy this ready config")
    init.add_argument("--profile", choices=["slurm", "generic"], help="copy a cluster profile too")

    build = add("build", "Build all that a config names. Takes Snakemake's flags, such as --cores.")
    build.add_argument("config", nargs="?", help=_CONFIG)
    build.add_argument(
        "--show-snakemake", action="store_true", help="print Snakemake's output, not progress"
    )

    status = add("status", "List a config's runs, and the state of each.", command=_status)
    status.add_argument("config", nargs="?", type=Path, help=_CONFIG)

    clean = add("clean", "Delete stale runs, after asking.", command=_clean)
    clean.add_argument("config", nargs="?", type=Path, help=f"or a results folder; {_CONFIG}")
    clean.add_argument("--checkpoints", action="store_true", help="those of finished runs too")
    clean.add_argument("--yes", "-y", action="store_true", help="do not ask")

    inspect = add("inspect", "Describe datasets or splits.", command=_inspect)
    inspect.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="a data.h5 or a split")
    inspect.add_argument(
        "--plot",
        nargs="?",
        type=Path,
        const=Path("splits.png"),
        metavar="FILE",
        help="draw the splits side by side, as .png (splits.png by default), .pdf or .svg",
    )

    verify = add("verify", "Check that results are what was built.", command=_verify)
    verify.add_argument("path", type=Path, help="a results folder, or one of its .h5 files")
    verify.add_argument("--against", type=Path, metavar="MANIFEST", help="another build's manifest")

    export = add("export", "Write a split for other tools.", command=_export)
    export.add_argument("path", type=Path, help="a split")
    export.add_argument("--format", choices=["json", "leaf"], default="json", type=str.lower)
    export.add_argument("--out", type=Path, help="a file for json, a folder for leaf")
    return parser


def _init(arguments: argparse.Namespace) -> None:
    from fedpipe.pipeline.commands.init import write_starter

    for path in write_starter(arguments.path, arguments.profile, arguments.ready):
        print(f"wrote {path}")


def _config(path: Path | None) -> "Config":
    """Return the config that `fedpipe build` would use."""
    from fedpipe.paths import DEMO_CONFIG
    from fedpipe.pipeline.commands.init import CONFIG
    from fedpipe.pipeline.config.check import check_config, with_demo
    from fedpipe.pipeline.config.file import read_config_file

    given = read_config_file(path or Path(CONFIG)) if path or Path(CONFIG).exists() else {}
    return check_config(with_demo(given, DEMO_CONFIG))


def _status(arguments: argparse.Namespace) -> None:
    from fedpipe.pipeline.commands.status import run_statuses, status_lines

    print(*status_lines(run_statuses(_config(arguments.config))), sep="\n")


def _clean(arguments: argparse.Namespace) -> None:
    from fedpipe.pipeline.commands.clean import clean

    def agreed() -> bool:
        print("Delete them? [y/N] ", end="", flush=True)
        answer = sys.stdin.readline()
        if not (answer and sys.stdin.isatty()):
            print("" if answer else "No answer came. --yes deletes without asking.")
        return answer.strip().casefold() in ("y", "yes")

    place = arguments.config
    results = place if place and place.is_dir() else _config(place).results
    clean(results, arguments.checkpoints, lambda: arguments.yes or agreed())


def _inspect(arguments: argparse.Namespace) -> None:
    from fedpipe.report.inspect import describe

    paths, plot = arguments.paths, arguments.plot
    if plot and plot.suffix == ".h5":  # `A.h5 --plot B.h5` names two splits, and no picture
        paths, plot = [*paths, plot], Path("splits.png")
    paragraphs = list(map(describe, paths))
    if plot:
        from fedpipe.report.pictures import plot_splits

        plot_splits(paths, plot)
        paragraphs.append(f"wrote {plot}")
    print("\n\n".join(paragraphs))


def _verify(arguments: argparse.Namespace) -> int:
    from fedpipe.report.compare import compare
    from fedpipe.report.verify import verify
    from fedpipe.store.manifest import read_manifest

    theirs = read_manifest(arguments.against) if arguments.against else None
    if theirs and arguments.path.is_file():
        raise FedpipeError("--against compares whole builds. Give the results folder.")
    findings = verify(arguments.path)
    for error in findings.errors:
        print(f"error: {error}", file=sys.stderr)
    for path in findings.superseded:
        print(f"{path} is left from an earlier config and its data. It can be deleted.")
    print(f"{len(findings.intact)} artifact(s) checked out; {len(findings.errors)} fault(s).")
    if findings.errors or not theirs:
        return int(bool(findings.errors))
    comparison = compare(findings.intact, theirs["artifacts"])
    print("\n".join(comparison.lines))
    return int(not comparison.same)


def _export(arguments: argparse.Namespace) -> None:
    from fedpipe.report.export import export

    name = f"{arguments.path.stem}{'.json' if arguments.format == 'json' else '-leaf'}"
    out = arguments.out or Path(name)
    export(arguments.path, out, arguments.format)
    print(f"wrote {out}")
