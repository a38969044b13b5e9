"""The one way in which a model is made: fit, calibrate, test and save."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch import distributed

from data_gen.datasets.dataset import Dataset
from models.bundles.bundle import Bundle
from models.bundles.destination import Destination, writing_bundle
from models.engine import Engine
from models.training.metrics import summarise
from models.training.trainer import Report, leads
from models.workflows.calibrate import with_bound
from models.workflows.checkpoints import Checkpoints
from models.workflows.evaluate import evaluate
from models.workflows.fit import FitSpec, fit_together


@dataclass(frozen=True)
class ModelSpec:
    """Everything that goes into a saved model."""

    fitting: FitSpec
    held_out: Sequence[Dataset]
    """The samples that calibrate the bound, a set for each grid."""
    tests: Mapping[str, Dataset] = field(default_factory=dict)
    """Samples that nothing else sees. Their errors are recorded under these names."""
    review: Callable[[Bundle], Bundle] = lambda bundle: bundle
    """May change or reject the fitted model, before it is calibrated."""


def claim(folder: Path, overwrite: bool) -> AbstractContextManager[Destination]:
    """Lock a model's folder for a whole command. Of several ranks, only the first writes."""
    if leads():
        return writing_bundle(folder, overwrite)
    return nullcontext(Destination(folder, overwrite))


def train(
    specs: Mapping[Destination, ModelSpec], report: Report = lambda *_: None
) -> dict[Path, Bundle]:
    """Train side by side, or resume what an interrupted call left. Returns what this rank saved."""
    checkpoints = {place: Checkpoints(place.folder) for place in specs}
    fittings = {
        str(place.folder): replace(spec.fitting, checkpoints=checkpoints[place])
        for place, spec in specs.items()
    }
    fitted = fit_together(fittings, report)
    saved = {}
    for place, spec in specs.items() if leads() else ():
        report(1.0, "calibrating the error bound", str(place.folder))
        bundle = saved[place.folder] = _finished(fitted[str(place.folder)], spec)
        bundle.save(place)
        checkpoints[place].remove()
    return saved


def _finished(bundle: Bundle, spec: ModelSpec) -> Bundle:
    task = spec.fitting.task
    bundle = with_bound(spec.review(bundle), task, spec.held_out)
    engine = Engine(bundle.surrogate, task.device, bundle.manifest.precision)
    errors = {name: summarise(evaluate(engine, data)) for name, data in spec.tests.items()}
    return replace(bundle, manifest=bundle.manifest.replace(errors=bundle.manifest.errors | errors))


@contextmanager
def ranks(device: torch.device) -> Iterator[torch.device]:
    """Join torchrun's process group, if torchrun started us. Yields this rank's device."""
    if not distributed.is_torchelastic_launched():
        yield device
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device
    finally:
        distributed.destroy_process_group()
