"""Choosing a rank's device."""

import pytest
import torch

from fedpipe import FedpipeError
from fedpipe.training.executor.device import choose_device

CPU = torch.device("cpu")


def test_auto_takes_the_cpu_where_some_rank_would_have_no_gpu(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert choose_device("auto") == torch.device("cuda:1")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "3")
    monkeypatch.setenv("LOCAL_RANK", "0")
    assert choose_device("auto") == CPU and "start fewer ranks" in caplog.text
    with pytest.raises(FedpipeError, match="this host has 2"):
        choose_device("cuda")
