"""Checks of the built-in models' arguments, and of the data that they are built for."""

from typing import Any

from fedpipe.data.federation import DataSpec
from fedpipe.errors import FedpipeError
from fedpipe.options import Option
from fedpipe.store.data import LABELLED_TASKS

_SUGGESTED_MODELS = {"images": "lenet", "features": "mlp", "text": "bow"}


def parse_model_arg(name: str, kind: Any, value: Any) -> Any:
    """Return the checked value of one of `model_args`."""
    return Option(kind, "It is one of `model_args`.", required=True).parse(name, value)


def require_data(spec: DataSpec, *kinds: str, task: str = "classification") -> None:
    """Raise an error unless the data is of one of `kinds`, and is for `task`.

    A classifier serves all labels but masks, as it has `spec.num_classes` plain outputs.
    """
    has_plain_outputs = spec.task in LABELLED_TASKS and spec.task != "segmentation"
    if not (has_plain_outputs if task == "classification" else spec.task == task):
        raise FedpipeError(
            f"this model is for the task {task}, and the data is for {spec.task}. Choose another "
            "`model`, or leave it out for one that suits the data."
        )
    if spec.kind not in kinds:
        raise FedpipeError(
            f"this model takes {' or '.join(kinds)}, and the data holds {spec.kind}. Choose "
            f"another `model`, such as {_SUGGESTED_MODELS[spec.kind]}."
        )
