"""For a model of runs: an estimate and its level, raised by what is unfamiliar."""

import numpy as np
import torch

from data_gen.arrays import under
from data_gen.signature import Array, Arrays
from data_gen.tensors import to_arrays, to_tensors
from data_gen.validation import Batch
from models.bundles.bundle import Bundle
from models.bundles.calibration import Calibration
from models.engine import Engine
from models.engine.pieces import Function
from models.trust import other_grids
from models.trust.alarms import UNBOUNDED, sounded, strained
from models.trust.choices import BLAMED, Choices
from models.trust.estimate import KNOWN_ERROR
from models.trust.guards.base import Guard, Verdict
from models.trust.jumps import Jumps
from models.trust.neighbours import Neighbours
from models.trust.observers import observer_of
from models.trust.observers.base import Subject
from models.trust.other_grids import Grid, grid_text
from models.trust.profile import Profile
from models.trust.ranges import MARGIN_STRAIN, Ranges
from models.trust.scope import judged_by_scope, scope_of
from models.trust.sweeps import Sweeps
from models.trust.ties import Ties

Judged = tuple[Array, list[str]]
"""A `Verdict`'s bounds and reasons."""


class ProfiledGuard(Guard):
    def __init__(self, bundle: Bundle, engine: Engine, calibration: Calibration) -> None:
        signature, state = engine.surrogate.signature, _state(bundle)
        ranges = Ranges.stated(signature, calibration.ranges)
        if "ranges" in state:
            ranges = Ranges(signature, state["ranges"], MARGIN_STRAIN)
        super().__init__(signature, ranges, calibration)
        self._working_grid = engine.surrogate.working_grid
        space = signature.space
        self._gridded = [v.name for v in signature.inputs if space and space[-1].name in v.axes]
        self._grid = signature.grid
        subject = Subject(
            signature, bundle.equation, self.measure, self.ranges, calibration.ranges, engine.device
        )
        self._observer = observer_of(engine.surrogate)(subject, state)
        self._scope = scope_of(bundle.architecture)
        self._neighbours = Neighbours(self.ranges, under(state, "neighbours"))
        self.trained_positions = self._neighbours.constants
        self._sweeps = Sweeps(self.ranges, under(state, "sweeps"))
        jumps = under(state, "jumps")
        self._jumps = Jumps(self.ranges, jumps) if jumps else None
        ties = under(state, "ties")
        self.ties = Ties(self.ranges, ties) if ties else None
        self._choices = Choices(self.ranges, state["choices"]) if "choices" in state else None
        self._least = state.get("least")
        grids = [entry.grid for entry in calibration.grids] or [()]
        self.profiles = {g: Profile(self._observer, g, under(state, grid_text(g))) for g in grids}

    def observer(self, batch: Batch) -> Function:
        profile = self._profile(self._grid_of(batch))
        return profile.observe if profile else self._observer

    def reference(self, batch: Batch) -> Batch | None:
        """These inputs on a calibrated grid, if theirs is not one."""
        grid = self._grid_of(batch)
        if self._profile(grid):
            return None
        home = other_grids.nearest(grid, self.profiles)
        return Batch(other_grids.moved(self.signature, batch.inputs, home), batch.steps)

    @np.errstate(all="ignore")
    def judge(self, batch: Batch, results: Arrays, reference: Arrays | None = None) -> Verdict:
        if profile := self._profile(self._grid_of(batch)):
            # A little under the tolerance, as bounds are later rounded to float32.
            accepted = 0.99 * (self.tolerance or 0)
            return Verdict(*self._judge(profile, batch, results, profile.exact, accepted))
        assert reference is not None
        return Verdict(*self._judge_elsewhere(batch, results, reference))

    def _grid_of(self, batch: Batch) -> Grid:
        for name in self._gridded:
            return batch.inputs[name].shape[-len(self._grid) :]
        return self._grid

    def _profile(self, grid: Grid) -> Profile | None:
        if grid in self.profiles:
            return self.profiles[grid]
        covering = other_grids.covering(grid, self.profiles, self._working_grid)
        return self.profiles[covering] if covering else None

    def _judge(
        self,
        profile: Profile,
        batch: Batch,
        results: Arrays,
        exact: bool = False,
        accepted: float = 0.0,
    ) -> Judged:
        """If `exact`, the results hold the misfit alone. Only samples that fail it are observed."""
        estimate, observer = profile.estimate, self._observer
        positions = self.ranges.positions(batch.inputs, batch.steps)
        misfits = observer.misfits(results, positions)
        alarms = [*observer.alarms(batch.inputs), *observer.later_alarms(results)]
        alarms += self.ranges.alarms(batch.inputs, positions)
        suspects: list[int] = []
        if exact and misfits is not None:
            usual = estimate.check.usual
            suspects = [index for index, x in enumerate(misfits.tolist()) if not x <= usual]
            bounds = estimate.exact_bounds(misfits)
        else:
            raw = observer.rows(results, positions)
            rows = estimate.scaled(raw)
            nearness = profile.nearness.features(rows) if profile.nearness else None
            bounds = estimate.bounds(rows, misfits, nearness)
            if self._scope:
                arrays = batch.inputs | results
                return judged_by_scope(self._scope, profile, arrays, bounds, alarms)
            alarms += profile.alarms(batch.inputs, results, raw, rows, misfits)
        added, nearest = self._sweeps.allowances(positions)
        alarms += self._neighbours.alarms(nearest) if observer.detects else ()
        bounds = estimate.afforded(strained(bounds, alarms))
        if self._choices:
            plain, bounds = bounds, self._choices.raised(positions, bounds)
            blamed = (bounds > self.tolerance) & (bounds > BLAMED * plain)
            alarms += self._choices.alarms(positions, blamed)
        if added is not None:
            allowance = strained(added.sum(1, keepdims=True), alarms)
            bounds = bounds + allowance
            doubted = (bounds > self.tolerance) & (allowance > 0.1 * bounds)
            alarms += self._sweeps.alarms(positions, added, doubted)
        if self._jumps:
            bounds = bounds + (allowance := self._jumps.allowances(positions))
            alarms += self._jumps.alarms(positions, allowance)
        if self.ties:
            numbers = self.ties.values(batch.inputs, batch.steps)
            bounds = bounds + (allowance := self.ties.allowances(numbers)).sum(1, keepdims=True)
            alarms += self.ties.alarms(numbers, allowance, bounds > self.tolerance)
        if self._least is not None:
            bounds = np.maximum(bounds, self._least)
        bounds, reasons = sounded(alarms, bounds, accepted)
        if suspects:
            values = {name: x[suspects] for name, x in (batch.inputs | results).items()}
            with torch.inference_mode():
                values |= to_arrays(observer(to_tensors(values, observer.subject.device)))
            bounds[suspects], found = self._judge(profile, batch[np.array(suspects)], values)
            for index, reason in zip(suspects, found, strict=True):
                reasons[index] = reason
        return bounds, reasons

    def _judge_elsewhere(self, batch: Batch, results: Arrays, reference: Arrays) -> Judged:
        """For a grid that is not calibrated: compare with the answer on the nearest that is."""
        grid = self._grid_of(batch)
        home = other_grids.nearest(grid, self.profiles)
        profile, moved = self.profiles[home], other_grids.moved(self.signature, batch.inputs, home)
        bounds, reasons = self._judge(profile, Batch(moved, batch.steps), reference, profile.exact)
        finer = any(np.greater(grid, home))
        if finer or any(reasons):
            posted, own = self._judge(profile, batch, results)
            # Going down to `home` may have smoothed away what is odd about the input.
            bounds = np.maximum(bounds, posted) if finer else bounds
            # A reason quotes what was posted, never values that resampling made.
            vague = f"Once resampled to it, {', '.join(self._gridded)} is unlike the training data."
            pairs = zip(own, reasons, strict=True)
            reasons = [(first or vague) if other else first * finer for first, other in pairs]
        doubt = other_grids.doubt(
            self.signature, self.measure, (results, reference), (grid, home), batch.steps
        )
        note = f"The bound was calibrated on a grid of {grid_text(home)}, not {grid_text(grid)}."
        reasons = [f"{note} {reason}".rstrip() for reason in reasons]
        return np.fmin(bounds + doubt, UNBOUNDED), reasons


def _state(bundle: Bundle) -> Arrays:
    """The ranges and the observer's own arrays, and each profile's under its grid's name."""
    state = to_arrays(bundle.guard)
    if "anchors" in state and ".levels" not in state:
        # Format 1 kept the level for query points inside the observer's interpolant.
        width = state["anchors"].shape[1]
        none = {".floors": np.zeros(width), ".slopes": np.zeros(width), ".limits": np.zeros(2)}
        state |= none | {".levels": np.zeros(1), ".check": np.array(KNOWN_ERROR)}
    return state
