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
    "download": Stage("fedpipe.pipeline.stages.download:download", 1),
    "convert": Stage("fedpipe.pipeline.stages.embed:convert", 1),
    "tokenize": Stage("fedpipe.pipeline.stages.embed:tokenize", 1),
    "build_vocab": Stage("fedpipe.pipeline.stages.embed:build_vocab", 1),
    "filter_vectors": Stage("fedpipe.pipeline.stages.embed:filter_vectors", 1),
    "embed": Stage("fedpipe.pipeline.stages.embed:embed", 1),
    "split": Stage(
        "fedpipe.pipeline.stages.split:build_split", 1, "fedpipe.pipeline.stages.split:shared"
    ),
    "train": Stage(
        "fedpipe.pipeline.stages.train:train", 1, "fedpipe.pipeline.stages.train.launch:shared"
    ),
    "manifest": Stage("fedpipe.pipeline.stages.manifest:manifest", 1),
    "report": Stage("fedpipe.pipeline.stages.manifest:report", 1),
}
