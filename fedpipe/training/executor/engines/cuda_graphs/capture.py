"""Capturing a step as a CUDA graph. Tests on a CPU replace this with a mock."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import torch

# Failed graphs are kept alive, because torch 2.11's pinned-memory allocator still points to them.
_FAILED_GRAPHS: list[torch.cuda.CUDAGraph] = []


class CudaRecorder:
    """Captures graphs on one side stream, into one shared memory pool."""

    def __init__(self) -> None:
        # A capture would fail if an earlier run's graphs were garbage-collected during it.
        gc.collect()
        self._stream = torch.cuda.Stream()
        # Graphs can share memory, since they run one at a time and keep no result in the pool.
        self._pool = torch.cuda.graph_pool_handle()

    @contextmanager
    def warming_up(self) -> Iterator[None]:
        """Run eagerly on the capture stream, so that libraries set up their workspaces first."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            yield
        torch.cuda.current_stream().wait_stream(self._stream)

    def record(self, function: Callable[[], None]) -> Callable[[], None]:
        """Capture the kernels of `function` without running them, and return the graph's replay.

        If this raises, the GPU is still usable for eager work. That takes some cleanup, because
        torch skips the rest of ending a capture once CUDA reports that the capture failed.
        """
        graph, device = torch.cuda.CUDAGraph(), torch.cuda.current_device()
        generator = torch.cuda.default_generators[device]
        generator_state = generator.clone_state()
        # thread_local, because NCCL's watchdog thread queries events meanwhile.
        capture = torch.cuda.graph(
            graph, self._pool, self._stream, capture_error_mode="thread_local"
        )
        try:
            # `capture` switches streams too, but does not switch back after a failure.
            with torch.cuda.stream(self._stream), capture:
                function()
        except BaseException:
            # torch 2.11 leaves the old state marked as capturing, and then refuses every draw.
            generator.graphsafe_set_state(generator_state)
            self._release(graph, device)
            raise
        return graph.replay

    def _release(self, graph: torch.cuda.CUDAGraph, device: int) -> None:
        """End a failed capture in the allocator, which frees no cached memory until then."""
        _FAILED_GRAPHS.append(graph)
        graph.reset()
        with suppress(RuntimeError):  # torch has ended the capture, so the graph owns the pool
            torch._C._cuda_endAllocateToPool(device, self._pool)
            torch._C._cuda_releasePool(device, self._pool)
