"""Small configs over the demo's data."""

import json
from dataclasses import replace
from pathlib import Path

from fedpipe.pipeline.config.check import check_config
from fedpipe.pipeline.execute import execute
from fedpipe.pipeline.planner import plan_jobs
from fedpipe.pipeline.stages import AFTER_SPLITS, log_of
from fedpipe.pipeline.staleness import stale_outputs
from fedpipe.store.data import DataFile

QUICK = {"model": "linear", "rounds": 2, "local_steps": 2}


def config(*datasets, results="results", pairs=None, **experiment):
    return {
        "results": str(results),
        "datasets": {
            "fashion": {"base": "FashionMNIST", "source": "demo:fashion"},
            "pairs": {
                "base": "SNLI",
                "source": "demo:snli.zip",
                "vectors": "demo:glove.zip",
                "lowercase": True,
                **(pairs or {}),
            },
        },
        "experiments": [{"dataset": list(datasets), "clients": 4, **experiment}],
    }


def jobs_before_training(mapping) -> dict[Path, object]:
    jobs = plan_jobs(check_config(mapping))
    return {path: job for path, job in jobs.items() if job.stage not in AFTER_SPLITS}


def build(mapping, skip=("report",)):
    """What Snakemake would run, but in this process. Returns those jobs."""
    jobs = plan_jobs(check_config(mapping))
    needed = stale_outputs(jobs)
    chosen = [job for path, job in jobs.items() if path in needed and job.stage not in skip]
    for job in chosen:
        if job.stage in ("train", "search", "choice"):
            log_of(job).parent.mkdir(parents=True, exist_ok=True)
            data = DataFile(jobs[job.inputs["split"]].inputs["data"])
            job = replace(job, context=job.context | {"data": data, "log": log_of(job)})
        execute(job)
    return chosen


def build_with_report(mapping):
    return build(mapping, skip=())


def stale_stages(mapping):
    """The stages that a build of this config would run."""
    jobs = jobs_before_training(mapping)
    return [jobs[path].stage for path in jobs if path in stale_outputs(jobs)]


def runs(folder, name="*"):
    return sorted(folder.glob(f"results/*/runs/*/{name}/seed-*"))


def stale(folder):
    return sorted(folder.glob("results/*/stale/*/*/seed-*"))


def record(run):
    return json.loads((run / "run.json").read_text())


def metrics(run, timed=True):
    """The lines hold their rounds' seconds, which no second attempt would repeat."""
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [line if timed else line | {"seconds": None} for line in lines]
