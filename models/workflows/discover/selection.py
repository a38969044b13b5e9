"""Chooses the few columns that explain a target, with no threshold on their coefficients.

A beam search proposes subsets of each size. Each is scored by the logarithm of what it leaves
unexplained, plus a price for its terms. The price is that of a significance test while the
remainder is noise, and rises to a fixed share of the remainder where it is anything else.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from data_gen.signature import Array

MAX_SIZE, BEAM = 10, 20
SYSTEMATIC_PRICE = 0.7
"""Where the remainder is not noise, a term must halve its square."""
FLOOR = 1e-4
"""A remainder below this share of the target counts as none."""
DEPENDENT = 1e-11
RESAMPLES = 40

Subset = tuple[int, ...]


@dataclass(frozen=True)
class Regression:
    columns: Array
    """[rows, terms + 1], with the target last."""
    noise: Array | None = None
    """What the measurements' noise is expected to add to the products of the columns."""

    def less(self, fixed: Array) -> "Regression":
        """With these multiples of the terms taken off the target, and those terms left out."""
        change = np.diag(np.append(fixed == 0, [1.0]))
        change[:-1, -1] = -fixed
        noise = None if self.noise is None else change.T @ self.noise @ change
        return Regression(self.columns @ change, noise)


@dataclass(frozen=True)
class Fit:
    subset: Subset
    coefficients: Array
    """For every term, with zeros outside the subset."""
    remainder: float
    """The logarithm of the unexplained sum of squares, allowing for the noise that it carries."""
    score: float
    misfit: float
    """What neither the terms nor the noise explain, as a share of the target."""
    excess: float
    """The unexplained sum of squares, as a multiple of what the noise would leave."""


class Selection:
    """`forced` columns are in every subset. Of several `equations`, a term serves only one."""

    def __init__(
        self,
        regression: Regression,
        prices: Array,
        forced: Collection[int] = (),
        most: int = MAX_SIZE,
        equations: int = 1,
    ) -> None:
        self._share = SYSTEMATIC_PRICE / equations
        self.prices, self.forced = prices, tuple(sorted(forced))
        norms = np.linalg.norm(regression.columns, axis=0)
        self._scales = np.where(norms > 0, norms, 1.0)
        self._columns = regression.columns / self._scales
        self.rows, count = self._columns.shape
        self._compressed = triangular(self._columns)
        noise = np.zeros((count, count)) if regression.noise is None else regression.noise
        self._noise = noise / np.outer(self._scales, self._scales)
        self._unit = self.rows / self._scales[-1] ** 2
        """The sum of squares that the noise leaves, for the equation that weighted the rows."""
        self._systematic = 1.0
        subsets = list(self._search((), most))
        if regression.noise is not None:
            excess = min(fit.excess for fit in self._fits(subsets[-1][:3]))
            self._systematic = (1 - min(excess, 1 / max(excess, 1e-300))) ** 2
        fits = {fit.subset: fit for alike in subsets for fit in self._fits(alike)}
        self.ranked = sorted(fits.values(), key=lambda fit: fit.score)
        self.best = self.ranked[0]

    @property
    def price(self) -> float:
        chance = math.log(self.rows) + 2 * math.log(len(self.prices) + 1)
        return chance / self.rows + self._share * self._systematic

    def fit(self, subset: Subset) -> Fit:
        return self._fits([subset])[0]

    def without(self, term: int, chosen: Fit) -> Fit:
        """The best that can do without a term, with at most two terms more than `chosen`."""
        subsets = self._search({term}, len(chosen.subset) + 2)
        return min((fit for alike in subsets for fit in self._fits(alike)), key=lambda f: f.score)

    def fits_as_well(self, rival: Fit, chosen: Fit) -> bool:
        return rival.remainder - chosen.remainder < self.price / 2

    def resampled(self, chosen: Fit) -> tuple[Array, Array]:
        """How often each term is chosen when rows are weighted at random, and standard errors."""
        rng, counts, draws = np.random.default_rng(0), np.zeros(len(self.prices)), []
        pool: dict[int, list[Subset]] = {}
        for fit in self.ranked[:40]:
            pool.setdefault(len(fit.subset), []).append(fit.subset)
        basis, triangle = np.linalg.qr(self._columns)
        for _ in range(RESAMPLES):
            weighted = basis * rng.exponential(size=(self.rows, 1))
            compressed = np.linalg.cholesky(basis.T @ weighted).T @ triangle
            fits = (fit for alike in pool.values() for fit in self._fits(alike, compressed))
            counts[list(min(fits, key=lambda fit: fit.score).subset)] += 1
            draws.append(self._fits([chosen.subset], compressed)[0].coefficients)
        # Resampling misses the error of a row that decides a coefficient by itself.
        errors, subset = np.std(draws, axis=0, ddof=1), list(chosen.subset)
        inverse = np.linalg.pinv(self._compressed[:, subset])
        scaled = np.append(-chosen.coefficients, [1]) * self._scales / self._scales[-1]
        variance = np.square(self._compressed @ scaled).sum() / max(self.rows - len(subset), 1)
        plain = np.sqrt(variance * np.square(inverse).sum(1)) * self._scales[-1]
        errors[subset] = np.maximum(errors[subset], plain / self._scales[subset])
        return counts / RESAMPLES, errors

    def _search(self, barred: Collection[int], most: int) -> Iterator[list[Subset]]:
        """The best subsets of each size, until more terms could only fit noise."""
        left = self._compressed
        for column in self.forced:
            left = _deflated(left[None], np.array([column]))[0]
        subsets, remainders, spare = [self.forced], left[None], 2
        yield subsets
        for _ in range(min(most, (self.rows - 1) // 2) - len(self.forced)):
            lengths = np.square(remainders[..., :-1]).sum(1)
            usable = lengths > DEPENDENT**2
            usable[:, list(barred)] = False
            target = remainders[..., -1:]
            slopes = (remainders[..., :-1] * target).sum(1) / np.where(usable, lengths, 1)
            squares = np.square(target - remainders[..., :-1] * slopes[:, None]).sum(1)
            paid = np.array([self.prices[list(subset)].sum() for subset in subsets])[:, None]
            merit = np.log(squares + FLOOR**2) + 0.05 * (paid + self.prices)
            found: dict[Subset, tuple[int, int]] = {}
            for place in np.argsort(merit, axis=None):
                parent, column = divmod(int(place), merit.shape[1])
                if usable[parent, column]:
                    found.setdefault(tuple(sorted((*subsets[parent], column))), (parent, column))
                if len(found) == BEAM:
                    break
            if not found:
                return
            parents, columns = np.array(list(found.values())).T
            subsets, remainders = list(found), _deflated(remainders[parents], columns)
            # A term that was useful early may be needless beside those that came later.
            first = subsets[0]
            if len(first) > len(self.forced) + 2:
                yield from self._pruned(first)
            yield subsets
            least = squares[parents[0], columns[0]]
            spare -= least < FLOOR**2 or (self._noise.any() and 0.7 < least / self._unit < 1.3)
            if spare < 0:
                return

    def _pruned(self, subset: Subset) -> Iterator[list[Subset]]:
        for _ in range(3):
            free = [column for column in subset if column not in self.forced]
            smaller = [tuple(c for c in subset if c != column) for column in free]
            columns = self._compressed[:, [[*each, -1] for each in smaller]].transpose(1, 0, 2)
            subset = smaller[int(np.abs(triangular(columns)[:, -1, -1]).argmin())]
            yield [subset]

    def _fits(self, subsets: Sequence[Subset], compressed: Array | None = None) -> list[Fit]:
        """Of subsets of one size. Noise in the terms would shrink plain least squares."""
        compressed = self._compressed if compressed is None else compressed
        index = np.array([[*subset, -1] for subset in subsets])
        triangle = triangular(compressed[:, index].transpose(1, 0, 2))
        noise = self._noise[index[:, :, None], index[:, None]]
        # In the coordinates of this inverse, the terms are orthonormal.
        inverse = np.linalg.pinv(triangle[:, :-1, :-1], DEPENDENT / 10)
        seen = inverse.mT @ noise[:, :-1, :-1] @ inverse
        limit = 0.7 / np.linalg.eigvalsh(seen).max(1, initial=1e-9)
        taken = np.zeros((len(index), 1, 1))
        for _ in range(3 if self._systematic < 0.99 else 1):
            right = triangle[:, :-1, -1:] - taken * (inverse.mT @ noise[:, :-1, -1:])
            solved = inverse @ np.linalg.solve(np.eye(index.shape[1] - 1) - taken * seen, right)
            vector = np.concatenate([-solved, np.ones((len(index), 1, 1))], 1)
            squares = np.square(triangle @ vector).sum((1, 2))
            expected = np.maximum((vector.mT @ noise @ vector)[:, 0, 0], 1e-100)
            taken = np.minimum(np.minimum(squares / expected, 1.2), limit)[:, None, None]
        allowance = self._systematic + (1 - self._systematic) * expected / self._unit
        remainders = np.log(squares / allowance + FLOOR**2)
        scores = remainders + self.price * self.prices[index[:, :-1]].sum(1)
        coefficients = np.zeros((len(index), len(self.prices)))
        values = solved[..., 0] * self._scales[-1] / self._scales[index[:, :-1]]
        np.put_along_axis(coefficients, index[:, :-1], values, 1)
        signal = max(1 - self._noise[-1, -1], 0.05)
        misfits = np.sqrt(np.maximum(squares - expected, 0) / signal)
        numbers = np.stack([remainders, scores, misfits, squares / expected], 1).tolist()
        return [Fit(s, c, *row) for s, c, row in zip(subsets, coefficients, numbers, strict=True)]


def _deflated(matrices: Array, columns: Array) -> Array:
    """Each matrix with one of its columns projected out of all."""
    direction = matrices[np.arange(len(matrices)), :, columns][..., None]
    direction = direction / np.maximum(np.linalg.norm(direction, axis=1, keepdims=True), 1e-300)
    return matrices - direction * (direction.mT @ matrices)


def triangular(columns: Array) -> Array:
    """Few rows with the same products of columns: the R of a QR decomposition."""
    return np.asarray(np.linalg.qr(columns, "r"))
