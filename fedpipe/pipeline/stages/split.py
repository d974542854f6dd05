"""The stage that turns data.h5 and an experiment's settings into seed-N.h5."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fedpipe.errors import FedpipeError
from fedpipe.partition.listing import read_listing
from fedpipe.partition.split import make_split
from fedpipe.pipeline.job import Job
from fedpipe.store.data import DataFile
from fedpipe.store.split import FeatureNoise, write_split


@contextmanager
def shared(job: Job) -> Iterator[dict[str, Any]]:
    yield {"data": DataFile(job.inputs["data"])}


def build_split(job: Job) -> None:
    data, settings = job.context.get("data") or DataFile(job.inputs["data"]), job.params
    sigma = settings["feature_noise"]
    if sigma and data.modality == "text":
        raise FedpipeError(
            f"`feature_noise` is added to images or numeric features, and {settings['dataset']} "
            "is text. Remove the key from this experiment."
        )
    listing = None
    if "file" in job.inputs:
        rows, test_rows = len(data.parts["train"]), len(data.parts["test"])
        listing = read_listing(job.inputs["file"], rows, test_rows)
    split = make_split(data.parts, settings, listing)
    write_split(
        job.output,
        train=split.train,
        test=split.test,
        val=split.val,
        val_part=split.val_part,
        data_digest=data.digest,
        params=settings,
        info=split.info,
        noise=FeatureNoise(sigma, settings["seed"]) if sigma else None,
    )
