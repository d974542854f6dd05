"""Cleaning up after a failed capture, against a stand-in that behaves like torch 2.11."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch

from fedpipe.training.executor.engines.cuda_graphs.capture import CudaRecorder


class Cuda:
    """A capture that CUDA calls invalid raises at its end, before torch has undone anything."""

    def __init__(self):
        self.stream, self.state = "default", SimpleNamespace(capturing=False)
        self.allocating, self.pool_users = False, 0

    def clone_state(self):
        return SimpleNamespace(capturing=False)

    def graphsafe_set_state(self, state):
        self.state = state

    @contextmanager
    def on_stream(self, stream):
        before, self.stream = self.stream, stream
        try:
            yield
        finally:
            self.stream = before

    @contextmanager
    def capture(self, graph, pool, stream, capture_error_mode):
        before, self.stream, self.state.capturing, self.allocating = self.stream, stream, True, True
        self.pool_users += 1
        try:
            yield
        except RuntimeError as error:
            raise RuntimeError("operation failed due to a previous error") from error
        except ValueError:  # Python's own, after which the capture ends well
            self.stream, self.state.capturing, self.allocating = before, False, False
            graph.reset = self.release
            raise

    def end_allocating(self, *_):
        if not self.allocating:
            raise RuntimeError("endAllocatePool: not currently recording to mempool_id")
        self.allocating = False

    def release(self, *_):
        self.pool_users -= 1


@pytest.mark.parametrize("error", [RuntimeError, ValueError])
def test_a_failed_capture_leaves_stream_generator_and_allocator_usable(monkeypatch, error):
    cuda = Cuda()
    stand_ins = {
        "Stream": lambda: "side",
        "graph_pool_handle": lambda: (0, 1),
        "CUDAGraph": lambda: SimpleNamespace(reset=lambda: None),
        "current_device": lambda: 0,
        "default_generators": [cuda],
        "stream": cuda.on_stream,
        "graph": cuda.capture,
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    # A build without CUDA lacks these two.
    built = torch.version.cuda is not None
    monkeypatch.setattr(torch._C, "_cuda_endAllocateToPool", cuda.end_allocating, raising=built)
    monkeypatch.setattr(torch._C, "_cuda_releasePool", cuda.release, raising=built)

    def work():
        raise error

    with pytest.raises(error):
        CudaRecorder().record(work)
    assert cuda.stream == "default" and not cuda.state.capturing
    assert not cuda.allocating and cuda.pool_users == 0
