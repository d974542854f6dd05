"""The flags of train.py, which are also the keys of an experiment's `train`. Imports no torch."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from fedpipe.options import (
    BelowOne,
    Count,
    ImportPath,
    NonNegative,
    NonNegativeInt,
    Option,
    Options,
    Positive,
    one_of,
    options_of,
)
from fedpipe.pretrained.names import ModelName
from fedpipe.training.methods import LR_SCHEDULES
from fedpipe.training.methods.topology import TOPOLOGIES
from fedpipe.training.models import MODELS
from fedpipe.training.settings.combinations import depends_on_rounds
from fedpipe.training.settings.flag_types import (
    DeviceName,
    ImportPaths,
    KeywordArguments,
    Label,
    LayerNames,
    ParameterNames,
)
from fedpipe.training.settings.slots import SLOTS
from fedpipe.training.tasks import LOSSES

_Targets = Annotated[LayerNames, "a list of layers' names, such as query,value; or all-linear"]
_Frozen = Annotated[LayerNames, "a list of layers and patterns, such as *lora_A*"]


_Model: Any = one_of(MODELS) | ImportPath
_Models = Annotated[
    list[_Model],
    BeforeValidator(
        lambda names: names.replace(" ", "").split(",") if type(names) is str else names
    ),
]


def _name_or_import_path(table: Mapping[str, Any]) -> Any:
    return one_of(table) | ImportPath if table else ImportPath


def _flag(help: str, default: Any = None, kind: Any = None) -> Any:
    """Declare a field of `Settings` that is also a flag and a config key.

    It takes values of the field's type, or of `kind` where a type checker could not follow that.
    """
    return field(default=default, metadata={"option": Option(kind, help, default)})


def _slot(slot: str, help: str, default: str | None = None) -> Any:
    return _flag(help, default, _name_or_import_path(SLOTS[slot].built_in))


def _arguments(slot: str) -> Any:
    return _flag(f"Arguments of `{slot}`.")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A run's seed and settings."""

    seed: int = 0

    model: str | None = _flag(
        "The model. By default, one that suits the data.",
        kind=one_of(MODELS) | ImportPath | ModelName,
    )
    model_args: KeywordArguments | None = _flag("Arguments of the model's function.")
    client_models: list[str] | None = _flag(
        "K models, in place of `model`. Client i has number i mod K.", kind=_Models
    )
    lora_rank: Count | None = _flag("Train a LoRA adapter of this rank r, and the head.")
    lora_alpha: Positive | None = _flag("The adapter is scaled by α/r. By default α is r.")
    lora_targets: _Targets | None = _flag(
        "The layers that get an adapter. By default, attention's queries and values."
    )
    freeze: _Frozen | None = _flag("Parameters that never train.")
    task: str | None = _slot("task", "A `Task` with the loss and metrics. By default the data's.")
    task_args: KeywordArguments | None = _arguments("task")
    loss: str | None = _flag(
        "The loss. By default the task's. With two classes, bce trains one logit.",
        kind=_name_or_import_path(LOSSES),
    )
    no_normalize: bool = _flag("Leave pixels on 0..1, and other inputs unscaled.", False)
    normalize_by: Literal["all", "client"] = _flag(
        "Whose training rows a client's features are standardised by.", "all"
    )
    no_augment: bool = _flag("Do not crop or flip training images.", False)

    rounds: Count = _flag("Rounds of communication.", 20)
    clients_per_round: Count | None = _flag(
        "Clients sampled in each round (the cohort). By default, all."
    )
    sampling: str = _slot("sampling", "How clients are sampled.", "uniform")
    sampling_args: KeywordArguments | None = _arguments("sampling")
    sampling_param: list[Count] | None = _flag(
        "A,K for periodic sampling: blocks of A clients take turns of K rounds."
    )
    client_dropout: BelowOne = _flag("The chance that a sampled client fails to answer.", 0.0)
    unseen_clients: BelowOne = _flag("The share of the clients that never train.", 0.0)
    buffer: Count | None = _flag(
        "Train asynchronously: a round ends when so many updates have arrived."
    )
    speed_sigma: Annotated[float, Field(ge=0, le=20)] = _flag(
        "The deviation of the log of a client's time per step.", 0.0
    )

    local_steps: Count | None = _flag("Batches that each client trains on in a round.")
    local_epochs: Count | None = _flag(
        "Passes over a client's rows in a round, in place of `local_steps`. By default 1."
    )
    batch_size: int = _flag(
        "Rows in a client's batch, or all of its rows.", 32, kind=Count | Literal["full"]
    )
    bptt: Count | None = _flag("Tokens in each window of a language model's text. By default 35.")
    lr: Positive = _flag(
        "The clients' learning rate η. By default 0.001 for adam and adamw, else 0.05."
    )
    lr_schedule: str = _flag(
        "The factor on η and γ in each round. Your own is a function of (round, rounds).",
        "constant",
        kind=_name_or_import_path(LR_SCHEDULES),
    )
    local_opt: str = _slot("local_opt", "The clients' optimizer, reset each round.", "sgd")
    local_opt_args: KeywordArguments | None = _arguments("local_opt")
    momentum: BelowOne = _flag("The clients' momentum, reset each round.", 0.0)
    weight_decay: NonNegative = _flag("The weight decay λ.", 0.0)
    clip: Positive | None = _flag("The length γ of a clipped step. By default, none.")
    milestones: list[Count] | None = _flag("Rounds after which η and γ decay.")
    decay: Positive = _flag("The factor applied to η and γ at each milestone.", 0.1)

    algorithm: str = _slot("algorithm", "The federated algorithm.", "fedavg")
    prox_mu: NonNegative = _flag("The weight μ of FedProx's proximal term.", 0.01)
    init_corrections: bool = _flag(
        "Start the control variates from gradients at the first model, not at 0.", False
    )
    algorithm_args: KeywordArguments | None = _arguments("algorithm")
    topology: str = _flag(
        "Which clients exchange models, without a server.",
        "ring",
        kind=one_of(TOPOLOGIES) | Annotated[str, "a file with an edge on each line"],
    )
    parts: ImportPaths | None = _flag("Further `Part`s, whose hooks run after the algorithm's.")
    personal: ParameterNames | None = _flag(
        "Parameters that stay with each client, and are never sent."
    )
    finetune_epochs: NonNegativeInt = _flag(
        "Passes that a client makes over its rows before it is scored.", 0
    )
    weighting: Literal["samples", "uniform"] = _flag(
        "Whether clients count by their numbers of samples, or equally.", "samples"
    )
    server_opt: str = _slot("server_opt", "The server's optimizer.", "sgd")
    server_opt_args: KeywordArguments | None = _arguments("server_opt")
    server_lr: Positive = _flag(
        "The server's learning rate. By default 0.01 for adam and yogi, and else 1."
    )
    server_momentum: BelowOne = _flag("The momentum of the server's sgd.", 0.0)

    attackers: NonNegativeInt | None = _flag("How many clients attack.")
    attack: str | None = _slot("attack", "What the attackers do.")
    attack_args: KeywordArguments | None = _arguments("attack")
    extra_attackers: bool = _flag(
        "The attackers come on top of the split's clients, and hold no data.", False
    )
    compress: str | None = _slot("compress", "How clients compress their updates.")
    compress_args: KeywordArguments | None = _arguments("compress")
    aggregator: str = _slot("aggregator", "How the server combines the updates.", "mean")
    aggregator_args: KeywordArguments | None = _arguments("aggregator")

    dp_clip: Positive | None = _flag("For privacy, the length C of a clipped update.")
    dp_level: Literal["client", "record"] = _flag(
        "Whom ε protects. With record, C and z apply to the rows' gradients at each step.", "client"
    )
    dp_noise: NonNegative | None = _flag(
        "The noise multiplier z: the sum of updates gets noise of deviation zC."
    )
    dp_epsilon: Positive | None = _flag("The ε to spend in all, in place of `dp_noise`.")
    dp_delta: Annotated[float, Field(gt=0, lt=1)] = _flag(
        "The δ of ε. By default min(1e-5, 1/(10N)), for N clients or a client's N rows."
    )
    dp_accountant: Literal["rdp", "prv"] = _flag("How ε is computed. prv is tighter.", "rdp")
    dp_seed: NonNegativeInt | None = _flag(
        "Makes a simulation repeatable, and its noise known. Default: secret."
    )
    public_statistics: bool = _flag(
        "Let a private run use the scales, means and vocabulary of all clients.", False
    )

    label: Label | None = _flag("The run's name in tables. Changing it trains nothing.")
    device: DeviceName = _flag("Where to train. auto takes a GPU if there is one.", "auto")
    engine: Literal["auto", "sequential", "stacked"] = _flag(
        "Train clients one at a time (sequential) or many at once (stacked).", "auto"
    )
    stack_size: Count | None = _flag(
        "The most clients, or private rows, to train at once. By default, as many as fit in memory."
    )
    precision: Literal["fp32", "tf32", "bf16"] = _flag(
        "The floating-point precision of the model.", "fp32"
    )
    deterministic: bool = _flag("Give bit-identical results on any number of processes.", False)
    eval_every: Count = _flag("Evaluate every so many rounds, and after the last.", 1)
    checkpoint_every: Count | None = _flag(
        "Save a checkpoint every so many rounds. By default, about once a minute."
    )
    tensorboard: bool = _flag("Also write each round's metrics as a TensorBoard event file.", False)
    timeout: Count = _flag(
        "End the run after this many seconds in which no rank makes progress.", 300
    )


OPTIONS: Options = options_of(Settings)

# The seed is not a key of `train`, because in a config a run takes its split's seed.
SEED = Option(NonNegativeInt, "The seed of all randomness. By default, the split's.")
PAUSE = Option(
    Count, "Save and stop after this round. The schedule and noise are those of `rounds`."
)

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
