"""A job: one file to build, with all that is needed to build it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

Params = Mapping[str, Any]


@dataclass(frozen=True)
class Job:
    """One output of one stage. It can be written as JSON, and so be run by another process."""

    stage: str
    output: Path
    # What decides the contents. Stored in the output, so it holds no absolute path.
    params: Params
    inputs: Mapping[str, Path] = field(default_factory=dict)
    # Where and how the work is done, which must not change the contents.
    context: Mapping[str, Any] = field(default_factory=dict)
    # The names of inputs that are built only when this job must run, and deleted after it. The
    # output's record leaves them out, so `params` and the other inputs must decide their contents.
    temporary: Sequence[str] = ()

    def to_json(self) -> str:
        return json.dumps(asdict(self), default=str)

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text)
        inputs = {name: Path(path) for name, path in fields["inputs"].items()}
        return cls(**fields | {"output": Path(fields["output"]), "inputs": inputs})


def temporary_outputs(jobs: Mapping[Path, Job]) -> dict[Path, Path]:
    """Return each output that is only another job's temporary input, with that job's output."""
    return {job.inputs[name]: output for output, job in jobs.items() for name in job.temporary}


def has_user_code(params: Params) -> bool:
    """Whether a run has a model, loss or part that is not built in."""
    return any(key.endswith("_sha256") for key in params)
