"""Which splits and runs share a process."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from fedpipe.pipeline.config.experiments import RESOURCE_OPTIONS
from fedpipe.pipeline.gpus import visible_gpus
from fedpipe.pipeline.job import Job
from fedpipe.pipeline.job_batches.batch import JobBatch

BATCHED = ("split", "train", "search", "choice")

_SPLITS_PER_SUBMISSION = 25
# The least work that is worth a process, whose start costs a twentieth of this.
_STEPS_PER_BATCH = 40_000
_STEPS_PER_SPLIT = 200
# Guesses, for what only the data could tell.
_USUAL_ROWS, _USUAL_CLIENTS = 50_000, 100
# More batches than cores let Snakemake even out what the guesses miss.
_MOST_WAVES = 4

# Runs that differ only in `rounds`, shortest first: each continues from the one before.
_Series = list[Job]


def form_batches(
    pending: Iterable[Job], plan: Mapping[Path, Job], cores: int | None
) -> list[JobBatch]:
    """Group the jobs into batches. `cores` is None on a cluster, where the config sets sizes."""
    groups: dict[str, dict[str, _Series]] = defaultdict(lambda: defaultdict(list))
    for job in sorted(pending, key=lambda job: job.params.get("rounds", 0)):
        key = [str(job.inputs.get("split", job.output)), {**job.params, "rounds": None}]
        groups[_group_key(job, plan)][json.dumps(key, sort_keys=True)].append(job)
    batches = []
    for group in groups.values():
        series = list(group.values())
        batches += _fixed_size(series) if cores is None else _balanced(series, plan, cores)
    return list(map(JobBatch, batches))


def estimated_steps(job: Job, plan: Mapping[Path, Job]) -> float:
    """Return a rough measure of a split's or a run's work, in SGD steps of a small model."""
    if job.stage == "split":
        return _STEPS_PER_SPLIT
    params = job.params
    clients = plan[job.inputs["split"]].params.get("clients") or _USUAL_CLIENTS
    batches = 1 if params["batch_size"] == "full" else _USUAL_ROWS / clients / params["batch_size"]
    each = params["local_steps"] or params["local_epochs"] * batches
    return (
        job.context.get("length", 1)
        * params["rounds"]
        * (params["clients_per_round"] or clients)
        * each
    )


def _group_key(job: Job, plan: Mapping[Path, Job]) -> str:
    """Return what must be equal for two jobs to share a process."""
    if job.stage == "split":
        return str(job.inputs["data"])
    data = str(plan[job.inputs["split"]].inputs["data"])
    # cuBLAS learns only once in a process whether it is to be deterministic.
    flags = [job.params["device"], job.params["deterministic"]]
    # A job's `depth` is greater than that of any run or search that it waits for.
    flags += [job.stage, job.context.get("depth"), job.context.get("is_awaited")]
    return json.dumps([data, *flags, *(job.context[key] for key in RESOURCE_OPTIONS)])


def _fixed_size(series: Sequence[_Series]) -> list[list[Job]]:
    jobs = [job for runs in series for job in runs]
    size = jobs[0].context.get("runs_per_job", _SPLITS_PER_SUBMISSION)
    return [jobs[start : start + size] for start in range(0, len(jobs), size)]


def _balanced(series: Sequence[_Series], plan: Mapping[Path, Job], cores: int) -> list[list[Job]]:
    first = series[0][0]
    if first.context.get("processes", 1) > 1:  # each starts its own torchrun in any case
        return list(series)
    work = [estimated_steps(runs[-1], plan) for runs in series]
    slots = _parallel_slots(first, cores)
    waves = min(_MOST_WAVES, max(1, int(sum(work) / slots / _STEPS_PER_BATCH)))
    loads = [0.0] * min(len(series), slots * waves)
    assigned: list[list[int]] = [[] for _ in loads]
    # Equal settings are assigned in turn, so that no batch gets all runs of the slow model.
    order = [(-size, str(runs[-1].params)) for size, runs in zip(work, series, strict=True)]
    for number in sorted(range(len(order)), key=order.__getitem__):
        lightest = loads.index(min(loads))
        loads[lightest] += work[number]
        assigned[lightest].append(number)
    return [[job for number in sorted(members) for job in series[number]] for members in assigned]


def _parallel_slots(job: Job, cores: int) -> int:
    """Return how many such jobs the machine's cores and GPUs can run at once."""
    slots = min(cores, os.cpu_count() or 1) // job.context.get("threads", 1)
    wants_gpu = job.stage != "split" and job.params["device"] != "cpu" and job.context["gpus"] != 0
    if wants_gpu and (gpus := 1 if ":" in job.params["device"] else len(visible_gpus())):
        slots = min(slots, gpus * job.context["runs_per_gpu"])
    return max(1, slots)
