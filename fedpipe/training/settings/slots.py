"""The slots of a round that a name or a user's class can fill, and their `<slot>_args`."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from fedpipe.errors import error_context, unknown_name
from fedpipe.options import options_of, parse_options
from fedpipe.training import methods
from fedpipe.training.api.algorithm import Algorithm
from fedpipe.training.api.part import Part
from fedpipe.training.api.task import Task
from fedpipe.training.methods.aggregators import Aggregator
from fedpipe.training.methods.algorithms import ALGORITHMS
from fedpipe.training.methods.local_optimizers import LocalOptimizer
from fedpipe.training.methods.sampling import Sampler
from fedpipe.training.methods.server_optimizers import ServerOptimizer


class Slot(NamedTuple):
    built_in: Mapping[str, Any]
    base: type  # what a user's class must derive from


# An attack or a compressor may be any part. `Attack` and `Compressor` only save some work.
SLOTS = {
    "task": Slot({}, Task),
    "sampling": Slot(methods.SAMPLERS, Sampler),
    "algorithm": Slot(ALGORITHMS, Algorithm),
    "local_opt": Slot(methods.LOCAL_OPTIMIZERS, LocalOptimizer),
    "attack": Slot(methods.ATTACKS, Part),
    "compress": Slot(methods.COMPRESSORS, Part),
    "aggregator": Slot(methods.AGGREGATORS, Aggregator),
    "server_opt": Slot(methods.SERVER_OPTIMIZERS, ServerOptimizer),
}
CODE_KEYS = "model", "loss", "lr_schedule", *SLOTS  # those that take one piece of the user's code
# The slot of each key that holds a constructor's arguments.
ARGUMENT_KEYS = {f"{slot}_args": slot for slot in SLOTS}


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
    options = options_of(cls)
    with error_context(f"`{slot}_args` of {name}"):
        if not options:
            refuse_unknown_arguments(given, [])
        parsed = parse_options(options, given)
    return {key: parsed[key] for key in sorted(parsed) if parsed[key] != options[key].default}


def users_code(settings: Mapping[str, Any]) -> dict[str, str]:
    """Return each `package.module:name` among the settings, by its key, such as `parts[0]`."""
    named = {key: settings.get(key) for key in CODE_KEYS}
    for key in ("parts", "client_models"):
        named |= {f"{key}[{index}]": name for index, name in enumerate(settings.get(key) or ())}
    return {key: name for key, name in named.items() if name and ":" in name}
