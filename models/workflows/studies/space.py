"""The inputs of a study, as a map from the unit cube to batches."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from data_gen.choices import in_words
from data_gen.datasets.dataset import Dataset, MemoryDataset, Subset
from data_gen.datasets.study_designs import MAX_VARIED, Varied, parse_vary
from data_gen.errors import InputError, LimitError
from data_gen.numerics.mesh_geometry.description import CELLS, POINTS
from data_gen.series import HISTORY
from data_gen.signature import Array, Arrays, Variable
from data_gen.validation import Batch, check_batch, check_values
from models.bundles.bundle import Bundle
from models.inference.predictor import Predictor
from models.workflows.studies.request import Given, StudyRequest

RARE = 1e-6
"""A law must be admissible out to this share of its tails."""
STEP = 2e-3
"""Of a difference, as a share of a range. A shorter one would be lost in float32."""
NO_RANGE = 1e100
"""`Ranges` gives an input whose range is not known a margin above this."""
TIGHT = 0.01
"""A tie gives an input's value if its slack is under this."""


class Draw(NamedTuple):
    """All that a worker needs to make a batch."""

    unit: Array
    """[samples, factors]"""
    pooled: Arrays
    judged: bool = True
    """Whether the samples' bounds are wanted."""


class Space:
    """Its factors are each varied number, then each pool, then the equation's fields.

    It holds no file, so that it can be sent to a cluster.
    """

    def __init__(self, request: StudyRequest, given: Given, predictor: Predictor) -> None:
        self.signature = signature = predictor.signature
        self.seed = request.seed
        self.equation = predictor.bundle.equation
        self.variables = {variable.name: variable for variable in signature.inputs}
        self.pooled = [[v.name for v in pool.signature.inputs] for pool in given.pools]
        self.base = _own_mesh(predictor.bundle) | given.base
        for variable in (v for v in signature.inputs if v.choices and v.name in self.base):
            self.base[variable.name] = check_values(variable, self.base[variable.name])
        self.numbers: list[Varied] = []
        self.drawn: list[str] = []
        """The fields that the equation draws."""
        self._ranges, self._ties = predictor.guard.ranges, predictor.guard.ties
        # A search covers decades evenly. A distribution that nobody stated is plainly uniform.
        self._in_logs = request.kind in ("optimise", "suggest")
        stated, pooled = parse_vary(request.vary), [name for own in self.pooled for name in own]
        self._check_names(stated, pooled)
        self.steps = self._steps(request.steps, given.pools)
        named = {*self.base, *pooled, *(each.name for each in stated)}
        self.followed = {
            variable.name: tie
            for tie in (self._ties.ties if self._ties else ())
            if (variable := self._ranges.owners[tie.column][0]).name not in named
            and tie.slack < TIGHT
            and not variable.axes
        }
        """The inputs that keep to their tie, as the model knows nothing of them off it."""
        for variable in signature.inputs:
            own = [each for each in stated if each.name == variable.name]
            if own or variable.name not in (*pooled, *self.base):
                self._add(variable, own, everything=not (stated or pooled))
        self.numbers = [each for each in self.numbers if each.name not in self.followed]
        if not self.labels:
            raise InputError("--vary", "nothing that varies", "an input, as in NAME=LOW:HIGH")
        if len(self.labels) > MAX_VARIED:
            raise LimitError("--vary", f"{len(self.labels):,} numbers", f"at most {MAX_VARIED:,}")

    @property
    def labels(self) -> list[str]:
        groups = [*self.pooled, self.drawn]
        return [each.label for each in self.numbers] + ["+".join(g) for g in groups if g]

    def rules(self) -> dict[str, str]:
        """How each factor varies, and each input that follows."""
        rules = [each.rule for each in self.numbers] + ["from a file"] * len(self.pooled)
        tied = {
            n: f"follows {self._ties.causes(t)}" for n, t in self.followed.items() if self._ties
        }
        return dict(zip(self.labels, [*rules, "from the equation"], strict=False)) | tied

    def require_numbers(self, kind: str, most: int) -> None:
        if len(self.numbers) > most:
            raise LimitError("--vary", f"{len(self.numbers)} numbers", f"at most {most} for {kind}")
        for label in self.labels[len(self.numbers) :]:
            remedy = "Put a field in --base, and give each number a range."
            raise InputError(label, "samples to draw", f"numbers alone to vary for {kind}", remedy)

    def values(self, unit: Array) -> Array:
        """[samples, numbers], in their own units."""
        return np.stack([each.values(unit[:, i]) for i, each in enumerate(self.numbers)], 1)

    def draw(self, unit: Array, pools: Sequence[Dataset]) -> Draw:
        pooled: Arrays = {}
        for column, (names, pool) in enumerate(zip(self.pooled, pools, strict=True)):
            shares = unit[:, len(self.numbers) + column]
            order = (shares * len(pool)).astype(int)
            if isinstance(pool, MemoryDataset):
                arrays = pool.arrays
            else:
                rows, order = np.unique(order, return_inverse=True)
                arrays = Subset(pool, rows).read(0, len(rows))
            pooled |= {name: arrays[name][order] for name in names}
        return Draw(unit, pooled)

    def inputs(self, draw: Draw) -> Arrays:
        """What varies has a sample axis, and the rest has none."""
        unit, made = draw.unit, dict(draw.pooled)
        for column, each in enumerate(self.numbers):
            if each.name not in made:
                made[each.name] = np.repeat(self.base[each.name][None], len(unit), 0)
            entry: tuple[slice | int, ...] = (slice(None), *each.index)
            made[each.name][entry] = each.values(unit[:, column])
        if self.equation and self.drawn:
            seeds, order = np.unique((unit[:, -1] * 2**30).astype(int), return_inverse=True)
            fields = self.equation.samples(self.seed, seeds.tolist())
            made |= {name: fields[name][order] for name in self.drawn}
        if self._ties and self.followed:
            batch = check_batch(self.signature, self.base | made, self.steps)
            values = self._ties.values(batch.inputs, batch.steps)
            made |= {name: tie.expected(values) for name, tie in self.followed.items()}
        return self.base | made

    def described(self, draw: Draw) -> Arrays:
        """The `inputs` as a user gives them."""
        return in_words(self.signature, self.inputs(draw))

    def batch(self, draw: Draw) -> Batch:
        return check_batch(self.signature, self.inputs(draw), self.steps)

    def _check_names(self, stated: Sequence[Varied], pooled: list[str]) -> None:
        varied = [each.name for each in stated]
        for name in (*varied, *self.base, *pooled):
            if name not in self.variables:
                expected = "one of " + ", ".join(self.variables)
                raise InputError(name, "an input that this model does not take", expected)
            if name in pooled and (name in varied or pooled.count(name) > 1):
                raise InputError(name, "two ways to vary it", "a range or a file, not both")

    def _steps(self, steps: int | None, pools: Sequence[Dataset]) -> int | None:
        """A schedule that is given sets the length of those that vary."""
        shapes = {name: value.shape for name, value in self.base.items()}
        for pool in pools:
            shapes |= pool.shapes(0)
        lengths = (shapes[name][0] for name in self.signature.forcing if shapes.get(name))
        return steps or next(lengths, self.signature.default_steps)

    def _add(self, variable: Variable, stated: list[Varied], everything: bool) -> None:
        """An optional input keeps its default, unless it is named or `everything` varies."""
        if self.signature.is_series and HISTORY in variable.axes and not stated:
            remedy = "Give the recent rows with --base."
            raise InputError(variable.name, "nothing", "a history to go on from", remedy)
        if self.signature.is_field(variable):
            if stated or variable.required:
                self._add_field(variable, stated)
        elif stated or variable.required or everything:
            self._add_numbers(variable, stated)

    def _add_field(self, variable: Variable, stated: list[Varied]) -> None:
        remedy = "Put it in --base, or give samples of it with --fields."
        if any(each.law or each.index for each in stated) or variable.domain:
            raise InputError(variable.name, "a law for one number", "a field", remedy)
        if self.equation is None:
            expected = "a field, as the model has no equation to draw it from"
            raise InputError(variable.name, "nothing", expected, remedy)
        if self.signature.geometry == "set":
            expected = "one mesh or one set of particles, as each that is drawn has its own size"
            raise InputError(variable.name, "nothing", expected, remedy)
        self.drawn.append(variable.name)

    def _add_numbers(self, variable: Variable, stated: list[Varied]) -> None:
        name, shape = variable.name, self.signature.frame_shape(variable)
        if name in self.signature.forcing:
            shape = (self.steps or 1, *shape)
        if math.prod(shape) > MAX_VARIED and not (stated and name in self.base):
            raise LimitError(name, f"{math.prod(shape):,} numbers", f"at most {MAX_VARIED:,}")
        by_index = {each.index: each for each in stated}
        for index in by_index:
            if index and not (len(index) == len(shape) and all(np.less(index, shape))):
                expected = f"an index within {list(shape)}, from 0" if shape else "no index"
                raise InputError("--vary", by_index[index].label, expected)
        held = self.base.get(name, variable.default)
        rest = by_index.get((), Varied(name) if held is None or not stated else None)
        self.base[name] = self._filled(variable, shape, held)
        for index in np.ndindex(shape):
            if each := by_index.get(index, rest):
                each = replace(each, index=index)
                each = each.among(variable) if each.law else self._trained(variable, each)
                self._check_ends(variable, each)
                self.base[name][index] = each.values(np.array([0.5]))[0]
                self.numbers += [] if each.constant else [each]

    def _filled(self, variable: Variable, shape: tuple[int, ...], held: object) -> Array:
        values = np.asarray(0.0 if held is None else held, np.float64)
        if variable.name in self.signature.forcing and values.ndim:
            values = values[: shape[0]]
        if values.shape not in ((), shape):
            raise InputError(variable.name, f"shape {list(values.shape)}", f"shape {list(shape)}")
        return np.broadcast_to(values, shape).copy()

    def _trained(self, variable: Variable, varied: Varied) -> Varied:
        if words := variable.choices:
            places = tuple(map(float, range(len(words))))
            return replace(varied, law="choice", parameters=places, words=words)
        component = varied.index[variable.name in self.signature.forcing :]
        column = self._ranges.owners.index((variable, component))
        low, high, margin, in_logs = self._ranges.table[:4, column].tolist()
        if margin > NO_RANGE:
            expected = f"--vary {variable.name}=LOW:HIGH, as the model records no range for it"
            raise InputError(variable.name, "no range", expected)
        if low == high:
            return replace(varied, law="choice", parameters=(low,))
        law = "loguniform" if in_logs and self._in_logs else "uniform"
        return replace(varied, law=law, parameters=(low, high))

    def _check_ends(self, variable: Variable, varied: Varied) -> None:
        for end in varied.values(np.array([RARE, 1 - RARE])):
            try:
                check_values(variable.replace(axes=()), np.asarray(end))
            except InputError as error:
                remedy = "Give the law ends, as in normal(MEAN,SD,LOW,HIGH)."
                got = f"{varied.rule}, which reaches {end:.4g}"
                raise InputError(varied.label, got, error.expected, remedy) from None


def _own_mesh(bundle: Bundle) -> Arrays:
    """A model that was trained on one mesh needs it from nobody."""
    shared = bundle.examples if bundle.manifest.data.get("one_mesh") else {}
    return {name: shared[name][0] for name in (POINTS, CELLS) if name in shared}


def slices(count: int, size: int, start: int = 0) -> Iterator[slice]:
    return (slice(first, min(first + size, count)) for first in range(start, count, size))


def probes(point: Array) -> tuple[Array, Callable[[Array], Array]]:
    """A point of the cube and its neighbours, and what turns their rows into [factors, slopes].

    Differences work on every backend, and take in the bounds, which have no derivatives.
    """
    steps = STEP * np.eye(len(point))
    ahead, behind = (point + steps).clip(0, 1), (point - steps).clip(0, 1)

    def slopes(rows: Array) -> Array:
        after, before = np.split(rows[1:], 2)
        return (after - before) / np.diagonal(ahead - behind)[:, None]

    return np.vstack([point, ahead, behind]), slopes
