"""The command line for training: `torchrun -m fedpipe.train --split PATH`."""

import argparse
import logging
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from fedpipe.errors import FedpipeError, Stopped, unknown_name
from fedpipe.options import describe
from fedpipe.training.settings.flags import OPTIONS, PAUSE, SEED, flag_name
from fedpipe.user_code.modules import explain_user_errors
from fedpipe.user_code.recording import record_imports

_FLAGS = {"seed": SEED, **OPTIONS, "pause_after": PAUSE}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise FedpipeError(f"{message}. See --help.")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(description="Federated training on a split.", allow_abbrev=False)
    parser.add_argument(
        "--split", required=True, type=Path, help="The split to train on: a seed-N.h5."
    )
    parser.add_argument("--out", type=Path, help="The run's folder. By default, under runs/.")
    for key, option in _FLAGS.items():
        if option.kind is bool:
            parser.add_argument(flag_name(key), action="store_true", default=None, help=option.help)
        else:
            default = "" if option.default is None else f" Default: {option.default}."
            text = f"{option.help} Takes {describe(option.kind)}.{default}"
            parser.add_argument(flag_name(key), metavar="X", help=text)
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    logging.basicConfig(format="\nwarning: %(message)s")  # below any progress bar
    try:
        _train(argv)
    except KeyboardInterrupt:  # before the first round, with nothing to save
        sys.exit(128 + signal.SIGINT)
    except FedpipeError as error:
        from fedpipe.training.executor.distributed.rendezvous import print_error_once

        print_error_once(str(error), "stopped" if isinstance(error, Stopped) else "error")
        sys.exit(128 + error.signal if isinstance(error, Stopped) else 1)


def _train(argv: Sequence[str] | None) -> None:
    parsed, extra = build_parser().parse_known_args(argv)
    if extra:
        raise unknown_name(
            "flag", extra[0].partition("=")[0], map(flag_name, ["split", "out", *_FLAGS])
        )
    # Imported late, so that --help does not wait for torch.
    from fedpipe.training.runtime.runner import run

    flags = vars(parsed)
    with record_imports(), explain_user_errors():
        run(flags.pop("split"), flags.pop("out") or True, **flags)


if __name__ == "__main__":
    main()
