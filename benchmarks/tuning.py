"""Checks and times variants of the Triton kernels: `python -m benchmarks.tuning`.

This is how the launch settings in `models.engine.gpu` are chosen. It writes nothing to the docs.
"""

import contextlib
import copy
import multiprocessing
import statistics
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from models.architectures.layers import MLP, FourierBlock, FourierNetwork, Stencil
from models.architectures.spectral import SpectralConv
from models.engine.gpu.network import TritonNetwork, Tuning

WORKERS = 15
COMPILE_SECONDS = 26
TOTAL_SECONDS = 42

HELD = {"resident": True}
VARIANTS: list[tuple[str, str, dict[str, Any]]] = [
    ("peer", "float32", {}),
    ("peer", "float32", HELD | {"prefetch": 2, "transform": (64, 128, 32, 3), "mix": (32, 32, 2)}),
    ("peer", "float32", HELD | {"prefetch": 2, "early": True, "registers": 128}),
    (
        "peer",
        "float32",
        HELD
        | {"prefetch": 2, "tile": 32, "warps": 2, "transform": (64, 32, 64, 2), "mix": (16, 32, 1)},
    ),
    ("peer", "float16", {}),
    ("peer", "float16", HELD | {"prefetch": 2, "transform": (64, 128, 32, 3), "mix": (32, 32, 2)}),
    ("peer", "float16", HELD | {"prefetch": 3, "early": True}),
    (
        "peer",
        "float16",
        HELD
        | {"prefetch": 2, "tile": 32, "warps": 1, "transform": (64, 32, 64, 2), "mix": (16, 32, 1)},
    ),
    ("peer", "tf32", HELD | {"prefetch": 2}),
    ("stencil48", "float32", {}),
    ("stencil48", "float32", {"depth": 16, "stages": 4, "early": True}),
    ("stencil48", "float32", {"stages": 2, "transform": (32, 64, 64, 2), "mix": (32, 16, 2)}),
    ("stencil48", "float16", {}),
    ("stencil48", "float16", {"depth": 16, "stages": 4}),
    ("stencil48", "float32", {"stages": 1}),
    ("peer", "float32", HELD | {"transform": (64, 64, 32, 3), "mix": (64, 16, 4)}),
    ("peer", "float16", HELD | {"transform": (64, 64, 32, 3), "mix": (64, 16, 4)}),
    (
        "peer",
        "float32",
        {"tile": 32, "warps": 1, "transform": (64, 64, 64, 1), "mix": (128, 32, 4)},
    ),
    (
        "peer",
        "float16",
        {"tile": 64, "warps": 2, "transform": (64, 128, 64, 1), "mix": (128, 32, 4)},
    ),
    ("stencil32", "float32", {}),
    ("stencil32", "float32", HELD | {"stages": 1}),
    ("stencil32", "float16", {"tile": 32, "warps": 2}),
    ("peer", "float32", HELD | {"prefetch": 3, "transform": (64, 32, 128, 1)}),
]


def network_of(kind: str) -> FourierNetwork:
    """neuraloperator's default model, or one like the shipped two-dimensional ones."""
    torch.manual_seed(0)
    if kind.startswith("stencil"):
        w = int(kind[-2:])
        blocks = [
            FourierBlock(SpectralConv(w, (12, 6)), Stencil(w, (True, True)), MLP(w, w))
            for _ in range(6)
        ]
        return FourierNetwork(MLP(3, w), blocks, MLP(w, 64, 1))
    blocks = [
        FourierBlock(
            SpectralConv(32, (24, 13)),
            nn.Linear(32, 32),
            MLP(32, 16, 32),
            gated=True,
            inner_activation=more,
            outer_activation=more,
        )
        for more in (True, True, True, False)
    ]
    return FourierNetwork(MLP(3, 64, 32), blocks, MLP(32, 64, 1))


def microseconds(work: Callable[[], object], repeats: int = 3) -> int:
    work()
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    for _ in range(repeats):
        work()
    graph.capture_end()
    times = []
    for _ in range(4):
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        stop.record()
        stop.synchronize()
        times.append(start.elapsed_time(stop))
    return round(1e3 * statistics.median(times[1:]) / repeats)


def report(fused: TritonNetwork) -> str:
    lines = []
    for samples, size, programs in [
        (1, 64, 2**30), (1, 256, 2**30), (1, 421, 2**30), (64, 64, 1056), (32, 256, 1056),
        (256, 64, 396), (256, 64, 528), (256, 64, 1056), (256, 64, 4096), (256, 64, 2**30),
    ]:  # fmt: skip
        fused.tuning = fused.tuning._replace(programs=programs)
        x = torch.randn(samples, size, size, 3, device="cuda")
        launches = fused.launches(x)
        for launch in launches:
            launch.start()
        each = [microseconds(one.start, 6) for one in [*launches[:5], launches[-1]]]
        whole = microseconds(lambda x=x: fused(x))  # type: ignore[misc]
        lines.append(f"  {size}x{samples} programs {programs % 2**30}: {whole} us {each}")
    return "\n".join(lines)


def work(index: int, compiled: Any, turn: Any) -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    began, ready = time.monotonic(), []
    for variant in VARIANTS[index::WORKERS]:
        kind, precision, settings = variant
        try:
            plain, x = network_of(kind), torch.randn(2, 37, 85, 3)
            exact = copy.deepcopy(plain).double()(x.double())
            fused = TritonNetwork(plain.cuda(), precision, Tuning(**settings))
            fused.compile()
            error = (fused(x.cuda()).cpu() - exact).norm() / exact.norm()
            ready.append(
                (f"{variant} error {error:.1e} at {time.monotonic() - began:.0f} s", fused)
            )
        except Exception:
            print(variant, "FAILED", traceback.format_exc()[-1500:], flush=True)
    with contextlib.suppress(threading.BrokenBarrierError):
        compiled.wait(max(0.1, COMPILE_SECONDS - (time.monotonic() - began)))
    for heading, fused in ready:
        with turn, torch.cuda.stream(torch.cuda.Stream()):
            print(heading, flush=True)
            print(report(fused), flush=True)


def main() -> None:
    context = multiprocessing.get_context("fork")
    compiled, turn = context.Barrier(WORKERS), context.Lock()
    workers = [context.Process(target=work, args=(i, compiled, turn)) for i in range(WORKERS)]
    deadline = time.monotonic() + TOTAL_SECONDS
    print("Kernel times: lift, forward, mix, inverse, block, last block and projection", flush=True)
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(max(0, deadline - time.monotonic()))
        worker.kill()


if __name__ == "__main__":
    main()
