"""The mean and the deviation of each output, as NetCDF and as pictures."""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from data_gen.signature import Array, Axis, Signature, Variable
from data_gen.validation import Batch
from models.workflows.studies import plots
from models.workflows.studies.findings import MAX_PANELS, Plot, with_units

FIELDS = "fields.nc"
FORMAT = "fieldcast-study"


@dataclass(frozen=True)
class FieldStatistics:
    signature: Signature
    sample: Batch
    """Gives the sizes, and the places of points."""
    found: dict[str, tuple[Array, Array]]

    def write(self, path: Path) -> None:
        import xarray

        data = xarray.Dataset(attrs={"format": FORMAT})
        for output in self.signature.outputs:
            dimensions = list(map(_plain, output.axes))
            for ending, values in zip(("mean", "std"), self.found[output.name], strict=True):
                data[f"{_plain(output.name)}_{ending}"] = dimensions, values, _units(output.units)
            for axis, nodes, along in self._coordinates(output):
                data.coords[_plain(axis.name)] = _plain(along), nodes, _units(axis.units)
        data.to_netcdf(path, engine="h5netcdf")

    def plots(self) -> list[Plot]:
        made = []
        for output in list(filter(self.signature.is_field, self.signature.outputs))[:MAX_PANELS]:
            places = [entry for entry in self._coordinates(output) if entry[0].kind != "steps"]
            kinds = [self.signature.axis(name).kind for name in output.axes]
            # The last frame, the first component, and the middle plane of a volume.
            index = [
                -1 if kind == "steps" else 0 for kind in kinds if kind in ("steps", "component")
            ]
            flat = [slice(None)] * (len(kinds) - len(index))
            cut = [len(nodes) // 2 for _, nodes, _ in places[2 : len(flat)]]
            chosen: tuple[int | slice, ...] = (*index, *flat[:2], *cut)
            mean, deviation = (x[chosen] for x in self.found[output.name])
            axes = [(with_units(axis.name, axis.units), nodes) for axis, nodes, _ in places[:2]]
            label = with_units(output.name, output.units)
            where = ", at the last frame" * ("steps" in kinds)
            where += ", in its first component" * ("component" in kinds)
            where += ", on the middle plane" * bool(cut)
            draw = functools.partial(plots.field, label, axes, mean, deviation)
            made.append(Plot(f"The mean and the deviation of {output.name}{where}.", draw))
        return made

    def _coordinates(self, output: Variable) -> list[tuple[Axis, Array, str]]:
        """Each coordinate, its values, and the dimension that they lie along."""
        signature, inputs = self.signature, self.sample.inputs
        sizes, found = signature.sizes(inputs, self.sample.steps), []
        for axis in map(signature.axis, output.axes):
            if axis.kind == "space":
                found.append((axis, axis.nodes(sizes[axis.name]), axis.name))
            elif axis.kind == "steps" and signature.rollout:
                timed = axis.replace(units=signature.rollout.units)
                found.append((timed, frame_times(signature, self.sample), axis.name))
            for points in (v for v in signature.inputs if v.axes[:1] == (axis.name,)):
                names = (Axis(name=name, size=1) for name in "xyz" if points.locates)
                columns = inputs[points.name][0].reshape(sizes[axis.name], -1).T
                named = zip(points.domain or names, columns, strict=False)
                found += [(own, column, axis.name) for own, column in named if axis.kind != "steps"]
        return found


def frame_times(signature: Signature, sample: Batch) -> Array:
    """Since the initial state."""
    rollout = signature.rollout
    assert rollout is not None and sample.steps is not None
    if rollout.durations:
        return np.cumsum(sample.inputs[rollout.durations][0], dtype=np.float64)
    return rollout.interval * np.arange(1.0, sample.steps + 1)


def _plain(name: str) -> str:
    return name.replace("/", "_")


def _units(units: str) -> dict[str, str]:
    return {"units": units} if units else {}
