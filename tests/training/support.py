"""Users' models and algorithms, and ways to run and compare training."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import numpy as np
import torch
from torch import nn

from fedpipe.store.data import Part, write_data
from fedpipe.store.ragged import Ragged
from fedpipe.store.split import write_split
from fedpipe.training import run
from fedpipe.training.executor.distributed.group import Ranks
from fedpipe.training.executor.server import Server
from fedpipe.training.executor.signals import Watchdog
from fedpipe.training.runtime import factories
from fedpipe.training.runtime.assembly import build_chain
from tests.samples import ROOT

SUPPORT = "tests.training.support"


def train(split, out=None, **flags):
    defaults = {"rounds": 2, "batch_size": 16, "device": "cpu", "progress": False}
    return run(split, out, **defaults | flags)


def objective_for(fed, device, loss=None):
    return factories.build_objective(factories.task_for(fed, None), loss, device)


def server_for(fed, settings, model, cohorts=None):
    """Return a run's server alone, on the device of `model`."""
    device = next(model.parameters()).device
    parts = objective_for(fed, device, settings.loss), build_chain(settings), lambda _: settings.lr
    return Server(fed, model, *parts, cohorts, Ranks(device), Watchdog(), 1)


def assert_same_model(one, other, tolerance=1e-5):
    torch.testing.assert_close(one.state_dict(), other.state_dict(), rtol=tolerance, atol=tolerance)


def read_metrics(out):
    """Return the lines of metrics.jsonl, with the timings set to zero."""
    text = (out / "metrics.jsonl").read_text()
    return [json.loads(line) | {"seconds": 0} for line in text.splitlines()]


def read_record(out):
    return json.loads((out / "run.json").read_text())


def assert_same_run(out, uninterrupted):
    assert (out / "model.pt").read_bytes() == (uninterrupted / "model.pt").read_bytes(), out
    assert read_metrics(out) == read_metrics(uninterrupted), out
    assert read_record(out)["model_digest"] == read_record(uninterrupted)["model_digest"]


def feature_split(folder, features, labels, sizes):
    """Write a split whose clients own consecutive rows. The test rows are the training rows."""
    part, clients = Part(labels, features=features), Ragged.from_sizes(np.arange(sum(sizes)), sizes)
    classes = [str(label) for label in range(labels.max() + 1)]
    digest = write_data(
        folder / "data.h5", {"train": part, "test": part}, classes, params={}, info={}
    )
    rest = {"val": np.empty(0, int), "val_part": "train", "params": {}, "info": {}}
    write_split(folder / "seed-0.h5", train=clients, test=clients, data_digest=digest, **rest)
    return folder / "seed-0.h5"


class Quadratic(nn.Module):
    """A row holds a and b, and its one score is its loss: ½ Σ a(x − b)²."""

    def __init__(self, start):
        super().__init__()
        self.x = nn.Parameter(torch.tensor(start, dtype=torch.float64))

    def forward(self, rows):
        a, b = rows.chunk(2, dim=1)
        return 0.5 * (a * (self.x - b) ** 2).sum(1, keepdim=True)


def quadratic_split(folder, reference):
    rows = np.hstack([reference["a"], reference["b"]])
    return feature_split(folder, rows, np.zeros(len(rows), int), [1] * len(rows))


def final_iterate(split, reference, case, engine):
    result = train(
        split,
        model=Quadratic(reference["x0"]),
        loss=lambda scores, y: scores[:, 0],
        cohorts=case["schedule"],
        rounds=len(case["schedule"]),
        engine=engine,
        lr=reference["eta"],
        clip=reference["gamma"],
        milestones=[6],
        decay=0.5,
        eval_every=99,
        **{key: case[key] for key in ("algorithm", "init_corrections", "prox_mu")},
        **{key: reference[key] for key in ("local_steps", "weight_decay")},
    )
    return result.model.x.tolist()


class Scaled(nn.Linear):
    """In training, each batch is multiplied by a number from `draw`."""

    def __init__(self, draw):
        super().__init__(6, 3)
        self.draw = lambda: draw()  # a copy of a bound method would copy its generator

    def forward(self, x):
        return super().forward(x * self.draw() if self.training else x)


def batch_norm_model(spec):
    """Return a model with dropout and batch norm, whose epochs may end in a batch of one row."""
    layers = nn.Conv2d(spec.shape[0], 4, 8, stride=8), nn.Flatten(), nn.LazyLinear(8)
    return nn.Sequential(
        *layers, nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, spec.num_classes)
    )


def faulty_model(spec):
    """Return `batch_norm_model`, with a fault that the environment can ask for.

    With FAULT=rank,call,signal, that rank sends itself the signal in that forward call of training.
    """
    calls = []

    def count(module, _):
        calls.extend([None] * module.training)
        if os.environ.get("FAULT") and not int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0)):
            rank, call, name = os.environ["FAULT"].split(",")
            if (os.environ.get("RANK", "0"), len(calls)) == (rank, int(call)):
                time.sleep(600) if name == "hang" else os.kill(os.getpid(), signal.Signals[name])

    model = batch_norm_model(spec)
    model.register_forward_pre_hook(count)
    return model


@contextmanager
def start_torchrun(ranks, *arguments, launcher=("--standalone",), **environment):
    command = [sys.executable, "-m", "torch.distributed.run", *launcher, "--local-addr=127.0.0.1"]
    with subprocess.Popen(
        [*command, f"--nproc-per-node={ranks}", *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                process.terminate()


def torchrun(ranks, *arguments, **options):
    """Run torchrun, and return its exit status and all its output."""
    with start_torchrun(ranks, *arguments, **options) as process:
        output, _ = process.communicate(timeout=400)
    return process.returncode, output


def errors(output, prefix="error: "):
    return [line for line in output.splitlines() if line.startswith(prefix)]
