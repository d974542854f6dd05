"""Where arrays live: mapped on the host, or copied to a device once. All that is CUDA's is here."""

import threading
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedpipe.errors import FedpipeError

Device = str | int | torch.device


def resolve_device(device: Device) -> torch.device:
    """The device with its index, so that `cuda` and `cuda:0` share their copies."""
    try:
        named = torch.device(device)
    except RuntimeError as error:
        raise FedpipeError(f"there is no device {device!r}. Use 'cpu' or 'cuda'.") from error
    if named.type != "cuda":
        return named
    if not torch.cuda.is_available():
        raise FedpipeError(f"device {device!r} was asked for, but torch finds no GPU. Use 'cpu'.")
    return torch.device("cuda", torch.cuda.current_device() if named.index is None else named.index)


def to_device(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """`values` on `device`. The copy to a GPU is from pinned memory: the host does not wait."""
    tensor = torch.from_numpy(values) if isinstance(values, np.ndarray) else values
    if tensor.device == device:  # several times quicker than a `to` that does nothing
        return tensor
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def memory_budget(device: torch.device) -> int:
    """What one more consumer may take of a GPU's memory: half of what is not in use."""
    # What torch has cached, such as an earlier run's memory, looks taken to the driver.
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return (torch.cuda.mem_get_info(device)[0] + cached) // 2


class DeviceCache:
    """Whole arrays as tensors, shared by all loaders of a split. On the CPU they are views."""

    def __init__(self) -> None:
        # Holding the array keeps its id from being used again.
        self._held: dict[tuple[int, torch.device], tuple[np.ndarray, Tensor]] = {}
        self._lock = threading.Lock()

    def get(self, array: np.ndarray, device: torch.device) -> Tensor:
        with self._lock:
            if (id(array), device) not in self._held:
                with warnings.catch_warnings():
                    # The map is read-only, and nothing writes to these tensors.
                    warnings.filterwarnings("ignore", "The given NumPy array is not writable")
                    self._held[id(array), device] = array, torch.from_numpy(array).to(device)
            return self._held[id(array), device][1]

    def fit(self, arrays: Iterable[np.ndarray], device: torch.device) -> bool:
        """Whether `device` is a GPU with room for those of `arrays` that it does not have yet."""
        if device.type != "cuda":
            return False
        needed = sum(array.nbytes for array in arrays if (id(array), device) not in self._held)
        return needed <= memory_budget(device)

    def __reduce__(self) -> tuple[Any, ...]:
        return DeviceCache, ()
