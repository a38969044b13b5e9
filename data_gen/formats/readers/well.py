"""The Well's layout: fields by tensor rank, each with only the axes along which it varies."""

from dataclasses import replace

import h5py
import numpy as np

from data_gen.errors import FormatError
from data_gen.formats.readers.cf import text
from data_gen.formats.readers.contents import COMPONENT, SAMPLE, TIME, Contents, Index, Stored
from data_gen.formats.readers.hdf5 import child, stored_array
from data_gen.formats.readers.storage import Opened, check_count
from data_gen.signature import Array
from data_gen.validation import MAX_AXIS

_GROUPS = ("t0_fields", "t1_fields", "t2_fields", "scalars")


def is_well(file: h5py.File) -> bool:
    return "dimensions" in file and "t0_fields" in file


def read_well(opened: Opened, file: h5py.File) -> Contents:
    contents = Contents("The Well", published=True)
    dimensions = child(file, "dimensions", opened.untrusted)
    space = _names(dimensions, "spatial_dims")
    if not 1 <= len(space) <= 3:
        raise FormatError(f"dimensions: got {len(space)} space axes; expected 1 to 3.")
    sizes = {}
    for name in (*space, TIME):
        stored = stored_array(child(dimensions, name, opened.untrusted), opened.untrusted)
        if stored.shape[-1] > 16 * MAX_AXIS:
            raise FormatError(f"dimensions/{name}: {stored.shape[-1]:,} nodes are too many.")
        sizes[name] = stored.shape[-1]
        if len(stored.shape) == 1:
            contents.coordinates[name] = stored.whole().astype(np.float64)
        else:
            # Each run has its own, which must be compared with the others'.
            leading = (SAMPLE, TIME)[: len(stored.shape) - 1]
            contents.add(name, replace(stored, labels=(*leading, name)))
    grid = {name: sizes[name] for name in space}
    for title in (title for title in _GROUPS if title in set(file.keys())):
        group = child(file, title, opened.untrusted)
        for name in _names(group, "field_names"):
            dataset = child(group, name, opened.untrusted)
            stored = stored_array(dataset, opened.untrusted)
            _add(contents, name, stored, dataset.attrs, {} if title == "scalars" else grid)
    _find_schedules(contents)
    if "boundary_conditions" in set(file.keys()):
        boundaries = child(file, "boundary_conditions", opened.untrusted)
        for name in boundaries:
            boundary = child(boundaries, name, opened.untrusted)
            periodic = text(boundary.attrs.get("bc_type", "")).lower() == "periodic"
            for axis in _names(boundary, "associated_dims"):
                if contents.conventions.get(axis) != "periodic":
                    contents.conventions[axis] = "periodic" if periodic else "endpoints"
    return contents


def _find_schedules(contents: Contents) -> None:
    """What varies in time, but is the same for every run, drives the runs."""
    own = tuple(name for name in contents.outputs if SAMPLE in (contents[name].labels or ()))
    if own:
        contents.inputs += tuple(name for name in contents.outputs if name not in own)
        contents.outputs = own


def _names(node: h5py.HLObject, attribute: str) -> list[str]:
    names = np.ravel(node.attrs.get(attribute, []))
    check_count(len(names))
    return [text(name) for name in names]


def _add(
    contents: Contents, name: str, stored: Stored, flags: h5py.AttributeManager, grid: dict
) -> None:
    leading = [label for label in (SAMPLE, TIME) if flags.get(f"{label}_varying", False)]
    if not leading and not grid and stored.size == 1:
        contents.attributes[name] = float(stored.whole().item())
        return
    varying = list(np.ravel(flags.get("dim_varying", [True] * len(grid))))[: len(grid)]
    stored = _broadcast(stored, len(leading), list(grid.values()), varying)
    components = [COMPONENT] * (len(stored.shape) - len(leading) - len(grid))
    contents.add(name, replace(stored, labels=(*leading, *grid, *components)))
    if TIME in leading:
        contents.outputs += (name,)
    else:
        contents.inputs += (name,)


def _broadcast(stored: Stored, first: int, grid: list[int], varying: list[bool]) -> Stored:
    """Restore the space axes along which a field is constant, which are missing or of size 1."""
    if all(varying):
        return stored
    constant = [first + axis for axis, varies in enumerate(varying) if not varies]
    missing = any(axis >= len(stored.shape) or stored.shape[axis] != 1 for axis in constant)
    after = first + (sum(varying) if missing else len(grid))

    def read(index: Index) -> Array:
        if missing:
            values = stored.read(tuple(p for axis, p in enumerate(index) if axis not in constant))
            values = np.expand_dims(values, constant)
        else:
            whole = slice(0, 1)
            values = stored.read(tuple(whole if a in constant else p for a, p in enumerate(index)))
        return np.broadcast_to(values, [part.stop - part.start for part in index])

    return Stored((*stored.shape[:first], *grid, *stored.shape[after:]), stored.dtype, read)
