"""Whole rounds of training, data included, beside the loops that people write and pfl-research.

The data is random, in the shapes of Fashion-MNIST, CIFAR-10 and SNLI. pfl is the peer on a CPU. One
of its dependencies pins an old attrs, so install it beside fedpipe with

    pip install --no-deps pfl==0.6.0 dp-accounting==0.5.1 prv-accountant absl-py dm-tree
"""

import statistics
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

import fedpipe
from benchmarks import round_baselines as baselines
from benchmarks.gpu.cases import GPU_CASES, GpuCase
from benchmarks.measure import duration, row, speedup
from fedpipe.store.data import Part, Pixels, write_data
from fedpipe.store.ragged import Ragged
from fedpipe.store.split import write_split
from fedpipe.training import build_model, run
from fedpipe.training.engines.cuda_graphs.capture import CudaRecorder
from fedpipe.training.engines.cuda_graphs.replay import StepGraphs
from fedpipe.training.runtime.device import gpu_backend_flags

# The first rounds warm up caches, and on a GPU record graphs.
WARM_UP, ROUNDS, TURNS = 3, 8, 9
STEPS, BATCH = 10, 32


def federation(
    folder: Path, draw: Callable[[int], dict[str, Any]], rows: int, clients: int, **extras: Any
) -> fedpipe.Federation:
    rng = np.random.default_rng(0)
    sizes = {"train": rows, "test": 64}
    parts = {name: Part(rng.integers(10, size=n), **draw(n)) for name, n in sizes.items()}
    digest = write_data(folder / "data.h5", parts, list("0123456789"), params={}, info={}, **extras)
    nothing = np.empty(0, np.int64)
    write_split(
        folder / "seed-0.h5",
        train=Ragged.from_sizes(rng.permutation(rows), np.full(clients, rows // clients)),
        test=Ragged.from_sizes(nothing, np.zeros(clients, int)),
        val=nothing,
        val_part="train",
        data_digest=digest,
        params={},
        info={},
    )
    return fedpipe.load(folder / "seed-0.h5")


def images(folder: Path, shape: tuple[int, ...], clients: int) -> fedpipe.Federation:
    pixels = Pixels([0.5] * shape[0], [0.25] * shape[0])
    draw = partial(np.random.default_rng(0).integers, 0, 256, dtype=np.uint8)
    rows = clients * STEPS * BATCH
    return federation(folder, lambda n: {"images": draw((n, *shape))}, rows, clients, pixels=pixels)


def features(folder: Path, clients: int) -> fedpipe.Federation:
    draw = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    return federation(folder, lambda n: {"features": draw((n, 8))}, 10 * clients, clients)


def pairs(folder: Path, clients: int) -> fedpipe.Federation:
    rng, words = np.random.default_rng(0), 38_000

    def sentences(rows: int, mean: float) -> Ragged:
        sizes = np.clip(rng.gamma(5, mean / 5, rows).astype(int) + 2, 3, 84)
        return Ragged.from_sizes(rng.integers(1, words, sizes.sum()), sizes)

    table = rng.normal(0, 0.4, (words, 300)) * (np.arange(words) > 0)[:, None]
    extras = {"vocab": list(map(str, range(words))), "embeddings": table}
    return federation(
        folder, lambda n: {"text": (sentences(n, 14), sentences(n, 8))}, 16_000, clients, **extras
    )


def ours(fed: fedpipe.Federation, rounds: int, **flags: Any) -> list[float]:
    flags = {"local_steps": STEPS, "batch_size": BATCH, "lr": baselines.LR} | flags
    result = run(fed, rounds=rounds, eval_every=rounds, progress=False, **flags)
    return [line["seconds"] for line in result.metrics]


def compare(
    contenders: Mapping[str, Callable[[int], list[float]]], rounds: int = ROUNDS
) -> dict[str, float]:
    """The median round of each. They take turns, so all meet the same noise."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(TURNS):
        for name, train in contenders.items():
            seconds[name] += train(rounds)[WARM_UP:]
    return {name: statistics.median(times) for name, times in seconds.items()}


def cost(work: str, baseline: str, theirs: float, mine: float, target: str) -> None:
    ratio = f"{mine / theirs:.3g}× the time"
    row(work, f"{baseline}: {duration(theirs)}", duration(mine), ratio, target)


def cpu_rows(folder: Path) -> None:
    fed, work = images(folder, (1, 28, 28), 10), "CPU round, 2 cores, lenet, 10 clients"
    model = build_model(fed.spec, "lenet")
    tensors = baselines.resident_batches(fed, "cpu", STEPS, BATCH)
    peers = {
        "plain loop on tensors": (partial(baselines.loop, model, tensors), "1.3×"),
        "plain loop on per-sample loaders": (
            partial(baselines.loop, model, baselines.per_sample_loaders(fed, BATCH)),
            "3×",
        ),
    }
    if find_spec("pfl"):
        peers["pfl-research"] = partial(baselines.pfl_rounds, model, tensors), "1.3×"
    else:
        row(work, "pfl-research", "", "skipped: pfl is not installed", "1.3×")
    mine = partial(ours, fed, model="lenet", device="cpu")
    contenders = {"ours": mine, "exact": partial(mine, deterministic=True)}
    seconds = compare(contenders | {name: train for name, (train, _) in peers.items()})
    for name, (_, target) in peers.items():
        speedup(work, name, seconds[name], seconds["ours"], target)
    cost(f"{work}, `--deterministic`", "without", seconds["ours"], seconds["exact"], "none")


def scale_rows(folder: Path) -> None:
    """The model is tiny, so that a cost which grows with the clients would stand out."""
    few, many = (features(folder / str(clients), clients) for clients in (1_000, 1_000_000))
    for algorithm, sampling in (("fedavg", "uniform"), ("scaffold", "size")):
        flags = {"algorithm": algorithm, "sampling": sampling, "model": "linear", "device": "cpu"}
        train = partial(ours, clients_per_round=100, **flags)
        seconds = compare({"few": partial(train, few), "many": partial(train, many)}, rounds=40)
        work = f"Round of 100 among 1,000,000 clients, {algorithm}, {sampling} sampling"
        cost(work, "among 1,000", seconds["few"], seconds["many"], "within 1.2×")


def gpu_contenders(
    folder: Path, case: GpuCase, device: str, floor: StepGraphs
) -> dict[str, Callable[[int], list[float]]]:
    """`ours`, the plain `loop`, and the `floor` if the case has one. All see the same samples."""
    steps, batch = case.steps, case.batch
    if case.model == "birnn":
        fed = pairs(folder, case.clients)
    else:
        fed = images(folder, (3, 32, 32), case.clients)
    model = build_model(fed.spec, case.model).to(device)
    tensors = baselines.resident_batches(fed, device, steps, batch)
    mine = partial(ours, fed, model=case.model, device=device, local_steps=steps, batch_size=batch)
    contenders = {"ours": mine, "loop": partial(baselines.loop, model, tensors)}
    if case.floor_target:
        contenders["floor"] = partial(baselines.one_model, model, tensors, graphs=floor)
    return contenders


def gpu_rows(folder: Path) -> None:
    for case in GPU_CASES:
        work = f"GPU round, {case.model}, {case.clients} clients"
        if not torch.cuda.is_available():
            row(work, "plain loop", "", "skipped: no GPU", case.target)
            continue
        place = folder / f"{case.model}-{case.clients}"
        graphs = StepGraphs(CudaRecorder())
        contenders = gpu_contenders(place, case, "cuda", graphs)
        if (case.model, case.clients) == ("lenet", 100):
            contenders["sequential"] = partial(contenders["ours"], engine="sequential")
        with gpu_backend_flags("fp32", deterministic=False):  # the same arithmetic for all
            seconds = compare(contenders)
        speedup(work, "plain loop", seconds["loop"], seconds["ours"], case.target)
        if "floor" in seconds:
            floor = "one model, same samples" + (", uncaptured" if graphs.why_disabled else "")
            cost(work, floor, seconds["floor"], seconds["ours"], case.floor_target)
        if "sequential" in seconds:
            speedup(work, "`--engine sequential`", seconds["sequential"], seconds["ours"], "15×")


def main() -> None:
    torch.set_num_threads(2)
    with tempfile.TemporaryDirectory() as scratch:
        for rows in (cpu_rows, scale_rows, gpu_rows):
            rows(Path(scratch, rows.__name__))


if __name__ == "__main__":
    main()
