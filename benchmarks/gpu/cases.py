"""The rounds that are timed on a GPU, and their targets. Imports no torch."""

from typing import NamedTuple


class GpuCase(NamedTuple):
    model: str
    clients: int
    target: str  # the wanted speed-up over the plain loop
    floor_target: str = ""  # the wanted time relative to the floor (see speed.py), if it is timed
    steps: int = 10
    batch: int = 32


GPU_CASES = [
    GpuCase("lenet", 10, "20×", "none"),
    GpuCase("lenet", 100, "50×", "within 1.75×"),
    GpuCase("mlp", 100, "50×", "within 2.5×"),
    GpuCase("birnn", 8, "5×", steps=4, batch=64),
    GpuCase("resnet18", 10, "1×"),
    GpuCase("mlp", 10, "none", "none"),
    GpuCase("cnn", 10, "none", "none"),
    GpuCase("cnn", 100, "none", "none"),
]
