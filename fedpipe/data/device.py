"""Copies arrays to a device. All CUDA-specific code of `fedpipe.data` is in this module."""

import threading
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedpipe.errors import FedpipeError

DeviceLike = str | int | torch.device


def resolve_device(device: DeviceLike) -> torch.device:
    """Return `device` with its index filled in, so that `cuda` and `cuda:0` share cached arrays."""
    try:
        parsed = torch.device(device)
    except RuntimeError as error:
        raise FedpipeError(f"there is no device {device!r}. Use 'cpu' or 'cuda'.") from error
    if parsed.type != "cuda":
        return parsed
    if not torch.cuda.is_available():
        raise FedpipeError(f"device {device!r} was asked for, but torch finds no GPU. Use 'cpu'.")
    return torch.device(
        "cuda", torch.cuda.current_device() if parsed.index is None else parsed.index
    )


def to_device(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Return `values` as a tensor on `device`.

    A copy to a GPU goes through pinned memory, so the host does not wait for it.
    """
    tensor = torch.from_numpy(values) if isinstance(values, np.ndarray) else values
    if tensor.device == device:  # several times quicker than a `to` that does nothing
        return tensor
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def memory_budget(device: torch.device) -> int:
    """Return the bytes that one more consumer may take on a GPU: half of the free memory."""
    # The driver counts memory in torch's cache, such as an earlier run's, as in use.
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return (torch.cuda.mem_get_info(device)[0] + cached) // 2


class DeviceCache:
    """Whole arrays copied to a device once, and shared by all loaders of a split.

    On the CPU, the tensors are views of the arrays and not copies.
    """

    def __init__(self) -> None:
        # Each array is stored with its tensor, so that Python cannot reuse the array's id.
        self._tensors: dict[tuple[int, torch.device], tuple[np.ndarray, Tensor]] = {}
        self._lock = threading.Lock()

    def get(self, array: np.ndarray, device: torch.device) -> Tensor:
        """Return `array` as a tensor on `device`, copying it on the first call only."""
        with self._lock:
            if (id(array), device) not in self._tensors:
                with warnings.catch_warnings():
                    # The memory map is read-only, and nothing writes to these tensors.
                    warnings.filterwarnings("ignore", "The given NumPy array is not writable")
                    self._tensors[id(array), device] = array, torch.from_numpy(array).to(device)
            return self._tensors[id(array), device][1]

    def fits(self, arrays: Iterable[np.ndarray], device: torch.device) -> bool:
        """Return whether `device` is a GPU with enough memory for the `arrays` not yet cached."""
        if device.type != "cuda":
            return False
        needed = sum(array.nbytes for array in arrays if (id(array), device) not in self._tensors)
        return needed <= memory_budget(device)

    def __reduce__(self) -> tuple[Any, ...]:
        return DeviceCache, ()
