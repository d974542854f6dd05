import numpy as np
import pytest
import torch

from fedpipe import FedpipeError
from fedpipe.data.device import DeviceCache


def test_arrays_are_resident_when_they_fill_at_most_half_of_the_free_memory(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (1000, 8000))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 0)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: 0)
    gpu = torch.device("cuda", 0)
    assert DeviceCache().fits([np.zeros(300, np.uint8), np.zeros(200, np.uint8)], gpu)
    assert not DeviceCache().fits([np.zeros(300, np.uint8), np.zeros(201, np.uint8)], gpu)
    assert not DeviceCache().fits([], torch.device("cpu"))


def test_a_missing_gpu_is_a_clear_error(tiny, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(FedpipeError, match="no GPU"):
        tiny("images").train_loader(device="cuda")
