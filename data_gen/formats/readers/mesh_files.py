"""Files that hold a mesh and the values on it."""

import numpy as np

from data_gen.formats.readers.contents import COMPONENT, GEOMETRY, TIME, Contents, in_memory
from data_gen.formats.readers.storage import Opened, check_count
from data_gen.mesh_files import kinds
from data_gen.mesh_files.isolation import check_installed, parse_apart
from data_gen.numerics.mesh_geometry.description import CELL, NODE
from data_gen.signature import Arrays

_LABELS = ("ObjectId", "gmsh:physical")
"""They say which part a cell belongs to, and are used only if the user names them."""


def read_mesh(opened: Opened, kind: kinds.Kind) -> Contents:
    if opened.untrusted:
        return mesh_contents(kind, parse_apart(opened.path, kind).result())
    check_installed(kind)
    from data_gen.mesh_files.parsing import parse

    return mesh_contents(kind, parse(opened.path, kind))


def mesh_contents(kind: kinds.Kind, arrays: Arrays) -> Contents:
    check_count(len(arrays))
    contents = Contents(kind.title)
    for name in GEOMETRY.keys() & arrays.keys():
        contents.add(name, in_memory(arrays[name], GEOMETRY[name]))
        contents.auxiliary.add(name)
    if kinds.TIMES in arrays:
        contents.coordinates[TIME] = arrays[kinds.TIMES].astype(np.float64)
    if kinds.SKIPPED in arrays:
        contents.unreadable[f"{arrays[kinds.SKIPPED]} later frames"] = "other meshes"
    for key, values in ((key, values) for key, values in arrays.items() if "/" in key):
        form, axis, name = key.split("/", 2)
        name = name.replace("/", "_")
        while name in contents.arrays or name in GEOMETRY:
            name = f"{axis or 'field'}_{name}"
        if form == kinds.NUMBER and values.size == 1:
            contents.attributes[name] = float(values.item())
            continue
        labels = (TIME,) * (form == kinds.FRAMES) + (axis,)
        labels += (COMPONENT,) * (values.ndim - len(labels))
        contents.add(name, in_memory(values, labels if axis in (NODE, CELL) else None))
        if form == kinds.TAG:
            contents.tags += (name,)
        elif form == kinds.NUMBER or name in _LABELS:
            contents.auxiliary.add(name)
    return contents
