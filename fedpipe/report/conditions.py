"""A run's settings as a table sees them: which of them are tuned, and which name its row."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator

from fedpipe.errors import FedpipeError, unknown_name
from fedpipe.options import normalize_name, options_of
from fedpipe.training.methods.algorithms import ALGORITHMS
from fedpipe.training.settings.combinations import implied_settings
from fedpipe.training.settings.flag_types import comma_separated
from fedpipe.training.settings.flags import OPTIONS
from fedpipe.training.settings.slots import ARGUMENT_KEYS, SLOTS

Params = Mapping[str, Any]

# Where these flags are swept, the table shows the best values. Any other swept flag is a condition
# under study, and each of its values gets a row. A config's `report.tune` replaces the list.
TUNED_FLAGS = (
    "batch_size",
    "clip",
    "decay",
    "lr",
    "milestones",
    "momentum",
    "server_lr",
    "server_momentum",
    "weight_decay",
    "prox_mu",
)


def _tuned_keys(items: list[str]) -> list[str]:
    keys = {normalize_name(key): key for key in OPTIONS if key not in ("algorithm", "label")}
    found = set()
    for piece in comma_separated(items):
        written, dot, argument = piece.partition(".")
        if (key := keys.get(normalize_name(written))) is None:
            raise unknown_name("key", written, keys.values())
        if dot and not key.endswith("_args"):
            raise FedpipeError(f"`{key}` has no arguments. Did you mean `{key}_args.{argument}`?")
        found.add(key + dot + argument)
    return sorted(found)


TunedKeys = Annotated[
    list[Annotated[str, "a key of `train`, or an argument such as algorithm_args.alpha"]],
    AfterValidator(_tuned_keys),
]


def is_tuned(key: str, tune: Collection[str]) -> bool:
    return key in tune or key.partition(".")[0] in tune


def goes_without_saying(key: str, value: Any) -> bool:
    """Return whether a row's name leaves this out: a default that is a name, or zero."""
    is_default = key in OPTIONS and value == OPTIONS[key].default
    return is_default and (isinstance(value, str) or not value)


def comparable(params: Params, tune: Collection[str] = ()) -> dict[str, Any]:
    """Return a run's params with each argument under a key of its own, as `compress_args.ratio`.

    A key that is absent and off by default is off, so that no attack differs from an attack. What
    another setting implies is left out, as it tells no two runs apart.
    """
    flat = {key: o.default for key, o in OPTIONS.items() if not o.default} | {**params}
    for implied in list(implied_settings(flat, ALGORITHMS.get(flat["algorithm"]))):
        flat.pop(implied.key, None)
    for key, slot in ARGUMENT_KEYS.items():
        built_in = SLOTS[slot].built_in.get(flat.get(slot) or "")
        defaults = {n: o.default for n, o in options_of(built_in).items()} if built_in else {}
        flat |= {f"{key}.{name}": v for name, v in (defaults | (flat.pop(key, None) or {})).items()}
    if any(key.startswith("model_args.") for key in tune):
        flat |= {
            f"model_args.{name}": v for name, v in (flat.pop("model_args", None) or {}).items()
        }
    return flat


def varying_keys(all_params: Iterable[Params]) -> list[str]:
    """Return the keys that have several values. A key that is absent does not count as a value."""
    return sorted({key for key, _ in varying_by_part(all_params)})


def varying_by_part(all_params: Iterable[Params]) -> set[tuple[str, str | None]]:
    """Return each of `varying_keys` with the `part_of` the runs among which it varies.

    An argument is compared among the runs of one part, and there being absent does count.
    """
    runs = list(all_params)
    absent = dict.fromkeys(key for params in runs for key in params if "." in key)
    values: dict[tuple[str, str | None], set[str]] = defaultdict(set)
    for params in runs:
        for key, value in {**absent, **params}.items():
            if not key.endswith("_sha256"):  # a hash varies with its file
                values[key, part_of(key, params)].add(repr(value))
    return {pair for pair, seen in values.items() if len(seen) > 1}


def part_of(key: str, params: Params) -> str | None:
    """Return the name of the part that the argument `key` goes to, or None for any other key."""
    return params.get(key.partition("_args.")[0]) if "." in key else None


def format_params(params: Params, keys: Iterable[str], name_unset: bool = False) -> str:
    """Return the `keys` of `params` as text, such as `lr 0.1, clip 2`.

    With `name_unset`, a key that is null or false is named too, as `no clip`.
    """
    words, keys = [], list(keys)
    for key in keys:
        value, name = params.get(key), _shortened(key, keys)
        if isinstance(value, bool | None):
            is_named = (name_unset and key in params) or (value is False and "." in key)
            words += [name] if value else [f"no {name}"] * is_named
        elif key in ("personal", "freeze", "lora_targets", "client_models"):
            words.append(f"{name} {'+'.join(value)}")
        else:
            words.append(f"{name} {value:.10g}" if isinstance(value, float) else f"{name} {value}")
    return ", ".join(words)


def _shortened(key: str, keys: Sequence[str]) -> str:
    """Return an argument's bare name, unless that could mean something else."""
    name = key.partition(".")[2]
    namesakes = sum(other.partition(".")[2] == name for other in keys)
    return name if name and name not in OPTIONS and namesakes == 1 else key


def sort_key(params: Params) -> list[tuple[str, bool, Any]]:
    lead = [key for key in ("algorithm", "partition") if key in params]
    return [
        (key, True, v) if isinstance(v := params[key], int | float) else (key, False, str(v))
        for key in (*lead, *sorted(params.keys() - {*lead, "seed"}))
    ]
