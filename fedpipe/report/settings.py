"""The keys of a config's `report`. They change the report, and no run."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator

from fedpipe.errors import FedpipeError, error_context
from fedpipe.options import Keys, Option, Options, canonical_keys, tolerant
from fedpipe.report.conditions import TUNED_FLAGS, TunedKeys
from fedpipe.report.metrics import BY_NAME, find_metric
from fedpipe.training.settings.flag_types import Label, comma_separated


def _metric_names(items: list[str]) -> list[str]:
    """Any other than the built-in names may be of the user's task or method."""
    return list(dict.fromkeys(find_metric(one, BY_NAME) or one for one in comma_separated(items)))


def _logged_names(items: list[str]) -> list[str]:
    names = _metric_names(items)
    for name in (name for name in names if name in BY_NAME and BY_NAME[name].sign > 0):
        raise FedpipeError(f"for {name}, higher is better. List only what your method logs.")
    return [name for name in names if name not in BY_NAME]


_OF_A_TABLE: Options = {
    "tune": Option(
        TunedKeys,
        "The swept keys that tables choose on validation data. Any other gets a row for each "
        f"value. By default {', '.join(TUNED_FLAGS)}.",
    ),
    "metrics": Option(
        Annotated[
            list[Annotated[str, "a metric, such as test_accuracy"]], AfterValidator(_metric_names)
        ],
        "A table for each. The first is tuned on. Default: those that suit the runs.",
    ),
    "minimize": Option(
        Annotated[list[Annotated[str, "a name given to round.log"]], AfterValidator(_logged_names)],
        "The logged metrics for which lower is better.",
    ),
    "baseline": Option(
        Label, "A row, label or algorithm. Adds each row's difference from it, paired by seed."
    ),
    "round": Option(
        Literal["last", "best_val", "best_test"], "Which round of each run is reported.", "last"
    ),
    "target": Option(
        float, "Adds the rounds, bytes and simulated time until the first metric reaches this."
    ),
}


def _departures(value: Any) -> dict[Any, dict[str, Any]]:
    """Return, for some tables' names, the keys in which they depart from the rest of the report."""
    if not isinstance(value, Mapping):
        raise ValueError(value)
    found = {}
    for name, keys in value.items():
        if not isinstance(keys, Mapping):
            raise ValueError(keys)
        with error_context(str(name)):
            given = canonical_keys(_OF_A_TABLE, keys).items()
            found[name] = {k: _OF_A_TABLE[k].parse(k, v) for k, v in given}
    return found


_TableSettings: Any = Annotated[
    dict[tolerant(Label), Any],  # type: ignore[misc]
    BeforeValidator(_departures, dict[str, Keys("Table", _OF_A_TABLE).typed_dict]),  # type: ignore[misc]
    f"a mapping from a table's name to any of {', '.join(_OF_A_TABLE)}",
]


OPTIONS: Options = {
    **_OF_A_TABLE,
    "tables": Option(_TableSettings, "Other values of these keys for an experiment's `table`."),
    "tensorboard": Option(
        bool, "Write TensorBoard event files of all runs into report/tensorboard.", False
    ),
}


def report_settings(given: Mapping[str, Any], table: str = "") -> dict[str, Any]:
    """Return every key of `report` for a table. `given` may lack the keys at their defaults."""
    values = {key: given.get(key, option.default) for key, option in OPTIONS.items()}
    values |= (values["tables"] or {}).get(table, {})
    return values | ({"tune": TUNED_FLAGS} if values["tune"] is None else {})
