"""Between a model's variables and the arrays that the user's solver takes and gives."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from data_gen.choices import in_words
from data_gen.errors import InputError
from data_gen.formats.layout.clock import SAME_INTERVAL
from data_gen.formats.layout.own_solver_habits import Habit
from data_gen.formats.readers.contents import TIME, coordinate_label, spacing
from data_gen.numerics.mesh_geometry.description import POINTS, is_geometry
from data_gen.own_solver.processes import Answer, Inputs, Parameters, RunFailed
from data_gen.signature import Array, Arrays, Signature, Variable
from data_gen.units import conversion
from data_gen.validation import check_values

STEPS = "steps"
TYPED_NUMBERS = 64
"""Up to this many numbers may have been typed, and get their decimal values back from float32."""
SAME_STATE = 1e-5
"""Of a trajectory's range: a frame this near to the initial state repeats it."""
SAME_NODES = 0.05
"""Of a cell."""


def as_argument(values: Array) -> Any:
    """A Python number or word or, for the solver to keep, an array in double precision."""
    if values.dtype.kind == "S":
        return values.item().decode()
    if values.dtype == np.float32:
        values = (values.astype(str) if values.size <= TYPED_NUMBERS else values).astype(np.float64)
    return np.array(values, order="C") if values.ndim else values.item()


class Exchange:
    def __init__(
        self, signature: Signature, trained_on: Mapping[str, Any], parameters: Parameters
    ) -> None:
        self.signature, self.parameters = signature, parameters
        self.habits = {v.name: Habit.of(signature, v, trained_on) for v in signature.variables}
        self.fill = tuple(trained_on.get("fill", ()))
        self.called = {v.name: self._called(v.name) for v in signature.inputs}
        """The solver's name for each input."""
        self.takes_steps = signature.stepping and parameters.takes(STEPS)
        needed = [
            v for v in signature.inputs if _needed(v) or parameters.takes(self.called[v.name])
        ]
        names = [self.called[variable.name] for variable in needed] + [STEPS] * self.takes_steps
        parameters.check(names, "the model's inputs")

    def arguments(self, run: Arrays, steps: int | None) -> Inputs:
        """An optional input is left out if it has its default, and the solver does not take it."""
        given = {STEPS: steps or self.signature.default_steps} if self.takes_steps else {}
        run = in_words(self.signature, run)
        for variable in self.signature.inputs:
            name, values = self.called[variable.name], run[variable.name]
            if not self.parameters.takes(name) and _may_go(variable, values):
                continue
            if variable.gaps and self.fill:
                values = np.nan_to_num(values, nan=self.fill[0])
            habit = self.habits[variable.name]
            given[name] = as_argument(habit.as_stored(self.signature, variable, values))
        return given

    def outputs(self, answer: Answer, run: Arrays, steps: int | None) -> Arrays:
        """The answer as the model would give it, or a `RunFailed` that says why it is none."""
        batched = {name: values[None] for name, values in run.items()}
        self._check_coordinates(answer, self.signature.sizes(batched, steps))
        self._check_mesh(answer, run)
        shapes, outputs = self.signature.output_shapes(batched, steps), {}
        for variable in self.signature.outputs:
            values = self._output(variable, answer, shapes[variable.name])
            if TIME in self.habits[variable.name].labels:
                values = self._frames(variable, values, run, shapes[variable.name][0])
            try:
                outputs[variable.name] = check_values(
                    variable, values, absent=self.signature.absent(variable)
                )
            except InputError as error:
                cause = f"gave {error.field} a value of {error.got}; expected {error.expected}"
                raise RunFailed(cause) from None
        return outputs

    def _called(self, name: str) -> str:
        """As in the files, unless a function takes the name that `--inputs` gave it instead."""
        stored = self.habits[name].array
        return (
            name if name in self.parameters.named or not self.parameters.takes(stored) else stored
        )

    def _output(self, variable: Variable, answer: Answer, shape: tuple[int, ...]) -> Array:
        habit = self.habits[variable.name]
        name = variable.name if variable.name in answer.arrays else habit.array
        if name not in answer.arrays:
            held = ", ".join(answer.arrays)[:200] or "no numbers"
            raise RunFailed(f"returned no {variable.name}, but {held}")
        values, wanted = answer.arrays[name], habit.stored_shape(self.signature, variable, shape)
        values = values if values.ndim <= len(wanted) else values.squeeze()
        axes = list(zip(habit.labels, wanted, strict=True))
        fits = (la == TIME or n == size for (la, n), size in zip(axes, values.shape, strict=True))
        if values.ndim != len(wanted) or not all(fits):
            expected = ", ".join("frames" if la == TIME else f"{n} along {la}" for la, n in axes)
            expected = f"[{expected}]" if axes else "one number"
            raise RunFailed(f"gave {name} the shape {list(values.shape)}; expected {expected}")
        if values.dtype.kind == "c" and not habit.complex:
            raise RunFailed(f"gave {name} complex values; expected real ones")
        values = habit.as_modelled(self.signature, variable, values).astype(np.float64)
        for fill in self.fill:
            values = np.where(values.astype(np.float32) == np.float32(fill), np.nan, values)
        return values * _factor(answer, name, variable.units)

    def _frames(self, variable: Variable, values: Array, run: Arrays, steps: int) -> Array:
        """Without the initial state that the trajectory may begin with, or any frames to spare."""
        signature, rollout = self.signature, self.signature.rollout
        assert rollout is not None
        past, count = rollout.history, len(values)
        starts = [run[state] for state, output in rollout.state if output == variable.name]
        start = starts[0].reshape(past, *values.shape[1:]) if starts else None
        repeats = start is not None and count > past and _same(values[:past], start, values)
        told = bool(signature.forcing) or self.takes_steps
        usual = steps if told else signature.default_steps or steps
        # A run that nothing drives at first stays in its initial state for a frame or more.
        if repeats and count == usual:
            repeats = not (signature.forcing or _same(values[past], start, values))
        if repeats:
            values = values[past:]
        elif count == past + usual:
            expected = f"{count - past}, or {count} that begin with the initial state"
            raise RunFailed(f"gave {variable.name} {count} frames; expected {expected}")
        if len(values) < steps:
            remedy = "" if told else f". Give it a parameter named {STEPS}"
            got = f"{len(values)} frames after the initial state"
            raise RunFailed(f"gave {variable.name} {got}; expected {steps}{remedy}")
        return values[:steps]

    def _check_mesh(self, answer: Answer, run: Arrays) -> None:
        if POINTS in answer.arrays and POINTS in run:
            ours = run[POINTS]
            # A flat mesh may be given a third coordinate.
            theirs = np.atleast_2d(answer.arrays[POINTS])[:, : ours.shape[1]]
            if (
                theirs.shape != ours.shape
                or abs(theirs - ours).max() > 1e-4 * np.ptp(ours, 0).max()
            ):
                raise RunFailed("made another mesh than the one that was asked about")

    def _check_coordinates(self, answer: Answer, sizes: Mapping[str, int]) -> None:
        """Those that the solver returns must be the model's, or its values lie elsewhere."""
        signature, rollout = self.signature, self.signature.rollout
        located = {axis.name: axis for axis in signature.space if axis.located}
        falling = {label for habit in self.habits.values() for label in habit.falling}
        for name, given in answer.arrays.items():
            label = coordinate_label(name)
            if given.ndim != 1 or name in self.habits:
                continue
            if label in located and len(given) == sizes[label]:
                axis = located[label]
                nodes = axis.nodes(len(given))[:: -1 if label in falling else 1]
                given = given * _factor(answer, name, axis.units)
                slack = SAME_NODES if len(given) == axis.size else 1.0
                if (abs(given - nodes) > slack * abs(np.gradient(nodes))).any():
                    got, expected = (f"from {x[0]:g} to {x[-1]:g}" for x in (given, nodes))
                    raise RunFailed(f"has nodes {name} {got}; expected the model's, {expected}")
            elif label == TIME and rollout and rollout.timed and not rollout.durations:
                step = spacing(given * _factor(answer, name, rollout.units))
                if step and abs(step / rollout.interval - 1) > SAME_INTERVAL:
                    raise RunFailed(f"has frames {step:g} apart; expected {rollout.interval:g}")


def _needed(variable: Variable) -> bool:
    """A solver may make its own mesh."""
    return variable.required and not is_geometry(variable)


def _may_go(variable: Variable, values: Array) -> bool:
    if variable.required:
        return is_geometry(variable)
    default = variable.default_value()
    if variable.domain:
        return np.array_equal(values, default)
    return bool(((values == default) | np.isnan(values)).all())


def _factor(answer: Answer, name: str, units: str) -> float:
    factor = conversion(answer.units.get(name, ""), units)
    if factor is None:
        raise RunFailed(f"gave {name} in {answer.units[name][:40]}; expected {units}")
    return factor


def _same(frames: Array, state: Array | None, trajectory: Array) -> bool:
    finite = trajectory[np.isfinite(trajectory)]
    if state is None or not finite.size:
        return False
    slack = SAME_STATE * np.ptp(finite) + 2e-7 * abs(state)
    return not (abs(frames - state) > slack).any()
