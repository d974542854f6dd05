"""An algorithm that waits in mid-run for Slurm's signal, so that a test need not race with it."""

import os
import signal
import time
from pathlib import Path

from torch.distributed.launcher import LaunchConfig

from fedpipe.training.methods.algorithms.scaffold import Scaffold

HELD_IN_ROUND = 3


class Held(Scaffold):
    def prepare(self, round):
        first_start = "SLURM_JOB_ID" in os.environ and "SLURM_RESTART_COUNT" not in os.environ
        if first_start and round.number == HELD_IN_ROUND:
            _wait_for_signal()
        super().prepare(round)


def _wait_for_signal():
    signals, trainers = [], signal.getsignal(signal.SIGTERM)
    signal.signal(signal.SIGTERM, lambda *given: signals.append(trainers(*given)))
    # The seconds that torchrun leaves a rank after a signal. In torch 2.11 they cannot be set.
    grace = getattr(LaunchConfig(1, 1, 1), "shutdown_timeout", "")
    Path(f"held-on-{os.environ['SLURMD_NODENAME']}").write_text(str(grace))
    while not signals:
        time.sleep(0.05)
    # As a long step would. A launcher that kills without waiting then leaves no checkpoint.
    time.sleep(2)
