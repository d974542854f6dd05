"""Imported by `models`. The release watched only the file that a config names, so not this one."""

from torch import nn


def hidden(inputs, width):
    return nn.Sequential(nn.Flatten(), nn.Linear(inputs, width), nn.Tanh())
