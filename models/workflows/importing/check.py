"""An input and the library's answer to it, against which an import is checked."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from data_gen.errors import FormatError, InputError
from data_gen.formats.readers.storage import reading
from models.architectures.neuraloperator import ImportedSurrogate

TOLERANCE = 1e-3
"""A share of the answer's variation, which an offset then cannot hide."""
ROUNDING = 1e-6
"""A share of the answer's size."""
CLEARLY = 10
"""The best candidate's error must be this many times less than any other's."""


@dataclass(frozen=True)
class Check:
    path: Path
    x: torch.Tensor
    y: torch.Tensor
    """Both are [samples, channels, *grid]."""

    @classmethod
    def read(
        cls, path: Path, channels: Sequence[int], rank: int, trained_grid: Sequence[int] | None
    ) -> "Check":
        """The arrays may lack their axis of samples, and one of a single channel."""
        with path.open("rb") as file, reading(path.name):
            archive = np.load(file)
            if not isinstance(archive, np.lib.npyio.NpzFile) or not {"x", "y"} <= set(archive):
                raise FormatError(f"{path.name}: not an npz file with arrays `x` and `y`.")
            x, y = (torch.from_numpy(archive[name].astype(np.float32)) for name in "xy")
        grid, shaped = tuple(trained_grid or x.shape[-rank:]), []
        for name, array, count in zip("xy", (x, y), channels, strict=True):
            frame = (count, *grid) if count > 1 else grid
            if array.shape[-len(frame) :] != frame or not array.isfinite().all():
                wanted = ", ".join(map(str, ("samples", count, *grid)))
                expected = f"finite values of shape [{wanted}], on the grid of training"
                raise InputError(f"--check {name}", f"shape {list(array.shape)}", expected)
            shaped.append(array.reshape(-1, count, *grid))
        if len(shaped[0]) != len(shaped[1]) or not len(shaped[0]):
            got = f"{len(shaped[0])} inputs and {len(shaped[1])} answers"
            raise InputError("--check", got, "an answer to each input")
        return cls(path, *shaped)

    @property
    def grid(self) -> tuple[int, ...]:
        return tuple(self.x.shape[2:])

    def matching(self, surrogates: Iterable[ImportedSurrogate]) -> ImportedSurrogate:
        """The one that gives the library's answer."""
        y = self.y.double()
        variation = float((y - y.mean([0, *range(2, y.ndim)], keepdim=True)).norm())
        rounding = ROUNDING * float(y.norm())
        if variation <= rounding:
            raise FormatError(
                f"{self.path.name}: `y` is the same everywhere, so it checks nothing. Use a rougher"
                " input, such as noise."
            )
        best, least, runner_up = None, math.inf, math.inf
        for surrogate in surrogates:
            miss = float((surrogate({"x": self.x.squeeze(1)})["y"].reshape(y.shape) - y).norm())
            if miss < least:
                best, least, runner_up = surrogate, miss, least
            else:
                runner_up = min(runner_up, miss)
        if best is None or least > TOLERANCE * variation + rounding:
            raise FormatError(
                f"{self.path.name}: the import differs from `y` by {least / variation:.2g}"
                " of its variation. Compute `y` on a CPU, after model.eval(), with the data"
                " processor applied on both sides, and import with that same processor."
            )
        if runner_up <= CLEARLY * least:
            raise FormatError(
                f"{self.path.name}: fits more than one of the library's behaviours. Use a rougher"
                " input, such as noise, or give --library and --modes."
            )
        return best
