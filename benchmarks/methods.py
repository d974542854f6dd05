"""The cost of the methods: beside plain loops, pfl-research, byzfl and the last release.

Name some of `release`, `rounds`, `privacy`, `aggregators` and `memory` to run only those.
`benchmarks.rounds` says how to install pfl, and `release` needs the project's git history.
"""

import json
import logging
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from benchmarks import round_baselines as baselines
from benchmarks.measure import alone, duration, race, row, speedup
from benchmarks.method_baselines import METHODS, FedAvg, with_batch_norm
from benchmarks.rounds import BATCH, STEPS, WARM_UP, compare, features, fedpipe_rounds, images
from fedpipe.training import build_model, run
from fedpipe.training.parts import AGGREGATORS

RELEASE = "5259ae1"
_ROOT = Path(__file__).parents[1]
_PAIRS = 40

# It uses only what both versions have. Each line of its input asks for one run.
_WORKER = """
import json, sys, torch
from fedpipe.training import run
torch.set_num_threads(2)
for line in sys.stdin:
    print(json.dumps([one["seconds"] for one in run(**json.loads(line)).metrics]), flush=True)
"""


def release_rows(folder: Path) -> None:
    """Time short runs in turn, in a warm process of each version. The median ratio counts."""
    (tree := folder / "tree").mkdir(parents=True)
    archive = subprocess.run(
        ["git", "archive", RELEASE], cwd=_ROOT, capture_output=True, check=True
    )
    subprocess.run(["tar", "x"], cwd=tree, input=archive.stdout, check=True)
    lenet, tiny = images(folder / "images", (1, 28, 28), 10), features(folder / "features", 1000)
    cases = {
        "lenet, 10 clients": {"split": str(lenet.split.path), "model": "lenet", "rounds": 6},
        "linear, 100 of 1,000 clients": {
            "split": str(tiny.split.path),
            "model": "linear",
            "clients_per_round": 100,
            "rounds": 30,
        },
    }
    with ExitStack() as cleanup:
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        workers = [
            cleanup.enter_context(
                subprocess.Popen([sys.executable, "-c", _WORKER], cwd=cwd, **pipes)
            )
            for cwd in (tree, _ROOT)
        ]
        for work, case in cases.items():
            flags = {"local_steps": STEPS, "eval_every": 99, "device": "cpu", "progress": False}
            times: list[list[float]] = [[], []]
            for turn in range(2 * _PAIRS):
                version = (turn + 1) // 2 % 2  # each goes first in every other pair
                times[version].append(_median_round(workers[version], flags | case))
            ratio = statistics.median(new / old for old, new in zip(*times, strict=True))
            old, new = (duration(statistics.median(seconds)) for seconds in times)
            row(
                f"FedAvg round, {work}",
                f"the release: {old}",
                new,
                f"{ratio:.3g}× the time",
                "1.03×",
            )


def _median_round(worker: Any, flags: dict[str, Any]) -> float:
    print(json.dumps(flags), file=worker.stdin, flush=True)
    return statistics.median(json.loads(worker.stdout.readline())[WARM_UP - 1 :])


def method_rows(folder: Path) -> None:
    fed = images(folder, (1, 28, 28), 10)
    tensors = baselines.resident_batches(fed, "cpu", STEPS, BATCH)
    for name, flags, loop in [("fedavg", {}, FedAvg), *METHODS]:
        model = build_model(fed.spec, "lenet")
        if name == "fedbn":
            flags = flags | {"model": (model := with_batch_norm(model))}
        ours = partial(fedpipe_rounds, fed, device="cpu", **{"model": "lenet", **flags})
        seconds = compare({"ours": ours, "loop": loop(model, tensors).rounds}, WARM_UP + 2)
        speedup(f"Round of {name}", "plain loop", seconds["loop"], seconds["ours"], "1.3×")


def privacy_rows(folder: Path) -> None:
    work = "Private round, lenet, 100 clients"
    if not find_spec("pfl"):
        return row(work, "pfl-research", "", "skipped: pfl is not installed", "1.3×")
    fed = images(folder, (1, 28, 28), 100)
    model, tensors = (
        build_model(fed.spec, "lenet"),
        baselines.resident_batches(fed, "cpu", STEPS, BATCH),
    )
    contenders: dict[str, Any] = {
        "ours": partial(fedpipe_rounds, fed, model="lenet", device="cpu", dp_clip=1, dp_noise=0.1),
        "pfl": partial(baselines.pfl_rounds, model, tensors, clip_and_noise=(1, 0.1)),
    }
    seconds = compare(contenders, WARM_UP + 2, repeats=3)
    speedup(work, "pfl-research", seconds["pfl"], seconds["ours"], "1.3×")


def aggregator_rows(_: Path) -> None:
    import byzfl

    deltas, f = torch.randn(100, 1_000_000), 10
    # byzfl's geometric median stops after three iterations, and ours when it has converged.
    peers: list[tuple[str, dict[str, Any], Any]] = [
        ("mean", {}, byzfl.Average()),
        ("median", {}, byzfl.Median()),
        ("trimmed_mean", {}, byzfl.TrMean(f)),
        ("krum", {}, byzfl.Krum(f)),
        ("geometric_median", {}, byzfl.GeometricMedian()),
        ("centered_clipping", {"tau": 100}, byzfl.CenteredClipping(tau=100.0)),
    ]
    for name, arguments, theirs in peers:
        rule = AGGREGATORS[name](**arguments)
        rule.state = {}
        ours = partial(rule, None, deltas, torch.full((100,), 0.01), f)
        seconds = race({"ours": ours, "byzfl": partial(theirs, deltas)}, repeats=3)
        work = f"{name}, 100 updates of a million numbers"
        speedup(work, "byzfl", seconds["byzfl"], seconds["ours"], "1×")


def _train_heads(split: Path, algorithm: str) -> None:
    flags: dict[str, Any] = {"model": "mlp", "model_args": {"hidden": [1000]}, "device": "cpu"}
    run(split, algorithm=algorithm, clients_per_round=100, rounds=50, progress=False, **flags)


def memory_rows(folder: Path) -> None:
    split, head = features(folder, 100_000).split.path, 4 * (1000 * 10 + 10) / 1e9
    plain, personal = (alone(_train_heads, split, name).gigabytes for name in ("fedavg", "fedper"))
    work = "Peak memory of fedper, 50 rounds of 100 among 100,000 clients"
    result = f"{(personal - plain) / (5000 * head):.2g}× the {5000 * head:.1f} GB of 5,000 heads"
    target = f"not the {100_000 * head:.0f} GB of all"
    row(work, f"fedavg: {plain:.2f} GB", f"{personal:.2f} GB", f"more by {result}", target)


SECTIONS = {
    "release": release_rows,
    "rounds": method_rows,
    "privacy": privacy_rows,
    "aggregators": aggregator_rows,
    "memory": memory_rows,
}


def main() -> None:
    torch.set_num_threads(2)
    logging.disable(logging.WARNING)  # that the random data gives its clients no test rows
    for name in sys.argv[1:] or SECTIONS:
        with tempfile.TemporaryDirectory() as scratch:
            SECTIONS[name](Path(scratch))


if __name__ == "__main__":
    main()
