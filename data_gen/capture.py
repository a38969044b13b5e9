"""The one guard around the capture of a CUDA graph."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch

Pool = tuple[int, int]


@contextmanager
def capturing(graph: torch.cuda.CUDAGraph, pool: Pool) -> Iterator[None]:
    """Capture the current stream's work. After a failure `pool` must not be used again."""
    collecting = gc.isenabled()
    gc.disable()  # Collecting another graph on this thread would spoil the capture.
    try:
        graph.capture_begin(pool, capture_error_mode="thread_local")  # type: ignore[arg-type]
        try:
            yield
        finally:
            _end(graph, pool)
    finally:
        if collecting:
            gc.enable()


def _end(graph: torch.cuda.CUDAGraph, pool: Pool) -> None:
    try:
        graph.capture_end()
    except RuntimeError:
        # A graph gives up its hold on the pool only if its capture ended well. Later releases
        # may mend that, and releasing twice is worse than a leak.
        if torch.__version__ < "2.14":
            device = torch.cuda.current_device()
            with suppress(RuntimeError):  # Some releases have done this much themselves.
                torch._C._cuda_endAllocateToPool(device, pool)
            torch._C._cuda_releasePool(device, pool)
        raise
