"""Client splits: against Flower Datasets, and at a million clients.

    python -m benchmarks.splits [--scale 0.1] [--only flower|scale] [--match dirichlet]

fedpipe is always timed on the whole split stage: from opening data.h5 to the written file, with the
test sets, the statistics and the digest. Rows are synthetic, and a tenth as many are test rows.

Against Flower: 60,000 rows of 10 labels go to 1,000 clients. Flower Datasets'
DirichletPartitioner(alpha=0.5) gets an in-memory dataset that holds nothing but the labels, and is
timed up to its first partition, by when it has computed all partitions. Its minimum partition size
is 0, so it never has to draw again.

At scale: 10 million rows go to 1 million clients, each case in a process of its own. Memory is that
process's peak resident set. Growth is its CPU time over that of a tenth of the rows and clients:
10× is linear. User mode is given too, since the kernel's time for fresh pages varies widely.
"""

import argparse
import json
import logging
import os
import re
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import Usage, alone, duration, race, row, speedup
from fedpipe.partition.settings import resolve_settings
from fedpipe.pipeline.job import Job
from fedpipe.pipeline.stages.split import build_split
from fedpipe.store.data import Part, write_data

Case = dict[str, Any]

MANY_LABELS: list[Case] = [
    {"partition": "iid"},
    {"partition": "heterogeneity", "heterogeneity": 0.5},
    {"partition": "shards"},
    {"partition": "natural"},
]
CASES: list[Case] = [
    *MANY_LABELS,
    {"partition": "labels"},
    {"partition": "quantity", "alpha": 0.5},
    {"partition": "dirichlet", "alpha": 0.5},
    {"partition": "dirichlet", "alpha": 0.0001},
    {"partition": "dirichlet", "alpha": 0.5, "sizes": "capped"},
    {"partition": "dirichlet", "alpha": 0.5, "sizes": "equal"},
    {"partition": "dirichlet", "alpha": 0.0001, "sizes": "equal"},
    {"partition": "file", "file": "clients.json"},
    {"partition": "file", "file": "clients.csv"},
    {"partition": "heterogeneity", "target_hellinger": 0.6},
    {"partition": "dirichlet", "target_hellinger": 0.6},
]


def name_of(case: Case) -> str:
    return " ".join(f"{key}={value}" for key, value in case.items()).removeprefix("partition=")


def synthetic(rows: int, labels: int, users: int | None = None) -> dict[str, Part]:
    rng = np.random.RandomState(0)
    return {
        name: Part(
            rng.randint(labels, size=size),
            None if users is None else rng.permutation(size) % users,
            features=np.zeros((size, 1), np.float32),
        )
        for name, size in (("train", rows), ("test", rows // 10))
    }


def write_listing(path: Path, rows: int, clients: int) -> Path:
    """Write a file of clients: JSON with a list per client, or CSV with a line per row."""
    lists = np.random.RandomState(0).permutation(rows // clients * clients).reshape(clients, -1)
    with path.open("w") as file:
        if path.suffix == ".json":
            file.write(json.dumps(lists.tolist()))
        else:
            file.write("client,row\n")
            for client, client_rows in enumerate(lists):
                file.writelines(f"{client},{number}\n" for number in client_rows.tolist())
    return path


def job_for(folder: Path, case: Case, rows: int, clients: int, labels: int) -> Job:
    natural = case["partition"] == "natural"
    inputs = {"data": folder / f"{rows}-{labels}-{natural}.h5"}
    if not inputs["data"].exists():
        parts = synthetic(rows, labels, clients if natural else None)
        write_data(inputs["data"], parts, list(map(str, range(labels))), params={}, info={})
    if "file" in case:
        inputs["file"] = write_listing(folder / case["file"], rows, clients)
    settings = resolve_settings(case if natural else case | {"clients": clients})
    return Job("split", folder / "split.h5", settings | {"dataset": "synthetic"}, inputs)


def against_flower(folder: Path, cases: list[Case]) -> None:
    os.environ |= {"FLWR_TELEMETRY_ENABLED": "0", "HF_HUB_OFFLINE": "1"}
    from datasets import Dataset
    from flwr_datasets.partitioner import DirichletPartitioner

    dataset = Dataset.from_dict({"label": synthetic(60_000, 10)["train"].labels})

    def flower() -> None:
        partitioner = DirichletPartitioner(1000, "label", alpha=0.5, min_partition_size=0)
        partitioner.dataset = dataset
        partitioner.load_partition(0)

    ours = {name_of(c): partial(build_split, job_for(folder, c, 60_000, 1000, 10)) for c in cases}
    seconds = race({"flower": flower, **ours}, repeats=7)
    for name in ours:
        peer = "flwr-datasets Dirichlet(0.5)"
        speedup(f"1,000 clients: {name}", peer, seconds["flower"], seconds[name], "10×")


def run_stage(folder: Path, case: Case, rows: int, labels: int) -> Usage:
    return alone(build_split, job_for(folder, case, rows, rows // 10, labels))


def at_scale(folder: Path, cases: list[Case], rows: int) -> None:
    for labels, chosen in (10, cases), (1000, [case for case in cases if case in MANY_LABELS]):
        for case in chosen:
            tenth, user_tenth, _ = run_stage(folder, case, rows // 10, labels)
            seconds, user, gigabytes = run_stage(folder, case, rows, labels)
            row(
                f"{rows:,} rows, {rows // 10:,} clients, {labels:,} labels: {name_of(case)}",
                f"a tenth: {duration(tenth)}",
                duration(seconds),
                f"grows {seconds / tenth:.3g}× (user mode {user / user_tenth:.3g}×); "
                f"{gigabytes:.2f} GB",
                "linear; under 2 GB",
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--scale", type=float, default=1.0, help="share of the 10 million rows")
    parser.add_argument("--only", choices=("flower", "scale"))
    parser.add_argument("--match", default="", help="a pattern for the names of the cases to run")
    parser.add_argument("--scratch", type=Path, help="a folder with 1.5 GB free")
    arguments = parser.parse_args()
    cases = [case for case in CASES if re.search(arguments.match, name_of(case))]
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as folder:
        if arguments.only != "scale":
            against_flower(Path(folder), cases)
        if arguments.only != "flower":
            at_scale(Path(folder), cases, round(10_000_000 * arguments.scale))


if __name__ == "__main__":
    main()
