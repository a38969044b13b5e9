"""How a user's own data or equation is split and budgeted."""

from dataclasses import replace

import numpy as np

from data_gen.datasets.dataset import Dataset, Subset
from data_gen.errors import TrainingError
from models.training.trainer import Budget
from models.workflows.fit import FitSpec
from models.workflows.recipes.base import Split, as_dataset, solved
from models.workflows.train import ModelSpec

MIN_SAMPLES = 4
DEFAULT_SECONDS = 600.0
MIN_STEPS = 1200
PASSES = {"cpu": 20, "cuda": 300}
"""With no budget given, training makes this many passes over the data, if time allows."""
EQUATION_STEPS = 20_000
EQUATION_SAMPLES = 200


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


def from_data(fitting: FitSpec) -> ModelSpec:
    """`fitting` has all the samples as its training data, and may have an empty budget."""
    task, budget = fitting.task, fitting.budget
    assert task.training is not None
    training, validation, calibration = split(task.training, fitting.seed)
    if budget == Budget():
        examples = len(training) * (training.signature.default_steps or 1)
        steps = max(MIN_STEPS, PASSES[task.device.type] * examples // 16)
        budget = Budget(steps, DEFAULT_SECONDS)
    task = replace(task, training=training, validation=validation)
    return ModelSpec(replace(fitting, task=task, budget=budget), [calibration])


def from_equation(fitting: FitSpec) -> ModelSpec:
    """With no data. The equation's solver is used only to calibrate the bound."""
    equation = fitting.task.equation
    assert equation is not None
    if fitting.budget == Budget():
        fitting = replace(fitting, budget=Budget(EQUATION_STEPS, DEFAULT_SECONDS))
    solutions = solved(equation, Split.CALIBRATION, EQUATION_SAMPLES, fitting.task.device)
    return ModelSpec(fitting, [as_dataset(equation, solutions, Split.CALIBRATION)])
