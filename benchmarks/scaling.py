"""Every stage at its usual size and at ten times that: `python -m benchmarks.scaling [NAME...]`.

Each stage runs in a process of its own. Growth is the ratio of CPU times, and 10× is linear. The
inputs are generated, and need 4 GB in the temporary folder.
"""

import gzip
import shutil
import struct
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import Usage, alone, duration, row
from fedpipe.pipeline.config.check import check_config
from fedpipe.pipeline.execute import execute
from fedpipe.pipeline.planner import plan_jobs

Dataset = dict[str, Any]


def images(folder: Path, times: int) -> Dataset:
    """60,000 images of 28×28, as gzipped IDX"""
    random = np.random.RandomState(0)
    for prefix, blocks in (("train", 6 * times), ("t10k", times)):
        count = blocks * 10_000
        header = gzip.compress(struct.pack(">4I", 0x803, count, 28, 28))
        packed = gzip.compress(random.randint(0, 16, count * 784, np.uint8).tobytes(), 1)
        (folder / f"{prefix}-images-idx3-ubyte.gz").write_bytes(header + packed)
        labels = struct.pack(">2I", 0x801, count) + bytes(range(10)) * (count // 10)
        (folder / f"{prefix}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))
    return {"base": "MNIST", "source": folder}


def numbers(folder: Path, times: int) -> Dataset:
    """A CSV table of 100,000 rows of 20 numbers"""
    table = np.random.RandomState(0).normal(size=(100_000 * times, 20)).round(4).tolist()
    lines = "".join(f"{n % 7},{','.join(map(str, cells))}\n" for n, cells in enumerate(table))
    header = ",".join(["label", *(f"x{n}" for n in range(20))])
    (folder / "table.csv").write_text(f"{header}\n{lines}")
    return {"format": "table", "source": folder / "table.csv", "features": "x*"}


def pairs(folder: Path, times: int) -> Dataset:
    """550,000 pairs of 11 words, with 400,000 vectors of 50"""
    random = np.random.RandomState(0)
    with (folder / "pairs.csv").open("w") as file:
        file.write("label,a,b\n")
        for _ in range(10 * times):
            # Zipf's law, so that the vocabulary grows with the corpus as a real one does.
            words = np.char.add("w", (random.zipf(1.45, (55_000, 2, 11)) % 10**7).astype(str))
            rows = enumerate(words.tolist())
            file.writelines(f"{n % 3},{' '.join(a)},{' '.join(b)}\n" for n, (a, b) in rows)
    vector = " ".join(map(str, random.normal(size=50).round(5)))
    with (folder / "vectors.txt").open("w") as file:
        file.writelines(f"w{n} {vector}\n" for n in range(400_000 * times))
    files = {"source": folder / "pairs.csv", "vectors": folder / "vectors.txt"}
    return {"format": "table", "text": ["a", "b"], **files}


def _round(split: Path) -> None:
    from fedpipe.training import run

    run(split, rounds=1, model="mlp", device="cpu", progress=False)


def _stages(make: Callable[[Path, int], Dataset], folder: Path, times: int) -> dict[str, Usage]:
    (source := folder / "source").mkdir(parents=True)
    config = {"results": folder / "results", "datasets": {"data": make(source, times)}}
    config["experiments"] = [{"dataset": "data", "clients": 100 * times, "heterogeneity": 0.5}]
    used = {}
    for job in plan_jobs(check_config(config)).values():
        used[job.stage] = alone(execute, job)
        if job.stage == "split" and make is images:
            used["train (one round of mlp)"] = alone(_round, job.output)
    shutil.rmtree(folder)
    return used


def main(names: list[str]) -> None:
    makers = {make.__name__: make for make in (images, numbers, pairs)}
    for make in map(makers.__getitem__, names or makers):
        with tempfile.TemporaryDirectory() as scratch:
            usual, large = (_stages(make, Path(scratch, str(times)), times) for times in (1, 10))
        for stage, small in usual.items():
            big = large[stage]
            row(
                f"{make.__doc__}: {stage}",
                f"{duration(small.seconds)}, {small.gigabytes:.2f} GB",
                f"{duration(big.seconds)}, {big.gigabytes:.2f} GB",
                f"grows {big.seconds / small.seconds:.3g}×",
                "linear",
            )


if __name__ == "__main__":
    main(sys.argv[1:])
