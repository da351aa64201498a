"""Captures the kernels that a function launches, so that one call launches them all again.

A graph holds addresses and no Python: whatever is to differ between two replays must be written
into the very tensors that the function read.
"""

from collections.abc import Callable

import torch

Launch = Callable[[], torch.Tensor]


class CudaGraphs:
    """Graphs that share their memory, so each result must be used before the next replay."""

    def __init__(self) -> None:
        self._pool, self._side = torch.cuda.graph_pool_handle(), torch.cuda.Stream()

    def record(self, work: Launch) -> Launch:
        """`work` is run once first, since nothing may be compiled or set up within a capture."""
        main, graph = torch.cuda.current_stream(), torch.cuda.CUDAGraph()
        self._side.wait_stream(main)
        try:
            with torch.cuda.stream(self._side):
                work()
            # By default a call from any thread spoils a capture, and NCCL has one that polls.
            with torch.cuda.graph(graph, self._pool, self._side, capture_error_mode="thread_local"):
                result = work()
        finally:
            torch.cuda.set_stream(main)  # torch does not, after a spoilt capture
            main.wait_stream(self._side)

        def replay() -> torch.Tensor:
            graph.replay()
            return result

        return replay
