"""Between a file's own nodes and the nodes that a model takes, on the same domain."""

import numpy as np

from data_gen.datasets.dataset import Dataset, Shapes
from data_gen.numerics.interpolation import Interpolation
from data_gen.signature import Array, Arrays, Axis, Signature
from data_gen.validation import MIN_AXIS, check_values


class Regridding:
    """Where the nodes are the same, arrays pass through untouched."""

    def __init__(self, model: Signature, data: Signature) -> None:
        # With no field to show it another grid, a model answers on its own.
        fixed = model.fixed_grid or not any(map(model.is_field, model.inputs))
        pairs = [(axis, data.axis(axis.name)) for axis in model.space]
        chosen = [axis if fixed else axis.resized(_size(axis, theirs)) for axis, theirs in pairs]
        self.signature = model.on_axes(chosen)
        """The model's, on the nodes to which the inputs are moved."""
        self.axes: list[str] = []
        """The axes along which the nodes differ."""
        self._to_model: dict[int, Interpolation] = {}
        self._to_data: dict[int, Interpolation] = {}
        for dim, (axis, (_, theirs)) in enumerate(zip(chosen, pairs, strict=True), -len(pairs)):
            ours, length = axis.nodes(), axis.stop - axis.start
            if axis.size == theirs.size and np.allclose(ours, theirs.nodes(), 0, 1e-9 * length):
                continue
            period = length if axis.convention == "periodic" else None
            self.axes.append(axis.name)
            self._to_model[dim] = Interpolation(theirs.nodes(), ours, period)
            self._to_data[dim] = Interpolation(ours, theirs.nodes(), period)

    def to_model(self, arrays: Arrays, rough: bool = False) -> Arrays:
        """`rough` gives a second reading, which differs from the first by about its error."""
        return self._moved(arrays, self._to_model, rough, widen=True)

    def to_data(self, arrays: Arrays, rough: bool = False) -> Arrays:
        return self._moved(arrays, self._to_data, rough, widen=False)

    def _moved(
        self, arrays: Arrays, moves: dict[int, Interpolation], rough: bool, widen: bool
    ) -> Arrays:
        arrays = dict(arrays)
        for variable in self.signature.variables if moves else ():
            if variable.name in arrays and self.signature.is_field(variable):
                given = values = arrays[variable.name]
                # A fixed mask's coast may lie up to a cell from the file's.
                wide = widen and variable.mask is not None
                for dim, move in moves.items():
                    values = (move.rough if rough else move)(values, dim, wide)
                arrays[variable.name] = _limited(values, given).astype(variable.dtype)
        return arrays


class Regridded(Dataset):
    """A dataset's inputs and outputs, moved to the nodes that a model takes."""

    def __init__(self, parent: Dataset, regridding: Regridding) -> None:
        self.parent, self.regridding = parent, regridding
        self.signature = parent.signature.on_axes(regridding.signature.space)
        self.equation, self.provenance = parent.equation, parent.provenance
        self.ragged = parent.ragged

    def __len__(self) -> int:
        return len(self.parent)

    def read(self, start: int, stop: int) -> Arrays:
        model = self.regridding.signature
        arrays = self.regridding.to_model(self.parent.read(start, stop))
        return {
            v.name: check_values(v, arrays[v.name], start, model.absent(v))
            for v in model.variables
            if v.name in arrays
        }

    def shapes(self, index: int) -> Shapes:
        grid, shapes = self.signature.grid, self.parent.shapes(index)
        fields = (v.name for v in self.signature.variables if self.signature.is_field(v))
        return shapes | {name: shapes[name][: -len(grid)] + grid for name in fields}

    def group(self, index: int) -> int:
        return self.parent.group(index)

    def name(self, index: int) -> str | None:
        return self.parent.name(index)


def on_model_nodes(data: Dataset, model: Signature) -> Dataset:
    regridding = Regridding(model, data.signature)
    return Regridded(data, regridding) if regridding.axes else data


def _size(ours: Axis, theirs: Axis) -> int:
    """As many nodes as the file has, less one that only repeats a periodic axis's first."""
    nodes = theirs.nodes()
    repeats = np.isclose(nodes[-1] - nodes[0], ours.stop - ours.start, 1e-9, 0)
    return max(MIN_AXIS, theirs.size - int(ours.convention == "periodic" and repeats))


def _limited(values: Array, given: Array) -> Array:
    """A cubic overshoots at a jump, which must not invent a new material or change a sign."""
    axes = tuple(range(1, given.ndim))
    low, high = (end.reduce(given, axes, keepdims=True) for end in (np.fmin, np.fmax))
    flat_low, flat_high = ((given == end).sum(axes, keepdims=True) > 2 for end in (low, high))
    floor = np.where(flat_low, low, np.where(low >= 0, low / 2, -np.inf))
    return values.clip(floor, np.where(flat_high, high, np.inf))
