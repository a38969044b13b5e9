"""Follows recipes: generate the data, train, calibrate, test and save."""

import shutil
from collections.abc import Mapping
from pathlib import Path

import torch

from models.bundles.bundle import Bundle, check_replaceable
from models.engine import Engine
from models.training.metrics import summarise
from models.training.stage import Task
from models.training.trainer import Budget, Report, leads
from models.workflows.evaluate import evaluate
from models.workflows.fit import FitSpec, fit_together
from models.workflows.recipes.base import Recipe, Split
from models.workflows.train import CHECKPOINTS, finish

OTHER_GRID_SAMPLES = 400


def make(
    recipes: Mapping[Path, Recipe],
    device: torch.device,
    budget: Budget,
    scale: float = 1.0,
    report: Report | None = None,
) -> dict[Path, Bundle]:
    """Make a bundle in each folder, training them side by side.

    `budget` caps a recipe's own, and `scale` multiplies its numbers of samples.
    """
    say = report or (lambda *_: None)
    specs = {}
    for folder, recipe in recipes.items():
        check_replaceable(folder)
        say(0.0, "generating data", folder.name)
        specs[folder.name] = FitSpec(
            recipe.architecture,
            task_of(recipe, device, scale),
            Budget(budget.steps or recipe.steps, budget.seconds),
            checkpoint=folder / CHECKPOINTS,
        )
    trained = fit_together(specs, report)
    bundles = {}
    for folder, recipe in recipes.items() if leads() else ():
        say(1.0, "calibrating and testing", folder.name)
        bundles[folder] = assess(trained[folder.name], recipe, specs[folder.name].task, scale)
        bundles[folder].save(folder)
        shutil.rmtree(folder / CHECKPOINTS)
    return bundles


def task_of(recipe: Recipe, device: torch.device, scale: float = 1.0) -> Task:
    if not recipe.architecture.needs_data:
        return Task(device, recipe.equation)
    training, validation = (
        recipe.dataset(split, device, scale) for split in (Split.TRAINING, Split.VALIDATION)
    )
    return Task(device, recipe.equation, training, validation)


def assess(bundle: Bundle, recipe: Recipe, task: Task, scale: float = 1.0) -> Bundle:
    """Calibrate, then measure the error on test samples that nothing else has seen."""
    device = task.device
    for parameter in bundle.surrogate.parameters() if recipe.compact else ():
        parameter.copy_(parameter.half())
    finer = [
        source(Split.CALIBRATION, max(2, round(OTHER_GRID_SAMPLES * scale)), device)
        for source in recipe.other_grids
    ]
    bundle = finish(bundle, task, recipe.dataset(Split.CALIBRATION, device, scale), finer)
    tests = {"test": recipe.dataset(Split.TEST, device, scale)}
    for source in recipe.other_grids:
        data = source(Split.TEST, len(tests["test"]), device)
        tests["test " + "×".join(map(str, data.signature.grid))] = data
    engine = Engine(bundle.surrogate, device, bundle.manifest.precision)
    errors = {name: summarise(evaluate(engine, data)) for name, data in tests.items()}
    bundle.manifest = bundle.manifest.replace(
        description=recipe.description, errors=bundle.manifest.errors | errors
    )
    return bundle
