"""Checks of what the built-in models are given."""

from typing import Any

from fedpipe.data.federation import DataSpec
from fedpipe.errors import FedpipeError
from fedpipe.options import Integer, Kind, Number, Option

WIDTH = Integer(at_least=1)
RATE = Number(at_least=0, below=1)

_SUITED = {"images": "lenet", "features": "mlp", "text": "bow"}


def checked(name: str, kind: Kind, value: Any) -> Any:
    return Option(kind, "It is one of `model_args`.", required=True).parse(name, value)


def require(spec: DataSpec, *kinds: str, task: str = "classification") -> None:
    if spec.task != task:
        raise FedpipeError(
            f"this model is for the task {task}, and the data is for {spec.task}. Choose another "
            "`model`, or leave it out for one that suits the data."
        )
    if spec.kind not in kinds:
        raise FedpipeError(
            f"this model takes {' or '.join(kinds)}, and the data holds {spec.kind}. Choose "
            f"another `model`, such as {_SUITED[spec.kind]}."
        )
