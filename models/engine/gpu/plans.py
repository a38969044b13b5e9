"""What each kernel is compiled for, and how it is launched. `benchmarks.tuning` chose these."""

from typing import Any, NamedTuple

import triton.language as tl


class Tuning(NamedTuple):
    """The defaults need the least shared memory."""

    tile: int = 32
    """The cells of a row that a program works on at once."""
    warps: int = 4
    resident: bool = False
    """A program loads the pointwise weights once, and keeps them for all its tiles."""
    resident_taps: bool = False
    """The same for a stencil's weights."""
    prefetch: int = 1
    """The tiles that are being loaded or worked on at once."""
    stages: int = 1
    """The same for a stencil's taps."""
    programs: int = 4096
    transform: tuple[int, int, int, int] = (64, 64, 64, 2)
    """Rows, columns, depth and stages."""
    mix: tuple[int, int, int] = (64, 32, 4)
    """Samples, output channels and warps."""


def tunings(width: int, waves: int) -> list[Tuning]:
    """The fastest on an H100, then one for a GPU on which that does not fit."""
    if width > 32 or waves > 64:
        return [Tuning(tile=64, stages=3), Tuning()]
    return [Tuning(warps=2, resident=True, prefetch=2, stages=3), Tuning()]


class Pass(NamedTuple):
    """For `rows_kernel`."""

    tile: int
    resident: bool
    width: int
    """Channels in registers: a power of two."""
    stride: int
    """Channels in memory."""
    waves: int
    waves_padded: int
    prefetch: int = 1
    hidden: int = 0
    lifts: bool = False
    inputs: int = 0
    inputs_padded: int = 0
    margins: bool = False
    taps: int = 1
    wraps: int = 0
    """A bit for each periodic axis, from the last."""
    resident_taps: bool = False
    stages: int = 1
    inner_activation: bool = False
    has_mlp: bool = False
    outer_activation: bool = False
    projects: bool = False
    head: int = 0
    outputs: int = 0
    outputs_padded: int = 0


class Transform(NamedTuple):
    rows: int
    columns: int
    depth: int


class Mix(NamedTuple):
    samples: int
    outputs: int
    width: int
    stride: int


class Launch(NamedTuple):
    kernel: Any
    programs: int
    arguments: tuple[Any, ...]
    plan: Pass | Transform | Mix
    options: dict[str, Any]

    def start(self) -> None:
        plan = type(self.plan)(*map(tl.constexpr, self.plan))
        # From Triton 3.10, multiplications and additions are fused only on request.
        self.kernel[(self.programs,)](*self.arguments, plan, enable_fp_fusion=True, **self.options)
