"""The transform along a periodic row, at half the cost.

Cosines are even about node 0 and sines odd, so each is needed on only half of the row.
"""

import torch

from models.engine.cpu.program import Matrix, Plan, Product


def is_mirrored(matrix: torch.Tensor) -> bool:
    """For a [(cosine/sine, mode), node] matrix."""
    cosines, sines = matrix.chunk(2)
    mirror = torch.cat([cosines, -sines]).flip(1).roll(1, 1)
    return bool((matrix - mirror).abs().max() <= 2e-7 * matrix.abs().max())


class MirroredRows:
    def __init__(self, plan: Plan, size: int, signs: Matrix) -> None:
        self.plan, self.size, self.signs, self.width = plan, size, signs, signs.stride
        self.half = size // 2
        self.even, self.odd = (plan.scratch(self.half + 1, self.width) for _ in range(2))

    def forward(self, matrix: torch.Tensor, x: Matrix, out: Matrix) -> list[Product]:
        modes, half, width = len(matrix) // 2, self.half, self.width
        folded = matrix[:, : half + 1].clone()
        if self.size % 2 == 0:
            folded[:, half] /= 2  # This node is its own mirror image, so it is added twice.
        cosines, mirror = self.plan.constant(folded), x.at(self.size - 1).strided(-width)
        return [
            Product(self.even, 1, width, start=x),
            Product(self.even.at(1), half, width, start=x.at(1), skip=(mirror, self.signs)),
            Product(self.odd, half, width, start=x.at(1), skip=(mirror, self.signs.at(1))),
            Product(out, modes, width, [(cosines, self.even, half + 1)]),
            Product(out.at(modes), modes, width, [(cosines.at(modes, 1), self.odd, half)]),
        ]

    def inverse(self, matrix: torch.Tensor, spectrum: Matrix, local: Product) -> list[Product]:
        """`local`, which is pointwise terms and a bias, with the inverse transform added to it."""
        modes, lower, width = matrix.shape[1] // 2, self.half + 1, local.columns
        waves, upper = self.plan.constant(matrix), self.size - lower
        even, odd = (part.at(upper).strided(-self.width) for part in (self.even, self.odd))
        halves = [(0, lower, self.even, self.odd, 0), (lower, upper, even, odd, 1)]
        return [
            Product(self.even, lower, width, [(waves, spectrum, modes)], local.start),
            Product(self.odd, lower, width, [(waves.at(0, modes), spectrum.at(modes), modes)]),
            *(
                Product(
                    local.out.at(first),
                    rows,
                    width,
                    [(x.at(first), weight, depth) for x, weight, depth in local.terms],
                    cosines,
                    (sines, self.signs.at(sign)),
                )
                for first, rows, cosines, sines, sign in halves
            ),
        ]
