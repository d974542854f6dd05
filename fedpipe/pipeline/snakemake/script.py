"""What the scripts in workflow/scripts/ call, with the `snakemake` object of their job."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedpipe.pipeline import logs
from fedpipe.pipeline.execute import execute_logged
from fedpipe.pipeline.job import Job
from fedpipe.pipeline.snakemake import backup
from fedpipe.pipeline.snakemake.status_files import is_outdated
from fedpipe.pipeline.stages.base import Stage


def run_stage(stage: Stage, snakemake: Any) -> None:
    outputs, log = list(map(Path, snakemake.output)), Path(snakemake.log[0])
    results, _ = stage.parse_output(outputs[0])
    # Snakemake has reasons of its own to repeat a job, such as file times after a copy.
    if not is_outdated(Path(snakemake.input.status)) and backup.put_back(results, outputs):
        log.write_text(f"It is up to date.\n{logs.WROTE}{outputs[0]}\n", encoding="utf-8")
        return
    job = replace(Job.from_json(snakemake.params.context), params=snakemake.params.settings)
    sys.exit(execute_logged(job, log))
