"""Checks of the arguments that several loaders take."""

from collections.abc import Iterable, Iterator, Mapping, Set
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fedpipe.errors import FedpipeError


def checked_int(name: str, value: object, least: int, most: int | None = None) -> int:
    if isinstance(value, Integral) and least <= int(value) and (most is None or int(value) <= most):
        return int(value)
    allowed = f"a whole number, at least {least}" if most is None else f"{least} to {most}"
    raise FedpipeError(f"`{name}` must be {allowed}, not {value!r}.")


def positive_int(name: str, value: object) -> int:
    return checked_int(name, value, 1)


def check_rank(rank: int, world_size: int) -> None:
    checked_int("rank", rank, 0, positive_int("world_size", world_size) - 1)


def rank_range(count: int, rank: int, world_size: int) -> range:
    """One rank's run of `count` things. The runs differ in length by at most one."""
    check_rank(rank, world_size)
    return range(count * rank // world_size, count * (rank + 1) // world_size)


def client_ids(given: ArrayLike, num_clients: int) -> np.ndarray:
    """One client's number, or several, as a checked int64 vector."""
    ids = np.asarray(list(given) if isinstance(given, Set | Iterator) else given).reshape(-1)
    if len(ids) and ids.dtype.kind not in "iu":
        raise FedpipeError(f"clients are named by whole numbers, not by {given!r}.")
    if len(wrong := ids[(ids < 0) | (ids >= num_clients)]):
        raise FedpipeError(f"there is no client {wrong[0]}: they are 0 to {num_clients - 1}.")
    return ids.astype(np.int64)


def check_state(
    state: Mapping[str, Any], settings: Mapping[str, Any], position: Iterable[str]
) -> None:
    """A saved position means something only under the `settings` that it was reached with."""
    for key in (*settings, *position):
        if key not in state:
            raise FedpipeError(f"the state has no `{key}`. Give what `state_dict()` returned.")
    for key, value in settings.items():
        if state[key] != value:
            raise FedpipeError(
                f"the state was saved with `{key}` {state[key]!r}, and here it is {value!r}. "
                "Resume with the same settings."
            )
