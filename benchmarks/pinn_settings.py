"""Trains variants of the PINN recipes side by side, and prints their errors across the ranges.

python -m benchmarks.pinn_settings --seconds 30 convection convection:waves=8,width=80
"""

import os
from pathlib import Path

import typer

from benchmarks.pinns import sweep
from data_gen.tensors import pick_device
from models.training.stage import Task
from models.training.trainer import Budget
from models.workflows.fit import FitSpec, fit_together
from models.workflows.recipes.pinn import RECIPES


def main(
    variants: list[str], seconds: float = 30.0, device: str = "auto", output: Path | None = None
) -> None:
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
    specs = {}
    for variant in variants:
        name, _, settings = variant.partition(":")
        recipe = RECIPES[f"{name}-hyper-lr-pinn"]
        changes = dict(setting.split("=") for setting in settings.split(",") if setting)
        task = Task(pick_device(device), recipe.equation)
        specs[variant] = FitSpec(
            recipe.architecture.replace(**changes), task, Budget(None, seconds)
        )
    for index, (variant, bundle) in enumerate(fit_together(specs).items()):
        steps = bundle.manifest.training["steps"]
        errors = sweep(bundle, 9 if len(bundle.manifest.ranges) == 1 else 2)
        print(variant, f"({steps:,} steps):", *(f"{error:.2g}" for error in errors))
        if output:
            bundle.save(output / str(index))


if __name__ == "__main__":
    typer.run(main)
