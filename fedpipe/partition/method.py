"""`Method`, which declares a partition, and the config keys that all partitions share."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, ParamSpec

import numpy as np
from pydantic import Field

from fedpipe.errors import FedpipeError
from fedpipe.options import Count, Option, Options, Positive, describe
from fedpipe.partition.clients import Clients

MAX_CLIENTS = 100_000_000
# For the partitions that draw a number for every pair of client and label.
MAX_PAIRS = 100_000_000

SHARED_OPTIONS: Options = {
    "clients": Option(
        Annotated[int, Field(ge=1, le=MAX_CLIENTS)],
        "The number of clients. Optional for `natural`, `file` and a list of `client_sizes`.",
    ),
    "seed": Option(Annotated[int, Field(ge=0, lt=2**63)], "Seeds the split and its runs.", 0),
    "min_size": Option(Count, "The fewest training rows that a client may have.", 1),
}
ALPHA = Option(Positive, "The Dirichlet concentration. A smaller value gives more skew.")


@dataclass(frozen=True)
class SkewParameter:
    """The option of a partition, such as `alpha`, that `target_hellinger` searches over."""

    key: str
    # Maps a skew level, from 0 (least skewed) to 1 (most skewed), to a value of the option.
    value_at: Callable[[float], float]
    # Roughly the slope of the Hellinger distance at level 0.5, for the first step of the search.
    slope: float


def require_key(settings: Mapping[str, Any], key: str, hint: str = "") -> dict[str, Any]:
    """Return a copy of `settings` if it has a value for `key`. The error ends with `hint`."""
    if settings.get(key) is None:
        raise FedpipeError(f"partition `{settings['partition']}` needs `{key}`{hint}.")
    return dict(settings)


@dataclass(frozen=True)
class Method:
    """A partition: the function that divides the rows, and the config keys that it takes."""

    # Called as `split(labels, clients=, seed=, min_size=, **options)`, with integer labels of shape
    # `(rows,)`. A key that has neither a value nor a default is not passed.
    split: Callable[..., Clients]
    # The partition's own config keys. Partitions that share a key must share its `Option`.
    options: Options = field(default_factory=dict)
    # If true, `split` also gets `users=`: the user of each row, or None for data without users.
    keeps_users_whole: bool = False
    # None if the partition does not support `target_hellinger`.
    skew_parameter: SkewParameter | None = None
    # Whether a key of `options` has any effect, given the experiment's other values.
    option_applies: Callable[[str, Mapping[str, Any]], bool] = lambda key, values: True
    # Rejects bad combinations of settings, and returns the settings with derived values added.
    resolve: Callable[[Mapping[str, Any]], dict[str, Any]] = lambda own: require_key(own, "clients")
    # Whether the settings ask for label skew, which data without labels cannot have.
    needs_labels: Callable[[Mapping[str, Any]], bool] = lambda settings: False
    # The reason that the split records for the training rows that are in no client.
    drop_reason: str = "in no client"


def check_pair_limit(clients: int, labels: int) -> None:
    """Raise an error if a `(clients, labels)` array would have more than `MAX_PAIRS` entries."""
    if clients * labels > MAX_PAIRS:
        raise FedpipeError(
            f"{clients:,} clients × {labels:,} labels is past this partition's limit of "
            f"{MAX_PAIRS:,}. `heterogeneity` and `shards` have no such limit."
        )


P = ParamSpec("P")


def check_arguments(options: Options) -> Callable[[Callable[P, Clients]], Callable[P, Clients]]:
    """Return a decorator that checks a partition's arguments like config keys of the same names.

    Only a function that is called from Python needs it: a config's values are checked already.
    """
    declared = {**SHARED_OPTIONS, **options}

    def decorate(function: Callable[P, Clients]) -> Callable[P, Clients]:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def wrapper(*args: P.args, **kwargs: P.kwargs) -> Clients:
            call = signature.bind(*args, **kwargs)
            for key, value in call.arguments.items():
                if key in declared:
                    plain = value.tolist() if isinstance(value, np.ndarray) else value
                    call.arguments[key] = parsed = declared[key].parse(key, plain)
                    if parsed is None and signature.parameters[key].default is not None:
                        raise FedpipeError(f"`{key}` must be {describe(declared[key].kind)}.")
            return function(*call.args, **call.kwargs)

        return wrapper

    return decorate
