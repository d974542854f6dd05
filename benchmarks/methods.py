"""The cost of the methods: beside plain loops, pfl-research and byzfl.

Name some of `rounds`, `privacy`, `aggregators` and `memory` to run only those.
`benchmarks.rounds` says how to install pfl.
"""

import logging
import sys
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from benchmarks import round_baselines as baselines
from benchmarks.measure import alone, race, row, speedup
from benchmarks.method_baselines import METHODS, FedAvg, with_batch_norm
from benchmarks.rounds import BATCH, STEPS, WARM_UP, compare, features, fedpipe_rounds, images
from fedpipe.training import build_model, run
from fedpipe.training.methods import AGGREGATORS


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
