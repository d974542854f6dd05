"""Keeps the warnings of a build with its artifact, so that they are seen after its log is gone."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from fedpipe.store.data import DataFile

_MOST_KEPT = 30
_ROWS_SEEN = 1000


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


def warnings_of(data: DataFile) -> list[str]:
    """Return a dataset's warnings. The first release kept none, and took a saved index for data."""
    features = data.parts["train"].features
    if "warnings" in data.info or features is None or "*" not in str(data.params.get("features")):
        return data.warnings
    head = features[:_ROWS_SEEN]
    counts_up = (np.diff(head, axis=0) > 0).all(0) & (head % 1 == 0).all(0)
    if len(head) < 10 or not counts_up.any():
        return []
    return [
        f"feature {counts_up.argmax() + 1} counts the rows. If it is a saved index, which an "
        "earlier release read as a feature, delete data.h5 and build again."
    ]
