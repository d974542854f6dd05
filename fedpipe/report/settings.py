"""The keys of a config's `report`. They change the report, and no run."""

from collections.abc import Mapping
from typing import Any

from fedpipe.errors import error_context, unknown_name
from fedpipe.options import (
    Choice,
    Flag,
    Kind,
    ListOf,
    Number,
    Option,
    Options,
    Section,
    Text,
    canonical_keys,
    normalize_name,
)
from fedpipe.report.conditions import TUNED_FLAGS, TunedKeys
from fedpipe.report.metrics import BY_NAME
from fedpipe.training.settings.flag_types import Label


class _MetricNames(ListOf):
    def __init__(self) -> None:
        super().__init__(Text("a metric, such as test_accuracy"))

    def parse(self, value: Any) -> list[str]:
        # One round's traffic is no result, so `bytes_up` means the total.
        names = {
            normalize_name(written): name
            for name in BY_NAME
            for written in (name, name.removeprefix("total_"), name.removeprefix("test_"))
        }
        found = []
        for piece in filter(str.strip, ",".join(super().parse(value)).split(",")):
            if (name := names.get(normalize_name(piece))) is None:
                raise unknown_name("metric", piece.strip(), BY_NAME)
            found.append(name)
        return list(dict.fromkeys(found))


_OF_A_TABLE: Options = {
    "tune": Option(
        TunedKeys(),
        "The swept keys that tables choose on validation data. Any other gets a row for each "
        f"value. By default {', '.join(TUNED_FLAGS)}.",
    ),
    "metrics": Option(
        _MetricNames(),
        "A table for each. The first is tuned on. Default: those that suit the runs.",
    ),
    "round": Option(
        Choice("last", "best_val", "best_test"), "Which round of each run is reported.", "last"
    ),
    "target": Option(
        Number(), "Adds the rounds, bytes and simulated time until the first metric reaches this."
    ),
}


class _TableSettings(Kind):
    """For some tables' names, the keys in which they depart from the rest of the report."""

    def parse(self, value: Any) -> dict[str, dict[str, Any]]:
        if not isinstance(value, Mapping):
            raise ValueError(value)
        found = {}
        for name, keys in value.items():
            if not isinstance(keys, Mapping):
                raise ValueError(keys)
            with error_context(str(name)):
                given = canonical_keys(_OF_A_TABLE, keys).items()
                found[Label().parse(name)] = {k: _OF_A_TABLE[k].parse(k, v) for k, v in given}
        return found

    def describe(self) -> str:
        return f"a mapping from a table's name to any of {', '.join(_OF_A_TABLE)}"

    def schema(self) -> dict[str, Any]:
        return {"type": "object", "additionalProperties": Section(_OF_A_TABLE).schema()}


OPTIONS: Options = {
    **_OF_A_TABLE,
    "tables": Option(_TableSettings(), "Other values of these keys for an experiment's `table`."),
    "tensorboard": Option(
        Flag(), "Write TensorBoard event files of all runs into report/tensorboard.", False
    ),
}


def report_settings(given: Mapping[str, Any], table: str = "") -> dict[str, Any]:
    """Return every key of `report` for a table. `given` may lack the keys at their defaults."""
    values = {key: given.get(key, option.default) for key, option in OPTIONS.items()}
    values |= (values["tables"] or {}).get(table, {})
    return values | ({"tune": TUNED_FLAGS} if values["tune"] is None else {})
