"""Keeps a build's warnings and counts with its artifact, so that they outlive its log."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_MOST_KEPT = 30
_INFO: ContextVar[dict[str, Any]] = ContextVar("info")


def record_count(key: str, name: str, count: int) -> None:
    """Set `info[key][name]` of the artifact that is being built, if there is one."""
    _INFO.get({}).setdefault(key, {})[name] = count


@contextmanager
def recording_warnings(info: dict[str, Any]) -> Iterator[None]:
    """Add each warning that fedpipe logs in the block to `info["warnings"]`, as it is logged."""
    kept = info["warnings"] = list(info.get("warnings", ()))

    class Recorder(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if len(kept) < _MOST_KEPT and (text := record.getMessage()) not in kept:
                kept.append(text)
            # With this handler in place, logging would no longer fall back on stderr.
            is_alone = not logging.getLogger().handlers and len(logger.handlers) == 1
            if is_alone and logging.lastResort:
                logging.lastResort.handle(record)

    logger = logging.getLogger("fedpipe")
    logger.addHandler(recorder := Recorder(logging.WARNING))
    token = _INFO.set(info)
    try:
        yield
    finally:
        _INFO.reset(token)
        logger.removeHandler(recorder)
