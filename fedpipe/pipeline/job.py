"""The unit of planning."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self


@dataclass(frozen=True)
class Job:
    """One file to build."""

    stage: str
    output: Path
    # What decides the contents. Stored in the output, so it holds no absolute path.
    params: Mapping[str, Any]
    inputs: Mapping[str, Path] = field(default_factory=dict)
    # Where and how the work is done, which must not change the contents.
    context: Mapping[str, Any] = field(default_factory=dict)

    def to_json(self) -> str:
        return json.dumps(asdict(self), default=str)

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text)
        inputs = {name: Path(path) for name, path in fields["inputs"].items()}
        return cls(**fields | {"output": Path(fields["output"]), "inputs": inputs})


def names_code(params: Mapping[str, Any]) -> bool:
    """Whether a run has a model, loss or algorithm that is not built in."""
    return any(key.endswith("_sha256") for key in params)
