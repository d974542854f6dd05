"""What the workflow adds to a sweep's arithmetic.

`python -m benchmarks.sweep [runs] [splits] [idle] [--mnist FOLDER]`
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import yaml

from benchmarks.measure import duration, row
from fedpipe import build_splits
from fedpipe.paths import SNAKEFILE
from fedpipe.pipeline.config.check import check_config
from fedpipe.pipeline.origin import stored_params
from fedpipe.pipeline.planner import plan_jobs
from fedpipe.pipeline.stages import STAGES
from fedpipe.store.run import CLIENT_SCORES, FILES, RunFolder

CORES, REPEATS = 2, 3
OURS = ("--snakefile", str(SNAKEFILE), "--configfile", "config.yaml")
EMPTY = """
rule all:
    input: expand("out/{{n}}", n=range({jobs}))

rule empty:
    output: touch("out/{{n}}")
    {action}
"""

Config = dict[str, Any]


def snakemake_seconds(*words: str, cores: int = CORES, expect: str = "(100%) done") -> float:
    command = [sys.executable, "-m", "snakemake", *words, "--cores", str(cores)]
    start = time.perf_counter()
    done = subprocess.run(command, check=True, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    assert expect in done.stderr, done.stderr
    return seconds


def save_config(config: Config) -> Config:
    Path("config.yaml").write_text(yaml.dump(config))
    return config


def _afresh() -> None:
    for folder in ("results", "loop", "out", ".snakemake"):
        shutil.rmtree(folder, ignore_errors=True)


def _compare(
    work: str, baseline: str, theirs: Callable[[], float], ours: Callable[[], float], target: str
) -> None:
    """The two take turns, so that both meet the same noise."""
    pairs = [(theirs(), ours()) for _ in range(REPEATS)]
    them, us = map(statistics.median, zip(*pairs, strict=True))
    row(work, f"{baseline}: {duration(them)}", duration(us), f"{us / them:.2f}× its time", target)


def _train(split: Path, out: str, flags: Config) -> None:
    from fedpipe.training import run

    run(split, out, progress=False, **flags)


def runs(places: Config, dataset: str) -> None:
    """Ours is the whole build from nothing: it also converts the data, splits it and reports."""
    flags = {"model": "mlp", "rounds": 10, "local_steps": 10}
    swept = [{"algorithm": a, "lr": lr} for a in ("fedavg", "fedprox") for lr in (0.05, 0.1)]
    experiment = {"dataset": dataset, "clients": 10, "heterogeneity": [0, 0.3, 0.6, 0.9]}
    experiment |= {"seed": [0, 1, 2], "train": [flags | one for one in swept]}
    config = save_config(places | {"experiments": [experiment]})
    splits = build_splits(config | {"results": "splits"})
    calls = [(split, flags | one) for split in splits for one in swept]
    os.environ["OMP_NUM_THREADS"] = "1"  # as each of the workflow's runs has

    def digests(pattern: str) -> list[str]:
        return sorted(json.loads(file.read_text())["model_digest"] for file in Path().glob(pattern))

    with ProcessPoolExecutor(CORES, get_context("spawn")) as pool:

        def loop(calls: list[tuple[Path, Config]] = calls) -> float:
            _afresh()
            start = time.perf_counter()
            handed = [pool.submit(_train, s, f"loop/{n}", f) for n, (s, f) in enumerate(calls)]
            for call in handed:
                call.result()
            return time.perf_counter() - start

        def workflow() -> float:
            seconds = snakemake_seconds(*OURS)
            assert digests("results/*/runs/*/*/*/run.json") == digests("loop/*/run.json")
            return seconds

        loop(calls[: 4 * CORES])
        work = f"A sweep of {len(calls)} short runs on {dataset}"
        _compare(work, "`run` in two warm processes", loop, workflow, "at most 1.2×")


def splits(places: Config, dataset: str, jobs: int = 1000) -> None:
    """Converting the data counts towards our time."""
    experiment = {"dataset": dataset, "clients": 100, "seed": list(range(jobs // 10))}
    experiment["heterogeneity"] = [tenths / 10 for tenths in range(10)]
    save_config(places | {"experiments": [experiment]})
    Path("Snakefile").write_text(EMPTY.format(jobs=jobs, action='script: "empty.py"'))
    Path("empty.py").touch()

    # With more than the machine has, the empty jobs take less time than with two.
    def empty() -> float:
        _afresh()
        return snakemake_seconds(cores=8)

    def ours() -> float:
        seconds = snakemake_seconds("splits", *OURS, cores=8)
        assert len(list(Path().glob("results/*/splits/*/*.h5"))) == jobs
        return seconds

    work = f"A sweep of {jobs:,} splits of {dataset}"
    _compare(work, f"{jobs:,} empty `script:` jobs", empty, ours, "at most 0.3×")


def idle(places: Config, dataset: str, jobs: int = 5000) -> None:
    """One run is trained, and the others hold copies of its files, which a build only hashes."""
    experiment = {"dataset": dataset, "clients": 10, "seed": list(range(jobs // 50))}
    flags = {"model": "linear", "local_steps": 1, "lr": [n / 1000 for n in range(1, 51)]}
    config = save_config(places | {"experiments": [experiment | {"train": flags}]})
    build_splits(config)
    first, *rest = (job for job in plan_jobs(check_config(config)).values() if job.stage == "train")
    snakemake_seconds(str(first.output), *OURS)
    for job in rest:
        job.output.parent.mkdir(parents=True)
        for name in (*FILES, CLIENT_SCORES):
            shutil.copy(first.output.with_name(name), job.output.parent)
        RunFolder(job.output.parent).write_job(stored_params(job, STAGES[job.stage].version))
    # This build finds them ended, and so leaves Snakemake's notes on each, as a real one would.
    snakemake_seconds(*OURS)
    Path("Snakefile").write_text(EMPTY.format(jobs=jobs, action="threads: 0"))
    snakemake_seconds()
    _compare(
        f"Finding nothing to do among {len(rest) + 1:,} finished runs",
        f"The same for {jobs:,} empty jobs",
        lambda: snakemake_seconds(expect="Nothing to be done"),
        lambda: snakemake_seconds(*OURS, expect="Nothing to be done"),
        "at most 2×",
    )


def main() -> None:
    known = {one.__name__: one for one in (runs, splits, idle)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="|".join(known), help="by default, all")
    parser.add_argument("--mnist", type=Path, help="MNIST's files, for Debian's Fashion-MNIST")
    given = parser.parse_args()
    places = {"offline": True} | ({"mirrors": [str(given.mnist.resolve())]} if given.mnist else {})
    for name in given.rows or known:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            known[name](places, "MNIST" if given.mnist else "FashionMNIST")


if __name__ == "__main__":
    main()
