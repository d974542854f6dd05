"""Keeps the warnings of a build with its artifact, so that they are seen after its log is gone."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_MOST_KEPT = 30


@contextmanager
def recording_warnings(info: dict[str, Any]) -> Iterator[None]:
    """Add each warning that fedpipe logs in the block to `info["warnings"]`, as it is logged."""
    kept = info["warnings"] = list(info.get("warnings", ()))

    class Recorder(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if len(kept) < _MOST_KEPT and (text := record.getMessage()) not in kept:
                kept.append(text)
            # With this handler in place, logging would no longer fall back on stderr.
            if (
                not logging.getLogger().handlers
                and len(logger.handlers) == 1
                and logging.lastResort
            ):
                logging.lastResort.handle(record)

    logger = logging.getLogger("fedpipe")
    logger.addHandler(recorder := Recorder(logging.WARNING))
    try:
        yield
    finally:
        logger.removeHandler(recorder)
