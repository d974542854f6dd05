"""Models for six features, in a file that each rank of `check` can import quickly."""

from torch import nn

from benchmarks.gpu.user_code import Adapted


class Double(nn.Sequential):
    def forward(self, x):
        return super().forward(x.double())

    def features(self, x):
        return self[:-1](x)


def thin(spec=None):
    return Double(nn.Linear(6, 4), nn.Tanh(), nn.Linear(4, 3)).double()


def deep(spec=None):
    first = nn.Linear(6, 7), nn.LayerNorm(7), nn.Tanh()
    return Double(*first, nn.Linear(7, 8), nn.Tanh(), nn.Linear(8, 3)).double()


def normed(spec=None):
    return Double(nn.Linear(6, 5), nn.BatchNorm1d(5), nn.Tanh(), nn.Linear(5, 3)).double()


def adapted(spec=None):
    return Double(Adapted(nn.Linear(6, 5)), nn.Tanh(), nn.Linear(5, 3)).double()


def stackable(spec):
    return nn.Sequential(nn.Linear(6, 5), nn.LayerNorm(5), nn.Tanh(), nn.Linear(5, 3))


def with_statistics(spec):
    return nn.Sequential(nn.Linear(6, 5), nn.BatchNorm1d(5), nn.Dropout(0.2), nn.Linear(5, 3))


def named(*functions):
    return [f"{__name__}:{function.__name__}" for function in functions]
