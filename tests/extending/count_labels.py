"""A stage that counts the training rows of each class, for datasets that ask for it."""

from collections.abc import Iterator

import numpy as np

from fedpipe.options import Option, Options
from fedpipe.pipeline.job import Job
from fedpipe.pipeline.stages.base import Plan, Stage
from fedpipe.store.artifact import write_artifact
from fedpipe.store.data import DataFile

OPTIONS: Options = {"count_labels": Option(bool, "Whether to count each class's rows.", False)}


def plan_count_labels(plan: Plan) -> Iterator[Job]:
    for dataset in plan.datasets:
        if dataset.values(OPTIONS)["count_labels"]:
            data = plan.job_for(f"{dataset.name}/data.h5").output
            yield plan.new_job(STAGE, dataset, {}, data=data)


def count_labels(job: Job) -> None:
    counts = np.bincount(DataFile(job.inputs["data"]).parts["train"].labels)
    # The stored params are what tells a later build whether the file is out of date.
    write_artifact(job.output, "fedpipe-counts", {"counts": counts}, params=job.params, info={})


STAGE = Stage(
    "count_labels",
    output="{dataset}/label_counts.h5",
    log="{dataset}/logs/count_labels.log",
    plan=plan_count_labels,
    run=count_labels,
    options=OPTIONS,
)
