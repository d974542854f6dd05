"""Expanding the config's `experiments`: each list of values is swept, in every combination."""

import itertools
import json
import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, get_origin

from fedpipe.errors import FedpipeError, error_context
from fedpipe.options import (
    Count,
    Keys,
    NonNegativeInt,
    Option,
    Options,
    Positive,
    alternatives,
    canonical_keys,
    parse_options,
)
from fedpipe.partition import settings as partition
from fedpipe.pipeline import part_arguments
from fedpipe.pipeline.checked_config import AUTO, Experiment
from fedpipe.report.settings import OPTIONS as REPORT_OPTIONS
from fedpipe.training.settings import flags as training
from fedpipe.training.settings import resolve
from fedpipe.training.settings.flag_types import Label, is_sweep
from fedpipe.training.settings.slots import ARGUMENT_KEYS

MAX_JOBS = 100_000

RESOURCE_OPTIONS: Options = {
    "processes": Option(Count, "Ranks under torchrun. Default: `gpus`, or 1."),
    "gpus": Option(NonNegativeInt, "GPUs. Default: one a process, as far as the host has any."),
    "runs_per_gpu": Option(Count, "How many runs may share a local GPU.", 1),
    "runs_per_job": Option(Count, "On a cluster, how many runs one job trains in turn.", 1),
    "threads": Option(Count, "CPU cores of all ranks together. Default: one each."),
    "mem_mb": Option(Count, "Memory in MB. Default: 2,000 a process."),
    "runtime": Option(Count, "Minutes to ask of a cluster for each run.", 240),
}
SPLIT_OPTIONS: Options = {
    "dataset": Option(
        Annotated[str, "a dataset's name"], "From the catalog or `datasets`.", required=True
    ),
    **partition.OPTIONS,
}
TUNING_OPTIONS: Options = {
    "table": Option(
        list[Label],
        "Puts the runs into a table of this name, with its own figures. Default: one for each "
        "dataset.",
    ),
    "search": Option(
        Literal["grid", "halving"],
        "Whether all candidates of the tuned keys train in full, or only those that start best.",
        "grid",
    ),
    "tuned_from": Option(Label, "A `table`, whose chosen values fill the keys that are left out."),
}
TRAIN_OPTIONS: Options = {
    **training.OPTIONS,
    "lr": Option(
        Positive | Literal["auto"], f"{training.OPTIONS['lr'].help} With auto, a search chooses it."
    ),
}
RUN_OPTIONS: Options = {
    **TUNING_OPTIONS,
    "train": Option(
        Annotated[dict, Keys("Train", TRAIN_OPTIONS)],
        "Flags of train.py. Without it, nothing is trained.",
    ),
    "resources": Option(
        Annotated[dict, Keys("Resources", RESOURCE_OPTIONS)],
        "What each run needs. No part of its identity.",
    ),
}
# For a key that is written in the wrong place.
PLACES: Mapping[str, Options] = {
    "in an experiment, beside `train`": {**SPLIT_OPTIONS, **RUN_OPTIONS},
    "under an experiment's `train`": training.OPTIONS,
    "under an experiment's `resources`": RESOURCE_OPTIONS,
    "under `report`, at the top level": REPORT_OPTIONS,
}

_Values = dict[str, Any]  # by key


def read_experiment(entry: Any) -> Experiment:
    given = canonical_keys({**SPLIT_OPTIONS, **RUN_OPTIONS}, _mapping(entry), PLACES)
    resources, train = given.pop("resources", None), given.pop("train", None)
    tuning = parse_options(TUNING_OPTIONS, {key: given.pop(key, None) for key in TUNING_OPTIONS})
    datasets = _values("dataset", SPLIT_OPTIONS["dataset"], given.pop("dataset", None))
    splits = _sweep(partition.OPTIONS, given, partition.applies, partition.resolve_settings)
    with error_context("train"):
        sweeps = train if isinstance(train, list) else [] if train is None else [train]
        runs = [
            run
            for sweep in sweeps
            for run in _sweep(TRAIN_OPTIONS, _mapping(sweep), resolve.applies, _complete_run)
        ]
    with error_context("resources"):
        resources = _resources(_mapping(resources or {}))
    return Experiment(
        datasets,
        [settings for _, settings in splits],
        [flags for _, flags in runs],
        resources,
        tables=tuning.pop("table") or [""],
        given=[values for values, _ in runs],
        **tuning,
    )


def check_size(jobs: int) -> None:
    if jobs > MAX_JOBS:
        raise FedpipeError(
            f"this expands to {jobs:,} jobs or more, and the limit is {MAX_JOBS:,}. Every list "
            "multiplies the others: shorten them, or divide the sweep among several configs."
        )


def _mapping(value: Any) -> Mapping[Any, Any]:
    if not isinstance(value, Mapping):
        raise FedpipeError(f"must be a mapping of keys to values, not {value!r}.")
    return value


def _resources(given: Mapping[Any, Any]) -> _Values:
    resources = parse_options(RESOURCE_OPTIONS, given)
    processes = resources["processes"] or resources["gpus"] or 1
    if (resources["gpus"] or 0) > processes:
        raise FedpipeError("a process drives one GPU, so `gpus` cannot be more than `processes`.")
    if 0 < (resources["gpus"] or 0) < processes:
        raise FedpipeError(
            f"each of the {processes} `processes` needs a GPU of its own, and `gpus` is "
            f"{resources['gpus']}. Make them equal, or set `gpus: 0` to train on the CPU."
        )
    return resources | {
        "processes": processes,
        "threads": resources["threads"] or processes,
        "mem_mb": resources["mem_mb"] or 2000 * processes,
    }


def _sweep(
    options: Options,
    given: Mapping[Any, Any],
    applies: Callable[[str, _Values], bool],
    complete: Callable[[_Values], _Values],
) -> list[tuple[_Values, _Values]]:
    """Return every distinct combination, as its values that have an effect, and completed."""
    axes = {
        key: _values(key, options[key], v)
        for key, v in canonical_keys(options, given, PLACES).items()
    }
    unused = {key for key, values in axes.items() if values != [None]}
    for key in axes.keys() & ARGUMENT_KEYS.keys():
        inner = [part_arguments.axes_of(key, arguments) for arguments in axes[key]]
        check_size(sum(math.prod(map(len, one.values())) for one in inner))
        axes[key] = [arguments for one in inner for arguments in part_arguments.expand(one)]
        unused = unused - {key} | {f"{key}.{name}" for one in inner for name in one}
    check_size(math.prod(map(len, axes.values())))
    kept = []
    for values in itertools.product(*axes.values()):
        chosen = {key: v for key, v in zip(axes, values, strict=True) if v is not None}
        kept.append(used := {key: value for key, value in chosen.items() if applies(key, chosen)})
        unused -= used.keys()
        for key in used.keys() & ARGUMENT_KEYS.keys():
            used[key] = part_arguments.taken(key, used)
            unused -= {f"{key}.{name}" for name in used[key]}
    if unused:
        key = min(unused)
        hint = f"Remove it, or name what it belongs to. ({options[key.partition('.')[0]].help})"
        hint = _why_unused(key, chosen, kept) if options is TRAIN_OPTIONS else hint
        raise FedpipeError(f"`{key}` applies to none of these combinations. {hint}")
    pairs = zip(kept, map(complete, kept), strict=True)
    return list({json.dumps(pair[1], sort_keys=True): pair for pair in pairs}.values())


def _complete_run(values: _Values) -> _Values:
    if values.get("lr") != AUTO:
        return resolve.resolve_settings(values)
    flags = resolve.resolve_settings(values | {"lr": None})
    return flags | {"lr": flags["lr"] or AUTO}  # unless the algorithm takes no steps


def _why_unused(key: str, example: _Values, kept: list[_Values]) -> str:
    key, _, argument = key.partition(".")
    if takers := [values for values in kept if argument and key in values]:
        return part_arguments.why_not_taken(key, argument, takers)
    return resolve.why_ignored(key, example)


def _values(key: str, option: Option, given: Any) -> list[Any]:
    """Return one key's checked values. A list is swept, unless the key's value is itself a list."""
    swept = isinstance(given, list | tuple)
    takes_a_list = any(get_origin(bare) is list for bare, _ in alternatives(option.kind))
    if swept and takes_a_list and not is_sweep(option.kind, given):
        try:
            return [option.parse(key, given)]
        except FedpipeError:
            if not any(isinstance(value, list | tuple | str) for value in given):
                raise
    if swept and not given:
        raise FedpipeError(f"`{key}` is an empty list, which would leave nothing to build.")
    return [option.parse(key, value) for value in (given if swept else [given])]
