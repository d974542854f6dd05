"""The slots of a round that a name or a user's class can fill, and their `<slot>_args`."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from fedpipe.errors import error_context, unknown_name
from fedpipe.options import parse_options
from fedpipe.training import parts
from fedpipe.training.algorithms import ALGORITHMS
from fedpipe.training.algorithms.base import Algorithm
from fedpipe.training.parts.aggregators import Aggregator
from fedpipe.training.parts.arguments import declared_arguments
from fedpipe.training.parts.base import Part
from fedpipe.training.parts.local_optimizers import LocalOptimizer
from fedpipe.training.parts.sampling import Sampler
from fedpipe.training.parts.server_optimizers import ServerOptimizer


class Slot(NamedTuple):
    built_in: Mapping[str, Any]
    base: type[Part]  # what a user's class must derive from


# An attack or a compressor may be any part. `Attack` and `Compressor` only save some work.
SLOTS = {
    "sampling": Slot(parts.SAMPLERS, Sampler),
    "algorithm": Slot(ALGORITHMS, Algorithm),
    "local_opt": Slot(parts.LOCAL_OPTIMIZERS, LocalOptimizer),
    "attack": Slot(parts.ATTACKS, Part),
    "compress": Slot(parts.COMPRESSORS, Part),
    "aggregator": Slot(parts.AGGREGATORS, Aggregator),
    "server_opt": Slot(parts.SERVER_OPTIMIZERS, ServerOptimizer),
}
# The slot of each key that holds a constructor's arguments.
ARGUMENT_KEYS = {f"{slot}_args": slot for slot in SLOTS}


def is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("fedpipe.")


def argument_names(cls: Any) -> list[str] | None:
    """Return the keywords that the constructor of `cls` takes, or None if it takes any."""
    parameters = inspect.signature(cls).parameters.values() if isinstance(cls, type) else ()
    if any(p.kind is p.VAR_KEYWORD for p in parameters):
        return None
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]


def refuse_unknown_arguments(given: Iterable[str], allowed: Sequence[str]) -> None:
    if unknown := set(given) - set(allowed):
        raise unknown_name("argument", min(unknown), allowed or ["(none)"])


def resolve_arguments(slot: str, name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Check a built-in's arguments and drop its defaults. A user's class checks its own."""
    if (cls := SLOTS[slot].built_in.get(name)) is None:
        return dict(given)
    options = declared_arguments(cls)
    with error_context(f"`{slot}_args` of {name}"):
        if not options:
            refuse_unknown_arguments(given, [])
        parsed = parse_options(options, given)
    return {key: parsed[key] for key in sorted(parsed) if parsed[key] != options[key].default}
