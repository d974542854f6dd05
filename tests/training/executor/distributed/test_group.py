"""How a rank reports a failed collective, and how it leaves NCCL's group."""

from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist

from fedpipe import FedpipeError
from fedpipe.training.executor.distributed import group as group_module

NCCL = "NCCL error in: /pytorch/NCCLUtils.cpp:94, {}, NCCL version 2.28.9\n{}\nLast error:\n{}"


def failure(monkeypatch, error):
    def all_reduce(_):
        raise error

    pair = group_module.Ranks(torch.device("cpu"))
    pair.world_size = 2
    monkeypatch.setattr(dist, "all_reduce", all_reduce)
    with pytest.raises((FedpipeError, RuntimeError)) as raised:
        pair.all_reduce(torch.zeros(1))
    return raised.value


@pytest.mark.parametrize(
    "kind, detail, cause, gone",
    [
        ("system error", "ncclSystemError: A call (e.g. malloc) failed. ", "No space left", False),
        ("invalid usage", "ncclInvalidUsage: Invalid usage.", "Duplicate GPU detected", False),
        ("remote process exited", "ncclRemoteError: It failed. ", "Connection reset by peer", True),
    ],
)
def test_nccls_cause_is_kept_and_no_rank_is_wrongly_reported_gone(
    monkeypatch, kind, detail, cause, gone
):
    text = NCCL.format(kind, detail, cause) + "\nException raised from f at g:1\nframe #0: ..."
    message = str(failure(monkeypatch, dist.DistBackendError(text)))
    assert f"{cause})" in message and "NCCL_DEBUG" in message and "\n" not in message
    assert ("another rank has gone" in message) == gone


def test_running_out_of_memory_in_a_collective_is_not_blamed_on_a_rank(monkeypatch):
    error = torch.OutOfMemoryError("CUDA out of memory")
    assert failure(monkeypatch, error) is error


def failed_gpu():
    raise RuntimeError("CUDA error: an illegal memory access was encountered")


@pytest.mark.parametrize(
    "device, others_leaving, idle, ending",
    [
        ("cuda", 2, lambda: True, "destroy"),
        ("cuda", 1, lambda: True, "abort"),
        ("cuda", 2, lambda: False, "abort"),
        ("cuda", 2, failed_gpu, "abort"),
        ("cpu", 0, None, "destroy"),
    ],
)
def test_nccls_group_is_destroyed_only_with_all_ranks(
    monkeypatch, device, others_leaving, idle, ending
):
    store, at_exit, endings = dist.HashStore(), [], []
    store.add("leaving", others_leaving)
    group = SimpleNamespace(size=lambda: 3, abort=lambda: endings.append("abort"))
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "3")
    monkeypatch.setattr(group_module, "attempt_store", lambda: store)
    monkeypatch.setattr(group_module, "_LEAVING_SECONDS", 0.05)
    monkeypatch.setattr(
        group_module, "atexit", SimpleNamespace(register=lambda *call: at_exit.extend(call))
    )
    monkeypatch.setattr(dist, "init_process_group", lambda *_, **__: None)
    monkeypatch.setattr(dist, "destroy_process_group", lambda: endings.append("destroy"))
    monkeypatch.setattr(dist, "group", SimpleNamespace(WORLD=group))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(query=idle))
    group_module.Ranks(torch.device(device))
    leave, *arguments = at_exit
    leave(*arguments)
    assert endings == [ending]
