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
from benchmarks.gpu.user_code import OwnLoop
from benchmarks.measure import duration, row, speedup
from fedpipe.store.data import Part, Pixels, write_data
from fedpipe.store.ragged import Ragged
from fedpipe.store.split import write_split
from fedpipe.training import build_model, run
from fedpipe.training.executor.device import gpu_backend_flags
from fedpipe.training.executor.engines.cuda_graphs.capture import CudaRecorder
from fedpipe.training.executor.engines.cuda_graphs.replay import StepGraphs

# The first rounds warm up caches, and on a GPU record graphs.
WARM_UP, ROUNDS, REPEATS = 3, 8, 9
STEPS, BATCH = 10, 32


def federation(
    folder: Path,
    draw: Callable[[int], dict[str, Any]],
    rows: int,
    clients: int,
    classes: int = 10,
    server_rows: int = 0,
    **extras: Any,
) -> fedpipe.Federation:
    rng = np.random.default_rng(0)
    sizes = {"train": rows + server_rows, "test": 64}
    parts = {name: Part(rng.integers(classes, size=n), **draw(n)) for name, n in sizes.items()}
    digest = write_data(
        folder / "data.h5", parts, list(map(str, range(classes))), params={}, info={}, **extras
    )
    empty = np.empty(0, np.int64)
    write_split(
        folder / "seed-0.h5",
        train=Ragged.from_sizes(rng.permutation(rows), np.full(clients, rows // clients)),
        test=Ragged.from_sizes(empty, np.zeros(clients, int)),
        val=empty,
        val_part="train",
        server=np.arange(rows, rows + server_rows),
        data_digest=digest,
        params={},
        info={},
    )
    return fedpipe.load(folder / "seed-0.h5")


def images(
    folder: Path, shape: tuple[int, ...], clients: int, server_rows: int = 0
) -> fedpipe.Federation:
    pixels = Pixels([0.5] * shape[0], [0.25] * shape[0])
    draw = partial(np.random.default_rng(0).integers, 0, 256, dtype=np.uint8)
    rows = clients * STEPS * BATCH
    return federation(
        folder,
        lambda n: {"images": draw((n, *shape))},
        rows,
        clients,
        10,
        server_rows,
        pixels=pixels,
    )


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


def fedpipe_rounds(fed: fedpipe.Federation, rounds: int, **flags: Any) -> list[float]:
    """Train with fedpipe, and return the seconds that each round took."""
    flags = {"local_steps": STEPS, "batch_size": BATCH, "lr": baselines.LR} | flags
    result = run(fed, rounds=rounds, eval_every=rounds, progress=False, **flags)
    return [line["seconds"] for line in result.metrics]


def compare(
    contenders: Mapping[str, Callable[[int], list[float]]],
    rounds: int = ROUNDS,
    repeats: int = REPEATS,
    average: Callable[[list[float]], float] = statistics.median,
) -> dict[str, float]:
    """Return each contender's average round time. They alternate, so all meet the same noise."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, train in contenders.items():
            seconds[name] += train(rounds)[WARM_UP:]
    return {name: average(times) for name, times in seconds.items()}


def time_ratio_row(work: str, baseline: str, theirs: float, ours: float, target: str) -> None:
    ratio = f"{ours / theirs:.3g}× the time"
    row(work, f"{baseline}: {duration(theirs)}", duration(ours), ratio, target)


def cpu_rows(folder: Path) -> None:
    fed, work = images(folder, (1, 28, 28), 10), "CPU round, 2 cores, lenet, 10 clients"
    model = build_model(fed.spec, "lenet")
    tensors = baselines.resident_batches(fed, "cpu", STEPS, BATCH)
    peers = {
        "plain loop on tensors": (partial(baselines.plain_loop, model, tensors), "1.3×"),
        "plain loop on per-sample loaders": (
            partial(baselines.plain_loop, model, baselines.per_sample_loaders(fed, BATCH)),
            "3×",
        ),
    }
    if find_spec("pfl"):
        peers["pfl-research"] = partial(baselines.pfl_rounds, model, tensors), "1.3×"
    else:
        row(work, "pfl-research", "", "skipped: pfl is not installed", "1.3×")
    fedpipe_run = partial(fedpipe_rounds, fed, model="lenet", device="cpu")
    contenders = {"ours": fedpipe_run, "exact": partial(fedpipe_run, deterministic=True)}
    seconds = compare(contenders | {name: train for name, (train, _) in peers.items()})
    for name, (_, target) in peers.items():
        speedup(work, name, seconds[name], seconds["ours"], target)
    time_ratio_row(
        f"{work}, `--deterministic`", "without", seconds["ours"], seconds["exact"], "none"
    )


def tiny_rows(folder: Path) -> None:
    """Time rounds of logistic regression on one thread, which are mostly overhead."""
    rng, clients = np.random.default_rng(0), 10
    fed = federation(
        folder, lambda n: {"features": np.float32(rng.random((n, 123)) < 0.11)}, 20_000, clients, 2
    )
    x, y = fed.gatherer("train")(fed.split.train.values.reshape(clients, -1))
    for steps, target in ((1, "2.5×"), (10, "1.5×")):
        ours = partial(fedpipe_rounds, fed, model="linear", local_steps=steps, device="cpu")
        theirs = partial(baselines.batched_loop, x, y, steps, BATCH)
        # Means, as some rounds plan the batches of many.
        seconds = compare(
            {"ours": ours, "loop": theirs}, 300 // steps + 60, average=statistics.fmean
        )
        work = f"Round of a linear model, one thread, 10 clients, {steps} step{'s' * (steps > 1)}"
        time_ratio_row(work, "a batched loop by hand", seconds["loop"], seconds["ours"], target)


def own_loop_rows(folder: Path) -> None:
    """Time `train_client` on one thread, beside the same loop on normalised tensors."""
    fed = images(folder, (1, 28, 28), 10)
    tensors = list(map(baselines.Shuffled, baselines.resident_batches(fed, "cpu", STEPS, BATCH)))
    for name in ("linear", "mlp", "lenet"):
        ours = partial(fedpipe_rounds, fed, model=name, algorithm=OwnLoop, device="cpu")
        theirs = partial(baselines.plain_loop, build_model(fed.spec, name), tensors)
        seconds = compare({"ours": ours, "loop": theirs})
        work = f"Round with `train_client`, one thread, {name}, 10 clients"
        time_ratio_row(work, "the same loop alone", seconds["loop"], seconds["ours"], "1.1×")


def scale_rows(folder: Path) -> None:
    """Time rounds among few and many clients. The model is tiny, so per-client costs stand out."""
    few, many = (features(folder / str(clients), clients) for clients in (1_000, 1_000_000))
    for algorithm, sampling in (("fedavg", "uniform"), ("scaffold", "size")):
        flags = {"algorithm": algorithm, "sampling": sampling, "model": "linear", "device": "cpu"}
        train = partial(fedpipe_rounds, clients_per_round=100, **flags)
        seconds = compare({"few": partial(train, few), "many": partial(train, many)}, rounds=40)
        work = f"Round of 100 among 1,000,000 clients, {algorithm}, {sampling} sampling"
        time_ratio_row(work, "among 1,000", seconds["few"], seconds["many"], "within 1.2×")


def gpu_contenders(
    folder: Path, case: GpuCase, device: str, floor: StepGraphs
) -> dict[str, Callable[[int], list[float]]]:
    """Return `ours`, the plain `loop` and, if the case has one, the `floor`, on equal samples."""
    steps, batch = case.steps, case.batch
    if case.model == "birnn":
        fed = pairs(folder, case.clients)
    else:
        fed = images(folder, (3, 32, 32), case.clients)
    model = build_model(fed.spec, case.model).to(device)
    tensors = baselines.resident_batches(fed, device, steps, batch)
    fedpipe_run = partial(
        fedpipe_rounds, fed, model=case.model, device=device, local_steps=steps, batch_size=batch
    )
    contenders = {"ours": fedpipe_run, "loop": partial(baselines.plain_loop, model, tensors)}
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
            time_ratio_row(work, floor, seconds["floor"], seconds["ours"], case.floor_target)
        if "sequential" in seconds:
            speedup(work, "`--engine sequential`", seconds["sequential"], seconds["ours"], "15×")


def main() -> None:
    threads = {cpu_rows: 2, tiny_rows: 1, own_loop_rows: 1, scale_rows: 2, gpu_rows: 2}
    with tempfile.TemporaryDirectory() as scratch:
        for rows in threads:
            torch.set_num_threads(threads[rows])
            rows(Path(scratch, rows.__name__))


if __name__ == "__main__":
    main()
