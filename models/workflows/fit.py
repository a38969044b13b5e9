"""From an architecture and a task to a trained, uncalibrated bundle."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch

from data_gen.datasets.dataset import Dataset
from data_gen.errors import InputError
from data_gen.hardware import hardware
from data_gen.signature import Arrays, Signature
from models.architectures.base import Architecture
from models.bundles.bundle import Bundle, Manifest, Named
from models.surrogates.base import Surrogate
from models.training.stage import Task
from models.training.trainer import Budget, Report, Run, run_together
from models.workflows.checkpoints import Checkpoints

EXAMPLE_BYTES = 2**20


@dataclass(frozen=True)
class FitSpec:
    architecture: Architecture
    task: Task
    budget: Budget
    seed: int = 0
    checkpoints: Checkpoints | None = None
    """The same spec resumes from what it left there. The caller removes them."""
    surrogate: Surrogate | None = None
    """Weights to start from, which are trained in place."""


Plan = FitSpec


def fit(spec: FitSpec, report: Report | None = None) -> Bundle:
    return fit_together({"training": spec}, report)["training"]


def fit_together(specs: Mapping[str, FitSpec], report: Report | None = None) -> dict[str, Bundle]:
    started = {name: _start(spec) for name, spec in specs.items()}
    run_together({name: run for name, (_, run) in started.items()}, report)
    for name, (bundle, run) in started.items():
        training = {
            "steps": run.position.total_steps,
            "seconds": round(run.position.total_seconds, 1),
            "hardware": hardware(specs[name].task.device),
            "models_sharing_device": len(specs),
            "seed": specs[name].seed,
            "weights": sum(parameter.numel() for parameter in bundle.surrogate.parameters()),
        }
        bundle.manifest = bundle.manifest.replace(training=training)
        bundle.surrogate.cpu().eval().requires_grad_(False)
    return {name: bundle for name, (bundle, _) in started.items()}


def _start(spec: FitSpec) -> tuple[Bundle, Run]:
    task, data = spec.task, spec.task.training
    digest = hashlib.sha256()
    if spec.architecture.needs_data and data is not None:
        ranges = _ranges(data, digest)
        signature = _without_fixed_scalars(data.signature, ranges)
        provenance = data.provenance | {"training_samples": len(data)}
    elif not spec.architecture.needs_data and task.equation is not None:
        ranges = dict(getattr(task.equation, "ranges", {}))
        signature, provenance = task.equation.signature, {"source": "the equation alone"}
    else:
        needed = "a data file" if spec.architecture.needs_data else "an equation's name"
        raise InputError("data", "the wrong kind", f"{needed}, for {spec.architecture.name}")
    architecture = spec.architecture.sized(signature, len(data) if data else 0)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(spec.seed)
        surrogate = spec.surrogate or architecture.build(signature, task.equation)
        surrogate.to(task.device).requires_grad_(True)
        stages = architecture.stages(surrogate, task)
    manifest = Manifest(
        signature=signature,
        architecture=Named.of(architecture),
        equation=Named.of(task.equation) if task.equation else None,
        data=provenance,
        ranges={v.name: ranges[v.name] for v in signature.inputs if v.name in ranges},
    )
    # Named after everything that shapes the run, so that another run's checkpoint is left alone.
    digest.update(
        f"{manifest.model_dump_json()}{spec.budget}{spec.seed}{task.device.type}".encode()
    )
    for value in spec.surrogate.state_dict().values() if spec.surrogate else ():
        digest.update(value.cpu().numpy().tobytes())
    checkpoint = spec.checkpoints.path(digest.hexdigest()) if spec.checkpoints else None
    generator = torch.Generator(task.device).manual_seed(spec.seed)
    run = Run(surrogate, stages, spec.budget, generator, checkpoint)
    # One is kept even so, in case the bundle is served where its equation is not installed.
    most = 1 if task.equation and task.equation.cheap_samples else 16
    examples = _examples(data, signature, most) if data else {}
    return Bundle(manifest, surrogate, examples), run


def _ranges(data: Dataset, digest: "hashlib._Hash") -> dict[str, tuple[float, float]]:
    """Each input's extremes. Reading everything once also finds a NaN before time is spent."""
    ranges: dict[str, tuple[float, float]] = {}
    states = dict(data.signature.rollout.state) if data.signature.rollout else {}
    for chunk in data.chunks():
        for value in chunk.values():
            digest.update(value[0].tobytes())
        for variable in data.signature.inputs:
            low, high = ranges.get(variable.name, (np.inf, -np.inf))
            for value in (chunk[variable.name], chunk[states.get(variable.name, variable.name)]):
                low, high = min(low, float(value.min())), max(high, float(value.max()))
            ranges[variable.name] = low, high
    return ranges


def _without_fixed_scalars(
    signature: Signature, ranges: dict[str, tuple[float, float]]
) -> Signature:
    """A model must not appear to take a parameter that it has only seen at its default."""
    optional = (v for v in signature.inputs if v.default is not None)
    return signature.without(
        [v.name for v in optional if set(ranges[v.name]) == {float(v.default_value())}]
    )


def _examples(data: Dataset, signature: Signature, most: int) -> Arrays:
    first = data.read(0, 1)
    size = sum(first[variable.name].nbytes for variable in signature.inputs)
    picks = np.unique(
        np.linspace(0, len(data) - 1, min(most, max(1, EXAMPLE_BYTES // size)), dtype=int)
    )
    samples = [data.read(index, index + 1) for index in picks.tolist()]
    return {v.name: np.concatenate([s[v.name] for s in samples]) for v in signature.inputs}
