"""Samples of any shapes held as flat arrays, and several datasets as one."""

from collections.abc import Sequence

import numpy as np

from data_gen.arrays import join
from data_gen.datasets.dataset import Dataset, Shapes
from data_gen.signature import Arrays, Signature, Variable

_VALUES, _SHAPES = "values.", "shapes."


def flattened(variables: Sequence[Variable], parts: Sequence[Dataset]) -> Arrays:
    """These variables of every sample, for `Flat`."""
    chunks = [{v.name: x[v.name] for v in variables} for part in parts for x in part.chunks()]
    arrays = {}
    for name in chunks[0] if chunks else ():
        blocks = [chunk[name] for chunk in chunks]
        arrays[_VALUES + name] = np.concatenate([block.ravel() for block in blocks])
        shapes = [block.shape[1:] for block in blocks for _ in block]
        arrays[_SHAPES + name] = np.array(shapes, np.int64)
    return arrays


class Flat(Dataset):
    def __init__(self, signature: Signature, arrays: Arrays, groups: Sequence[int] = ()) -> None:
        names = [variable.name for variable in signature.variables]
        self._values = {name: arrays[_VALUES + name] for name in names}
        self._shapes = {name: arrays[_SHAPES + name] for name in names}
        self._starts = {n: np.append([0], x.prod(1).cumsum()) for n, x in self._shapes.items()}
        self._groups = groups
        largest = {
            axis: int(size)
            for variable in signature.variables
            for axis, size in zip(variable.axes, self._shapes[variable.name].max(0), strict=True)
        }
        self.signature, self.provenance = signature.resized(largest), {}
        self.ragged = any((shapes != shapes[0]).any() for shapes in self._shapes.values())

    def __len__(self) -> int:
        return len(next(iter(self._shapes.values())))

    def read(self, start: int, stop: int) -> Arrays:
        stop = min(stop, len(self))
        return {
            name: values[self._starts[name][start] : self._starts[name][stop]]
            .reshape(-1, *self._shapes[name][start])
            .copy()
            for name, values in self._values.items()
        }

    def shapes(self, index: int) -> Shapes:
        return {name: tuple(shapes[index].tolist()) for name, shapes in self._shapes.items()}

    def group(self, index: int) -> int:
        return self._groups[index] if self._groups else index


class Joined(Dataset):
    """The samples of each part in turn, with a model's signature at the largest of their sizes."""

    def __init__(self, model: Signature, parts: Sequence[Dataset]) -> None:
        self.parts = parts
        self.starts = np.cumsum([0, *map(len, parts)])
        sizes = [{a.name: part.signature.axis(a.name).size for a in model.axes} for part in parts]
        self.signature = model.resized({name: max(s[name] for s in sizes) for name in sizes[0]})
        self.ragged = any(part.ragged for part in parts) or any(s != sizes[0] for s in sizes)
        self.provenance = {}

    def __len__(self) -> int:
        return int(self.starts[-1])

    def read(self, start: int, stop: int) -> Arrays:
        spans = zip(self.parts, start - self.starts, stop - self.starts, strict=False)
        return join(
            part.read(int(max(first, 0)), int(min(last, len(part))))
            for part, first, last in spans
            if last > 0 and first < len(part)
        )

    def shapes(self, index: int) -> Shapes:
        part, place = self._find(index)
        return self.parts[part].shapes(place)

    def group(self, index: int) -> int:
        part, place = self._find(index)
        return self.parts[part].group(place) * len(self.parts) + part

    def _find(self, index: int) -> tuple[int, int]:
        part = int(self.starts.searchsorted(index, "right")) - 1
        return part, index - int(self.starts[part])
