"""The one exception that users are meant to see."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class FedpipeError(ValueError):
    """A fault that the user can mend. The message gives cause and remedy, and is shown alone."""


def unknown_name(what: str, name: object, allowed: Iterable[str]) -> FedpipeError:
    """The error for a name that is not in a table, with the nearest one that is."""
    names = list(allowed)
    by_lower = {known.lower(): known for known in names}
    nearest = get_close_matches(str(name).lower(), by_lower, n=1)
    hint = f" Did you mean {by_lower[nearest[0]]!r}?" if nearest else ""
    return FedpipeError(f"unknown {what} {name!r}.{hint} Allowed: {', '.join(names)}.")


@contextmanager
def error_context(place: str) -> Iterator[None]:
    """Say where, in front of the message of any FedpipeError from the block."""
    try:
        yield
    except FedpipeError as error:
        raise FedpipeError(f"{place}: {error}") from None
