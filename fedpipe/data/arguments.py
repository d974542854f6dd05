"""Checks of the arguments that several loaders take."""

from collections.abc import Iterable, Iterator, Mapping, Set
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fedpipe.errors import FedpipeError


def checked_int(name: str, value: object, minimum: int, maximum: int | None = None) -> int:
    """Return `value` as an int, or raise if the argument `name` is not an integer in range."""
    if (
        isinstance(value, Integral)
        and minimum <= int(value)
        and (maximum is None or int(value) <= maximum)
    ):
        return int(value)
    allowed = (
        f"a whole number, at least {minimum}" if maximum is None else f"{minimum} to {maximum}"
    )
    raise FedpipeError(f"`{name}` must be {allowed}, not {value!r}.")


def positive_int(name: str, value: object) -> int:
    return checked_int(name, value, 1)


def check_rank(rank: int, world_size: int) -> None:
    checked_int("rank", rank, 0, positive_int("world_size", world_size) - 1)


def rank_range(count: int, rank: int, world_size: int) -> range:
    """Return one rank's contiguous shard of `range(count)`. Shards differ by at most one item."""
    check_rank(rank, world_size)
    return range(count * rank // world_size, count * (rank + 1) // world_size)


def client_ids(clients: ArrayLike, num_clients: int) -> np.ndarray:
    """Return one or several client ids as an int64 array `(clients,)`, checked to be in range."""
    ids = np.asarray(list(clients) if isinstance(clients, Set | Iterator) else clients).reshape(-1)
    if len(ids) and ids.dtype.kind not in "iu":
        raise FedpipeError(f"client ids must be whole numbers, not {clients!r}.")
    if len(invalid := ids[(ids < 0) | (ids >= num_clients)]):
        raise FedpipeError(f"there is no client {invalid[0]}: the ids are 0 to {num_clients - 1}.")
    return ids.astype(np.int64)


def check_state(
    state: Mapping[str, Any], settings: Mapping[str, Any], position_keys: Iterable[str]
) -> None:
    """Raise unless a loader's `state` has the `position_keys` and was saved with `settings`.

    Under other settings, the saved position would point to other batches.
    """
    for key in (*settings, *position_keys):
        if key not in state:
            raise FedpipeError(f"the state has no `{key}`. Pass what `state_dict()` returned.")
    for key, value in settings.items():
        if state[key] != value:
            raise FedpipeError(
                f"the state was saved with `{key}` {state[key]!r}, and here it is {value!r}. "
                "Resume with the same settings."
            )
