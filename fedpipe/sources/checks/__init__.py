"""The check of a dataset once it is read, whatever its format.

What would give a wrong result is refused, with the key that settles it. What is only unusual gets a
warning.

labels.py   classes that are no classes, or are spelled in two ways; users likewise
inputs.py   blank inputs, and features that give the label away
overlap.py  rows that occur twice, and test rows that are in the train part
"""

from collections.abc import Mapping
from typing import Any

from fedpipe.sources.assemble import Assembled
from fedpipe.sources.checks.inputs import check_inputs
from fedpipe.sources.checks.labels import check_labels, check_users
from fedpipe.sources.checks.overlap import check_overlap
from fedpipe.sources.raw import RawDataset


def check_data(data: Assembled, raw: RawDataset, options: Mapping[str, Any]) -> None:
    """`options` has the ROW_OPTIONS."""
    check_labels(data, raw, options["task"], set((options["label_map"] or {}).values()))
    check_users(data.user_names or [])
    if check_inputs(data, raw.columns) and not options["allow_overlap"]:
        check_overlap(data)
