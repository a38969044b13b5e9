"""Pictures of one sample: lines in 1D, images in 2D, a middle slice in 3D, and query points."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from data_gen.choices import shown
from data_gen.errors import InputError
from data_gen.files import PICTURE_MARK, replacing
from data_gen.numerics.mesh_geometry.description import (
    CELL,
    CELLS,
    NODE,
    POINTS,
    has_mesh,
    is_geometry,
)
from data_gen.numerics.particles.description import HISTORY, PARTICLE
from data_gen.signature import Array, Arrays, Signature, Variable

MAX_ROWS = 8
COLUMNS = 4
GAP_COLOUR = "0.75"
_INCHES = (3.8, 3.0)

Limits = tuple[float, float]


@dataclass(frozen=True)
class _Panel:
    """At most two axes of a variable, and where its values lie."""

    title: str
    values: Array
    nodes: dict[str, Array]
    scattered: bool = False

    def draw(self, axes: Axes, limits: Limits | None = None, colours: str = "viridis") -> None:
        axes.set_title(self.title, fontsize=10, parse_math=False)
        nodes, (low, high) = list(self.nodes.values()), limits or (None, None)
        for axis, name in zip((axes.xaxis, axes.yaxis), self.nodes, strict=False):
            axis.set_label_text(name, parse_math=False)
        if not nodes:
            axes.bar(range(self.values.size), self.values.ravel())
        elif len(nodes) == 1:
            axes.plot(nodes[0], self.values, "." if self.scattered else "-")
        else:
            paint: Callable = axes.scatter if self.scattered else axes.pcolormesh
            extra = {"c": self.values, "s": 4} if self.scattered else {}
            cells = () if self.scattered else (self.values.T,)
            image = paint(*nodes, *cells, **extra, vmin=low, vmax=high, cmap=colours)
            axes.figure.colorbar(image, ax=axes)
            axes.set_facecolor(GAP_COLOUR)


def draw_sample(signature: Signature, arrays: Arrays, path: Path) -> None:
    """Every field of one sample, which has no sample axis. Scalars go in the heading."""
    variables = [v for v in signature.inputs + signature.outputs if v.axes and not v.domain]
    variables = [variable for variable in variables if not is_geometry(variable)]
    panels = [p for v in variables for p in _panels(signature, v, arrays[v.name], arrays)]
    panels = panels[: MAX_ROWS * COLUMNS]
    columns = min(COLUMNS, len(panels)) or 1
    figure, cells = _figure(-(-len(panels) // columns) or 1, columns, signature, arrays)
    for panel, axes in zip(panels, cells.flat, strict=False):
        panel.draw(axes)
    for axes in cells.flat[len(panels) :]:
        axes.set_axis_off()
    _save(figure, path)


def draw_comparison(
    signature: Signature, inputs: Arrays, truth: Arrays, prediction: Arrays, path: Path
) -> None:
    """One sample's truth, prediction and error, with a row for each output and component."""
    rows = [
        pair
        for variable in signature.outputs
        for pair in zip(
            _panels(signature, variable, truth[variable.name], inputs),
            _panels(signature, variable, prediction[variable.name], inputs),
            strict=True,
        )
    ][:MAX_ROWS]
    figure, cells = _figure(len(rows), 3, signature, inputs)
    for (exact, predicted), (left, middle, right) in zip(rows, cells, strict=True):
        limits, error = _extremes(exact.values), predicted.values - exact.values
        reach = _extremes(np.abs(error))[1] or 1.0
        replace(exact, title=f"Truth: {exact.title}").draw(left, limits)
        replace(predicted, title="Prediction").draw(middle, limits)
        replace(exact, title=f"Error: {exact.title}", values=error).draw(
            right, (-reach, reach), "RdBu_r"
        )
        middle.sharey(left)
    _save(figure, path)


def _extremes(values: Array) -> Limits:
    present = values[np.isfinite(values)]
    return (float(present.min()), float(present.max())) if present.size else (0.0, 0.0)


def _panels(
    signature: Signature, variable: Variable, values: Array, inputs: Arrays
) -> list[_Panel]:
    title = _label(variable.name, variable.units)
    axes = [signature.axis(name) for name in variable.axes]
    values = np.asarray(values, np.float64)
    if PARTICLE in variable.axes:
        return [_particle_panel(title, variable, values, inputs)]
    if axes and axes[-1].kind == "points":
        points = next(v for v in signature.inputs if v.domain)
        nodes = {a.name: inputs[points.name][:, i] for i, a in enumerate(points.domain[:2])}
        return [_Panel(title, values.reshape(-1, values.shape[-1])[0], nodes, scattered=True)]
    sized = zip(axes, values.shape, strict=True)
    nodes = {_label(a.name, a.units): a.nodes(size) for a, size in sized if a.kind == "space"}
    on_mesh = has_mesh(signature) and bool(axes) and axes[-1].name in (NODE, CELL)
    if len(nodes) == 3:
        name, depths = nodes.popitem()
        values = values[..., len(depths) // 2]
        title += f", {name} = {depths[len(depths) // 2]:.3g}"
    if axes and axes[0].kind == "steps":
        name, times = _times(signature, inputs, len(values))
        if len(nodes) <= 1 and len(times) > 1 and not on_mesh:
            nodes[name], values = times, np.moveaxis(values, 0, -1)
        else:
            values, title = values[-1], f"{title}, {name} = {times[-1]:g}"
    if on_mesh:
        return _mesh_panels(title, values, axes[-1].name, inputs)
    if not nodes:
        return [_Panel(title, values, {})]
    parts = values.reshape(-1, *values.shape[-len(nodes) :])
    if len(parts) == 1:
        return [_Panel(title, parts[0], nodes)]
    shown = range(len(parts)) if len(parts) <= 4 else (0, len(parts) // 2, len(parts) - 1)
    return [_Panel(f"{title} [{index}]", parts[index], nodes) for index in shown]


def _mesh_panels(title: str, values: Array, axis: str, inputs: Arrays) -> list[_Panel]:
    """A body in 3D is seen along its shortest side, with the nearest values on top."""
    places = inputs[POINTS] if axis == NODE else inputs[POINTS][inputs[CELLS]].mean(1)
    depth = int(np.ptp(places, axis=0).argmin()) if places.shape[1] == 3 else None
    order = np.arange(len(places)) if depth is None else places[:, depth].argsort()
    nodes = {"xyz"[i]: places[order, i] for i in range(places.shape[1]) if i != depth}
    parts = values.reshape(-1, len(places))[:4, order]
    titles = [f"{title} [{i}]" for i in range(len(parts))] if len(parts) > 1 else [title]
    return [_Panel(t, part, nodes, scattered=True) for t, part in zip(titles, parts, strict=True)]


def _particle_panel(title: str, variable: Variable, values: Array, inputs: Arrays) -> _Panel:
    """The last frame, from along the shortest side. A position is coloured by how far it came."""
    history = inputs[HISTORY]
    places = values[-1] if variable.locates else history[-1]
    if variable.locates:
        start = history[0 if variable.name == HISTORY else -1]
        title, values = f"{title}, by distance moved", np.linalg.norm(places - start, axis=1)
    widest = np.sort(np.ptp(history[-1], axis=0).argsort()[-2:])
    return _Panel(title, values, {"xyz"[i]: places[:, i] for i in widest}, scattered=True)


def _times(signature: Signature, inputs: Arrays, steps: int) -> tuple[str, Array]:
    """The label of the time axis, and the end of each step."""
    rollout = signature.rollout
    assert rollout is not None
    lengths = inputs[rollout.durations] if rollout.durations else np.full(steps, rollout.interval)
    return _label("t", rollout.units) if rollout.timed else "frame", np.cumsum(lengths, dtype=float)


def _label(name: str, units: str) -> str:
    return f"{name} ({units})" if units else name


def _figure(rows: int, columns: int, signature: Signature, inputs: Arrays) -> tuple[Figure, Array]:
    figure = Figure((_INCHES[0] * columns, _INCHES[1] * rows), layout="constrained")
    scalars = [v for v in signature.inputs if not v.axes and v.name in inputs]
    if scalars:
        heading = ", ".join(
            f"{v.name} = {shown(v, float(inputs[v.name]), 4)} {v.units}".rstrip() for v in scalars
        )
        figure.suptitle(heading, parse_math=False, wrap=False)
    return figure, figure.subplots(rows, columns, squeeze=False)


def check_picture_name(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf", ".jpg", ".jpeg"):
        raise InputError("picture", repr(path.name), "a name ending in .png, .svg, .pdf or .jpg")


def _save(figure: Figure, path: Path) -> None:
    check_picture_name(path)
    kind = path.suffix.lower()[1:]
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        if kind in ("jpg", "jpeg"):
            figure.savefig(draft, format=kind, dpi=110, pil_kwargs={"comment": PICTURE_MARK})
        else:
            figure.savefig(draft, format=kind, dpi=110, metadata={"Creator": PICTURE_MARK})
