"""NetCDF's named dimensions and packed values, and its classic files. NetCDF-4 is HDF5."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from data_gen.formats.readers.contents import (
    COMPONENT,
    SAMPLE,
    SINGLE,
    SPACE_NAMES,
    TIME,
    Contents,
    Index,
    Stored,
    is_space,
    label_of,
)
from data_gen.formats.readers.storage import Opened, check_count
from data_gen.signature import Array

_PLACES = {*SPACE_NAMES, "lat", "lon", "latitude", "longitude", "depth", "height", "level"}
_PLACES |= {"nx", "ny", "nz"}
# What NetCDF leaves in floats that were never written.
_DEFAULT_FILL = 9.969209968386869e36
ATTRIBUTES = ("_FillValue", "missing_value", "scale_factor", "add_offset", "units")


def add_variable(
    contents: Contents,
    name: str,
    stored: Stored,
    dimensions: Sequence[str],
    attributes: Mapping[str, Any],
) -> None:
    stored = _decoded(stored, attributes)
    if list(dimensions) == [name]:
        if stored.dtype.kind in "fiu" and 0 < stored.size <= 2**20:
            contents.coordinates[label_of(name)] = stored.whole().astype(np.float64)
        contents.auxiliary.add(name)
    labels = [label_of(dimension) for dimension in dimensions]
    for axis, (label, size) in enumerate(zip(labels, stored.shape, strict=True)):
        if label != SAMPLE and size == 1:
            labels[axis] = SINGLE
        elif is_space(label) and label.lower() not in _PLACES:
            if axis == 0 and SAMPLE not in labels:
                labels[axis] = SAMPLE
            elif size <= 4:
                labels[axis] = COMPONENT
    # Dimensions that a library numbered, such as dim_1, say nothing.
    named = not any("dim_" in dimension for dimension in dimensions)
    distinct = labels.count(SAMPLE) <= 1 and labels.count(TIME) <= 1
    contents.add(name, replace(stored, labels=tuple(labels)) if named and distinct else stored)


def _decoded(stored: Stored, attributes: Mapping[str, Any]) -> Stored:
    """Undo packing, and make missing values NaN so that they are reported."""
    if stored.dtype.kind not in "fiu":
        return stored
    missing = [np.ravel(attributes[key]) for key in ATTRIBUTES[:2] if key in attributes]
    scale = float(np.ravel(attributes.get("scale_factor", 1.0))[0])
    offset = float(np.ravel(attributes.get("add_offset", 0.0))[0])
    gaps = np.concatenate([*missing, [_DEFAULT_FILL]])

    def read(index: Index) -> Array:
        raw = stored.read(index)
        values = np.where(np.isin(raw, gaps), np.nan, raw)
        return values if (scale, offset) == (1, 0) else values.astype(np.float64) * scale + offset

    dtype = np.dtype(np.float64) if stored.dtype.kind != "f" or scale != 1 else stored.dtype
    return replace(stored, dtype=dtype, read=read, units=text(attributes.get("units", "")))


def text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def read_classic(opened: Opened) -> Contents:
    contents = Contents("NetCDF classic")
    headers = _headers(opened.path)
    check_count(len(headers))
    for name, (shape, dtype, dimensions, attributes) in headers.items():
        stored = Stored(shape, dtype, functools.partial(_read, opened.path, name))
        add_variable(contents, name, stored, dimensions, attributes)
    return contents


def _headers(path: Path) -> dict[str, tuple[Any, ...]]:
    from scipy.io import netcdf_file

    with path.open("rb") as handle, netcdf_file(handle, mmap=True) as file:
        return {
            name: (
                variable.shape,
                variable.data.dtype,
                variable.dimensions,
                {key: getattr(variable, key) for key in ATTRIBUTES if hasattr(variable, key)},
            )
            for name, variable in file.variables.items()
        }


def _read(path: Path, name: str, index: Index) -> Array:
    from scipy.io import netcdf_file

    # SciPy reads in part only through a mapping. Opening it anew each time gives its pages back.
    with netcdf_file(path, mmap=True) as file:
        return np.array(file.variables[name].data[index])
