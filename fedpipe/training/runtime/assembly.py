"""Building a run's chain of parts from built-in names, import paths, classes or objects."""

from collections.abc import Mapping
from typing import Any

from fedpipe.errors import FedpipeError, error_context
from fedpipe.options import options_of
from fedpipe.training.api.part import Part
from fedpipe.training.executor.chain import Chain
from fedpipe.training.executor.user_errors import explain_failure
from fedpipe.training.methods.aggregators import StalenessDiscount
from fedpipe.training.methods.attacks import ExtraAttackers
from fedpipe.training.methods.personal import OwnArchitecture, Personal
from fedpipe.training.methods.privacy import ClientPrivacy, Privacy, RecordPrivacy, SecretPoisson
from fedpipe.training.methods.sampling import ClientDropout
from fedpipe.training.runtime.factories import name_of, resolve
from fedpipe.training.settings.combinations import (
    has_aggregator,
    is_private,
    personal_selectors,
    refuse_unsound,
)
from fedpipe.training.settings.flags import OPTIONS, Settings
from fedpipe.training.settings.slots import SLOTS, argument_names, refuse_unknown_arguments


def users_classes(chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Return the class or object of each slot that no built-in name fills, imported if need be."""
    found = {}
    for slot, (built_in, base) in SLOTS.items():
        if isinstance(value := chosen.get(slot), str):
            value = OPTIONS[slot].parse(slot, value)
        if value is not None and not (isinstance(value, str) and value in built_in):
            found[slot] = _of_kind(resolve(slot, value, built_in), base, name_of(value))
    return found


def build_chain(
    settings: Settings,
    components: Mapping[str, Any] | None = None,
    extra: Mapping[str, Any] | None = None,
    secret: str = "",
) -> Chain:
    """Return the run's parts. `components` has what stands for a slot's name in `settings`.

    `secret` is that of a private run.
    """
    values = vars(settings)

    def slot(key: str) -> Any:
        value = (components or {}).get(key, values[key])
        return value and construct(key, value, values[f"{key}_args"] or {})

    algorithm, sampler = slot("algorithm"), slot("sampling")
    privacy: Privacy | None = None
    if settings.dp_level == "record":
        privacy = RecordPrivacy(secret, sampler)
    elif settings.dp_clip:
        privacy = ClientPrivacy(secret)
        sampler = SecretPoisson(privacy) if is_private(values) else sampler
    # In the order of a round. Each key also names the part's state in checkpoints.
    parts = {
        "sampling": sampler,
        "client_dropout": ClientDropout() if settings.client_dropout else None,
        "personal": Personal() if personal_selectors(values, algorithm) else None,
        "client_models": OwnArchitecture() if settings.client_models else None,
        "algorithm": algorithm,
        **{key: _further_part(key, part) for key, part in (extra or {}).items()},
        "local_opt": slot("local_opt"),
        "extra_attackers": ExtraAttackers() if settings.extra_attackers else None,
        "attack": slot("attack"),
        "compress": slot("compress"),
        "privacy": privacy,
        "staleness": StalenessDiscount() if settings.buffer else None,
        "aggregator": slot("aggregator") if has_aggregator(values) else None,
        "server_opt": slot("server_opt"),
    }
    refuse_unsound(values, parts)  # again, as a constructor may have set what the rules look at
    return Chain({key: part for key, part in parts.items() if part is not None}, settings)


def construct(slot: str, value: Any, arguments: Mapping[str, Any]) -> Any:
    part = resolve(slot, value, SLOTS[slot].built_in)
    with error_context(f"`{slot}_args` of {name_of(value)}"):
        if arguments and not isinstance(part, type):
            raise FedpipeError("they have no effect on an object that is already built.")
        if arguments and (allowed := argument_names(part)) is not None:
            refuse_unknown_arguments(arguments, allowed)
    with explain_failure(f"building the {slot}"):
        part = _called(part, **arguments)
    with error_context(f"`{slot}` {name_of(value)}"):
        for key, option in options_of(type(part)).items():
            if (parsed := option.parse(key, getattr(part, key, None))) != getattr(part, key, None):
                setattr(part, key, parsed)
    return part


def _further_part(key: str, part: Any) -> Part:
    with explain_failure(f"building `{key}`"):
        return _called(_of_kind(part, Part, f"`{key}`"))


def _called(part: Any, /, **arguments: Any) -> Any:
    return part(**arguments) if isinstance(part, type) else part


def _of_kind(found: Any, base: type, name: str) -> Any:
    if not issubclass(found if isinstance(found, type) else type(found), base):
        raise FedpipeError(f"{name} must be a subclass of fedpipe.training.{base.__name__}.")
    return found
