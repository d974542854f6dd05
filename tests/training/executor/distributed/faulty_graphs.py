"""Run on each rank: `faulty_graphs.py SPLIT OUT`. Rank 1's graphs do nothing."""

import os
import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

from fedpipe.training.executor.client import setup
from fedpipe.training.executor.engines.select import choose_engine
from tests.training.executor.engines.cuda_graphs.tape import TapeRecorder
from tests.training.support import train

RANK = int(os.environ.get("RANK", 0))


class Recorder(TapeRecorder):
    def record(self, work):
        return (lambda: None) if RANK == 1 else super().record(work)


def main(split, out):
    with patch.multiple(
        setup, choose_engine=partial(choose_engine, as_on_gpu=True), CudaRecorder=Recorder
    ):
        train(split, out, deterministic=True, stack_size=2, batch_size=6, rounds=3)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
