"""`discover`: choose a method, find the equation, test it on held-out data, and save it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from data_gen.equations.terms.system import equation_line
from data_gen.errors import InputError
from data_gen.files import check_output
from models.bundles.bundle import Bundle
from models.bundles.destination import Destination, writing_bundle
from models.bundles.manifest import Origin, Training
from models.workflows.discover.bundling import Coder, architecture_of, calibrated, measured_scope
from models.workflows.discover.discovery import Draft, refitted, selected
from models.workflows.discover.held_out import held_out
from models.workflows.discover.library import Hints
from models.workflows.discover.methods.autoencoder import MANY_CHANNELS, encoded
from models.workflows.discover.methods.dl_pde import gridded
from models.workflows.discover.methods.pde_find import pde_find
from models.workflows.discover.methods.pde_net import is_coarse, pde_net
from models.workflows.discover.methods.ude import ude
from models.workflows.discover.outcome import Outcome
from models.workflows.discover.page import page
from models.workflows.discover.reading import Source
from models.workflows.discover.records import Records, Scattered
from models.workflows.discover.windows import Windows
from models.workflows.report import unrelated_report

REPORT = "report.html"

Method = Literal["weak", "pde-find", "dl-pde", "pde-net", "autoencoder", "ude"]
METHODS: tuple[Method, ...] = get_args(Method)


def method_named(name: str) -> Method | None:
    """None leaves the choice to the data."""
    for method in METHODS:
        if name == method:
            return method
    if name != "auto":
        raise InputError("--method", repr(name), f"one of auto, {', '.join(METHODS)}")
    return None


def discover(data: Records | Scattered, hints: Hints, method: Method | None = None) -> Outcome:
    method = method or suited(data, hints)
    draft, coder = drafted(data, hints, method)
    if draft.verdict == "none":
        return Outcome(method, draft)
    outcome = Outcome(method, draft, draft.findings(), coder=coder)
    if reason := draft.system.ill_posed():
        return replace(outcome, refusal=f"It is ill-posed, as {reason}. {_blow_up(draft)}")
    parts = held_out(draft)
    if any(np.isinf(part.errors).any() for part in parts):
        return replace(
            outcome,
            refusal=f"A held-out rollout blows up, or is too stiff to follow. {_blow_up(draft)}",
        )
    return replace(outcome, parts=parts)


def drafted(data: Records | Scattered, hints: Hints, method: Method) -> tuple[Draft, Coder | None]:
    if isinstance(data, Scattered) != (method == "dl-pde"):
        expected = "dl-pde for scattered readings of a field, and another for anything else"
        raise InputError("--method", method, expected)
    if isinstance(data, Scattered):
        return selected(gridded(data), hints), None
    if method == "autoencoder":
        records, coder, degree = encoded(data)
        # The coordinates may be turned at will, so nothing makes their linear terms few.
        linear = [f"{name} = {' + '.join(records.unknowns)}" for name in records.unknowns]
        hints = replace(hints, known=[*linear, *hints.known], degree=degree)
        return refitted(selected(records, hints, orders=False)), coder
    if method == "weak":
        return refitted(selected(data, hints)), None
    return {"pde-find": pde_find, "pde-net": pde_net, "ude": ude}[method](data, hints), None


def suited(data: Records | Scattered, hints: Hints) -> Method:
    if isinstance(data, Scattered):
        return "dl-pde"
    if data.axes:
        return "pde-net" if is_coarse(data) else "weak"
    if hints.known:
        return "ude"
    return "autoencoder" if len(data.unknowns) >= MANY_CHANNELS else "weak"


def _blow_up(draft: Draft) -> str:
    windows = Windows.spread(draft.smoother, max(map(len, draft.records.runs)), 1)
    reached = int(np.isfinite(windows.errors(draft.system)[0, 1:]).sum())
    time = f"t = {windows.durations[0, :reached].sum():g} {draft.system.time_units}".strip()
    ending = "blows up after" if reached < windows.steps else "was followed to"
    return f"A rollout from the first frame {ending} {time}."


@dataclass(frozen=True)
class Request:
    hints: Hints
    method: Method | None
    folder: Path
    overwrite: bool = False


def discover_and_save(source: Source, request: Request) -> tuple[Outcome, Bundle | None]:
    """The report is always written. The model is saved if there is one that can be solved."""
    report = request.folder / REPORT
    with writing_bundle(request.folder, request.overwrite) as destination:
        check_output(report, request.overwrite, unrelated_report, source.files)
        outcome, bundle = discover(source.measurements, request.hints, request.method), None
        if outcome.parts:
            bundle = _bundle(outcome, source, destination)
            bundle.save(destination)
        page(outcome, bundle, source).write(report)
    return outcome, bundle


def _bundle(outcome: Outcome, source: Source, destination: Destination) -> Bundle:
    system = outcome.draft.system.replace(steps=outcome.parts[0].windows.steps)
    architecture = architecture_of(system, outcome.coder)
    if outcome.general:
        architecture = architecture.replace(scope=measured_scope(system, outcome.parts))
    destination.check(architecture.signature)
    taken = {variable.name for variable in architecture.signature.variables}
    origin = Origin(file=source.title, unused=[n for n in source.arrays if n not in taken])
    bundle = calibrated(architecture, outcome.parts, outcome.coder, origin)
    lines = [equation_line(name, terms) for name, terms in system.equations.items()]
    record = {"method": outcome.method, "equations": outcome.equations, "verdict": outcome.verdict}
    manifest = bundle.manifest.replace(description="\n".join(lines), training=Training() | record)
    return replace(bundle, manifest=manifest)
