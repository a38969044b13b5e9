"""Query points from a file that lists each coordinate apart."""

import math

import numpy as np

from data_gen.errors import InputError, LimitError
from data_gen.formats.readers.contents import Contents, coordinate_label, in_memory
from data_gen.signature import Signature
from data_gen.validation import MAX_CELLS


def gather_points(contents: Contents, signature: Signature) -> None:
    """Supply a model's points from vectors such as x and t.

    Vectors of one length list points, unless an array lies on the grid that they span. Others span
    a grid, and arrays on it are flattened to match.
    """
    variable = next((v for v in signature.inputs if v.domain), None)
    if variable is None or variable.name in contents.arrays:
        return
    by_label = {coordinate_label(name): name for name in contents.arrays}
    names = [by_label.get(coordinate_label(axis.name), "") for axis in variable.domain]
    if not any(names):
        return
    for axis, name in zip(variable.domain, names, strict=True):
        if not name or contents[name].size != max(contents[name].shape, default=1):
            expected = f"a vector of each of {', '.join(a.name for a in variable.domain)}"
            raise InputError(axis.name, f"a file with {contents.listing()}", expected)
    grid = tuple(contents[name].size for name in names)
    on_grid = [name for name in contents.candidates() if _lies_on(contents[name].shape, grid)]
    listed = len(set(grid)) == 1 and not on_grid
    if (grid[0] if listed else math.prod(grid)) * len(grid) > MAX_CELLS // 4:
        raise LimitError(variable.name, "more points", f"at most {MAX_CELLS // 4 // len(grid):,}")
    lines = [contents[name].whole().ravel() for name in names]
    points = np.stack(lines if listed else np.meshgrid(*lines, indexing="ij"), -1)
    points = points.reshape(-1, len(grid))
    # A table with the parameters in it as well asks for one point per sample.
    by_row = contents.kind == "CSV" and any(v.name in contents.arrays for v in signature.inputs)
    contents.auxiliary.update(names)
    contents.arrays[variable.name] = in_memory(points[:, None] if by_row else points)
    for name in on_grid:
        values = contents[name].whole()
        contents.arrays[name] = in_memory((values if values.shape == grid else values.T).ravel())
    for name in (v.name for v in signature.outputs if by_row and v.name in contents.arrays):
        contents.arrays[name] = in_memory(contents[name].whole()[:, None])
    contents.outputs = contents.outputs or tuple(on_grid)


def _lies_on(shape: tuple[int, ...], grid: tuple[int, ...]) -> bool:
    return grid in (shape, shape[::-1])
