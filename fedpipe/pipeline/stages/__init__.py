"""The table of stages."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stage:
    # Named and not imported, so that a job loads its own stage's libraries and no other's.
    function: str
    # Raise it when the same params and inputs start to give other contents: old files are rebuilt.
    version: int
    # Of a stage whose jobs come in batches: a context manager that yields what they have in common.
    shared: str = ""


STAGES = {
    "download": Stage("fedpipe.build.download:download", 1),
    "convert": Stage("fedpipe.build.datasets:convert", 1),
    "tokenize": Stage("fedpipe.build.datasets:tokenize", 1),
    "build_vocab": Stage("fedpipe.build.datasets:build_vocab", 1),
    "filter_vectors": Stage("fedpipe.build.datasets:filter_vectors", 1),
    "embed": Stage("fedpipe.build.datasets:embed", 1),
    "split": Stage("fedpipe.build.splits:build_split", 1, "fedpipe.build.splits:shared"),
    "train": Stage("fedpipe.build.runs:train", 1, "fedpipe.build.training:shared"),
    "manifest": Stage("fedpipe.build.reports:manifest", 1),
    "report": Stage("fedpipe.build.reports:report", 1),
}
