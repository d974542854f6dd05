"""The cost of the methods: beside plain loops, pfl-research and byzfl.

Name some of `rounds`, `ring`, `privacy`, `aggregators` and `memory` to run only those. Name rows of
`rounds`, such as `fedexp`, to time only them, with fewer repeats.
`benchmarks.rounds` says how to install pfl.
"""

import logging
import sys
import tempfile
from collections.abc import Iterable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks import round_baselines as baselines
from benchmarks.measure import alone, race, row, speedup
from benchmarks.method_baselines import METHODS, FedAvg, with_batch_norm
from benchmarks.round_method_baselines import ROUND_METHODS, with_adapters
from benchmarks.rounds import (
    BATCH,
    REPEATS,
    ROUNDS,
    STEPS,
    WARM_UP,
    compare,
    features,
    fedpipe_rounds,
    images,
    time_ratio_row,
)
from fedpipe import Federation, load
from fedpipe.store.split import write_split
from fedpipe.training import build_model, run
from fedpipe.training.methods import AGGREGATORS

_ROWS = {name: rest for name, *rest in [("fedavg", {}, FedAvg), *METHODS, *ROUND_METHODS]}
_CHANGES_MODEL = {"fedbn": with_batch_norm, "fedex_lora": with_adapters}
_OTHER_CLIENTS = "client_models", "heterofl", "fedproto"  # which do not train as in FedAvg


def method_rows(folder: Path, names: Iterable[str] = _ROWS, repeats: int = REPEATS) -> None:
    fed = _with_server_rows(images(folder, (1, 28, 28), 11))
    tensors = baselines.resident_batches(fed, "cpu", STEPS, BATCH)
    for name in names:
        (flags, loop), model = _ROWS[name], build_model(fed.spec, "lenet")
        if name in _CHANGES_MODEL:
            flags = flags | {"model": (model := _CHANGES_MODEL[name](model))}
        ours = partial(fedpipe_rounds, fed, device="cpu", **{"model": "lenet", **flags})
        seconds = compare({"ours": ours, "loop": loop(model, tensors).rounds}, WARM_UP + 2, repeats)
        target = "1×" if name in _OTHER_CLIENTS else "1.3×"
        speedup(f"Round of {name}", "plain loop", seconds["loop"], seconds["ours"], target)


def _with_server_rows(fed: Federation) -> Federation:
    """Return the split with its last client's rows on the server."""
    split, rest = fed.split, np.arange(fed.num_clients - 1)
    clients = {"train": split.train.take(rest), "test": split.test.take(rest)}
    same = {
        key: getattr(split, key) for key in ("val", "val_part", "data_digest", "params", "info")
    }
    path = split.path.with_name("seed-1.h5")
    write_split(path, server=split.train[len(rest)], **clients, **same)
    return load(path)


def _train_ring(split: Path) -> None:
    run(split, algorithm="dsgd", model="mlp", device="cpu", rounds=3, progress=False)


def ring_rows(folder: Path) -> None:
    feds = {clients: features(folder / str(clients), clients) for clients in (2, 100, 1000)}
    ring = partial(fedpipe_rounds, algorithm="dsgd", model="mlp", device="cpu", local_steps=2)
    seconds = compare({n: partial(ring, feds[int(n)]) for n in ("100", "1000")}, ROUNDS, 5)
    work = "a ring of 1,000 clients"
    time_ratio_row(f"Round of {work}", "100 clients", seconds["100"], seconds["1000"], "12×")
    base, small, large = (alone(_train_ring, fed.split.path).gigabytes for fed in feds.values())
    sizes = f"100 clients: {small - base:.2f} GB", f"{large - base:.2f} GB"
    ratio = f"{(large - base) / (small - base):.3g}× the memory"
    row(f"Peak memory of {work}, above that of 2", *sizes, ratio, "12×")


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
    "ring": ring_rows,
    "privacy": privacy_rows,
    "aggregators": aggregator_rows,
    "memory": memory_rows,
}


def main() -> None:
    torch.set_num_threads(2)
    logging.disable(logging.WARNING)  # that the random data gives its clients no test rows
    known = SECTIONS | {name: partial(method_rows, names=[name], repeats=3) for name in _ROWS}
    if unknown := set(sys.argv[1:]) - known.keys():
        sys.exit(f"There is no {min(unknown)!r}. Choose among {', '.join(known)}.")
    for name in sys.argv[1:] or SECTIONS:
        with tempfile.TemporaryDirectory() as scratch:
            known[name](Path(scratch))


if __name__ == "__main__":
    main()
