"""The stages of a build. Each file declares one `Stage`: its paths, keys, jobs and work.

download ─┬─ convert ────────────────────────────────────────┬─ split ─ train ─ manifest ─ report
          ├─ tokenize ─ build_vocab ─ filter_vectors ─ embed ┤
          ├─ tokenize_pretrained ────────────────────────────┤
          └─ batch_inputs ─ encode ─ merge_shards ───────────┘

Beside `train` stand `search` and `choice`, for the runs whose settings depend on earlier results.
"""

from pathlib import Path

from fedpipe.pipeline.job import Job
from fedpipe.pipeline.stages.base import Stage
from fedpipe.registry import Registry

# A stage stands after every stage whose outputs it reads.
STAGES: Registry[Stage] = Registry(
    __name__,
    {
        "download": "download:STAGE",
        "convert": "convert:STAGE",
        "tokenize": "tokenize:STAGE",
        "build_vocab": "build_vocab:STAGE",
        "filter_vectors": "filter_vectors:STAGE",
        "embed": "embed:STAGE",
        "tokenize_pretrained": "tokenize_pretrained:STAGE",
        "batch_inputs": "batch_inputs:STAGE",
        "encode": "encode:STAGE",
        "merge_shards": "merge_shards:STAGE",
        "split": "split:STAGE",
        "train": "train:STAGE",
        "search": "tuning.search:STAGE",
        "choice": "tuning.choice:STAGE",
        "manifest": "manifest:STAGE",
        "report": "report:STAGE",
    },
)
# What the target `splits` and `build_splits` leave out.
AFTER_SPLITS = tuple(STAGES)[tuple(STAGES).index("split") + 1 :]


def log_of(job: Job) -> Path:
    """Return the path of the job's log."""
    stage = STAGES[job.stage]
    results, wildcards = stage.parse_output(job.output)
    return results / stage.log.format(**wildcards)
