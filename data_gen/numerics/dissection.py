"""Factorises a large five-point matrix by nested dissection, in pieces between which it can stop.

A library's sparse LU is one call that lasts for seconds. Here the grid is halved down to small
boxes. From those upwards, each box eliminates its inner nodes and hands its parent a dense matrix
on its rim. Boxes of one shape are treated together.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from data_gen.numerics.interruption import allow_interruption

LEAF_CELLS = 16
PIECE_ENTRIES = 2**21


class Span(NamedTuple):
    """A box's extent along one axis, and whether each of its ends is on the grid's edge."""

    cells: int
    starts_on_edge: bool = True
    ends_on_edge: bool = True

    def unknowns(self) -> Tensor:
        return torch.arange(int(self.starts_on_edge), self.cells + 1 - self.ends_on_edge)

    def halves(self) -> tuple["Span", "Span"]:
        half = self.cells // 2
        first = Span(half, self.starts_on_edge, False)
        return first, Span(self.cells - half, False, self.ends_on_edge)


Box = tuple[Span, Span]
Level = dict[Box, Tensor]
"""For each shape, the flat index of each box's first node, in ascending order."""


class Elimination(NamedTuple):
    inner: Tensor
    rim: Tensor
    lower: Tensor
    """The Cholesky factor of the inner nodes' block."""
    coupling: Tensor
    """Its inverse, times the block between the inner nodes and the rim."""


class Dissection:
    """The factors for one sample's faces, as `elliptic.face_coefficients` gives them."""

    def __init__(self, across_x: Tensor, across_y: Tensor) -> None:
        self.rows, self.columns = across_x.shape[0] + 1, across_y.shape[1] + 1
        # By the step to the node on its far side, each face's weight at the node on its near side.
        self._faces = {
            self.columns: pad(across_x, [1, 1, 0, 1]).flatten(),
            1: pad(across_y, [0, 1, 1, 1]).flatten(),
        }
        self._eliminations: list[Elimination] = []
        whole = (Span(self.rows - 1), Span(self.columns - 1))
        self._reduce({whole: torch.zeros(1, dtype=torch.int64)})

    def solve(self, source: Tensor) -> Tensor:
        """From a source on the interior nodes to the solution there."""
        values = pad(source, [1, 1, 1, 1]).reshape(-1, 1)
        for inner, rim, lower, coupling in self._eliminations:
            allow_interruption()
            solved = torch.linalg.solve_triangular(lower, values[inner], upper=False)
            values[inner] = solved
            values.index_add_(0, rim.flatten(), (coupling.mT @ solved).flatten(0, 1), alpha=-1)
        for inner, rim, lower, coupling in reversed(self._eliminations):
            allow_interruption()
            rest = values[inner] - coupling @ values[rim]
            values[inner] = torch.linalg.solve_triangular(lower.mT, rest, upper=True)
        return values.view(self.rows, self.columns)[1:-1, 1:-1]

    def _reduce(self, level: Level) -> dict[Box, Tensor]:
        """Each box's matrix on its rim."""
        found = defaultdict(list)
        for box, origins in level.items():
            for half, offset in self._halves(box):
                found[half].append(origins + offset)
        below = {half: torch.cat(parts).sort().values for half, parts in found.items()}
        matrices = self._reduce(below) if below else {}
        return {
            box: torch.cat(list(self._eliminate(box, origins, below, matrices)))
            for box, origins in level.items()
        }

    def _eliminate(
        self, box: Box, origins: Tensor, below: Level, matrices: dict[Box, Tensor]
    ) -> Iterator[Tensor]:
        halves = [(half, at, self._nodes(half)[1] + at) for half, at in self._halves(box)]
        inner, rim = self._nodes(box)
        if halves:
            inner = halves[0][2][~torch.isin(halves[0][2], rim)]
        nodes, count = torch.cat([inner, rim]), len(inner)
        ordered, places = nodes.sort()
        for piece in origins.split(max(1, PIECE_ENTRIES // len(nodes) ** 2)):
            allow_interruption()
            if halves:
                front = torch.zeros(len(piece), len(nodes), len(nodes), dtype=torch.float64)
            else:
                front = self._assemble(box, piece, nodes)
            for half, at, shared in halves:
                index = places[torch.searchsorted(ordered, shared)]
                matrix = matrices[half][torch.searchsorted(below[half], piece + at)]
                front.flatten(1).index_add_(
                    1, (index[:, None] * len(nodes) + index).flatten(), matrix.flatten(1)
                )
            # A pivot that rounding has spoilt shows in the caller's corrections.
            lower = torch.linalg.cholesky_ex(front[:, :count, :count]).L
            coupling = torch.linalg.solve_triangular(lower, front[:, :count, count:], upper=False)
            first = piece[:, None]
            self._eliminations.append(Elimination(first + inner, first + rim, lower, coupling))
            yield front[:, count:, count:] - coupling.mT @ coupling

    def _assemble(self, box: Box, origins: Tensor, nodes: Tensor) -> Tensor:
        """The matrices of the faces that start at the first corner of each of a leaf's cells."""
        x, y = (torch.arange(span.cells) for span in box)
        corners = (x[:, None] * self.columns + y).reshape(-1, 1)
        weights = [faces[origins[:, None] + corners.T] for faces in self._faces.values()]
        gradient = torch.cat(
            [
                (nodes == corners + step).double() - (nodes == corners).double()
                for step in self._faces
            ]
        )
        return gradient.T @ (torch.cat(weights, 1)[:, :, None] * gradient)

    def _halves(self, box: Box) -> list[tuple[Box, int]]:
        """Each half, and how far its first node is from the box's. A leaf has none."""
        x, y = box
        if x.cells * y.cells <= LEAF_CELLS:
            return []
        if x.cells >= y.cells:
            first, second = x.halves()
            return [((first, y), 0), ((second, y), first.cells * self.columns)]
        first, second = y.halves()
        return [((x, first), 0), ((x, second), first.cells)]

    def _nodes(self, box: Box) -> tuple[Tensor, Tensor]:
        """The unknowns inside a box and on its rim, counted from its first node."""
        x, y = box[0].unknowns()[:, None], box[1].unknowns()
        on_rim = (x % box[0].cells == 0) | (y % box[1].cells == 0)
        nodes = x * self.columns + y
        return nodes[~on_rim], nodes[on_rim]
