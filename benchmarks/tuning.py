"""`search: halving` beside the full grid, on Debian's Fashion-MNIST.

`python -m benchmarks.tuning [--keep FOLDER]`
"""

import argparse
import statistics
import tempfile
from collections import defaultdict
from contextlib import chdir
from pathlib import Path
from typing import Any

import fedpipe
from benchmarks.measure import duration, row
from benchmarks.sweep import OURS, save_config, snakemake_seconds
from fedpipe.store.run import METRICS

RATES = [0.05 * 2**power for power in range(-4, 5)]
_SPLITS = {"dataset": "FashionMNIST", "partition": "dirichlet", "clients": 10, "val_ratio": 0.1}
_FLAGS = {"model": "mlp", "rounds": 45, "local_steps": 10, "eval_every": 5, "lr": RATES}
# Early rounds favour large rates, so a convolutional model and a decaying schedule are among them.
_CELLS = [
    ([0.1, 1], {"algorithm": ["fedavg", "scaffold"]}),
    ([0.1], {"lr_schedule": "cosine"}),
    ([1], {"model": "lenet"}),
]


def _build(search: str) -> tuple[float, int]:
    """Return the seconds and the rounds of a build whose splits are there."""
    shared = _SPLITS | {"seed": [0, 1, 2], "search": search}
    experiments = [shared | {"alpha": alpha, "train": _FLAGS | flags} for alpha, flags in _CELLS]
    fedpipe.build_splits(
        save_config({"results": search, "offline": True, "experiments": experiments})
    )
    seconds = snakemake_seconds(*OURS)
    # A finalist begins with the very lines of its candidate, whose rounds count once.
    files = Path(search).glob(f"*/*/*/*/*/{METRICS}")
    lines = {(file.parts[-4:], line) for file in files for line in file.read_text().splitlines()}
    return seconds, len(lines)


def _cells(results: str) -> dict[str, tuple[float, float]]:
    """Return each cell's chosen rate and its mean test accuracy."""
    chosen: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for run in (run for run in fedpipe.results(results) if run["chosen"]):
        name = "{algorithm}, {model}, {lr_schedule} rate, α = {alpha:g}".format(**run)
        chosen[name].append(run)
    return {
        name: (runs[0]["lr"], 100 * statistics.fmean(run["test_accuracy"] for run in runs))
        for name, runs in chosen.items()
    }


def compare() -> None:
    (seconds, rounds), (our_seconds, our_rounds) = _build("grid"), _build("halving")
    row("Rounds", f"{rounds:,}", f"{our_rounds:,}", f"{rounds / our_rounds:.2f}× fewer", "3.5×")
    row(
        "Time", duration(seconds), duration(our_seconds), f"{seconds / our_seconds:.2f}× less", "3×"
    )
    grid = _cells("grid")
    for name, ours in _cells("halving").items():
        theirs, found = (f"{score:.2f} at {lr:g}" for lr, score in (grid[name], ours))
        row(name, theirs, found, f"{ours[1] - grid[name][1]:+.2f}", "within 0.5")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a new folder, in which both builds stay")
    if keep := parser.parse_args().keep:
        keep.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as folder, chdir(keep or folder):
        compare()


if __name__ == "__main__":
    main()
