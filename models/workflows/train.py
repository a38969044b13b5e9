"""The one way in which a model is made: fit, calibrate, test and save."""

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch import distributed

from data_gen.datasets.dataset import Dataset
from data_gen.datasets.fingerprints import Fingerprints
from data_gen.datasets.splits import Folds
from data_gen.errors import TrainingError
from models.architectures.base import Architecture
from models.bundles.bundle import Bundle
from models.bundles.destination import Destination, writing_bundle
from models.bundles.manifest import Training
from models.training.trainer import Report, leads
from models.trust.calibration import Fold
from models.workflows.auto import best_of
from models.workflows.calibrate import Evidence, with_bound, with_scores
from models.workflows.checkpoints import Checkpoints
from models.workflows.cross_validation import cross_validate
from models.workflows.fit import FitSpec, fit_together, noted
from models.workflows.improving.memory import with_memory
from models.workflows.rounds import fit_in_rounds, with_outlook
from models.workflows.seen import record_of
from models.workflows.shortlist import shortlist
from models.workflows.target_error import cheapest

Fitted = tuple[Bundle, Dataset | Sequence[Fold]]
"""A model before its calibration, and the samples that can calibrate it."""


@dataclass(frozen=True)
class ModelSpec:
    """Everything that goes into a saved model."""

    fitting: FitSpec
    held_out: Dataset | Folds
    """The samples that calibrate the bound, or the folds in which all of them do."""
    other_grids: Sequence[Dataset] = ()
    tests: Mapping[str, Dataset] = field(default_factory=dict)
    """Samples that nothing else sees. Their errors are recorded under these names."""
    review: Callable[[Bundle], Bundle] = lambda bundle: bundle
    """May change or reject the fitted model, before it is calibrated."""
    fingerprints: Fingerprints | None = None
    tolerance: float | None = None
    """The owner's choice of a default."""
    rivals: Sequence[Architecture] = ()
    """Others to try after the architecture in `fitting`. The best is kept."""
    fit: Callable[[FitSpec, Report, str], Fitted] | None = None
    """Fits the model in a way of its own, such as from an earlier one."""
    kept_bytes: int | None = None
    """The room in the bundle for runs, from which `train --from` goes on."""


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
    resumable = {
        str(place.folder): replace(
            spec, fitting=replace(spec.fitting, checkpoints=checkpoints[place])
        )
        for place, spec in specs.items()
    }
    fitted = fit_models(resumable, report)
    if distributed.is_initialized():
        distributed.barrier()  # A slower rank may still be reading the checkpoints.
    saved = {}
    for place, spec in specs.items() if leads() else ():
        report(1.0, "calibrating the error bound", str(place.folder))
        saved[place.folder] = _finished(*fitted[str(place.folder)], spec)
        _save(saved[place.folder], place)
        checkpoints[place].remove()
    return saved


def fit_models(
    specs: Mapping[str, ModelSpec], report: Report = lambda *_: None
) -> dict[str, tuple[Bundle, Evidence]]:
    """Each model as it is before calibration, with the samples that can calibrate it."""
    plain = {
        name: spec.fitting
        for name, spec in specs.items()
        if isinstance(spec.held_out, Dataset)
        and not (spec.rivals or spec.fit or spec.fitting.target_error)
        and not spec.fitting.budget.open_ended
    }
    bundles, fitted = fit_together(plain, report), {}
    for name, spec in specs.items():
        task = spec.fitting.task
        unseen: Dataset | Sequence[Fold]
        if spec.fit:
            bundle, unseen = spec.fit(spec.fitting, report, name)
        elif isinstance(spec.held_out, Dataset):
            if name not in plain:
                bundles[name], _ = choose(spec.fitting, spec.rivals, None, report, name)
            bundle, unseen = bundles[name], spec.held_out
        else:
            bundle, unseen = choose(spec.fitting, spec.rivals, spec.held_out, report, name)
        fitted[name] = bundle, Evidence(unseen, spec.other_grids, task.training, task.validation)
    return fitted


def choose(
    spec: FitSpec, rivals: Sequence[Architecture], folds: Folds | None, report: Report, name: str
) -> tuple[Bundle, Sequence[Fold]]:
    """One model, and any folds that judged it: the cheapest for a target, or else the best."""
    spec, rivals, lines = shortlist(spec, rivals, folds, report, name)
    judged: Sequence[Fold] = ()
    if spec.target_error:
        bundle, judged = cheapest(spec, rivals, folds, report, name)
    elif rivals:
        bundle, judged = best_of(spec, rivals, folds, report, name)
    elif folds:
        bundle, judged = cross_validate(spec, folds, report, name)
    else:
        bundle = fit_in_rounds(spec, lambda fraction, note, _: report(fraction, note, name))
    if lines:
        lines += bundle.manifest.training.get("choice", [])
        bundle = noted(bundle, Training(choice=lines))
    return bundle, judged


def _finished(bundle: Bundle, evidence: Evidence, spec: ModelSpec) -> Bundle:
    bundle, device = spec.review(bundle), spec.fitting.task.device
    if evidence.training:
        bundle = replace(bundle, seen=record_of(evidence.training, spec.fingerprints))
    bundle = with_bound(bundle, evidence, device, spec.tolerance)
    bundle = with_outlook(bundle, evidence, device)
    for name, data in spec.tests.items():
        bundle = with_scores(bundle, name, [Fold(bundle.surrogate, data)], device)
    if spec.kept_bytes is not None:
        folds = spec.held_out if isinstance(spec.held_out, Folds) else None
        bundle = with_memory(bundle, evidence, folds, spec.kept_bytes)
    return bundle


def _save(bundle: Bundle, place: Destination) -> None:
    """A disk that is full may have had no room for the last checkpoint either."""
    try:
        bundle.save(place)
    except OSError as error:
        remedy = "Make room, and run the same command to go on from the last checkpoint."
        with suppress(OSError):
            spare = Path(tempfile.mkdtemp(prefix="fieldcast-"))
            bundle.save(spare)
            remedy = f"The finished model is in {spare}; move it once there is room."
        raise TrainingError(f"{place.folder}: {error.strerror}. {remedy}") from error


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
