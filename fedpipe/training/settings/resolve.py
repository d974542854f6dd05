"""From the flags that a user gave to a run's complete settings. Imports no torch."""

import json
from collections.abc import Mapping
from typing import Any

from fedpipe.errors import FedpipeError
from fedpipe.options import canonical_keys, options_of, parse_options
from fedpipe.store.ragged import Ragged
from fedpipe.training.methods import ATTACKS, LOCAL_OPTIMIZERS
from fedpipe.training.methods.algorithms import ALGORITHMS
from fedpipe.training.methods.local_optimizers import LocalOptimizer
from fedpipe.training.settings import combinations
from fedpipe.training.settings.combinations import unmet_requirements
from fedpipe.training.settings.flags import OPTIONS
from fedpipe.training.settings.slots import ARGUMENT_KEYS, SLOTS, resolve_arguments


def applies(key: str, values: Mapping[str, Any]) -> bool:
    """Return whether `key` has any effect in this combination of parsed values."""
    algorithm = ALGORITHMS.get(values.get("algorithm", "fedavg"))
    fixed = algorithm.fixed_settings if algorithm else {}
    # A part that the algorithm rules out stays, to be refused. A number is simply overruled.
    overruled = key in fixed and key not in SLOTS and fixed[key] != values.get(key)
    return not overruled and key not in unmet_requirements(values, algorithm)


def why_ignored(key: str, values: Mapping[str, Any]) -> str:
    """Return a sentence on why `key` does not `apply`."""
    name = values.get("algorithm", "fedavg")
    need = unmet_requirements(values, ALGORITHMS.get(name)).get(key)
    return f"It needs {need}." if need else f"The definition of {name} fixes it."


def resolve_settings(
    flags: Mapping[str, Any], users_classes: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Return canonical settings for `flags`, without the keys that have no effect.

    `users_classes` holds, by slot, the user's own classes or objects once they are imported.
    `with_defaults` completes the result.
    """
    given = {key for key, value in canonical_keys(OPTIONS, flags).items() if value is not None}
    values = parse_options(OPTIONS, flags)
    values["milestones"] = sorted(values["milestones"] or ()) or None
    for key in ("model_args", "attackers", "parts", "client_models", *ARGUMENT_KEYS):
        values[key] = values[key] or None
    classes = {slot: SLOTS[slot].built_in.get(values[slot]) for slot in SLOTS}
    for key, need in unmet_requirements(values, classes["algorithm"]).items():
        if values.pop(key) not in (OPTIONS[key].default, 0):
            raise FedpipeError(f"`{key}` has no effect without {need}. Leave it out.")
    if users_classes and "algorithm" in users_classes:
        # A build resolves the settings without the user's class, and then passes its defaults.
        defaults = {key: option.default for key, option in OPTIONS.items()}
        derived = {"local_epochs": 1, "server_lr": _server_lr(values["server_opt"])}
        derived["lr"] = default_lr(values["local_opt"])
        given -= {key for key in given if values.get(key) == (defaults | derived)[key]}
        values |= dict.fromkeys(derived.keys() - given)
    classes |= users_classes or {}
    for key, value, reason in combinations.implied_settings(values, classes["algorithm"]):
        if reason and key in given and values.get(key, value) != value:
            shown = json.dumps(value).strip('"')
            raise FedpipeError(f"`{key}` must be {shown}, as {reason}. Leave it out.")
        values[key] = value
    for key, slot in ARGUMENT_KEYS.items():
        if key in values:
            values[key] = resolve_arguments(slot, values[slot], values[key] or {}) or None
    if values.get("attack") in ATTACKS:  # what it does depends on its arguments
        classes["attack"] = ATTACKS[values["attack"]](**values["attack_args"] or {})
    combinations.refuse_unsound(values, classes)
    if values["local_steps"] and values["local_epochs"]:
        raise FedpipeError("`local_steps` and `local_epochs` exclude each other. Keep one.")
    if not values["local_steps"]:
        values["local_epochs"] = values["local_epochs"] or 1
    if values.get("lora_alpha") == values.get("lora_rank") and "lora_alpha" in values:
        values["lora_alpha"] = None  # the default, so both spellings are one run
    if values["server_lr"] is None:
        values["server_lr"] = _server_lr(values["server_opt"])
    if values["sampling"] == "periodic":
        _check_periodic(values["sampling_param"], values["clients_per_round"])
    if values["sampling"] == "power_of_choice":
        cohort, given_args = values["clients_per_round"], values["sampling_args"] or {}
        if not cohort or given_args.get("candidates", cohort) < cohort:
            raise FedpipeError(
                "`sampling: power_of_choice` needs `clients_per_round`, and at least as many "
                "`candidates`."
            )
    return values


def with_defaults(
    settings: Mapping[str, Any], clients: int | None = None, rows: Ragged | None = None
) -> dict[str, Any]:
    """Fill in the defaults that a run records, and that a folder's name leaves out.

    `clients` is how many may train, and `rows` are all clients', where these are known.
    """
    filled = {**settings, "lr": settings["lr"] or default_lr(settings["local_opt"])}
    if has_corrections(settings):
        filled["algorithm_args"] = {"corrections": "weighted"} | (settings["algorithm_args"] or {})
    if settings.get("dp_clip") and clients and not settings["dp_delta"]:
        # At δ = 1/N, publishing one of the N at random would pass for private.
        by_row = combinations.privacy_level(settings) == "record"
        count = int(rows.sizes.max()) if by_row and rows is not None else clients
        filled["dp_delta"] = min(1e-5, 1 / (10 * count))
    return filled


def default_lr(local_opt: str) -> float:
    return LOCAL_OPTIMIZERS.get(local_opt, LocalOptimizer).default_lr


def has_corrections(settings: Mapping[str, Any]) -> bool:
    built_in = ALGORITHMS.get(settings["algorithm"])
    return built_in is not None and "corrections" in options_of(built_in)


def _server_lr(server_opt: str) -> float:
    return 0.01 if server_opt in ("adam", "yogi") else 1.0


def _check_periodic(param: list[int] | None, cohort: int | None) -> None:
    if param is None or len(param) != 2:
        raise FedpipeError(
            "periodic sampling needs `sampling_param` A,K: blocks of A clients take turns of "
            "K rounds."
        )
    if cohort and cohort > param[0]:
        raise FedpipeError(
            f"`clients_per_round` is {cohort}, but a block of `sampling_param` has only "
            f"{param[0]} clients. Lower `clients_per_round`, or use larger blocks."
        )
