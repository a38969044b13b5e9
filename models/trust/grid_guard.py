"""The bound for a model whose answers lie on a grid."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from data_gen.equations.base import Equation
from data_gen.numerics.resampling import resample
from data_gen.signature import Array, Arrays
from data_gen.tensors import to_arrays, to_tensors
from data_gen.validation import Batch
from models.engine import Engine
from models.engine.pieces import Function
from models.trust.features import Features, Observer
from models.trust.guard import EVIDENCE, UNBOUNDED, Guard, Verdict, raised
from models.trust.profile import Profile
from models.trust.ranges import Range, Ranges
from models.trust.reasons import explain, grid_text

Grid = tuple[int, ...]


class GridGuard(Guard):
    """`state` holds `units.FIELD`, and each calibrated grid's profile under that grid's name."""

    def __init__(
        self, engine: Engine, equation: Equation | None, ranges: dict[str, Range], state: Arrays
    ) -> None:
        super().__init__(engine.surrogate.signature)
        self.device = engine.device
        self.features = features = Features(self.signature)
        self.ranges = Ranges(self.signature, ranges)
        self.extremes = {name: (r.low, r.high) for name, r in ranges.items()}
        units = {name: state[f"units.{name}"] for name in features.inputs | features.outputs}
        checked = equation if self.signature.default_steps is None else None
        self.summaries = Observer(self.signature, units, checked, engine.device)
        self._misfit = self.summaries.misfit
        self.profiles = {
            tuple(map(int, name.split("×"))): Profile(features, _under(state, name))
            for name in (key.removesuffix(".levels") for key in state if key.endswith(".levels"))
            if not name.startswith("units")
        }
        self.working_grid: Grid | None = engine.surrogate.working_grid

    def observer(self, batch: Batch) -> Function:
        profile = self._profile(self.grid_of(batch.inputs))
        return self._misfit if profile and profile.check.exact else self.summaries

    def reference(self, batch: Batch) -> Batch | None:
        grid = self.grid_of(batch.inputs)
        if self._profile(grid) or not self.profiles:
            return None
        return Batch(self._on(self._home(grid), batch.inputs), batch.steps)

    def judge(self, batch: Batch, results: Arrays, reference: Arrays | None = None) -> Verdict:
        grid = self.grid_of(batch.inputs)
        profile = self._profile(grid)
        if profile and profile.check.exact:
            return self._judge_exactly(profile, batch, results)
        if profile:
            return self._judge(profile, batch, results)
        assert reference is not None
        return self._judge_from(self._home(grid), batch, results, reference)

    def _home(self, grid: Grid) -> Grid:
        return min(self.profiles, key=lambda known: _separation(known, grid))

    def extended(self, earlier: Arrays, latest: Arrays) -> Arrays:
        return self.features.joined(earlier, latest)

    def grid_of(self, inputs: Arrays) -> Grid:
        for name in self.features.inputs:
            return inputs[name].shape[-len(self.summaries.periodic) :]
        return self.signature.grid

    def _profile(self, grid: Grid) -> Profile | None:
        """This grid's, or that of the finest calibrated grid between the working grid and it.

        Calibration there has seen what going down to the working grid and back costs.
        """
        if grid in self.profiles or self.working_grid is None:
            return self.profiles.get(grid)
        sizes = list(zip(self.working_grid, grid, strict=True))
        between = [
            known
            for known in self.profiles
            if all(low < size <= high for size, (low, high) in zip(known, sizes, strict=True))
        ]
        return self.profiles[max(between, key=math.prod)] if between else None

    def _judge_exactly(self, profile: Profile, batch: Batch, results: Arrays) -> Verdict:
        """As `_judge`, from the misfit alone. Only the samples that fail it are summarised."""
        misfits = results[EVIDENCE]
        reasons, usual = [""] * len(misfits), profile.check.usual
        if all(misfit <= usual for misfit in misfits.tolist()):
            return Verdict(profile.exact_bounds(misfits), reasons)
        verdict = Verdict(profile.exact_bounds(np.fmin(misfits, usual)), reasons)
        samples = np.flatnonzero(~(misfits <= usual))
        values = {name: x[samples] for name, x in (batch.inputs | results).items()}
        with torch.inference_mode():
            evidence = to_arrays(self.summaries(to_tensors(values, self.device)))
        verdict.bounds[samples], found = self._judge(profile, batch[samples], values | evidence)
        for index, reason in zip(samples, found, strict=True):
            reasons[index] = reason
        return verdict

    @np.errstate(all="ignore")
    def _judge(self, profile: Profile, batch: Batch, results: Arrays) -> Verdict:
        count, inputs = len(batch), batch.inputs
        positions = self.ranges.positions(inputs)
        rows = profile.scaled(self.features.rows(results, positions, batch.steps or 1))
        misfits = self.features.misfits(results)
        bounds, reasons = profile.bounds(rows, misfits), [""] * count
        novelty = profile.novelty(rows, misfits)
        outside = self.ranges.outside(inputs, positions)
        # Written so that NaN takes the slow path too.
        if not outside and novelty.max() <= 1 and bounds.max() <= 1:
            return Verdict(bounds, reasons)
        novelty = np.nan_to_num(novelty, nan=np.inf, posinf=np.inf)
        for index in np.flatnonzero(novelty.max(1) > 1).tolist():
            row = rows[index, (novelty[index] > 1).argmax()]
            sample = {name: value[index] for name, value in inputs.items()}
            reasons[index] = explain(self.features, profile, row, sample, self.extremes)
        for index, (distance, reasons[index]) in outside.items():
            novelty[index] = np.maximum(novelty[index], distance)
        return Verdict(raised(bounds, novelty), reasons)

    @np.errstate(all="ignore")
    def _judge_from(self, home: Grid, batch: Batch, results: Arrays, reference: Arrays) -> Verdict:
        """For a grid that calibration says nothing about: predict on `home` too, and compare.

        The bound is the one there, plus the gap between the two answers, plus the detail that is
        too fine for the coarser grid to vouch for.
        """
        grid, profile = self.grid_of(batch.inputs), self.profiles[home]
        moved = Batch(self._on(home, batch.inputs), batch.steps)
        bounds, reasons = self.judge(moved, reference)
        outputs = {variable.name: results[variable.name] for variable in self.signature.outputs}
        expected = self._on(grid, {name: reference[name] for name in outputs})
        resolved = [max(2, 2 * min(sizes) // 3) for sizes in zip(grid, home, strict=True)]
        smooth = self._on(grid, self._on(resolved, expected))
        doubt = sum(running_errors(x, expected, batch.steps) for x in (outputs, smooth))
        note = f"The bound was calibrated on a grid of {grid_text(home)}, not {grid_text(grid)}."
        # Going down to `home` may have smoothed away what is odd about the input.
        posted = self._judge(profile, batch, results) if any(np.greater(grid, home)) else None
        if posted:
            bounds = np.maximum(bounds, posted.bounds)
            reasons = [own or other for own, other in zip(posted.reasons, reasons, strict=True)]
        bounds = np.fmin(bounds + np.maximum.accumulate(doubt, axis=1), UNBOUNDED)
        return Verdict(bounds, [f"{note} {reason}".rstrip() for reason in reasons])

    def _on(self, grid: Sequence[int], arrays: Arrays) -> Arrays:
        fields = self.features.inputs | self.features.outputs
        with torch.inference_mode():
            tensors = to_tensors({name: arrays[name] for name in arrays if name in fields})
            moved = {name: resample(x, self.signature.space, grid) for name, x in tensors.items()}
        return arrays | to_arrays(moved)


def running_errors(predicted: Arrays, truth: Arrays, steps: int | None) -> Array:
    """[samples, steps]: `relative_errors` of the first frame, the first two, and so on."""
    errors = []
    for name, value in predicted.items():
        exact = truth[name].reshape(len(value), steps or 1, -1).astype(np.float64)
        miss = np.square(value.reshape(exact.shape) - exact).sum(2).cumsum(1)
        with np.errstate(divide="ignore", invalid="ignore"):
            errors.append(np.where(miss == 0, 0.0, miss / np.square(exact).sum(2).cumsum(1)))
    return np.sqrt(np.max(errors, axis=0))


def _under(state: Arrays, name: str) -> Arrays:
    prefix = f"{name}."
    return {key.removeprefix(prefix): x for key, x in state.items() if key.startswith(prefix)}


def _separation(first: Grid, second: Grid) -> float:
    return sum(abs(math.log(a / b)) for a, b in zip(first, second, strict=True))
