"""What stands in for calibration on a grid that has none of its own."""

import math
from collections.abc import Collection, Sequence

import numpy as np
import torch

from data_gen.numerics.resampling import resample
from data_gen.signature import Array, Arrays, Signature
from data_gen.tensors import to_arrays, to_tensors
from models.training.metrics import ErrorMeasure

Grid = tuple[int, ...]


def grid_text(grid: Sequence[int]) -> str:
    return "×".join(map(str, grid))


def covering(grid: Grid, calibrated: Collection[Grid], working: Grid | None) -> Grid | None:
    """The finest calibrated grid between the working grid and this one.

    Calibration there has seen what going down to the working grid and back costs.
    """
    if working is None:
        return None
    between = [
        known
        for known in calibrated
        if all(low < size <= high for low, size, high in zip(working, known, grid, strict=True))
    ]
    return max(between, key=math.prod, default=None)


def nearest(grid: Grid, calibrated: Collection[Grid]) -> Grid:
    return min(calibrated, key=lambda known: np.abs(np.log(np.divide(known, grid))).sum())


def moved(signature: Signature, arrays: Arrays, grid: Sequence[int]) -> Arrays:
    names = [v.name for v in signature.variables if v.name in arrays and signature.is_field(v)]
    with torch.inference_mode():
        fields = to_tensors({name: arrays[name] for name in names})
        return arrays | to_arrays(
            {n: resample(x, signature.space, grid) for n, x in fields.items()}
        )


def doubt(
    signature: Signature,
    measure: ErrorMeasure,
    answers: tuple[Arrays, Arrays],
    grids: tuple[Grid, Grid],
    steps: int | None,
) -> Array:
    """[samples, steps] to add to the bound of the second answer, to make one for the first.

    It is the gap between them, plus the detail that is too fine for the coarser grid to vouch for.
    """
    posted, home = ({v.name: answer[v.name] for v in signature.outputs} for answer in answers)
    expected = moved(signature, home, grids[0])
    resolved = [max(2, 2 * min(sizes) // 3) for sizes in zip(*grids, strict=True)]
    smooth = moved(signature, moved(signature, expected, resolved), grids[0])
    gaps = sum(measure.running(x, expected, steps).max(2) for x in (posted, smooth))
    return np.maximum.accumulate(gaps, axis=1)
