import os
import signal

from torch import nn

from fedpipe.training import Algorithm


def normed(spec):
    return nn.Sequential(nn.BatchNorm1d(spec.shape[0]), nn.Linear(spec.shape[0], spec.num_classes))


class Smoothed(Algorithm):
    """Keeps a running mean of the moves. It is stopped in the round that STOP_IN_ROUND names."""

    def prepare(self, round):
        if str(round.number) == os.environ.get("STOP_IN_ROUND"):
            signal.raise_signal(signal.SIGTERM)

    def aggregate(self, round, sums):
        self.state["mean"] = (self.state.get("mean", 0) + sums["move"]) / 2
        return self.state["mean"]
