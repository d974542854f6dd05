"""All that is CUDA's in recording a step as a graph."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import torch

# After a failed capture, torch 2.11's allocator of pinned memory keeps a pointer to the graph.
_FAILED: list[torch.cuda.CUDAGraph] = []


class CudaRecorder:
    def __init__(self) -> None:
        # Were an earlier run's graphs collected in the middle of a capture, it would fail.
        gc.collect()
        self._stream = torch.cuda.Stream()
        # Graphs can share memory, since they run one at a time and keep no result in it.
        self._pool = torch.cuda.graph_pool_handle()

    @contextmanager
    def warming_up(self) -> Iterator[None]:
        """Libraries set up handles and workspaces for each stream, which a capture forbids."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            yield
        torch.cuda.current_stream().wait_stream(self._stream)

    def record(self, work: Callable[[], None]) -> Callable[[], None]:
        """What replays `work`, which is not carried out now.

        If this raises, the GPU is still fit for uncaptured work. That takes some tidying, because
        torch skips the rest of ending a capture once CUDA reports that the capture failed.
        """
        graph, device = torch.cuda.CUDAGraph(), torch.cuda.current_device()
        generator = torch.cuda.default_generators[device]
        spare = generator.clone_state()
        # thread_local, because NCCL's watchdog thread queries events meanwhile.
        capture = torch.cuda.graph(
            graph, self._pool, self._stream, capture_error_mode="thread_local"
        )
        try:
            # `capture` switches streams too, but does not switch back after a failure.
            with torch.cuda.stream(self._stream), capture:
                work()
        except BaseException:
            # torch 2.11 leaves the old state marked as capturing, and then refuses every draw.
            generator.graphsafe_set_state(spare)
            self._release(graph, device)
            raise
        return graph.replay

    def _release(self, graph: torch.cuda.CUDAGraph, device: int) -> None:
        """An allocator that believes in a capture under way frees no cached memory."""
        _FAILED.append(graph)
        graph.reset()
        with suppress(RuntimeError):  # torch had already ended it, and then the pool is the graph's
            torch._C._cuda_endAllocateToPool(device, self._pool)
            torch._C._cuda_releasePool(device, self._pool)
