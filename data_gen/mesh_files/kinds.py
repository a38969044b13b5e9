"""Tells the formats of mesh files apart, and names the arrays that parsing one gives."""

import re
from pathlib import Path
from typing import NamedTuple

TYPES, PIECES = "cell_types", "cell_pieces"
"""Beside `points` and `cells`: VTK's number for each cell, and the simplices that they split into.

A row of `cells` is filled out with -1, and a polyhedron's row is VTK's stream of its faces. A row
of the pieces ends with the cell that it is part of. Cells that are all simplices have no pieces.
"""
POLYHEDRON = 42
TIMES, SKIPPED = "times", "skipped"
STEADY, FRAMES, TAG, NUMBER = "steady", "frames", "tag", "number"
"""The data's keys are `FORM/AXIS/NAME`, with one of these as the form."""
FOAM_CASE = "system/controlDict"
HEAD_BYTES = 2**12


class Kind(NamedTuple):
    title: str
    suffix: str
    self_contained: bool = False
    """Whether the format has no way to refer to another file."""


VTU = Kind("VTK mesh", ".vtu", True)
GMSH = Kind("Gmsh", ".msh", True)
FOAM = Kind("OpenFOAM", ".foam")
VTKHDF = Kind("VTKHDF", ".vtkhdf")
_EXODUS, _CGNS = Kind("Exodus", ".exo"), Kind("CGNS", ".cgns")
_XML = {
    b"UnstructuredGrid": VTU,
    b"PolyData": Kind("VTK surface", ".vtp", True),
    b"PUnstructuredGrid": Kind("VTK mesh in parts", ".pvtu"),
    b"vtkMultiBlockDataSet": Kind("VTK blocks", ".vtm"),
    b"Collection": Kind("VTK series", ".pvd"),
}
_BEGINNINGS = {
    b"# vtk DataFile": Kind("legacy VTK", ".vtk", True),
    b"$MeshFormat": GMSH,
    b"\xc0\xa8\xa3\xa9ADF": _CGNS,
}
_BY_SUFFIX = {
    **dict.fromkeys((".e", ".exo", ".ex2"), _EXODUS),
    **dict.fromkeys((".xdmf", ".xmf"), Kind("XDMF", ".xdmf")),
    ".cgns": _CGNS,
    ".case": Kind("EnSight", ".case"),
    ".foam": FOAM,
    ".vtkhdf": VTKHDF,
}
INDEX_SUFFIXES = (".pvd", ".pvtu", ".vtm", ".xdmf", ".xmf", ".case", ".foam")
"""Of files that stand for others beside them."""
SUFFIXES = tuple({*_BY_SUFFIX, *(k.suffix for k in (*_XML.values(), *_BEGINNINGS.values()))})
_XML_TYPE = re.compile(rb"<VTKFile\b[^>]*?\stype\s*=\s*[\"'](\w+)")
_GRID = re.compile(rb"[23]D(CoRect|Rect|S)Mesh|DATASET\s+(STRUCTURED|RECTILINEAR)", re.I)


def kind_of(head: bytes, path: Path = Path()) -> Kind | None:
    """By a file's first bytes or, for the formats that those do not tell, by its name."""
    if head.lstrip(b"\xef\xbb\xbf \r\n").startswith(b"<") and (found := _XML_TYPE.search(head)):
        return _XML.get(found[1])
    for beginning, kind in _BEGINNINGS.items():
        if head.startswith(beginning):
            return kind
    return FOAM if path.match(FOAM_CASE) else _BY_SUFFIX.get(path.suffix.lower())


def describes_grid(path: Path) -> bool:
    """Whether a file in a format that may hold a mesh holds a structured grid instead."""
    if path.suffix.lower() not in (".xdmf", ".xmf", ".vtk"):
        return False
    with path.open("rb") as file:
        return bool(_GRID.search(file.read(16 * HEAD_BYTES)))
