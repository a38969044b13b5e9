"""Makes a discovered system a model like any other, with a bound from held-out rollouts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from data_gen.arrays import join
from data_gen.datasets.dataset import MemoryDataset
from data_gen.equations.terms.system import System
from data_gen.signature import Arrays
from data_gen.tensors import Tensors
from models.architectures.terms import Extent, Lift, Rim, Scope, Terms
from models.bundles.bundle import Bundle
from models.bundles.calibration import MAX_DEFAULT_TOLERANCE
from models.bundles.manifest import Named, Origin
from models.surrogates.base import Surrogate
from models.training.stage import Task
from models.training.trainer import Budget
from models.trust.calibration import Fold
from models.workflows.calibrate import Evidence, with_bound
from models.workflows.discover.held_out import Part
from models.workflows.discover.smoothing import Smoother
from models.workflows.discover.windows import CPU, Windows
from models.workflows.fit import FitSpec, untrained
from models.workflows.seen import record_of

MAX_FOLLOWED = 2000
QUIET = 0.08
"""The share of a field's range within which an end counts as never stirred."""


@dataclass(frozen=True)
class Coder:
    """Between measured channels and hidden coordinates."""

    lift: Lift
    weights: Tensors
    unexplained: float
    """The share of the channels' variation, beyond noise, that decoding misses."""


class _Rollouts(MemoryDataset):
    origins: list[int]

    def group(self, index: int) -> int:
        return self.origins[index]


def architecture_of(system: System, coder: Coder | None) -> Terms:
    """Without the controls that no term uses."""
    used = {f.variable for u in system.unknowns for term, _ in u.terms for f in term.factors}
    system = system.replace(controls=tuple(c for c in system.controls if c.name in used))
    return Terms(system=system, lift=coder.lift if coder else None)


def measured_scope(system: System, parts: Sequence[Part]) -> Scope:
    smoother = parts[0].windows.smoother
    records, extents = smoother.records, []
    for name in (*records.unknowns, *(c.name for c in records.controls if c.spatial)):
        each = [
            smoother.values(run, name) if name in records.rates else run.values[name]
            for run in records.runs
        ]
        low, high = min(x.min() for x in each), max(x.max() for x in each)
        steepest = [
            max(np.abs(np.diff(x, axis=axis + 1)).max() for x in each) + 1e-6 * (high - low)
            for axis in range(len(records.axes))
        ]
        quiet = _quiet_rims(smoother, name, high - low) if name in records.measured else ()
        extents.append(Extent(name=name, low=low, high=high, steepest=steepest, quiet=tuple(quiet)))
    errors = Windows.spread(smoother, MAX_FOLLOWED, 4).errors(system).max(0)
    held_out = max(float(part.errors.max()) for part in parts) + 1e-5
    allowed = held_out * np.maximum(np.arange(len(errors)) / system.steps, 1)
    followed = np.flatnonzero(errors > allowed).min(initial=len(errors)) - 1
    return Scope(extents=tuple(extents), followed=int(followed))


def _quiet_rims(smoother: Smoother, name: str, span: float) -> Iterator[Rim]:
    runs = smoother.records.runs
    for axis, nodes in enumerate(smoother.nodes.values()):
        for rim in (Rim(axis=axis, upper=False), Rim(axis=axis, upper=True)):
            smooth, raw = (
                np.concatenate([x.take(rim.nodes(len(nodes)), axis + 1) for x in each])
                for each in (
                    [smoother.values(r, name) for r in runs],
                    [r.values[name] for r in runs],
                )
            )
            if np.ptp(smooth) < QUIET * span:
                yield rim.replace(low=raw.min(), high=raw.max())


def calibrated(
    architecture: Terms, parts: Sequence[Part], coder: Coder | None, origin: Origin
) -> Bundle:
    """It has no solver to fall back on, as that would be the same equation again."""
    signature, folds = architecture.signature, []

    def built(each: Terms) -> Surrogate:
        surrogate = each.build(signature, None)
        surrogate.load_state_dict(coder.weights if coder else {})
        return surrogate.eval()

    for part in parts:
        unseen = _Rollouts(signature, _arrays(architecture, part.windows), None, dict(origin))
        unseen.origins = [run.origin for run, _ in part.windows.starts]
        folds.append(Fold(built(architecture_of(part.system, coder)), unseen))
    samples = join(fold.unseen.read(0, len(fold.unseen)) for fold in folds)
    # The examples are the first samples, and should come from all over the data.
    order = np.random.default_rng(0).permutation(sum(len(fold.unseen) for fold in folds))
    order = np.concatenate([[0], order[order > 0]])
    data = MemoryDataset(signature, {n: x[order] for n, x in samples.items()}, None, dict(origin))
    bundle = untrained(
        FitSpec(architecture, Task(CPU, None, data), Budget(), surrogate=built(architecture))
    )
    bundle = replace(bundle, seen=record_of(data, None))
    # With nothing to fall back on, a tighter tolerance would only refuse good answers.
    bundle = with_bound(bundle, Evidence(folds, training=data), CPU, MAX_DEFAULT_TOLERANCE)
    if architecture.scope and (calibration := bundle.manifest.calibration):
        worst = bundle.manifest.errors["calibration"]["worst"]
        scope = architecture.scope.replace(usual=calibration.median_bound, worst=worst)
        architecture = architecture.replace(scope=scope)
    return replace(bundle, manifest=bundle.manifest.replace(architecture=Named.of(architecture)))


def _arrays(architecture: Terms, windows: Windows) -> Arrays:
    system, signature = architecture.system, architecture.signature
    assert system is not None
    if architecture.lift:
        series = {each.name: windows.raw(each.name) for each in architecture.lift.channels}
    else:
        series = dict(zip(system.names, np.moveaxis(windows.smooth, 2, 0), strict=True))
    given, arrays = windows.given(system), {}
    for index, axis in enumerate(system.axes):
        for group in (series, given) if axis.name in system.closed else ():
            for name, values in group.items():
                if values.shape[index + 2] == axis.size - 1:
                    group[name] = values.take(range(axis.size), index + 2, mode="wrap")
    for name, values in series.items():
        arrays[system.initial(name)], arrays[name] = values[:, 0], values[:, 1:]
    for control in system.controls:
        arrays[control.name] = given.pop(control.name)[:, slice(-1) if control.timed else 0]
    arrays |= {name: values[:, 1:] for name, values in given.items()}
    return {
        v.name: arrays[v.name].reshape(len(windows), *(signature.axis(a).size for a in v.axes))
        for v in signature.variables
    }


def bound_text(bundle: Bundle) -> str:
    found = bundle.manifest.calibration
    assert found is not None
    return (
        f"Over {found.steps} steps the median error bound is {found.median_bound:.2g}. It covered"
        f" {found.coverage:.0%} of {found.coverage_samples} held-out rollouts, which is an estimate"
        f" and no guarantee. Answers whose bound is over {found.tolerance:g} are refused."
    )
