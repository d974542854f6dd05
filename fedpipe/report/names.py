"""The names of a table's rows and columns."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from fedpipe.report.conditions import (
    Params,
    format_params,
    goes_without_saying,
    is_tuned,
    part_of,
    varying_by_part,
)

# As their papers spell them.
_ALGORITHMS = """
    FedAvg FedProx SCAFFOLD FedNova EPISODE FedDyn FedSAM MOON FedLC FedPer FedBN Local FedRep Ditto
    Fed3R FedNCM HeteroFL FedProto FedDF IFCA HierFAVG FedExP
"""
_PUBLISHED = {name.lower(): name for name in _ALGORITHMS.split()} | {
    **{"episodepp": "EPISODE++", "minibatch": "Minibatch SGD", "dshb": "D-SHB"},
    **{"central": "Centralised", "qffl": "q-FFL", "fedex_lora": "FedEx-LoRA"},
    **{"dsgd": "D-SGD", "gradient_tracking": "Gradient tracking"},
}
_FEDAVG_WITH = {"adam": "FedAdam", "yogi": "FedYogi"}  # by `server_opt`
_PARTITIONS = {"iid": "IID", "dirichlet": "Dirichlet", "natural": "natural clients"}
_SYMBOLS = {"alpha": "α"}


def algorithm_name(params: Params) -> str:
    name: str = params["algorithm"]
    if name == "fedavg" and params["server_opt"] in _FEDAVG_WITH:
        return _FEDAVG_WITH[params["server_opt"]]
    return _PUBLISHED.get(name, name)


def row_names(
    runs: Sequence[tuple[str | None, Params]], tune: Collection[str]
) -> list[tuple[str, ...]]:
    """Return each (label, params) pair's row: its label or algorithm, and the conditions that vary.

    A label speaks for all that its runs have in common.
    """
    names: list[tuple[str, ...]] = [()] * len(runs)
    by_label = defaultdict(list)
    for number, (label, params) in enumerate(runs):
        by_label[label or ""].append((number, {"server_opt": None, **params}))
    for label, group in sorted(by_label.items()):
        taken = set(names)
        swept = varying_by_part(runs[number][1] for number, _ in group)
        varying = sorted({key for key, _ in swept if not is_tuned(key, tune)})
        for number, own in group:
            is_named = not label and "server_opt" not in tune
            head = label or algorithm_name(own if is_named else own | {"server_opt": None})
            said = ["algorithm"] * (not label) + ["server_opt"] * (head in _FEDAVG_WITH.values())
            shown = [key for key in varying if key not in said and key in runs[number][1]]
            shown = [key for key in shown if "." not in key or (key, part_of(key, own)) in swept]
            shown = [key for key in shown if not goes_without_saying(key, own.get(key))]
            name = head, *filter(None, format_params(own, shown).split(", "))
            names[number] = (f"{head} ({own['algorithm']})", *name[1:]) if name in taken else name
    return names


def column_names(settings: Mapping[str, Params]) -> tuple[dict[str, str], str]:
    """Return what sets each split setting apart from the others, and what they all share."""
    words = {name: _describe(params) for name, params in settings.items()}
    shared = [
        word for word in next(iter(words.values()), ()) if all(word in w for w in words.values())
    ]
    names = {name: ", ".join(w for w in own if w not in shared) for name, own in words.items()}
    for name in names if len(names) > 1 else ():
        if not names[name]:  # the others have what this one leaves at zero
            keys = dict.fromkeys(key for params in settings.values() for key in params)
            unset = (k for k in keys if not settings[name].get(k) and k != "seed")
            zero = (k for k in unset if any(params.get(k) for params in settings.values()))
            names[name] = ", ".join(f"no {key}" for key in zero)
    is_clear = len(set(names.values())) == len(names)
    return names if is_clear else {name: name for name in names}, ", ".join(shared)


def _describe(params: Params) -> list[str]:
    head: str = params["partition"]
    keys = [key for key in params if key not in ("partition", "seed", "file_sha256", "dataset")]
    keys = [key for key in keys if (key, params[key]) != ("min_size", 1)]
    keys.sort(key=lambda key: (key != head, key == "clients", key.startswith("val_"), key))
    # `heterogeneity` names a partition and its key: say it once, and with its value even at 0.
    words = [] if head in params else [_PARTITIONS.get(head, head)]
    return words + [_equation(key, params[key]) for key in keys if params[key] or key == head]


def _equation(key: str, value: Any) -> str:
    if key == "clients":
        return f"{value:,} client{'s' * (value != 1)}"
    text = format_params({key: value}, [key])
    return text if value is True else f"{_SYMBOLS.get(key, key)} ={text.removeprefix(key)}"
