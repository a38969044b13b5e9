"""How the user's files held each variable, which is how their solver takes and gives it."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from data_gen.formats.layout.plan import Plan
from data_gen.formats.layout.views import View
from data_gen.formats.readers.contents import COMPONENT, SAMPLE, SINGLE, TIME
from data_gen.settings import Settings
from data_gen.signature import Array, Signature, Variable


class Habit(Settings):
    """A model's provenance keeps one for each variable, under `habits`."""

    array: str
    """The files' name for it."""
    labels: tuple[str, ...]
    """Its axes in the files' order: time, component, or a space axis's name."""
    falling: tuple[str, ...] = ()
    closed: tuple[str, ...] = ()
    """The periodic axes whose first node the files repeat at the end."""
    complex: bool = False
    before: int = 0
    after: int = 0
    """The values that a schedule holds before and after those that drive steps."""

    @classmethod
    def of(cls, signature: Signature, variable: Variable, trained_on: Mapping[str, Any]) -> Self:
        """With no record, a variable lies as the signature has it."""
        if recorded := trained_on.get("habits", {}).get(variable.name):
            return cls.parse(recorded)
        labels = _labels(signature, variable)
        falling = tuple(name for name in trained_on.get("descending", ()) if name in labels)
        return cls(array=variable.name, labels=labels, falling=falling)

    def stored_shape(
        self, signature: Signature, variable: Variable, shape: Sequence[int]
    ) -> tuple[int, ...]:
        sizes = (shape[index] for index in self._order(signature, variable))
        return tuple(n + (la in self.closed) for n, la in zip(sizes, self.labels, strict=True))

    def as_stored(self, signature: Signature, variable: Variable, values: Array) -> Array:
        """One sample, from the model's layout."""
        if self.complex:
            real, imaginary = np.moveaxis(values, _parts_axis(signature, variable), 0)
            values = real + 1j * imaginary
        values = np.transpose(values, np.argsort(np.argsort(self._order(signature, variable))))
        for axis, label in enumerate(self.labels):
            places = np.arange(values.shape[axis])
            if label == TIME:
                places = np.pad(places, (self.before, self.after), "edge")
            places = places[::-1] if label in self.falling else places
            values = values.take(np.pad(places, (0, int(label in self.closed)), "wrap"), axis)
        return values

    def as_modelled(self, signature: Signature, variable: Variable, values: Array) -> Array:
        """One sample, from the files' layout."""
        for axis, label in enumerate(self.labels):
            places = np.arange(values.shape[axis] - (label in self.closed))
            values = values.take(places[::-1] if label in self.falling else places, axis)
        values = np.transpose(values, np.argsort(self._order(signature, variable)))
        if self.complex:
            values = np.stack([values.real, values.imag], _parts_axis(signature, variable))
        return values

    def _order(self, signature: Signature, variable: Variable) -> list[int]:
        """For each stored axis, its place among the variable's."""
        free: list[str | None] = list(_labels(signature, variable))
        order = []
        for label in self.labels:
            order.append(free.index(label))
            free[order[-1]] = None
        return order


def habits_of(plan: Plan) -> dict[str, Any]:
    """Each variable's habit as JSON values, for data that a new model is to learn from."""
    habits = {name: _habit(plan, view) for name, view in plan.steady.items()}
    for course in plan.courses:
        initial, later = course.timeline.initial, course.timeline.later
        habits[course.output] = _habit(plan, later)
        frame = _habit(plan, later.relabelled(TIME, SINGLE)).replace(array=course.state)
        habits[course.state] = _habit(plan, initial) if initial else frame
    for name, schedule in plan.schedules.items():
        if schedule.later.name in plan.viewer.contents.candidates():
            steps = len(plan.courses[0].timeline) - plan.history
            spare = {"before": schedule.skip, "after": max(0, len(schedule) - steps)}
            habits[name] = _habit(plan, schedule.later).replace(**spare)
    return {name: x.model_dump(mode="json", exclude_defaults=True) for name, x in habits.items()}


def _habit(plan: Plan, view: View) -> Habit:
    whole = plan.viewer.contents.arrays.get(view.name, view.stored).shape
    sizes = zip(view.labels, view.stored.shape, whole, strict=False)
    return Habit(
        array=view.name,
        labels=tuple(label for label in view.labels if label not in (SAMPLE, SINGLE)),
        falling=tuple(label for label in view.labels if label in view.turned),
        closed=tuple(label for label, kept, size in sizes if label in view.space and kept < size),
        complex=view.stored.dtype.kind == "c",
    )


def _labels(signature: Signature, variable: Variable) -> tuple[str, ...]:
    roles = {"steps": TIME, "component": COMPONENT}
    return tuple(roles.get(axis.kind, axis.name) for axis in map(signature.axis, variable.axes))


def _parts_axis(signature: Signature, variable: Variable) -> int:
    """Real and imaginary parts are the last component axis."""
    return max(i for i, label in enumerate(_labels(signature, variable)) if label == COMPONENT)
