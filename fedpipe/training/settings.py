"""The flags of train.py, which are also the keys of an experiment's `train`. Imports no torch."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

from fedpipe.errors import FedpipeError
from fedpipe.options import (
    Choice,
    Either,
    Flag,
    Integer,
    Kind,
    ListOf,
    Number,
    Option,
    Options,
    parse_options,
)
from fedpipe.registry import Registry
from fedpipe.training.algorithms import ALGORITHMS
from fedpipe.training.flag_types import DeviceName, ImportPath, KeywordArguments
from fedpipe.training.models import MODELS

LOSSES: Registry[Any] = Registry(
    "fedpipe.training", {"cross_entropy": "losses:cross_entropy", "hinge": "losses:hinge"}
)

T = TypeVar("T")

# The hyperparameters that the built-in algorithms declare in their own files.
ALGORITHM_OPTIONS: Options = {
    key: option for cls in ALGORITHMS.values() for key, option in cls.options.items()
}

_COUNT = Integer(at_least=1)
_POSITIVE = Number(above=0)
_MOMENTUM = Number(at_least=0, below=1)


def _name_or_import_path(table: Mapping[str, Any]) -> Kind:
    return Either(Choice(*table), ImportPath())


def _flag(kind: Kind, help: str, default: Any = None) -> Any:
    """Declare a field of `Settings` that is also a flag and a config key."""
    return field(default=default, metadata={"option": Option(kind, help, default)})


def _with_algorithm_options(cls: type[T]) -> type[T]:
    """Add a dataclass field to `cls` for each of ALGORITHM_OPTIONS, right after `algorithm`."""
    for name, algorithm in ALGORITHMS.items():
        for key, option in algorithm.options.items():
            if key in cls.__annotations__ or option is not ALGORITHM_OPTIONS[key]:
                raise TypeError(f"the option `{key}` of {name} is also declared elsewhere.")
    for key, option in ALGORITHM_OPTIONS.items():
        setattr(cls, key, field(default=option.default, metadata={"option": option}))
    annotations = list(cls.__annotations__.items())
    position = list(cls.__annotations__).index("algorithm") + 1
    annotations[position:position] = [(key, Any) for key in ALGORITHM_OPTIONS]
    cls.__annotations__ = dict(annotations)
    return cls


@dataclass(frozen=True, kw_only=True)
@_with_algorithm_options
class Settings:
    """A run's seed and settings. Each key of ALGORITHM_OPTIONS is a field too, as `prox_mu` is."""

    seed: int = 0

    model: str | None = _flag(
        _name_or_import_path(MODELS), "The model. By default, one that suits the data."
    )
    model_args: Mapping[str, Any] | None = _flag(
        KeywordArguments(), "Arguments of the model's function."
    )
    loss: str = _flag(_name_or_import_path(LOSSES), "The loss.", "cross_entropy")
    no_normalize: bool = _flag(Flag(), "Leave pixels on 0..1, and other inputs unscaled.", False)
    no_augment: bool = _flag(Flag(), "Do not crop or flip training images.", False)

    rounds: int = _flag(_COUNT, "Rounds of communication.", 20)
    clients_per_round: int | None = _flag(
        _COUNT, "Clients sampled in each round (the cohort). By default, all."
    )
    sampling: str = _flag(
        Choice("uniform", "size", "periodic"), "How clients are sampled.", "uniform"
    )
    sampling_param: Sequence[int] | None = _flag(
        ListOf(_COUNT), "A,K for periodic sampling: blocks of A clients take turns of K rounds."
    )

    local_steps: int | None = _flag(_COUNT, "Batches that each client trains on in a round.")
    local_epochs: int | None = _flag(
        _COUNT, "Passes over a client's rows in a round, in place of `local_steps`. By default 1."
    )
    batch_size: int = _flag(_COUNT, "Rows in a client's batch.", 32)
    bptt: int | None = _flag(
        _COUNT, "Tokens in each window of a language model's text. By default 35."
    )
    lr: float = _flag(_POSITIVE, "The clients' learning rate η.", 0.05)
    momentum: float = _flag(_MOMENTUM, "The clients' momentum, reset each round.", 0.0)
    weight_decay: float = _flag(Number(at_least=0), "The weight decay λ.", 0.0)
    clip: float | None = _flag(_POSITIVE, "The length γ of a clipped step. By default, none.")
    milestones: Sequence[int] | None = _flag(ListOf(_COUNT), "Rounds after which η and γ decay.")
    decay: float = _flag(_POSITIVE, "The factor applied to η and γ at each milestone.", 0.1)

    algorithm: str = _flag(_name_or_import_path(ALGORITHMS), "The federated algorithm.", "fedavg")
    weighting: str = _flag(
        Choice("samples", "uniform"),
        "Average the clients' updates by their numbers of samples, or equally.",
        "samples",
    )
    server_opt: str = _flag(Choice("sgd", "adam", "yogi"), "The server's optimizer.", "sgd")
    server_lr: float = _flag(
        _POSITIVE, "The server's learning rate. By default 1 for sgd, and else 0.01."
    )
    server_momentum: float = _flag(_MOMENTUM, "The momentum of the server's sgd.", 0.0)

    device: str = _flag(DeviceName(), "Where to train. auto takes a GPU if there is one.", "auto")
    engine: str = _flag(
        Choice("auto", "sequential", "stacked"),
        "Train clients one at a time (sequential) or many at once (stacked).",
        "auto",
    )
    stack_size: int | None = _flag(
        _COUNT, "The most clients to train at once. By default, as many as fit in memory."
    )
    precision: str = _flag(
        Choice("fp32", "tf32", "bf16"), "The floating-point precision of the model.", "fp32"
    )
    deterministic: bool = _flag(
        Flag(), "Give bit-identical results on any number of processes.", False
    )
    eval_every: int = _flag(_COUNT, "Evaluate every so many rounds, and after the last.", 1)
    checkpoint_every: int | None = _flag(
        _COUNT, "Save a checkpoint every so many rounds. By default, about once a minute."
    )
    timeout: int = _flag(
        _COUNT, "End the run after this many seconds in which no rank makes progress.", 300
    )


OPTIONS: Options = {f.name: f.metadata["option"] for f in fields(Settings) if f.metadata}

# The seed is not a key of `train`, because in a config a run takes its split's seed.
SEED = Option(Integer(at_least=0), "The seed of all randomness. By default, the split's.")

# These keys affect how a run is computed and not what it computes, so a resume may change them.
FREE_ON_RESUME = ("device", "engine", "stack_size", "eval_every", "checkpoint_every", "timeout")

# The hash in the default folder's name always covers these keys. It covers any other key only if
# its value is not the default, so a release that adds a key still finds the previous release's
# runs. Never add to this list.
_ALWAYS_IN_NAME = (
    *("seed", "model", "model_args", "loss", "no_normalize", "no_augment", "clients_per_round"),
    *("sampling", "sampling_param", "local_steps", "local_epochs", "batch_size", "bptt", "lr"),
    *("momentum", "weight_decay", "clip", "milestones", "decay", "algorithm", "prox_mu"),
    *("init_corrections", "weighting", "server_opt", "server_lr", "server_momentum", "precision"),
    "deterministic",
)


def identifying_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that identify a run: those that every command resuming it must share."""
    return {
        key: value
        for key, value in settings.items()
        if key not in (*FREE_ON_RESUME, "rounds")
        and (key in _ALWAYS_IN_NAME or key not in OPTIONS or value != OPTIONS[key].default)
    }


def _unmet_requirement(key: str, values: Mapping[str, Any]) -> str | None:
    """Return what `key` needs to have an effect and `values` lack, or None if it has an effect."""
    chosen = {name: values.get(name) or option.default for name, option in OPTIONS.items()}
    # A user's algorithm is not imported here, so every algorithm's options are taken to apply.
    built_in = ALGORITHMS.get(chosen["algorithm"])
    if built_in and key in ALGORITHM_OPTIONS and key not in built_in.options:
        owners = [name for name, cls in ALGORITHMS.items() if key in cls.options]
        return f"the algorithm {' or '.join(owners)}"
    satisfied, need = {
        "momentum": (not built_in or built_in.moves, "an algorithm with local steps"),
        "sampling_param": (chosen["sampling"] == "periodic", "periodic sampling"),
        "decay": (chosen["milestones"], "`milestones`"),
        "server_momentum": (chosen["server_opt"] == "sgd", "the server optimizer sgd"),
        "stack_size": (chosen["engine"] != "sequential", "the stacked engine"),
    }.get(key, (True, None))
    return None if satisfied else need


def applies(key: str, values: Mapping[str, Any]) -> bool:
    """Return whether `key` has any effect in this combination of parsed values."""
    return _unmet_requirement(key, values) is None


def resolve_settings(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Return complete, canonical settings for `flags`, without the keys that have no effect."""
    values = parse_options(OPTIONS, flags)
    values["milestones"] = sorted(values["milestones"] or ()) or None
    values["model_args"] = values["model_args"] or None
    for key, option in OPTIONS.items():
        if (need := _unmet_requirement(key, values)) and values.pop(key) not in (option.default, 0):
            raise FedpipeError(f"`{key}` has no effect without {need}. Leave it out.")
    if values["local_steps"] and values["local_epochs"]:
        raise FedpipeError("`local_steps` and `local_epochs` exclude each other. Keep one.")
    if not values["local_steps"]:
        values["local_epochs"] = values["local_epochs"] or 1
    if values["server_lr"] is None:
        values["server_lr"] = 1.0 if values["server_opt"] == "sgd" else 0.01
    if values["sampling"] == "periodic":
        _check_periodic(values["sampling_param"], values["clients_per_round"])
    return values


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


def flag_name(key: str) -> str:
    return "--" + key.replace("_", "-")


def command_line(settings: Mapping[str, Any]) -> list[str]:
    """Return the command-line arguments that give train.py these settings."""
    arguments = []
    for key, value in settings.items():
        if value is True:
            arguments.append(flag_name(key))
        elif isinstance(value, dict):
            arguments.append(f"{flag_name(key)}={json.dumps(value)}")
        elif isinstance(value, list):
            arguments.append(f"{flag_name(key)}={','.join(map(str, value))}")
        elif value is not None and value is not False:
            arguments.append(f"{flag_name(key)}={value}")
    return arguments
