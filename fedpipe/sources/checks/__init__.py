"""The check of a dataset once it is read, whatever its format.

What is hopeless is refused, and what is doubtful gets a warning. What may be meant is never
refused.

labels.py    classes that are no classes, or are spelled in two ways; users likewise
inputs.py    blank inputs, features that repeat the label, and test rows that are in the train part
recorded.py  keeping the warnings with the artifact
"""

from fedpipe.sources.assemble import Assembled
from fedpipe.sources.checks.inputs import check_inputs
from fedpipe.sources.checks.labels import check_labels, check_users


def check_data(data: Assembled, task: str | None, has_own_classes: bool) -> None:
    """`has_own_classes` says that the format or the file states the classes."""
    check_labels(data, task, has_own_classes)
    check_users(data.user_names or [])
    check_inputs(data)
