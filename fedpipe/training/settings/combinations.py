"""Which keys have an effect together, what they imply, and which are refused as unsound.

`values` holds parsed settings, in which a key may be missing. `classes` holds the class or object
in each slot. It lacks a user's until the run has imported it, and the rules then apply again.
"""

from collections.abc import Iterator, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

from fedpipe.errors import FedpipeError
from fedpipe.pretrained.names import is_pretrained
from fedpipe.training.api.algorithm import Algorithm
from fedpipe.training.api.part import Part, overrides
from fedpipe.training.methods.attacks import Attack

Values = Mapping[str, Any]

_PRIVACY: tuple[str, ...] = (
    "dp_clip",
    "dp_noise",
    "dp_epsilon",
    "dp_delta",
    "dp_accountant",
    "dp_seed",
    "dp_level",
)
_PRIVACY += ("public_statistics",)
_SENDING = "compress", "compress_args", "aggregator", "aggregator_args", "buffer", *_PRIVACY
_OF_A_FEDERATION = *_SENDING, "attack", "attack_args", "attackers", "extra_attackers", "personal"
_OF_A_FEDERATION += "client_dropout", "client_models", "topology"
STEP_HOOKS = "on_batch", "on_scores", "on_loss", "on_gradient"
LORA = "lora_rank", "lora_alpha", "lora_targets"


class Way(Enum):
    """A way for values to leave a client other than as its one update of a round."""

    EXTRA_TENSORS = auto()  # further terms, or the updates one by one
    MEMORY = auto()  # the algorithm's, read by another client or by the server
    WHOLE_MODELS = auto()  # an answer to `ask` that is as large as an update
    IN_PLACE_OF_UPDATES = auto()  # gradients or answers, from which alone the model moves
    COHORT = auto()  # all updates, as a part that `needs_cohort` gets them
    QUERIES = auto()  # any answer, and any rows or memory that the server reads
    OWN_ROUND = auto()  # training other clients than the cohort, or more than once
    OWN_COHORT = auto()  # taking clients out of the cohort
    ROWS = auto()  # any use of a client's rows besides the gradients of its local steps
    SUBMODELS = auto()  # updates of only some of the model, which differs by client


_AROUND_UPDATES = {Way.MEMORY, Way.IN_PLACE_OF_UPDATES, Way.SUBMODELS}
# For each key: what it does, and the ways that it cannot cover.
_COVERS = {
    "dp_clip": ("the clipping and the noise", set(Way) - {Way.ROWS}),
    "dp_level": ("the clipping and the noise", {Way.ROWS}),
    "dp_epsilon": ("the turns that ε is planned for", {Way.OWN_ROUND}),
    "aggregator": (
        "the aggregator",
        {*_AROUND_UPDATES, Way.EXTRA_TENSORS, Way.WHOLE_MODELS, Way.COHORT},
    ),
    "buffer": (
        "the buffer of late updates",
        {Way.EXTRA_TENSORS, Way.OWN_ROUND, Way.OWN_COHORT, Way.SUBMODELS},
    ),
    "extra_attackers": ("the attack", {Way.EXTRA_TENSORS}),
    "attack": ("the attack", {*_AROUND_UPDATES, Way.WHOLE_MODELS}),
    "compress": ("the compression", _AROUND_UPDATES),
}


class Implied(NamedTuple):
    """A value that another setting leaves no choice about."""

    key: str
    value: Any
    reason: str | None  # for refusing another value. Without one, that is simply replaced


def unmet_requirements(values: Values, algorithm: Any) -> dict[str, str]:
    """Return, for each key that would have no effect, what it needs."""
    get = values.get
    attacked = get("attack") and get("attackers")
    noised = get("dp_noise") is not None or get("dp_epsilon")
    name = get("algorithm", "fedavg")
    is_users = ":" in name  # it may read any algorithm's key
    is_federated = not algorithm or algorithm.is_federated
    sends = "all" not in personal_selectors(values, algorithm) or name == "fedproto"
    rules = [
        (["prox_mu"], is_users or name == "fedprox", "the algorithm fedprox"),
        (
            ["init_corrections"],
            is_users or name in ("scaffold", "episodepp"),
            "the algorithm scaffold or episodepp",
        ),
        (
            ["client_models"],
            is_users or name in ("fedproto", "feddf", "local"),
            "the algorithm fedproto, feddf or local",
        ),
        (
            ["topology"],
            is_users or name in ("dsgd", "gradient_tracking"),
            "the algorithm dsgd or gradient_tracking",
        ),
        (["momentum"], get("local_opt", "sgd") not in ("adam", "adamw"), "`local_opt: sgd`"),
        (["momentum"], not algorithm or algorithm.moves, "an algorithm with local steps"),
        (["sampling_param"], get("sampling") == "periodic", "periodic sampling"),
        (["normalize_by"], not get("no_normalize"), "`no_normalize: false`"),
        (["decay"], get("milestones"), "`milestones`"),
        (
            ["server_momentum"],
            get("server_opt") not in ("adam", "yogi"),
            "the server optimizer sgd",
        ),
        (["stack_size"], get("engine") != "sequential", "the stacked engine"),
        (["attack_args", "extra_attackers"], attacked, "`attack` and `attackers`"),
        (["attack"], get("attackers"), "`attackers`"),
        (["attackers"], get("attack"), "`attack`"),
        (LORA, is_pretrained(get("model")), "a pretrained `model`"),
        (LORA[1:], get("lora_rank") or not is_pretrained(get("model")), "`lora_rank`"),
        (["task_args"], get("task"), "`task`"),
        (["compress_args"], get("compress"), "`compress`"),
        (_PRIVACY, noised, "`dp_noise` or `dp_epsilon`"),
        (_PRIVACY[1:], get("dp_clip"), "`dp_clip`"),
        (_SENDING, sends, "shared parameters"),
        (_OF_A_FEDERATION, is_federated, "a federated algorithm"),
        (
            ["sampling", "sampling_args"],
            is_federated or get("sampling") != "power_of_choice",
            "a federated algorithm",
        ),
    ]
    return {key: need for keys, satisfied, need in rules if not satisfied for key in keys}


def personal_selectors(values: Values, algorithm: Any) -> list[str]:
    """Return all that is personal, by the run's `personal` or by the algorithm."""
    own = getattr(algorithm, "personal_parameters", ())
    return [*(values.get("personal") or ()), *([own] if isinstance(own, str) else own)]


def model_names(values: Values) -> list[str]:
    return values.get("client_models") or [values["model"]]


def has_aggregator(values: Values) -> bool:
    """Return whether the updates need more than the plain mean, which is only a sum."""
    return values.get("aggregator", "mean") != "mean" or bool(values.get("aggregator_args"))


def is_private(values: Values) -> bool:
    """Return whether the run adds noise. Clipping alone has nothing to keep secret."""
    return bool(values.get("dp_clip")) and values.get("dp_noise") != 0


def privacy_level(values: Values) -> str | None:
    return values.get("dp_level", "client") if values.get("dp_clip") else None


def implied_settings(values: Values, algorithm: Any) -> Iterator[Implied]:
    for key, value in getattr(algorithm, "fixed_settings", {}).items():
        yield Implied(key, value, f"{values['algorithm']} is defined so")
    for key, value in algorithm.ignored_settings(values).items() if algorithm else ():
        yield Implied(key, value, None)
    if privacy_level(values) == "client":
        yield Implied("sampling", "poisson", "the privacy accountant assumes it")
        yield Implied("weighting", "uniform", "privacy bounds every client's share alike")
    if values.get("sampling") == "size" and values.get("clients_per_round"):
        yield Implied("weighting", "samples", None)  # the draws have weighted the clients so
    if values.get("sampling") == "power_of_choice":
        yield Implied("weighting", "uniform", "power_of_choice draws its clients by size")
    if values.get("buffer"):
        yield Implied("sampling", "uniform", "with `buffer`, any idle client may start")
        yield Implied("weighting", "uniform", "with `buffer`, all updates weigh the same")


def refuse_unsound(values: Values, classes: Values) -> None:
    get, algorithm, attack = values.get, classes.get("algorithm"), classes.get("attack")

    def refuse(key: str, other: str, reason: str) -> FedpipeError:
        first, second = (f"`{name}: {_text(values[name])}`" for name in (key, other))
        return FedpipeError(f"{first} does not combine with {second}, as {reason}.")

    if get("dp_noise") is not None and get("dp_epsilon"):
        raise FedpipeError("`dp_noise` and `dp_epsilon` exclude each other. Keep one.")
    if get("normalize_by") == "client" and get("no_normalize"):
        raise refuse("normalize_by", "algorithm", "it takes the features as they are")
    if (level := privacy_level(values)) == "client":
        if has_aggregator(values):
            raise refuse("dp_clip", "aggregator", "the noise is calibrated to a plain sum")
        if get("buffer"):
            raise refuse("dp_clip", "buffer", "the privacy accountant assumes independent rounds")
        if get("client_dropout"):
            raise refuse("dp_clip", "client_dropout", "the sum is divided by the expected cohort")
    if level == "record":
        if get("sampling") == "power_of_choice":
            raise refuse("dp_level", "sampling", "the clients would send their losses")
        if get("dp_epsilon") and get("buffer"):
            raise refuse("dp_epsilon", "buffer", "the clients' turns are not known in advance")
        if (algorithm and algorithm.rereads_rows) or get("init_corrections"):
            key = "init_corrections" if get("init_corrections") else "algorithm"
            raise refuse("dp_level", key, "ε counts only one pass of local steps for each turn")
    if get("client_dropout") and get("buffer"):
        raise refuse("client_dropout", "buffer", "a round waits for a full buffer")
    _refuse_beside_step_gradient(classes, is_record_level=level == "record")
    if isinstance(attack, Attack) and (attack.first_round, attack.last_round) != (1, None):
        _check_attacks_rounds(values, attack)
    if get("extra_attackers") and getattr(attack, "needs_data", False):
        raise refuse("extra_attackers", "attack", "that attack needs data")
    if get("client_models") and get("model"):
        raise refuse("client_models", "model", "each names the clients' models")
    if algorithm is None:
        return
    needs_adapter = get("algorithm") == "fedex_lora" and not get("lora_rank")
    if needs_adapter and (is_pretrained(get("model")) or ":" not in (get("model") or "")):
        raise FedpipeError("`algorithm: fedex_lora` needs a pretrained `model` and `lora_rank`.")
    _check_submodels(values, classes)
    if algorithm.sends_more and (why := ruled_out(values, attack).get(Way.EXTRA_TENSORS)):
        raise FedpipeError(
            f"`algorithm: {values['algorithm']}` sends more than its updates, which does not "
            f"combine with {why}."
        )
    # After those, which name `dp_clip` and not the `sampling` that it implies.
    plain = {"server_opt": "sgd", "server_lr": 1, "sampling": "uniform"}
    used = _in_use(values, attack)
    for key, reason in algorithm.refuses.items():
        if used.get(key) and used[key] != plain.get(key):
            raise refuse("algorithm", key, reason)
    if not algorithm.moves:
        for key in ("personal", "compress", "attack"):
            if get(key) and (key != "attack" or forges(attack)):
                raise refuse("algorithm", key, "its clients never change their models")


def _check_submodels(values: Values, classes: Values) -> None:
    keys = {"client_models"} if values.get("client_models") else set()
    keys |= {
        slot
        for slot, part in classes.items()
        if hasattr(part, "submodels") and overrides(part, Part, "submodels")
    }
    if not keys:
        return
    first, *others = (f"`{k}: {_text(values[k])}`" if k in values else k for k in sorted(keys))
    why = ruled_out(values, classes.get("attack")).get(Way.SUBMODELS, "").partition(", as")[0]
    if other := why or next(iter(others), None):
        raise FedpipeError(
            f"{first} gives the clients different models, which does not combine with {other}."
        )


def _refuse_beside_step_gradient(classes: Values, is_record_level: bool) -> None:
    found = [
        (hook, f"`{hook}` of {getattr(part, '__name__', type(part).__name__)}")
        for slot, part in classes.items()
        for hook in ("step_gradient", "train_client", *STEP_HOOKS)
        if slot not in ("privacy", "task")
        and hasattr(part, hook)
        and overrides(part, Algorithm, hook)
    ]
    found = [("step_gradient", "`dp_level: record`")] * is_record_level + found
    owner = next((one for one in found if one[0] == "step_gradient"), None)
    if owner and (others := [one[1] for one in found if one is not owner]):
        raise FedpipeError(
            f"{others[0]} does not combine with {owner[1]}, which computes each step's gradient "
            "from the rows itself."
        )


def _check_attacks_rounds(values: Values, attack: Attack) -> None:
    hooks = "on_start", *STEP_HOOKS, "on_finish", "on_send"
    if own := [hook for hook in hooks if overrides(attack, Attack, hook)]:
        fault = f"they limit `poison` and `forge`, and would not limit `{own[0]}`"
    elif values.get("extra_attackers"):
        fault = "in the other rounds, `extra_attackers` would have no honest update to send"
    elif attack.first_round > min(attack.last_round or values["rounds"], values["rounds"]):
        fault = "they leave none of the run's `rounds` for the attack"
    else:
        return
    raise FedpipeError(f"`first_round` and `last_round` of `attack_args`: {fault}.")


def ruled_out(values: Values, attack: Any) -> dict[Way, str]:
    """Return the ways that the run's slots cannot cover, each with the key and the reason."""
    used, level = _in_use(values, attack), privacy_level(values)
    used |= {"dp_clip": level == "client", "dp_level": level == "record"}
    found: dict[Way, str] = {}
    for key, (what, ways) in _COVERS.items():
        if used.get(key):
            why = f"`{key}: {_text(values[key])}`, as it would bypass {what}"
            found = dict.fromkeys(ways, why) | found
    return found


def _in_use(values: Values, attack: Any) -> dict[str, Any]:
    """The plain mean counts as no aggregator, and an attack on data alone as none."""
    return {**values, "aggregator": has_aggregator(values), "attack": forges(attack)}


def forges(attack: Any) -> bool:
    """Return whether an attack, a class or an object, changes updates and not only data."""
    if attack is None or not overrides(attack, Part, "on_send"):
        return False
    if overrides(attack, Attack, "on_send"):
        return True
    return overrides(attack, Attack, "forge") and not attack.only_poisons


def _text(value: Any) -> str:
    return ",".join(value) if isinstance(value, list) else str(value).replace("True", "true")


def depends_on_rounds(values: Values) -> bool:
    """Return whether `rounds` changes the early rounds too, so that no run can be extended."""
    # The noise that spends `dp_epsilon` depends on them, and a user's schedule is given them.
    is_open_ended = values.get("lr_schedule") in (None, "constant", "inverse_sqrt")
    return bool(values.get("dp_epsilon")) or not is_open_ended
