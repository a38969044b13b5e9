"""A VTK mesh's cells as tables."""

import numpy as np
import pyvista as pv
from vtkmodules.vtkCommonCore import vtkIdList
from vtkmodules.vtkCommonDataModel import vtkCellTypeUtilities

from data_gen.errors import FormatError
from data_gen.mesh_files.kinds import PIECES, POLYHEDRON, TYPES
from data_gen.numerics.mesh_geometry.cells import signed_sizes
from data_gen.numerics.mesh_geometry.description import CELLS
from data_gen.signature import Array, Arrays

_SIMPLICES = {1: pv.CellType.LINE, 2: pv.CellType.TRIANGLE, 3: pv.CellType.TETRA}


def offsets_of(grid: pv.UnstructuredGrid) -> Array:
    """Where each cell's nodes begin in the connectivity, and where the last one's end."""
    return pv.convert_array(grid.GetCells().GetOffsetsArray()) if grid.n_cells else np.zeros(1, int)


def check_mesh(grid: pv.UnstructuredGrid) -> None:
    """VTK's filters take all of this for granted, and may crash without it."""
    for node in np.flatnonzero(~np.isfinite(grid.points).all(1))[:1]:
        raise FormatError(
            f"points: got {grid.points[node].tolist()} at node {node}; expected numbers."
        )
    nodes: Array = grid.cell_connectivity
    for place in np.flatnonzero((nodes < 0) | (nodes >= grid.n_points))[:1]:
        cell = np.searchsorted(offsets_of(grid), place, "right") - 1
        raise FormatError(
            f"cells: got node {nodes[place]} in cell {cell};"
            f" expected indices from 0 to {grid.n_points - 1}."
        )


def ranks_of(grid: pv.UnstructuredGrid) -> Array:
    """Each cell's own dimensions."""
    types, places = np.unique(grid.celltypes, return_inverse=True)
    return np.array([vtkCellTypeUtilities.GetDimension(int(t)) for t in types], int)[places]


def cell_tables(grid: pv.UnstructuredGrid) -> Arrays:
    """Vertices alone are no cells."""
    ranks, types = ranks_of(grid), np.array(grid.celltypes)
    rank = int(ranks.max(initial=0))
    if not rank:
        return {}
    tables = {CELLS: _rows(grid), TYPES: types}
    if (types != _SIMPLICES[rank]).any():
        tables[PIECES] = _pieces(grid, rank)
    return tables


def _rows(grid: pv.UnstructuredGrid) -> Array:
    counts, streams = np.diff(offsets_of(grid)), {}
    for cell in np.flatnonzero(grid.celltypes == POLYHEDRON):
        grid.GetFaceStream(cell, stream := vtkIdList())
        streams[cell] = [stream.GetId(i) for i in range(stream.GetNumberOfIds())]
    width = max([counts.max(), *map(len, streams.values())])
    rows = np.full((len(counts), width), -1, np.int32)
    rows[np.arange(width) < counts[:, None]] = grid.cell_connectivity
    for cell, faces in streams.items():
        rows[cell, : len(faces)] = faces
    return rows


def _pieces(grid: pv.UnstructuredGrid, rank: int) -> Array:
    """Cells of a lower rank, such as a boundary's, have none."""
    order = np.arange(grid.n_points)
    bare = pv.UnstructuredGrid()
    if POLYHEDRON in grid.celltypes:
        bare.copy_structure(grid)
    else:
        # VTK splits by the nodes' numbers, so they are numbered by where they lie.
        order = np.lexsort(grid.points.T)
        nodes: Array = np.argsort(order)[np.asarray(grid.cell_connectivity, np.int64)]
        cells = pv.CellArray.from_arrays(offsets_of(grid), nodes)
        bare.points = grid.points[order]
        bare.SetCells(pv.convert_array(np.array(grid.celltypes), deep=True), cells)
    bare.cell_data["parent"] = np.arange(grid.n_cells)
    split = bare.triangulate()
    wanted = split.celltypes == _SIMPLICES[rank]
    corners, parents = order[_rows(split)[wanted, : rank + 1]], split.cell_data["parent"][wanted]
    # A cell that repeats corners leaves flat pieces. One that is flat itself is reported later.
    solid = signed_sizes(np.asarray(grid.points, np.float64), corners) != 0
    kept = solid | ~np.isin(parents, parents[solid])
    return np.column_stack([corners, parents])[kept].astype(np.int32)
