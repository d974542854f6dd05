"""`FedpipeError`, the only exception that users are meant to see, and helpers for its messages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class FedpipeError(ValueError):
    """An error that the user can fix. Its message gives cause and remedy, without a traceback."""


def unknown_name(what: str, name: object, allowed: Iterable[str]) -> FedpipeError:
    """Return the error for a `name` that is not `allowed`, which suggests the closest match."""
    names = list(allowed)
    by_lower = {known.lower(): known for known in names}
    nearest = get_close_matches(str(name).lower(), by_lower, n=1)
    hint = f" Did you mean {by_lower[nearest[0]]!r}?" if nearest else ""
    return FedpipeError(f"unknown {what} {name!r}.{hint} Allowed: {', '.join(names)}.")


@contextmanager
def error_context(place: str) -> Iterator[None]:
    """Prefix `place` to the message of any FedpipeError that the block raises."""
    try:
        yield
    except FedpipeError as error:
        raise FedpipeError(f"{place}: {error}") from None
