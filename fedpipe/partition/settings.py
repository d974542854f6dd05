"""The config keys of an experiment that decide its split, collected from all partitions."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from fedpipe.errors import FedpipeError
from fedpipe.options import (
    BelowOne,
    NonNegative,
    NonNegativeInt,
    Option,
    Options,
    one_of,
    parse_options,
)
from fedpipe.partition.method import SHARED_OPTIONS, Method
from fedpipe.partition.methods import METHODS
from fedpipe.partition.strata import SkewBy
from fedpipe.store.split import UNSTORED_DEFAULTS

_COMMON_OPTIONS: Options = {
    "partition": Option(one_of(METHODS), "How rows are divided among clients.", "heterogeneity"),
    **SHARED_OPTIONS,
    "val_ratio": Option(
        BelowOne,
        "The share of the training set held out for validation, if the data has no validation set.",
        0.0,
    ),
    "val_by": Option(
        Literal["users", "rows"],
        "If the partition keeps users whole: whether `val_ratio` holds out users, or random rows. "
        "By default rows, unless the test set's users are all new.",
    ),
    "server_rows": Option(
        NonNegativeInt,
        "Training rows that the server gets in place of any client, in their mix of labels.",
        UNSTORED_DEFAULTS["server_rows"],
    ),
    "feature_noise": Option(
        NonNegative,
        "σ: client i of N sees Gaussian noise of standard deviation σ·i/(N−1).",
        0.0,
    ),
    "rotation": Option(
        Annotated[float, Field(ge=0, le=360)],
        "Degrees: the clients' images are turned by angles spread evenly from 0 up to this.",
        UNSTORED_DEFAULTS["rotation"],
    ),
    "rotation_groups": Option(
        Annotated[int, Field(ge=2)],
        "The clients form so many equal groups, each with one angle. By default each has its own.",
    ),
    "label_noise": Option(
        Annotated[float, Field(ge=0, le=1)],
        "The share of a noisy client's training rows that get another label at random.",
        UNSTORED_DEFAULTS["label_noise"],
    ),
    "noisy_clients": Option(
        Annotated[float, Field(gt=0, le=1)],
        "The share of the clients that have `label_noise`.",
        UNSTORED_DEFAULTS["noisy_clients"],
    ),
    "long_tail": Option(
        Annotated[float, Field(ge=1)],
        "The ratio of the first class's training rows to the last's, such as 100.",
        UNSTORED_DEFAULTS["long_tail"],
    ),
    "skew_by": Option(
        SkewBy,
        "What the partition treats as the label. `label` is a row's class, its quantile bin of a "
        "regression's target, or its rarest label.",
        UNSTORED_DEFAULTS["skew_by"],
    ),
}


def collect_options(methods: Mapping[str, Method]) -> Options:
    """Return the common keys and those of `methods`. Raise if a key is declared in two ways."""
    options = dict(_COMMON_OPTIONS)
    for name, method in methods.items():
        for key, option in method.options.items():
            if options.setdefault(key, option) != option:
                raise TypeError(f"the option `{key}` of {name} is declared differently elsewhere.")
    return options


OPTIONS: Options = {
    **collect_options(METHODS),
    "target_hellinger": Option(
        Annotated[float, Field(ge=0, le=1)],
        "In place of `alpha` or `heterogeneity`: the mean Hellinger distance to reach.",
    ),
}


def applies(key: str, values: Mapping[str, Any]) -> bool:
    """Return whether `key` has any effect, given the parsed `values` of the other keys."""
    method = _method(values)
    if key == "target_hellinger":
        return method.skew_parameter is not None
    if needed := {"rotation_groups": "rotation", "noisy_clients": "label_noise"}.get(key):
        return bool(values.get(needed))
    if key == "val_by":
        return method.keeps_users_whole and bool(values.get("val_ratio"))
    if method.skew_parameter and key == method.skew_parameter.key:
        return values.get("target_hellinger") is None
    return key in _COMMON_OPTIONS or (key in method.options and method.option_applies(key, values))


def resolve_settings(raw: Mapping[str, Any]) -> dict[str, Any]:
    """Check one split's settings, and return every key that applies and has a value or default."""
    values = parse_options(OPTIONS, raw)
    method = _method(values)
    if method.skew_parameter and values["target_hellinger"] is not None:
        key = method.skew_parameter.key
        if values[key] != OPTIONS[key].default:
            raise FedpipeError(f"`target_hellinger` takes the place of `{key}`. Set only one.")
    values |= {key: None for key, default in UNSTORED_DEFAULTS.items() if values[key] == default}
    return method.resolve(
        {key: value for key, value in values.items() if value is not None and applies(key, values)}
    )


def _method(values: Mapping[str, Any]) -> Method:
    return METHODS[OPTIONS["partition"].parse("partition", values.get("partition"))]
