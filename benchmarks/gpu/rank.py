"""One rank of the checks under torchrun: `-m benchmarks.gpu.rank GPUS FOLDER OUT [fail]`."""

import sys
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from benchmarks.gpu import inputs
from benchmarks.gpu.outcomes import CheckContext, require
from benchmarks.gpu.runs import track_graphs
from fedpipe.training import run
from fedpipe.training.api.round import Round
from fedpipe.training.executor.device import choose_device
from fedpipe.training.executor.distributed.group import start_group
from fedpipe.training.methods.algorithms.scaffold import Scaffold

# Stacks of one and changing cohorts, so that per-client state moves between ranks.
FLAGS: dict[str, Any] = {
    "model": "lenet",
    "rounds": 6,
    "clients_per_round": 2,
    "stack_size": 1,
    "batch_size": 4,
    "deterministic": True,
    "progress": False,
}
PLANNED_ERROR = "the error that this check plans"


class TestingCollectives(Scaffold):
    """SCAFFOLD that also tries each collective that training uses, at the start of every round.

    Training on a single rank calls no collective, so on one GPU only this class exercises NCCL.
    """

    def prepare(self, round: Round) -> None:
        rank, size, device = dist.get_rank(), dist.get_world_size(), round.x.device
        for dtype in (torch.float32, torch.float64):
            total = torch.full((1000,), rank + 1, dtype=dtype, device=device)
            dist.all_reduce(total)
            require((total == size * (size + 1) / 2).all(), "all_reduce gave a wrong sum")
        shared = torch.full((1000,), rank + 1, dtype=torch.uint8, device=device)
        dist.broadcast(shared, src=0)
        require((shared == 1).all(), "broadcast gave wrong bytes")
        numbers = torch.arange(size, dtype=torch.float32, device=device)
        arrived = torch.full_like(numbers, -1)
        dist.all_to_all_single(arrived, numbers + size * rank, [1] * size, [1] * size)
        require(torch.equal(arrived, numbers * size + rank), "all_to_all gave wrong rows")
        super().prepare(round)


class Failing(Scaffold):
    """The last rank raises, while the others go on into the round's all-reduce."""

    def prepare(self, round: Round) -> None:
        if round.number == 3 and dist.get_rank() == dist.get_world_size() - 1:
            raise ValueError(PLANNED_ERROR)


def main(gpus: str, folder: str, out: str, fail: str = "") -> None:
    context = CheckContext(int(gpus), Path(folder))
    start_group(choose_device(context.device))
    fed = inputs.federation(context.folder, "images")
    algorithm = Failing if fail else TestingCollectives
    with track_graphs(context) as stats:
        run(fed, out, algorithm=algorithm, device=context.device, **FLAGS)
    if dist.get_rank() == 0:  # with many GPUs, the others may have had no client
        stats.require_replays()


if __name__ == "__main__":
    main(*sys.argv[1:])
