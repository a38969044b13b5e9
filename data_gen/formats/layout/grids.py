"""From a file's coordinates to the space axes of a signature."""

import itertools
from collections.abc import Sequence

import numpy as np

from data_gen.errors import InputError
from data_gen.formats.layout.arrangement import StoredAxis
from data_gen.formats.layout.evidence import wraps
from data_gen.formats.layout.views import View, Viewer
from data_gen.formats.readers.csv_grids import is_monotonic
from data_gen.signature import Array, Axis, Convention
from data_gen.units import conversion, step_units

EVEN = 0.02
"""The share of a cell by which rounding may move a node."""
_OPEN_ENDED = ("lat", "latitude")
_MARGINS = ((0.0, 0.0), (0.5, 0.5), (0.0, 1.0), (1.0, 0.0), (1.0, 1.0))
"""The cells that lie between even nodes and the ends of their domain, as grids are usually made."""


def pass_over(name: str) -> str:
    return f"If it does not matter, remove it or give --ignore {name[:40]}."


def rounding(values: Array) -> Array:
    """How far storage may have moved each row's values, which is more if they were float32."""
    single = ((values.astype(np.float32) == values) | np.isnan(values)).all(-1)
    return np.where(single, 1.2e-7, 4e-16) * np.fmax.reduce(np.abs(values), -1)


def tidy(value: float, slack: float) -> float:
    """The number with the fewest digits within `slack` of this one."""
    shortest = (0.0, *(float(f"{value:.{digits}g}") for digits in range(1, 18)))
    return next(number for number in shortest if abs(number - value) <= slack)


def _unevenness(nodes: Array) -> float:
    return float(np.abs(nodes - np.linspace(nodes[0], nodes[-1], len(nodes))).max())


def _even_step(nodes: Array) -> float | None:
    step = float(nodes[-1] - nodes[0]) / (len(nodes) - 1)
    return step if _unevenness(nodes) <= EVEN * step + rounding(nodes) else None


def stored_axis(viewer: Viewer, name: str, label: str, size: int) -> StoredAxis:
    """What the file says of an axis. Coordinates that bound its cells become their centres."""
    nodes = viewer.coordinates.nodes.get(label)
    if nodes is None:
        return StoredAxis(name, label)
    if len(nodes) not in (size, size + 1):
        expected = f"{size}, one for each node along it"
        raise InputError(label, f"{len(nodes)} coordinates", expected, pass_over(label))
    if not is_monotonic(nodes):
        expected = "ones that only rise or only fall"
        raise InputError(label, "coordinates out of order", expected, pass_over(label))
    nodes = nodes if len(nodes) == size else (nodes[1:] + nodes[:-1]) / 2
    units = viewer.coordinates.units.get(label, "")
    return StoredAxis(name, label, nodes, units, label in viewer.turned)


def new_axis(viewer: Viewer, stored: StoredAxis, fields: Sequence[View], index: int) -> Axis:
    name, size, periodic = stored.name, fields[0].grid[index], viewer.layout.periodic
    stated = viewer.contents.conventions.get(name)
    listed = viewer.coordinates.nodes.get(name, np.empty(0))
    nodes = None if stored.nodes is None else np.sort(stored.nodes)
    step = None if nodes is None else _even_step(nodes)
    if periodic is not None:
        wrapping = name in periodic
    elif stated in ("periodic", "endpoints") or name in _OPEN_ENDED:
        wrapping = stated == "periodic"
    else:
        wrapping = (nodes is None or step is not None) and wraps(fields, index, _half_open(nodes))
    centred = stated == "centres" or len(listed) == size + 1
    if nodes is not None and step:
        # Nodes at odd multiples of half a cell, the first of them next to zero, are cell centres.
        centred |= abs(nodes[0] / step - 0.5) < 0.01
    convention: Convention = "periodic" if wrapping else "centres" if centred else "endpoints"
    axis = Axis(name=name, size=size, convention=convention, located=nodes is not None)
    if nodes is None:
        return axis
    axis = axis.replace(units=step_units(stored.units))
    if step is None:
        ends = listed if len(listed) == size + 1 else nodes
        stop = ends.max() + (nodes[-1] - nodes[-2] if wrapping and ends is nodes else 0)
        return axis.replace(start=ends.min(), stop=stop, positions=nodes.tolist())
    start = nodes[0] - (step / 2 if convention == "centres" else 0)
    stop = start + step * (size - (convention == "endpoints"))
    slack = 2 * _unevenness(nodes) + 4e-15 * np.abs(nodes).max()
    return axis.replace(start=tidy(start, slack), stop=tidy(stop, slack))


def _half_open(nodes: Array | None) -> bool:
    """Whether nodes run from -L to one cell short of L, as those of a period do."""
    return nodes is not None and bool(abs(nodes[1] + nodes[-1]) < EVEN * (nodes[1] - nodes[0]))


def file_axis(model: Axis, stored: StoredAxis, size: int) -> Axis:
    """A model's axis with the file's nodes, in the model's units. Another domain is refused."""
    label = stored.label
    if stored.nodes is None or not model.located:
        if model.positions and size != model.size:
            expected = f"{model.size}, as the model's are uneven"
            remedy = f"For other nodes, add their coordinates as {label}."
            raise InputError(label, f"{size} nodes with no coordinates", expected, remedy)
        return model.resized(size)
    factor = conversion(stored.units, model.units)
    if factor is None:
        raise InputError(label, f"units of {stored.units}", model.units, pass_over(label))
    nodes, own = np.sort(stored.nodes) * factor, model.resized(size)
    noise = float(rounding(stored.nodes)) * factor
    slack = EVEN / 2 * np.gradient(nodes) + noise
    # Format 1 kept a descending axis as it was.
    if (np.abs(nodes - np.sort(own.nodes())) <= slack).all():
        return own
    if model.start < model.stop and _covers(model, nodes, noise):
        for convention in ("endpoints", "centres", "periodic"):
            even = own.replace(convention=convention, positions=None)
            if (np.abs(nodes - even.nodes()) <= slack).all():
                return even
        return own.replace(positions=nodes.tolist())
    got = f"nodes from {stored.nodes[0]:.9g} to {stored.nodes[-1]:.9g} {stored.units}".rstrip()
    expected = f"the model's domain, {model.start:.9g} to {model.stop:.9g} {model.units}".rstrip()
    raise InputError(label, got, expected, pass_over(label))


def _covers(model: Axis, nodes: Array, noise: float) -> bool:
    """Whether nodes lie across the model's domain as a grid's would."""
    cells = np.diff(nodes)[[0, -1]]
    even = _even_step(nodes) is not None
    domains = [np.array([model.start, model.stop])]
    if model.convention == "endpoints":
        # Its own nodes may have been cell centres, which their coordinates need not show.
        ours = model.nodes()
        domains.append(ours[[0, -1]] + np.diff(ours)[[0, -1]] * [-0.5, 0.5])
    uneven = _MARGINS[: 3 if model.convention == "periodic" else 2]
    for domain, margins in itertools.product(domains, _MARGINS if even else uneven):
        guessed = domain is not domains[0]
        if guessed and margins != _MARGINS[1]:
            continue
        # The width of a stretched grid's last cell is only roughly that between its last nodes.
        slack = (EVEN if even or not any(margins) else 0.25) * cells + noise
        offsets = nodes[[0, -1]] + cells * margins * [-1, 1] - domain
        if model.convention == "periodic":
            # A period may begin half a cell earlier or later, or at its middle: 0 or -π.
            period, cell = (
                domain[1] - domain[0],
                max(cells[0], (domain[1] - domain[0]) / model.size),
            )
            if min(abs(offsets[0]), abs(abs(offsets[0]) - period / 2)) <= cell:
                offsets -= offsets[0]
        if (np.abs(offsets) <= slack).all():
            return True
    return False
