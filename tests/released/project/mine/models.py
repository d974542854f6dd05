import math

from torch import nn

from mine.layers import hidden


def narrow(spec, width=4):
    return nn.Sequential(hidden(math.prod(spec.shape), width), nn.Linear(width, spec.num_classes))
