"""Builds study.yaml, trains on it, and writes what came out to study.json."""

import json
from pathlib import Path

import h5py
import torch
import yaml
from mine.algorithms import Signs
from mine.losses import smoothed
from mine.models import narrow

import fedpipe
from fedpipe.training import build_model, run

ALGORITHMS = ("fedavg", "fedprox", "scaffold", "fednova", "episode", "episodepp", "minibatch")


def cases(spec):
    """By name: a dataset, and keywords of `run`. `spec` is that of the dataset `readings`."""
    # Whole passes over clients of unequal sizes, or FedNova would be FedAvg. The clip acts on some
    # steps and not on others, or EPISODE++ would be SCAFFOLD.
    uneven = {"local_steps": None, "batch_size": 5, "clients_per_round": 3, "clip": 0.08}
    for algorithm in ALGORITHMS:
        for engine in ("sequential", "stacked"):
            keys = {"algorithm": algorithm, "engine": engine, "model": "mlp"}
            yield f"{algorithm}, {engine}", "readings", keys | uneven
    for model in ("linear", "mlp", "lenet"):
        yield model, "fashion", {"model": model, "eval_every": 3}
    for model in ("bow", "birnn", "bilstm"):
        yield model, "posts", {"model": model, "eval_every": 3}
    yield "sentence pairs", "pairs", {}
    yield "own tokenizer", "stems", {}
    yield "language model", "lines", {"bptt": 6}
    yield "no_normalize", "fashion", {"model": "linear", "no_normalize": True, "no_augment": True}

    torch.manual_seed(0)
    on_readings = {
        "defaults": {},
        "seed": {"seed": 5},
        "adam": {"server_opt": "adam"},
        "yogi": {"server_opt": "yogi", "server_lr": 0.1},
        "server_momentum": {"server_momentum": 0.9, "server_lr": 0.5},
        "momentum": {"momentum": 0.9, "weight_decay": 0.01, "lr": 0.1},
        "milestones": {"milestones": [1, 2], "decay": 0.5},
        "local_epochs": {"local_steps": None, "local_epochs": 2, "batch_size": 8},
        "prox_mu": {"algorithm": "fedprox", "prox_mu": 1},
        "init_corrections": {"algorithm": "scaffold", "init_corrections": True},
        "weighting": {"weighting": "uniform"},
        "sampling by size": {"sampling": "size", "clients_per_round": 2},
        "periodic sampling": {"sampling": "periodic", "sampling_param": [2, 1]},
        "cohorts": {"cohorts": [[0, 1], [3], [1, 2]]},
        "hinge": {"loss": "hinge"},
        "dropout": {"model_args": {"hidden": [8, 4], "dropout": 0.25}},
        "bf16": {"precision": "bf16"},
        "model by name": {"model": "mine.models:narrow", "model_args": {"width": 3}},
        "model as a function": {"model": narrow},
        "model as a module": {"model": build_model(spec, narrow, width=5)},
        "loss by name": {"loss": "mine.losses:smoothed", "lr": 0.1},
        "loss as a function": {"loss": smoothed},
        "algorithm by name": {"algorithm": "mine.algorithms:Smoothed"},
        "algorithm as an object": {"algorithm": Signs()},
    }
    for name, keys in on_readings.items():
        yield name, "readings", keys


def digests():
    for path in sorted(Path("results").rglob("*.h5")):
        with h5py.File(path, locking=False) as file:
            yield path.relative_to("results").as_posix(), file.attrs["digest"]


def main():
    first = {}
    for path in fedpipe.build_splits(yaml.safe_load(Path("study.yaml").read_text())):
        first.setdefault(path.parts[-4], path.absolute())
    found = {"digests": dict(digests()), "models": {}}
    usual = {"rounds": 3, "local_steps": 2, "device": "cpu", "deterministic": True}
    for name, dataset, keys in cases(fedpipe.load(first["readings"]).spec):
        result = run(first[dataset], True, progress=False, **usual | keys)
        found["models"][name] = json.loads((result.out / "run.json").read_text())["model_digest"]
        # The engine is no part of the name, so the next run might find this one complete.
        result.out.rename(result.out.with_name(name))
    Path("study.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main()
