"""Which axes wrap around, and what happens at the ends of the others."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from data_gen.equations.terms.stencils import evenly_spaced
from data_gen.equations.terms.system import Side, System, Unknown
from data_gen.signature import Array
from models.workflows.discover.smoothing import Smoother
from models.workflows.discover.windows import Windows, edge_of

Wrapping = Literal["periodic", "closed", "bounded"]
_ENDS: tuple[Literal["low", "high"], ...] = ("low", "high")


def wrapping(nodes: Array, fields: Sequence[Array]) -> Wrapping:
    """Of the last axis of fields that are [time, ..., nodes]. A closed one repeats its first node.

    An axis wraps if no field is rougher across its ends than it is elsewhere.
    """
    if not evenly_spaced(nodes):
        return "bounded"
    # Means over stretches of time keep a jump from hiding in the noise.
    means = [
        np.stack([part.mean(0) for part in np.array_split(x, min(6, len(x)))]).reshape(
            -1, len(nodes)
        )
        for x in fields
    ]
    plain = max(_seam(lines) for lines in means)
    closed = max(_seam(lines[:, :-1]) for lines in means)
    if min(plain, closed) > 2.5:
        return "bounded"
    repeats = all(np.allclose(x[..., 0], x[..., -1], 0, 1e-7 * np.ptp(x)) for x in fields)
    return "closed" if closed <= 2.5 and (repeats or plain > 2.5) else "periodic"


def _seam(lines: Array) -> float:
    """Differences across the ends, as a multiple of the large ones inside."""
    found = []
    for order, stride in ((3, 1), (2, max(1, lines.shape[1] // 64))):
        differences, reach = lines, order * stride
        for _ in range(order):
            differences = np.roll(differences, -stride, 1) - differences
        sizes = np.sqrt(np.square(differences).mean(0))
        inside = np.quantile(sizes[:-reach], 0.9) + 1e-7 * np.ptp(lines) + 1e-300
        found.append(sizes[-reach:].max() / inside)
    return float(max(found))


def with_sides(system: System, smoother: Smoother) -> System:
    """The plainest conditions that roll out as well as the measured edge values do."""
    unknowns = [u.replace(sides=tuple(_evident(system, u, smoother))) for u in system.unknowns]
    system = system.replace(unknowns=tuple(unknowns))
    doubtful = [(u.name, side) for u, side in system.driven() if side.depth == 1]
    if not doubtful or system.ill_posed():
        return system
    windows = Windows.spread(smoother, 40, 4)
    allowed = 1.3 * windows.errors(system)[:, 1:].mean() + 2e-3
    wrapped = _wrapped(system, smoother.records.guessed)
    # It gets more room than a single end does, as it gives up all of the measured edges at once.
    if wrapped != system and windows.errors(wrapped)[:, 1:].mean() <= 1.4 * allowed < np.inf:
        system = wrapped
        doubtful = [(u.name, side) for u, side in system.driven() if side.depth == 1]
    for name, side in doubtful if np.isfinite(allowed) else ():
        for flux in _fluxes(system, name, side, smoother):
            changed = [
                u.replace(sides=tuple(flux if s == side else s for s in u.sides))
                if u.name == name
                else u
                for u in system.unknowns
            ]
            trial = system.replace(unknowns=tuple(changed))
            if windows.errors(trial)[:, 1:].mean() <= allowed:
                system = trial
                break
    return system


def _wrapped(system: System, guessed: Sequence[str]) -> System:
    """With a period along each even axis that is driven at both ends.

    A periodic run that started with a jump at its ends keeps a seam there, and so looks bounded.
    """
    sides = [side for unknown in system.unknowns for side in unknown.sides]
    axes, names = list(system.axes), set()
    for index, axis in enumerate(system.axes):
        kinds = {side.kind for side in sides if side.axis == axis.name} - {"open"}
        if axis.name in guessed and kinds == {"driven"} and not axis.positions:
            first, second = axis.nodes()[:2]
            stop = first + axis.size * (second - first)
            axes[index] = axis.replace(convention="periodic", start=first, stop=stop)
            names.add(axis.name)
    unknowns = [
        u.replace(sides=[side for side in u.sides if side.axis not in names])
        for u in system.unknowns
    ]
    return system.replace(axes=axes, unknowns=unknowns)


def _evident(system: System, unknown: Unknown, smoother: Smoother) -> Iterator[Side]:
    records = smoother.records
    name = records.rates.get(unknown.name, unknown.name)
    factors = [f for u in system.unknowns for term, _ in u.terms for f in term.factors]
    for axis in (axis.name for axis in system.axes if not system.wraps(axis)):
        order = max((f.derivative.count(axis) for f in factors if f.variable == name), default=0)
        drift = system.linear_part(unknown).get((axis,), 0.0)
        for end in _ENDS if order else ():
            side = Side(axis=axis, end=end, kind="driven", depth=1 if order <= 2 else 2)
            outflow = order == 1 and (drift > 0 if end == "low" else drift < 0)
            if outflow or name != unknown.name:
                yield side.replace(kind="open")
                continue
            edges = [edge_of(run.values[name], system, side) for run in records.runs]
            slack = 1.2 * smoother.noise[name] + 1e-3 * unknown.spread
            later = np.concatenate([edge[1:] for edge in edges])
            changes = np.concatenate([edge - edge.mean(0) for edge in edges])
            jumps = np.concatenate([edge[:1] - edge.mean(0) for edge in edges])
            # A value that all runs share is known better than any one frame shows it.
            noisy = smoother.noise[name] > 1e-3 * unknown.spread
            held = changes.std() <= slack and np.sqrt(np.square(jumps).mean()) <= 4 * slack
            if later.std() <= slack and (noisy or not held):
                yield side.replace(kind="fixed", offset=float(later.mean()))
            else:
                yield side.replace(kind="held") if held else side


def _fluxes(system: System, name: str, side: Side, smoother: Smoother) -> Iterator[Side]:
    """No flux, then a steady one, then one that follows the value, as in convective cooling."""
    values, slopes = (
        np.concatenate(
            [
                edge_of(smoother.values(run, name, d), system, side)[2:]
                for run in smoother.records.runs
            ]
        ).ravel()
        for d in ((), (side.axis,))
    )
    yield side.replace(kind="flux")
    yield side.replace(kind="flux", beyond=0.5)
    yield side.replace(kind="flux", offset=float(slopes.mean()))
    centred = values - values.mean()
    gain = float(centred @ slopes / max(centred @ centred, 1e-300))
    # A flux that feeds on the value would make the end run away.
    if gain * (1 if side.end == "low" else -1) > 0:
        yield side.replace(
            kind="flux", gain=gain, offset=float(slopes.mean() - gain * values.mean())
        )
