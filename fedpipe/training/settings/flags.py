"""The flags of train.py, which are also the keys of an experiment's `train`. Imports no torch."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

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
)
from fedpipe.pretrained.names import ModelName
from fedpipe.training.methods import LR_SCHEDULES
from fedpipe.training.models import MODELS
from fedpipe.training.settings.combinations import depends_on_rounds
from fedpipe.training.settings.flag_types import (
    DeviceName,
    ImportPath,
    ImportPaths,
    KeywordArguments,
    Label,
    LayerNames,
    ParameterNames,
)
from fedpipe.training.settings.slots import SLOTS
from fedpipe.training.tasks import LOSSES

_COUNT = Integer(at_least=1)
_POSITIVE = Number(above=0)
_MOMENTUM = Number(at_least=0, below=1)


def _name_or_import_path(table: Mapping[str, Any]) -> Kind:
    return Either(Choice(*table), ImportPath()) if table else ImportPath()


def _flag(kind: Kind, help: str, default: Any = None) -> Any:
    """Declare a field of `Settings` that is also a flag and a config key."""
    return field(default=default, metadata={"option": Option(kind, help, default)})


def _slot(slot: str, help: str, default: str | None = None) -> Any:
    return _flag(_name_or_import_path(SLOTS[slot].built_in), help, default)


def _arguments(slot: str) -> Any:
    return _flag(KeywordArguments(), f"Arguments of `{slot}`.")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A run's seed and settings."""

    seed: int = 0

    model: str | None = _flag(
        Either(Choice(*MODELS), ImportPath(), ModelName()),
        "The model. By default, one that suits the data.",
    )
    model_args: Mapping[str, Any] | None = _flag(
        KeywordArguments(), "Arguments of the model's function."
    )
    lora_rank: int | None = _flag(_COUNT, "Train a LoRA adapter of this rank r, and the head.")
    lora_alpha: float | None = _flag(_POSITIVE, "The adapter is scaled by α/r. By default α is r.")
    lora_targets: Sequence[str] | None = _flag(
        LayerNames("a list of layers' names, such as query,value; or all-linear"),
        "The layers that get an adapter. By default, attention's queries and values.",
    )
    freeze: Sequence[str] | None = _flag(
        LayerNames("a list of layers and patterns, such as *lora_A*"),
        "Parameters that never train.",
    )
    task: str | None = _slot("task", "A `Task` with the loss and metrics. By default the data's.")
    task_args: Mapping[str, Any] | None = _arguments("task")
    loss: str | None = _flag(
        _name_or_import_path(LOSSES),
        "The loss. By default mse for regression, bce for multi-label data, else cross_entropy.",
    )
    no_normalize: bool = _flag(Flag(), "Leave pixels on 0..1, and other inputs unscaled.", False)
    no_augment: bool = _flag(Flag(), "Do not crop or flip training images.", False)

    rounds: int = _flag(_COUNT, "Rounds of communication.", 20)
    clients_per_round: int | None = _flag(
        _COUNT, "Clients sampled in each round (the cohort). By default, all."
    )
    sampling: str = _slot("sampling", "How clients are sampled.", "uniform")
    sampling_args: Mapping[str, Any] | None = _arguments("sampling")
    sampling_param: Sequence[int] | None = _flag(
        ListOf(_COUNT), "A,K for periodic sampling: blocks of A clients take turns of K rounds."
    )
    unseen_clients: float = _flag(
        Number(at_least=0, below=1), "The share of the clients that never train.", 0.0
    )
    buffer: int | None = _flag(
        _COUNT, "Train asynchronously: a round ends when so many updates have arrived."
    )
    speed_sigma: float = _flag(
        Number(at_least=0, at_most=20), "The deviation of the log of a client's time per step.", 0.0
    )

    local_steps: int | None = _flag(_COUNT, "Batches that each client trains on in a round.")
    local_epochs: int | None = _flag(
        _COUNT, "Passes over a client's rows in a round, in place of `local_steps`. By default 1."
    )
    batch_size: int = _flag(
        Either(_COUNT, Choice("full")), "Rows in a client's batch, or all of its rows.", 32
    )
    bptt: int | None = _flag(
        _COUNT, "Tokens in each window of a language model's text. By default 35."
    )
    lr: float = _flag(
        _POSITIVE, "The clients' learning rate η. By default 0.001 for adam and adamw, else 0.05."
    )
    lr_schedule: str = _flag(
        _name_or_import_path(LR_SCHEDULES),
        "The factor on η and γ in each round. Your own is a function of (round, rounds).",
        "constant",
    )
    local_opt: str = _slot("local_opt", "The clients' optimizer, reset each round.", "sgd")
    local_opt_args: Mapping[str, Any] | None = _arguments("local_opt")
    momentum: float = _flag(_MOMENTUM, "The clients' momentum, reset each round.", 0.0)
    weight_decay: float = _flag(Number(at_least=0), "The weight decay λ.", 0.0)
    clip: float | None = _flag(_POSITIVE, "The length γ of a clipped step. By default, none.")
    milestones: Sequence[int] | None = _flag(ListOf(_COUNT), "Rounds after which η and γ decay.")
    decay: float = _flag(_POSITIVE, "The factor applied to η and γ at each milestone.", 0.1)

    algorithm: str = _slot("algorithm", "The federated algorithm.", "fedavg")
    prox_mu: float = _flag(Number(at_least=0), "The weight μ of FedProx's proximal term.", 0.01)
    init_corrections: bool = _flag(
        Flag(), "Start the control variates from gradients at the first model, not at 0.", False
    )
    algorithm_args: Mapping[str, Any] | None = _arguments("algorithm")
    parts: Sequence[str] | None = _flag(
        ImportPaths(), "Further `Part`s, whose hooks run after the algorithm's."
    )
    personal: Sequence[str] | None = _flag(
        ParameterNames(), "Parameters that stay with each client, and are never sent."
    )
    finetune_epochs: int = _flag(
        Integer(at_least=0), "Passes that a client makes over its rows before it is scored.", 0
    )
    weighting: str = _flag(
        Choice("samples", "uniform"),
        "Whether clients count by their numbers of samples, or equally.",
        "samples",
    )
    server_opt: str = _slot("server_opt", "The server's optimizer.", "sgd")
    server_opt_args: Mapping[str, Any] | None = _arguments("server_opt")
    server_lr: float = _flag(
        _POSITIVE, "The server's learning rate. By default 0.01 for adam and yogi, and else 1."
    )
    server_momentum: float = _flag(_MOMENTUM, "The momentum of the server's sgd.", 0.0)

    attackers: int | None = _flag(Integer(at_least=0), "How many clients attack.")
    attack: str | None = _slot("attack", "What the attackers do.")
    attack_args: Mapping[str, Any] | None = _arguments("attack")
    extra_attackers: bool = _flag(
        Flag(), "The attackers come on top of the split's clients, and hold no data.", False
    )
    compress: str | None = _slot("compress", "How clients compress their updates.")
    compress_args: Mapping[str, Any] | None = _arguments("compress")
    aggregator: str = _slot("aggregator", "How the server combines the updates.", "mean")
    aggregator_args: Mapping[str, Any] | None = _arguments("aggregator")

    dp_clip: float | None = _flag(_POSITIVE, "For privacy, the length C of a clipped update.")
    dp_noise: float | None = _flag(
        Number(at_least=0), "The noise multiplier z: the sum of updates gets noise of deviation zC."
    )
    dp_epsilon: float | None = _flag(_POSITIVE, "The ε to spend in all, in place of `dp_noise`.")
    dp_delta: float = _flag(
        Number(above=0, below=1), "The δ of ε. By default min(1e-5, 1/(10N)), for N clients."
    )
    dp_accountant: str = _flag(Choice("rdp", "prv"), "How ε is computed. prv is tighter.", "rdp")
    dp_seed: int | None = _flag(
        Integer(at_least=0), "Makes a simulation repeatable, and its noise known. Default: secret."
    )
    public_statistics: bool = _flag(
        Flag(), "Let a private run use the scales, means and vocabulary of all clients.", False
    )

    label: str | None = _flag(Label(), "The run's name in tables. Changing it trains nothing.")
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
    tensorboard: bool = _flag(
        Flag(), "Also write each round's metrics as a TensorBoard event file.", False
    )
    timeout: int = _flag(
        _COUNT, "End the run after this many seconds in which no rank makes progress.", 300
    )


OPTIONS: Options = {f.name: f.metadata["option"] for f in fields(Settings) if f.metadata}

# The seed is not a key of `train`, because in a config a run takes its split's seed.
SEED = Option(Integer(at_least=0), "The seed of all randomness. By default, the split's.")

# These keys affect how a run is computed and not what it computes, so a resume may change them.
FREE_ON_RESUME = (
    *("device", "engine", "stack_size", "eval_every", "checkpoint_every", "timeout", "label"),
    "tensorboard",
)


def identifying_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that identify a run: those that every command resuming it must share."""
    free = FREE_ON_RESUME if depends_on_rounds(settings) else (*FREE_ON_RESUME, "rounds")
    return {
        key: value
        for key, value in settings.items()
        if key not in free and (key not in OPTIONS or value != OPTIONS[key].default)
    }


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
