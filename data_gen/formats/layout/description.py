"""How the data was understood, in words."""

import itertools
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from data_gen.choices import one_of
from data_gen.formats.file_dataset import FileDataset
from data_gen.formats.layout.gathering import Gathered
from data_gen.formats.layout.plan import Plan
from data_gen.formats.layout.run_tables import some
from data_gen.formats.layout.views import View
from data_gen.numerics.mesh_geometry.description import CELLS, POINTS
from data_gen.signature import Axis, Signature, Variable

_MAX_CONSTANTS = 20
_MAX_RUNS = 20


def origins(plan: Plan) -> dict[str, str]:
    """Where each variable comes from."""

    def of(view: View) -> str:
        if view.name in plan.viewer.data.table:
            return f"the table's column {view.name}"
        return view.name if view.name in plan.viewer.contents.supplied else view.describe()

    found = dict.fromkeys((POINTS, CELLS) if plan.viewer.contents.has_mesh else (), "the mesh")
    found |= {name: of(view) for name, view in plan.steady.items()}
    for name, timeline in plan.schedules.items():
        delay = f" + {timeline.skip}" if timeline.skip else ""
        which = f"; value k{delay} drives the step from frame k" if timeline.later.frames else ""
        found[name] = of(timeline.later) + which
    for course in plan.courses:
        timeline = course.timeline
        found[course.output] = of(timeline.later)
        first = plan.start - timeline.lead
        frames = (
            f"frames {first} to {first + plan.history - 1}"
            if plan.history > 1
            else f"frame {first}"
        )
        apart = timeline.initial if plan.start < timeline.apart else None
        found[course.state] = of(apart) if apart else f"{frames} of {timeline.later.name}"
    return found


def unused_lines(provenance: Mapping[str, Any], unused: Sequence[str]) -> list[str]:
    constants = provenance.get("constants", {})
    lines = [f"constant {name} = {value:g}" for name, value in constants.items()]
    words = {name: word for name, word in provenance.get("words", {}).items() if word}
    lines += [f"constant {name} = {word}" for name, word in words.items()]
    if rest := [*constants, *words][_MAX_CONSTANTS:]:
        lines[_MAX_CONSTANTS:] = [f"constant {some(rest)}"]
    if others := [name for name in unused if name not in constants and name not in words]:
        lines.append(f"not used {some(others, _MAX_RUNS)}")
    return lines


def _assumed_order(plan: Plan) -> list[str]:
    """Nothing in a file tells two unnamed axes of one size apart, so say which was taken."""
    viewer, nodes = plan.viewer, plan.viewer.coordinates.nodes
    held = {view.name: view for view in plan.views if view.name in viewer.contents.arrays}
    fields = [view for name, view in held.items() if view.space and not viewer.given(name)]
    if not fields or viewer.coordinates.order:
        return []
    lines, field = [], fields[0]
    sizes = dict(zip(field.space, field.grid, strict=True))
    for a, b in itertools.combinations(field.space, 2):
        if sizes[a] != sizes[b] or np.array_equal(nodes.get(a, ()), nodes.get(b, ())):
            continue
        flags = []
        for view in fields:
            labels = ({a: b, b: a}.get(label, label) for label in view.labels)
            flags.append("--axes " + shlex.quote(f"{view.name}={','.join(labels)}"))
        first, second = sorted((a, b), key=field.labels.index)
        lines.append(
            f"assumed  {first} is the first of the two axes of {sizes[a]} in {field.name}, and"
            f" {second} the second; the file does not say. If {second} comes first, as"
            f" np.meshgrid({first}, {second}) has it, give {' '.join(flags)}"
        )
    return lines


def describe(
    dataset: FileDataset, data: Gathered, runs: int, plan: Plan | None = None
) -> list[str]:
    signature, provenance = dataset.signature, dataset.provenance
    lines = [f"{data.title}: {provenance['format']}, {len(dataset):,} samples"]
    if len(dataset) > runs:
        lines[0] += f" (windows of {runs:,} {'runs' if runs > 1 else 'run'})"
    if "equation" in provenance:
        lines.append(f"equation {provenance['equation']}")
    for role, variables in (("input", signature.inputs), ("output", signature.outputs)):
        for v in variables:
            lines.append(f"{role:8} {_variable(signature, v)}, from {dataset.origins[v.name]}")
    turned = {axis.name for axis in dataset.arrangement.space if axis.descending}
    for axis in signature.axes:
        if axis.kind == "steps":
            detail = f"{'up to ' * dataset.ragged}{axis.size} frames{_interval(signature)}"
        elif axis.kind == "set" and dataset.meshes:
            detail = f"{'up to ' * dataset.meshes.ragged}{axis.size:,}"
            detail += ", on one mesh" if dataset.meshes.shared else ", on each run's own mesh"
        elif axis.kind == "set":
            detail = f"up to {axis.size:,}"
        elif axis.kind == "space":
            timed = signature.grid == (len(provenance.get("times", ())),)
            detail = _nodes(axis, axis.name in turned, timed)
        else:
            detail = str(axis.size)
        lines.append(f"axis     {axis.name}: {detail}")
    lines += _assumed_order(plan) if plan else []
    lines += filter(None, (_gaps(signature, variable) for variable in signature.variables))
    lines += unused_lines(
        provenance, [*dataset.unused, *data.contents.unreadable, *data.passed_over]
    )
    left_out = list(dataset.left_out.items())
    lines += [f"left out {name}: {why}" for name, why in left_out[:_MAX_RUNS]]
    if left_out[_MAX_RUNS:]:
        lines.append(f"left out {', '.join(name for name, _ in left_out[_MAX_RUNS:])}")
    return lines


def _variable(signature: Signature, variable: Variable) -> str:
    if variable.choices:
        return f"{variable.name} ({one_of(variable)})"
    shape = f"[{', '.join(variable.axes)}]" if variable.axes else "(a number)"
    units = f" in {variable.units}" if variable.units else ""
    optional = variable.default is not None and variable.name in signature.state
    return f"{variable.name} {shape}{units}" + (
        f" ({variable.default:g} by default)" if optional else ""
    )


def _interval(signature: Signature) -> str:
    rollout = signature.rollout
    if rollout is None or not rollout.timed:
        return ", with no times"
    if rollout.durations:
        return f", unevenly spaced: {rollout.durations} gives each step's length"
    return f", {rollout.interval:.9g} {rollout.units}".rstrip() + " apart"


def _nodes(axis: Axis, turned: bool, timed: bool) -> str:
    domain = f"[{axis.start:.9g}, {axis.stop:.9g}] {axis.units}".rstrip()
    notes: list[str] = ["uneven" if axis.positions else axis.convention]
    notes += ["turned to ascend"] * turned
    if not axis.located:
        notes.append("which are the times" if timed else "as the file has no coordinates")
    return f"{axis.size} nodes on {domain}, {', '.join(notes)}"


def _gaps(signature: Signature, variable: Variable) -> str | None:
    if not variable.gaps:
        return None
    absent = signature.absent(variable)
    if absent is None:
        return f"gaps     {variable.name} is absent in places that vary"
    return (
        f"gaps     {variable.name} is absent at the same {absent.sum():,} of {absent.size:,} places"
    )
