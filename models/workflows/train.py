"""What `fieldcast train` does with a user's data or equation: split, fit, calibrate, save."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import distributed

from data_gen.datasets.dataset import Dataset, Subset
from data_gen.equations.base import Equation
from data_gen.errors import TrainingError
from models.architectures.base import Architecture
from models.bundles.bundle import Bundle, check_replaceable
from models.training.stage import Task
from models.training.trainer import Budget, Report, leads
from models.trust.calibration import calibrate
from models.workflows.cost import with_cost
from models.workflows.fit import FitSpec, fit
from models.workflows.precision import with_safe_precision
from models.workflows.recipes.base import Split, as_dataset, solved

CHECKPOINTS = ".checkpoints"
MIN_SAMPLES = 4
DEFAULT_SECONDS = 600.0
MIN_STEPS = 1200
PASSES = {"cpu": 20, "cuda": 300}
"""With no budget given, training makes this many passes over the data, if time allows."""


def split(data: Dataset, seed: int) -> tuple[Dataset, Dataset, Dataset]:
    """Disjoint, random training, validation and calibration samples."""
    total = len(data)
    if total < MIN_SAMPLES:
        raise TrainingError(
            f"Training needs at least {MIN_SAMPLES} samples, and the data has {total}."
            " `fieldcast inspect` shows which axis was taken for the samples."
        )
    validation = int(np.clip(total // 20, 1, 256))
    # A 95% bound needs 19 samples, which small datasets pay for with up to a quarter of theirs.
    calibration = int(np.clip(total // 10, min(40, total // 4), 1000))
    order = np.random.default_rng(seed).permutation(total)
    held_out, calibrating, training = np.split(order, [validation, validation + calibration])
    return Subset(data, training), Subset(data, held_out), Subset(data, calibrating)


def train_on_data(
    architecture: Architecture,
    data: Dataset,
    folder: Path,
    device: torch.device,
    budget: Budget,
    seed: int = 0,
    report: Report | None = None,
) -> Bundle:
    """Train, or resume what an interrupted call left in `folder`, and save the bundle there."""
    training, validation, calibration = split(data, seed)
    if budget == Budget():
        examples = len(training) * (data.signature.default_steps or 1)
        steps = max(MIN_STEPS, PASSES[device.type] * examples // 16)
        budget = Budget(steps, DEFAULT_SECONDS)
    task = Task(device, data.equation, training, validation)
    return _train(FitSpec(architecture, task, budget, seed), calibration, folder, report)


def train_on_equation(
    architecture: Architecture,
    equation: Equation,
    folder: Path,
    device: torch.device,
    budget: Budget,
    seed: int = 0,
    report: Report | None = None,
) -> Bundle:
    """The same with no data. The equation's solver is used only to calibrate the bound."""
    budget = Budget(20_000, DEFAULT_SECONDS) if budget == Budget() else budget
    solutions = solved(equation, Split.CALIBRATION, 200, device)
    calibration = as_dataset(equation, solutions, Split.CALIBRATION)
    spec = FitSpec(architecture, Task(device, equation), budget, seed)
    return _train(spec, calibration, folder, report)


def _train(spec: FitSpec, held_out: Dataset, folder: Path, report: Report | None) -> Bundle:
    check_replaceable(folder)
    bundle = fit(replace(spec, checkpoint=folder / CHECKPOINTS), report)
    if leads():
        if report:
            report(1.0, "calibrating the error bound", "training")
        bundle = finish(bundle, spec.task, held_out)
        bundle.save(folder)
        shutil.rmtree(folder / CHECKPOINTS)
    return bundle


def finish(
    bundle: Bundle, task: Task, held_out: Dataset, other_grids: Sequence[Dataset] = ()
) -> Bundle:
    """Choose the precision, then calibrate the error bound at that precision."""
    if task.validation is not None:
        bundle = with_safe_precision(bundle, task.validation, task.device)
    bundle = calibrate(bundle, held_out, task.device, task.training, other_grids)
    return with_cost(bundle, held_out, task.device)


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
