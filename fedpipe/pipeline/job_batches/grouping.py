"""Which splits and runs share a process."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from fedpipe.pipeline.config.experiments import RESOURCE_OPTIONS
from fedpipe.pipeline.job import Job
from fedpipe.pipeline.job_batches.batch import JobBatch
from fedpipe.pipeline.stages.train.gpus import visible_gpus

BATCHED = ("split", "train")

_SPLITS_PER_SUBMISSION = 25
# Work is counted in steps of a small model. Starting a process costs a twentieth of this.
_WORTH_A_PROCESS = 40_000
_STEPS_PER_SPLIT = 200
# Guesses, for what only the data could tell.
_USUAL_ROWS, _USUAL_CLIENTS = 50_000, 100
# More batches than cores let Snakemake even out what the guesses miss.
_MOST_WAVES = 4

# Runs that differ only in `rounds`, shortest first: each goes on from the one before.
_Family = list[Job]


def form_batches(due: Iterable[Job], plan: Mapping[Path, Job], cores: int | None) -> list[JobBatch]:
    """`cores` is None on a cluster, where the config sets the sizes."""
    groups: dict[str, dict[str, _Family]] = defaultdict(lambda: defaultdict(list))
    for job in sorted(due, key=lambda job: job.params.get("rounds", 0)):
        alike = [str(job.inputs.get("split", job.output)), {**job.params, "rounds": None}]
        groups[_group(job, plan)][json.dumps(alike, sort_keys=True)].append(job)
    batches = []
    for group in groups.values():
        families = list(group.values())
        batches += _in_order(families) if cores is None else _balanced(families, plan, cores)
    return list(map(JobBatch, batches))


def steps(job: Job, plan: Mapping[Path, Job]) -> float:
    """A rough measure of a split's or a run's work."""
    if job.stage == "split":
        return _STEPS_PER_SPLIT
    params = job.params
    clients = plan[job.inputs["split"]].params.get("clients") or _USUAL_CLIENTS
    each = params["local_steps"] or (
        params["local_epochs"] * _USUAL_ROWS / clients / params["batch_size"]
    )
    return params["rounds"] * (params["clients_per_round"] or clients) * each


def _group(job: Job, plan: Mapping[Path, Job]) -> str:
    """What must be equal for two jobs to share a process."""
    if job.stage == "split":
        return str(job.inputs["data"])
    data = str(plan[job.inputs["split"]].inputs["data"])
    # cuBLAS learns only once in a process whether it is to be deterministic.
    flags = [job.params["device"], job.params["deterministic"]]
    return json.dumps([data, *flags, *(job.context[key] for key in RESOURCE_OPTIONS)])


def _in_order(families: Sequence[_Family]) -> list[list[Job]]:
    jobs = [job for family in families for job in family]
    size = jobs[0].context.get("runs_per_job", _SPLITS_PER_SUBMISSION)
    return [jobs[start : start + size] for start in range(0, len(jobs), size)]


def _balanced(families: Sequence[_Family], plan: Mapping[Path, Job], cores: int) -> list[list[Job]]:
    first = families[0][0]
    if first.context.get("processes", 1) > 1:  # each starts its own torchrun in any case
        return list(families)
    work = [steps(family[-1], plan) for family in families]
    places = _places(first, cores)
    waves = min(_MOST_WAVES, max(1, int(sum(work) / places / _WORTH_A_PROCESS)))
    loads = [0.0] * min(len(families), places * waves)
    dealt: list[list[int]] = [[] for _ in loads]
    # Equal settings are dealt in a row, so that no batch gets all runs of the slow model.
    order = [(-size, str(family[-1].params)) for size, family in zip(work, families, strict=True)]
    for number in sorted(range(len(order)), key=order.__getitem__):
        lightest = loads.index(min(loads))
        loads[lightest] += work[number]
        dealt[lightest].append(number)
    return [[job for number in sorted(hand) for job in families[number]] for hand in dealt]


def _places(job: Job, cores: int) -> int:
    """How many such jobs can really run at once."""
    places = min(cores, os.cpu_count() or 1) // job.context.get("threads", 1)
    wants_gpu = job.stage == "train" and job.params["device"] != "cpu" and job.context["gpus"] != 0
    if wants_gpu and (gpus := 1 if ":" in job.params["device"] else len(visible_gpus())):
        places = min(places, gpus * job.context["runs_per_gpu"])
    return max(1, places)
