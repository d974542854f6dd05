"""A job: one file to build, with all that is needed to build it."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

Params = Mapping[str, Any]

_SECRETS = "FEDPIPE_SECRETS"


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
    # The names of inputs that are built only when this job must run, and that it deletes. The
    # output's record leaves them out, so `params` and the other inputs must decide their contents.
    temporary: Sequence[str] = ()
    # URLs that hold a password or token, by the names that stand for them in `params` and
    # `context`. They reach another process through its environment, as Snakemake logs commands.
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)

    @property
    def scratch(self) -> Path:
        """The folder for temporary arrays: the output's, as the system's /tmp may not fit them."""
        return self.output.parent

    def to_json(self) -> str:
        return json.dumps({k: v for k, v in vars(self).items() if k != "secrets"}, default=str)

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text)
        inputs = {name: Path(path) for name, path in fields["inputs"].items()}
        secrets = json.loads(os.environ.get(_SECRETS, "{}"))
        return cls(**fields | {"output": Path(fields["output"]), "inputs": inputs}, secrets=secrets)

    def export_secrets(self) -> None:
        """Let `from_json` find this job's secrets in the processes that this one starts."""
        if self.secrets:
            known = json.loads(os.environ.get(_SECRETS, "{}"))
            os.environ[_SECRETS] = json.dumps({**known, **self.secrets})


def temporary_outputs(jobs: Mapping[Path, Job]) -> dict[Path, Path]:
    """Return each output that is only another job's temporary input, with that job's output."""
    return {job.inputs[name]: output for output, job in jobs.items() for name in job.temporary}


def has_user_code(params: Params) -> bool:
    """Whether a run has a model, loss or part that is not built in."""
    return any(key.endswith("_sha256") for key in params)
