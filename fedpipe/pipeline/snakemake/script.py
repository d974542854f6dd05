"""What the scripts in workflow/scripts/ call, with the `snakemake` object of their job."""

import gc
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedpipe.pipeline import logs
from fedpipe.pipeline.execute import execute_logged
from fedpipe.pipeline.job import Job
from fedpipe.pipeline.snakemake import backup
from fedpipe.pipeline.snakemake.status_files import is_current
from fedpipe.pipeline.stages.base import Stage


def run_stage(stage: Stage, snakemake: Any) -> None:
    # This is Snakemake's copy of the script. It holds the whole config, with any URL's password,
    # and a kill would leave it behind.
    if (copy := Path(sys.argv[0])).name.startswith("tmp"):
        copy.write_bytes(b"")
    outputs, log = list(map(Path, snakemake.output)), Path(snakemake.log[0])
    results, _ = stage.parse_output(outputs[0])
    # Snakemake has reasons of its own to repeat a job, such as file times after a copy.
    if is_current(Path(snakemake.input.status)) and backup.put_back(results, outputs):
        log.write_text(f"It is up to date.\n{logs.WROTE}{outputs[0]}\n", encoding="utf-8")
        return
    gc.set_threshold(100_000)  # a report's figures are many objects, and little garbage
    job = replace(Job.from_json(snakemake.params.context), params=snakemake.params.settings)
    status = execute_logged(job, log)
    gc.freeze()  # or Python would free the libraries' objects one by one
    sys.exit(status)
