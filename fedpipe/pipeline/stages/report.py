"""The report stage: tables, curves and pictures of what the manifest lists."""

from collections.abc import Iterator

from fedpipe.pipeline.job import Job
from fedpipe.pipeline.stages.base import Plan, Stage

TABLES = ("summary.csv", "tables.md", "tables.tex")  # written beside the page


def plan_report(plan: Plan) -> Iterator[Job]:
    manifest = plan.job_for("manifest.json").output
    yield Job(STAGE.name, STAGE.path(plan.results), {}, {"manifest": manifest})


def report(job: Job) -> None:
    from fedpipe.report.page import write_report  # planning needs no matplotlib

    write_report(job.inputs["manifest"], job.output, job.context.get("threads", 1))


STAGE = Stage(
    "report",
    output="report/index.html",
    log="report/logs/report.log",
    plan=plan_report,
    run=report,
)
