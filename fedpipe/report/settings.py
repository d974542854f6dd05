"""The keys of a config's `report`. They change the report, and no run."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator

from fedpipe.errors import error_context, unknown_name
from fedpipe.options import Keys, Option, Options, canonical_keys, normalize_name, tolerant
from fedpipe.report.conditions import TUNED_FLAGS, TunedKeys
from fedpipe.report.metrics import BY_NAME
from fedpipe.training.settings.flag_types import Label, comma_separated


def _metric_names(items: list[str]) -> list[str]:
    # One round's traffic is no result, so `bytes_up` means the total.
    names = {
        normalize_name(written): name
        for name in BY_NAME
        for written in (name, name.removeprefix("total_"), name.removeprefix("test_"))
    }
    found = []
    for piece in comma_separated(items):
        if (name := names.get(normalize_name(piece))) is None:
            raise unknown_name("metric", piece, BY_NAME)
        found.append(name)
    return list(dict.fromkeys(found))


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
