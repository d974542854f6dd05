"""The download stage. Its output is a receipt, so that Snakemake never deletes a source file."""

from pathlib import Path

from fedpipe.pipeline.job import Job
from fedpipe.sources.download.fetch import fetch


def download(job: Job) -> None:
    receipt = fetch(
        job.params["name"],
        job.params["source"],
        job.params["sha256"],
        downloads=Path(job.context["downloads"]),
        mirrors=job.context["mirrors"],
        offline=job.context["offline"],
    )
    receipt.write(job.output, job.params)
