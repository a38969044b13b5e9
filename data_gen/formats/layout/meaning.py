"""Refuses a file that poses another problem than the one that a model has learned."""

import itertools
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from data_gen.equations.base import Equation
from data_gen.errors import InputError
from data_gen.formats.layout.arrangement import StoredAxis
from data_gen.formats.layout.clock import SAME_INTERVAL, Clock, Spacing, same_times
from data_gen.formats.layout.grids import pass_over
from data_gen.formats.layout.plan import UsableRuns
from data_gen.formats.layout.published import physical_settings, usual_name
from data_gen.formats.layout.views import Viewer
from data_gen.formats.layout.words import check_words
from data_gen.formats.readers.contents import MAX_COMPONENTS, TIME, Contents, Stored, on_mesh
from data_gen.formats.readers.remarks import VERDICT
from data_gen.formats.readers.storage import PIECE_BYTES
from data_gen.signature import Array, Signature
from data_gen.units import conversion, step_units

UNITS = "units"
"""What `--ignore` calls the units of the inputs and outputs."""
_DURATION_MARGIN = 1.5
"""The factor by which an uneven step may be shorter or longer than any in training."""
_MAX_CONSTANTS = 1000
# What counts, dates or annotates runs, and is no part of their physics.
_BOOKKEEPING = re.compile(
    r"(.*[_ .-])?(ids?|seeds?|version|date|timestamp|status|converged|iterations|residual)"
    r"|(latest|(run|case|sample|sim)_?)?(index|idx|number)|samples?|run|case|error_bound|created"
    r"|(run|wall|cpu|solve|elapsed)[_ .-]?(time|seconds|clock)([_ .-]?(s|sec|ms|min|h))?"
    r"|(elapsed|geospatial|_nc).*|(created|started|finished)_at|job|pid|n_?iters?|(peak_)?memory.*"
    r"|(run|case)[_ .-]?(no\.?|number)|no\.|#",
    re.IGNORECASE,
)
_COUNTS = re.compile(r"(?-i:N)|n[xyzt]|n(um)?_.*|n(um)?(samples|runs|steps|frames)|count", re.I)


@dataclass(frozen=True)
class ModelNeeds:
    """What a trained model expects of a file."""

    signature: Signature
    equation: Equation | None = None
    trained_on: Mapping[str, Any] = field(default_factory=dict)
    """The provenance of its training data."""

    def fixed(self) -> dict[str, float]:
        """The numbers that the model takes for granted."""
        values = {n: v for n, v in self.trained_on.get("constants", {}).items() if v is not None}
        if self.equation:
            values |= physical_settings(self.equation)
            inputs = self.equation.signature.inputs
            values |= {usual_name(v.name): v.default for v in inputs if v.default is not None}
        taken = {usual_name(variable.name) for variable in self.signature.inputs}
        return {name: value for name, value in values.items() if name not in taken}


def is_bookkeeping(name: str, units: str = "") -> bool:
    """Nothing is that has units other than a time's: `ID [mm]` is an inner diameter."""
    return (
        bool(_BOOKKEEPING.fullmatch(name) or VERDICT.fullmatch(name))
        and conversion(units, "s") is not None
    )


def is_count(name: str, value: float) -> bool:
    return value % 1 == 0 and bool(_COUNTS.fullmatch(name))


def _per_run(stored: Stored, kept: Array) -> Array:
    """An array's values, less those of runs that are left out or lack it."""
    values = stored.whole()
    if stored.shape and stored.size == stored.shape[0] > kept[-1]:
        values = values[kept]
    return values[np.isfinite(values)]


def constants(contents: Contents, unused: Sequence[str], kept: Array) -> dict[str, float]:
    """The numbers that hold for all of the runs, and that other data should share."""
    values = dict(contents.attributes)
    for name, stored in ((name, contents[name]) for name in unused[:_MAX_CONSTANTS]):
        vector = stored.size == max(stored.shape, default=1) <= PIECE_BYTES // 8
        if stored.dtype.kind != "c" and vector and not (on_mesh(stored.labels) or stored.choices):
            distinct = np.unique(_per_run(stored, kept))
            values |= {name: float(distinct[0])} if len(distinct) == 1 else {}
    physical = [
        (usual_name(name), value)
        for name, value in values.items()
        if math.isfinite(value) and not is_bookkeeping(name) and not is_count(name, value)
    ]
    return dict(physical[:_MAX_CONSTANTS])


def constant_units(contents: Contents, unused: Sequence[str]) -> dict[str, str]:
    return {usual_name(n): units for n in unused[:_MAX_CONSTANTS] if (units := contents[n].units)}


def unused_arrays(
    viewer: Viewer,
    kept: Array,
    count: int,
    model: ModelNeeds,
    used: Collection[str],
    defaults: Collection[str],
) -> list[str]:
    """The `kept` of the `count` runs must have the numbers that the model takes as fixed.

    `defaults` are the inputs that the file lacks.
    """
    contents = viewer.contents
    if contents.equation and model.equation and not _related(contents.equation, model.equation):
        got, expected = f"a dataset of {contents.equation.name}", f"one of {model.equation.name}"
        raise InputError("equation", got, expected)
    fixed = model.fixed()
    if "words" in model.trained_on:
        check_words(viewer, model.trained_on["words"], used, kept, count)

    def known_as(name: str) -> str | None:
        return next(
            (n for n in (usual_name(name), contents.synonyms.get(name)) if n in fixed), None
        )

    unused = [name for name in contents.candidates() if name not in used]
    stated = {usual_name(name) for name in unused}
    for name, value in contents.attributes.items():
        if (known := known_as(name)) and usual_name(name) not in stated and name not in used:
            check_value(name, np.asarray(value), fixed[known])
    for name in unused:
        stored = contents[name]
        if (known := known_as(name)) and stored.nbytes <= 4 * PIECE_BYTES:
            ignored = UNITS in viewer.layout.ignore
            factor = 1.0 if ignored else to_trained(name, stored.units, known, model.trained_on)
            check_value(name, _per_run(stored, kept) * factor, fixed[known])
        elif is_bookkeeping(name, stored.units) or name in model.trained_on.get("unused", ()):
            continue
        elif _may_be_input(contents, name, model.signature, used, count, defaults):
            inputs = ", ".join(variable.name for variable in model.signature.inputs)
            raise InputError(
                name, "an input that this model does not take", inputs, pass_over(name)
            )
    return [name for name in unused if not known_as(name)]


def _may_be_input(
    contents: Contents,
    name: str,
    signature: Signature,
    used: Collection[str],
    count: int,
    defaults: Collection[str],
) -> bool:
    """Whether an array may be a mistyped input, or one that the model would answer without."""
    stored = contents[name]
    shapes = {contents.arrays[other].shape for other in used if other in contents.arrays}
    defaulted = [variable for variable in signature.inputs if variable.name in defaults]
    shapes |= {signature.frame_shape(variable) for variable in defaulted}
    if stored.size == 1:
        return stored.dtype.kind == "c" or not is_count(name, float(stored.whole().item()))
    varies = count > 1 and count in stored.shape[:2] and stored.shape[0] in (1, count)
    return varies or stored.shape in shapes or any(variable.domain for variable in defaulted)


def _related(first: Equation, second: Equation) -> bool:
    return isinstance(first, type(second)) or isinstance(second, type(first))


def to_trained(name: str, units: str, known: str, trained_on: Mapping[str, Any]) -> float:
    """The factor from these units to those of the constant that the model knows as `known`."""
    expected = trained_on.get("constant_units", {}).get(known, "")
    if (factor := conversion(units, expected)) is None:
        raise InputError(name, f"units of {units}", expected, pass_over(name))
    return factor


def check_value(name: str, values: np.ndarray, expected: float) -> None:
    wrong = ~np.isclose(values, expected, rtol=1e-4, atol=0)
    if wrong.any():
        got = f"{values[wrong].flat[0]:g}"
        raise InputError(name, got, f"{expected:g}, the only one this model knows", pass_over(name))


def fixed_times(usable: UsableRuns) -> dict[str, Any]:
    """The times of a model that answers for all of them at once, such as a probe's history."""
    plan, viewer = usable.plan, usable.viewer
    count, clock = viewer.coordinates.length(TIME), Clock.of(viewer, None, None)
    sizes = []
    for view in (view for name, view in plan.steady.items() if name in plan.outputs):
        unplaced = (label not in viewer.coordinates.nodes for label in view.space)
        sizes += [*view.components, *itertools.compress(view.grid, unplaced)]
    if plan.courses or clock is None or count <= MAX_COMPONENTS or count not in sizes:
        return {}
    found = {"times": _elapsed(usable, clock).tolist(), "time_units": step_units(clock.units)}
    if not clock.view.samples and clock.units == step_units(clock.units):
        found["first_time"] = float(viewer.coordinates.nodes[TIME].min())
    return found


def _elapsed(usable: UsableRuns, clock: Clock) -> Array:
    """In the file's order, as values that are answered at once are never turned round."""
    return clock.elapsed(usable.kept)[:: -1 if TIME in usable.viewer.turned else 1]


def answered_times(viewer: Viewer, model: ModelNeeds) -> StoredAxis | None:
    """The file's own times if its runs share them, which `check_times` holds to the model's."""
    if "times" not in model.trained_on:
        return None
    clock = Clock.of(viewer, None, None)
    if clock and len(clock) > 1 and not clock.view.samples:
        return StoredAxis(TIME, TIME, viewer.coordinates.nodes[TIME], clock.units)
    times = np.array(model.trained_on["times"]) + model.trained_on.get("first_time", 0.0)
    return StoredAxis(TIME, TIME, times, model.trained_on["time_units"])


def check_times(usable: UsableRuns, model: ModelNeeds) -> None:
    viewer = usable.viewer
    if "times" not in model.trained_on or viewer.coordinates.length(TIME) < 2:
        return
    clock = Clock.of(viewer, None, None)
    assert clock is not None
    known, units = np.array(model.trained_on["times"]), model.trained_on["time_units"]
    times, factor = _elapsed(usable, clock), conversion(clock.units, units)
    if factor is None or not same_times(times * factor, known):
        got = f"{len(times)} times over {times.max():g} {step_units(clock.units)}".rstrip()
        expected = f"the model's {len(known)} over {known.max():g} {units}".rstrip()
        raise InputError(TIME, got, expected, pass_over(TIME))


def check_spacing(model: ModelNeeds, spacing: Spacing | None, units: str) -> None:
    rollout = model.signature.rollout
    if spacing is None or rollout is None or not (rollout.timed or not spacing.even):
        return
    factor = conversion(units, rollout.units)
    if factor is None:
        raise InputError(TIME, f"units of {step_units(units)}", rollout.units, pass_over(TIME))
    low, high = model.trained_on.get("durations") or (rollout.interval, rollout.interval)
    if rollout.durations:
        expected = f"{low:g} to {high:g}"
        margin = _DURATION_MARGIN
        wrong = spacing.shortest * factor < low / margin or spacing.longest * factor > high * margin
    else:
        expected = f"{rollout.interval:g}" if rollout.timed else "even steps"
        slack = SAME_INTERVAL * rollout.interval + spacing.slack * factor
        wrong = not spacing.even or abs(spacing.mean * factor - rollout.interval) > slack
    if wrong:
        span = (
            f"{spacing.mean:g}" if spacing.even else f"{spacing.shortest:g} to {spacing.longest:g}"
        )
        got = f"frames {span} {step_units(units)}".rstrip() + " apart"
        expected = f"{expected} {rollout.units}".rstrip() + ", as in training"
        raise InputError(TIME, got, expected, pass_over(TIME))
