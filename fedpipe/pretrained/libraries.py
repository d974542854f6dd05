"""Importing the libraries of the extra `pretrained`, and explaining their errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from fedpipe.errors import FedpipeError
from fedpipe.extras import require_extra


def library(module: str) -> Any:
    require_extra("pretrained", "pretrained models", module.partition(".")[0])
    return import_module(module)


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Silence transformers' bars, and its reports of weights that the caller deals with."""
    logging = library("transformers.utils.logging")
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


@contextmanager
def explain_library_errors(action: str, remedy: str) -> Iterator[None]:
    """Turn any exception of the block into a FedpipeError, since the libraries raise all kinds."""
    try:
        yield
    except FedpipeError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        raise FedpipeError(
            f"cannot {action} ({type(error).__name__}: {cause}). {remedy}"
        ) from error
