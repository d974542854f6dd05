"""Run on each rank of one launch: `many_runs.py SPLITS OUT`. The runs share a slow launch."""

import json
import os
import sys
from pathlib import Path

import torch

from fedpipe.training.executor.client import state
from tests.training.support import batch_norm_model, final_iterate, train

EXACT = {"deterministic": True, "rounds": 3}
RANK = int(os.environ.get("RANK", 0))


def made_on_each_rank():
    """Only rank 0's weights may count, the frozen ones too."""
    with torch.random.fork_rng([]):
        torch.manual_seed(RANK)
        return torch.nn.Sequential(
            torch.nn.Linear(6, 4).requires_grad_(False), torch.nn.Linear(4, 3)
        )


RUNS = {
    "exact-module": ("features", {"model": made_on_each_rank(), **EXACT}),
    "plain": ("images", {"algorithm": "fednova", "momentum": 0.5, "lr": 0.01}),
    "plain-stacked": ("pairs", {"algorithm": "scaffold", "clients_per_round": 3, "rounds": 4}),
    "more-ranks-than-clients": ("features", {"algorithm": "episode", "clients_per_round": 1}),
    "exact-dropout": (
        "color",
        {"model": batch_norm_model, "algorithm": "scaffold", "clients_per_round": 3, **EXACT},
    ),
    "exact-lenet": ("color", {"sampling": "size", "clients_per_round": 2, **EXACT}),
    "exact-stacked": (
        "ids",
        {
            "algorithm": "episodepp",
            "init_corrections": True,
            "clip": 0.1,
            "stack_size": 2,
            "server_opt": "adam",
            **EXACT,
        },
    ),
}


def main(splits, out):
    for name, (kind, flags) in RUNS.items():
        train(splits[kind], out / name, **flags)
    if reference := splits.get("reference"):
        found = [
            [
                final_iterate(splits["quadratic"], reference, case, engine)
                for case in reference["cases"]
            ]
            for engine in ("sequential", "stacked")
        ]
        (out / f"iterates-{RANK}.json").write_text(json.dumps(found))


if __name__ == "__main__":
    state._EXCHANGE_BYTES = 20_000  # so that the larger models' vectors are sent one at a time
    main(json.loads(sys.argv[1]), Path(sys.argv[2]))
