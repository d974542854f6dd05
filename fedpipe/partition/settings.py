"""The keys of an experiment that decide its split."""

from collections.abc import Mapping
from typing import Any

from fedpipe.errors import FedpipeError
from fedpipe.options import Choice, Number, Option, Options, parse_options
from fedpipe.partition.method import SHARED, Method
from fedpipe.partition.methods import METHODS

_ALWAYS: Options = {
    "partition": Option(Choice(*METHODS), "How rows are divided among clients.", "heterogeneity"),
    **SHARED,
    "val_ratio": Option(
        Number(at_least=0, below=1),
        "The share of the train part held out for validation, where the data has no val part.",
        0.0,
    ),
    "feature_noise": Option(
        Number(at_least=0), "σ: client i of N sees Gaussian noise of deviation σ·i/(N−1).", 0.0
    ),
}
OPTIONS: Options = {
    **_ALWAYS,
    **{key: option for method in METHODS.values() for key, option in method.options.items()},
    "target_hellinger": Option(
        Number(at_least=0, at_most=1),
        "In place of `alpha` or `heterogeneity`: the mean Hellinger distance to reach.",
    ),
}


def applies(key: str, given: Mapping[str, Any]) -> bool:
    """Whether `key` has a meaning in this combination of parsed values."""
    method = _method(given)
    if key == "target_hellinger":
        return method.dial is not None
    if method.dial and key == method.dial.key:
        return given.get("target_hellinger") is None
    return key in _ALWAYS or (key in method.options and method.uses(key, given))


def resolve_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """The canonical settings of one split: every key that applies and has a value."""
    values = parse_options(OPTIONS, given)
    method = _method(values)
    dial = method.dial and method.dial.key
    if dial and values["target_hellinger"] is not None and values[dial] != OPTIONS[dial].default:
        raise FedpipeError(f"`target_hellinger` takes the place of `{dial}`. Give one of them.")
    return method.settle(
        {key: value for key, value in values.items() if value is not None and applies(key, values)}
    )


def _method(given: Mapping[str, Any]) -> Method:
    return METHODS[OPTIONS["partition"].parse("partition", given.get("partition"))]
