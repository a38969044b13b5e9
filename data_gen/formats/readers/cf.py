"""The CF conventions, in NetCDF and HDF5 alike: packed values, gaps, and named dimensions."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import h5py
import numpy as np

from data_gen.errors import LimitError
from data_gen.formats.readers.contents import (
    COMPONENT,
    SAMPLE,
    SINGLE,
    SPACE_NAMES,
    TIME,
    Contents,
    Index,
    Labels,
    Stored,
    coordinate_label,
    is_space,
    label_of,
)
from data_gen.formats.readers.csv_cells import number
from data_gen.signature import Array

_GAPS = ("_FillValue", "missing_value")
_RANGES = ("valid_range", "valid_min", "valid_max")
_ENCODING = {*_GAPS, *_RANGES, "scale_factor", "add_offset", "_Unsigned"}
_HELPERS = ("bounds", "climatology", "grid_mapping")
ATTRIBUTES = {*_ENCODING, *_HELPERS, "units", "axis", "coordinates"}
"""All that are read of a variable."""

# What NetCDF leaves where nothing was written. Bytes have no such value.
_UNWRITTEN = {
    "i2": -(2**15) + 1,
    "u2": 2**16 - 1,
    "i4": -(2**31) + 1,
    "u4": 2**32 - 1,
    "i8": -(2**63) + 2,
    "u8": 2**64 - 2,
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
}
_PLACES = {*SPACE_NAMES, "lat", "lon", "latitude", "longitude", "depth", "height", "level"}
_PLACES |= {"nx", "ny", "nz", "r", "lev", "plev", "pressure_level", "altitude"}
_DURATION = re.compile(r"(nano|micro|milli)?seconds?|minutes?|hours?|days?|[mµun]?s|min|h")
_LEAD = re.compile(r"time|lead|period", re.IGNORECASE)
_MAX_NODES = 2**20
_MAX_VALUES = 64
"""Each value of an attribute costs a pass over the array."""


@dataclass(frozen=True)
class Variable:
    stored: Stored
    attributes: Mapping[str, Any]
    dimensions: tuple[str, ...] | None = None
    """None where the file does not name every axis."""

    def says(self, attribute: str) -> str:
        return text(self.attributes[attribute]).strip() if attribute in self.attributes else ""

    def numbers(self, attribute: str) -> Array:
        """Some programs write numbers as text, and some write words such as `none` there."""
        values = np.ravel(self.attributes.get(attribute, ()))
        if len(values) > _MAX_VALUES:
            raise LimitError(attribute, f"{len(values):,} values", f"at most {_MAX_VALUES}")
        if values.dtype.kind in "fiu":
            return values
        parsed = [number(text(value).strip()) for value in values]
        return np.array([value for value in parsed if value is not None and np.isfinite(value)])


def text(value: Any) -> str:
    if isinstance(value, h5py.Empty):
        return ""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def decoded(variable: Variable, netcdf: bool = False) -> Stored:
    """The values that a variable stands for, with NaN at its gaps.

    xarray's own decoding passes over valid ranges and unwritten values, which must be told from
    the stored numbers. So all of it is done here.
    """
    stored, units = variable.stored, variable.says("units")
    stored = replace(stored, units=units) if units else stored
    if stored.dtype.kind not in "fiu" or not (netcdf or _ENCODING & set(variable.attributes)):
        return stored
    kind: str = stored.dtype.kind
    if kind != "f":
        kind = {"true": "u", "false": "i"}.get(variable.says("_Unsigned").lower(), kind)
    meant = np.dtype(f"{kind}{stored.dtype.itemsize}")

    def like_values(name: str) -> Array:
        """An attribute follows its variable in rounding and in sign."""
        values = variable.numbers(name)
        alike = (values.dtype.kind, values.itemsize) == (stored.dtype.kind, meant.itemsize)
        return values.astype(meant) if alike or kind == "f" else values

    gaps = [gap for name in _GAPS for gap in like_values(name) if not np.isnan(gap)]
    own_fill = kind != "f" and ("_FillValue" in variable.attributes or kind != stored.dtype.kind)
    if netcdf and not own_fill and meant.str[1:] in _UNWRITTEN:
        gaps.append(meant.type(_UNWRITTEN[meant.str[1:]]))
    lows = [*like_values("valid_range")[:1], *like_values("valid_min")]
    highs = [*like_values("valid_range")[1:2], *like_values("valid_max")]
    scale = float(next(iter(variable.numbers("scale_factor")), 1))
    offset = float(next(iter(variable.numbers("add_offset")), 0))
    packed = (scale, offset) != (1, 0)
    dtype = meant if kind == "f" and not packed else np.dtype(np.float64)

    def read(index: Index) -> Array:
        raw = stored.read(index).astype(meant, copy=False)
        values = raw.astype(dtype, copy=False)
        values = values * scale + offset if packed else values
        absent = [raw == gap for gap in gaps]
        absent += [(values if _unpacked(low, raw) else raw) < low for low in lows]
        absent += [(values if _unpacked(high, raw) else raw) > high for high in highs]
        for where in filter(np.any, absent):
            values = np.where(where, np.nan, values)
        return np.asarray(values)

    return replace(stored, dtype=dtype, read=read)


def _unpacked(limit: np.generic, raw: Array) -> bool:
    """A limit in floats on whole numbers is in the unpacked units."""
    return limit.dtype.kind == "f" and raw.dtype.kind != "f"


def add_variables(contents: Contents, variables: Mapping[str, Variable], netcdf: bool) -> None:
    """Add a file's arrays, with the labels and coordinates that their dimensions give."""
    dimensions = dict.fromkeys(d for v in variables.values() for d in v.dimensions or ())
    scales = _scales(variables)
    roles = _roles({d: variables.get(scales.get(d, "")) for d in dimensions})
    for name, variable in variables.items():
        stored = decoded(variable, netcdf)
        if variable.dimensions:
            stored = replace(stored, labels=_labels(variable.dimensions, stored.shape, roles))
        contents.add(name, stored)
    for dimension, name in scales.items():
        nodes, label = contents.arrays.get(name), roles[dimension] or dimension
        if nodes and nodes.dtype.kind in "fiu" and nodes.size <= _MAX_NODES and label != SAMPLE:
            contents.coordinates[label] = nodes.whole().astype(np.float64)
            contents.units[label] = nodes.units
        contents.auxiliary.add(name)
    contents.auxiliary |= _helpers(variables, roles)


def _scales(variables: Mapping[str, Variable]) -> dict[str, str]:
    """The variable that holds each dimension's nodes: its own, or x for nx, or time for step."""
    scales: dict[str, str] = {}
    for name, variable in variables.items():
        if variable.dimensions and len(variable.dimensions) == 1:
            (dimension,) = variable.dimensions
            timed = coordinate_label(name) == TIME or " since " in variable.says("units")
            if timed and (label_of(dimension) == TIME or dimension == "nt"):
                scales[dimension] = name
            elif name == dimension or (name in SPACE_NAMES and dimension == f"n{name}"):
                scales.setdefault(dimension, name)
    return scales


def _roles(scales: Mapping[str, Variable | None]) -> dict[str, str | None]:
    """Each dimension's label. None where neither its name nor its nodes say what it is."""
    roles: dict[str, str | None] = {}
    dated, lasting = [], []
    for dimension, scale in scales.items():
        units, axis = (scale.says("units"), scale.says("axis").upper()) if scale else ("", "")
        label = label_of(dimension)
        known = not is_space(label) or label.lower() in _PLACES or axis in ("X", "Y", "Z")
        roles[dimension] = label if known else None
        duration = _DURATION.fullmatch(units) and (label == TIME or _LEAD.search(dimension))
        if label != SAMPLE and " since " in units:
            dated.append(dimension)
        elif duration or axis == "T" or dimension == "nt":
            lasting.append(dimension)
    # A forecast has a date for each run, and a lead time for each frame.
    roles |= dict.fromkeys(dated, SAMPLE if lasting else TIME)
    return roles | dict.fromkeys(lasting, TIME)


def _labels(
    dimensions: Sequence[str], shape: Sequence[int], roles: Mapping[str, str | None]
) -> Labels | None:
    # Dimensions that a library numbered, such as dim_1, say nothing.
    if any("dim_" in dimension for dimension in dimensions):
        return None
    labels = [roles[dimension] or dimension for dimension in dimensions]
    for axis, (dimension, size) in enumerate(zip(dimensions, shape, strict=True)):
        if labels[axis] != SAMPLE and size == 1:
            labels[axis] = SINGLE
        elif roles[dimension] is None and axis == 0 and SAMPLE not in labels:
            labels[axis] = SAMPLE
        elif roles[dimension] is None and size <= 4:
            labels[axis] = COMPONENT
    single = [label for label in labels if label not in (COMPONENT, SINGLE)]
    return tuple(labels) if len(set(single)) == len(single) else None


def _helpers(variables: Mapping[str, Variable], roles: Mapping[str, str | None]) -> set[str]:
    """Cell bounds, map projections, and coordinates that place values rather than drive them."""
    names = {n for v in variables.values() for key in _HELPERS for n in v.says(key).split()}
    for name in {n for v in variables.values() for n in v.says("coordinates").split()}:
        if variable := variables.get(name):
            dimensions = variable.dimensions or ()
            # A coordinate with a value for each run, or one for the file, may be a parameter.
            parameter = len(dimensions) < 2 and all(roles[d] in (SAMPLE, None) for d in dimensions)
            stamp = name == "number" or not is_space(label_of(name))
            if not parameter or stamp or " since " in variable.says("units"):
                names.add(name)
    return names & set(variables)
