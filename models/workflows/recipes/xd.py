"""The shipped XD models. They train on the same solves as the FNOs."""

import torch

from data_gen.datasets.dataset import Dataset
from data_gen.equations.navier_stokes_history import NavierStokesHistory
from models.architectures.xd.network import XD
from models.workflows.recipes.base import Recipe, Split, as_dataset
from models.workflows.recipes.fno import (
    BURGERS,
    BURGERS_GRIDS,
    DARCY,
    DARCY_GRIDS,
    darcy_data,
    flows,
)

HISTORY = NavierStokesHistory()


def histories(split: Split, count: int, device: torch.device) -> Dataset:
    w = flows(split, count, device)["w"]
    frames = {"w_history": w[:, : HISTORY.history], "w": w[:, HISTORY.history :]}
    return as_dataset(HISTORY, frames, split)


RECIPES = {
    "burgers-xd": Recipe(
        "Burgers' equation at ν = 0.1, from t = 0 to t = 1, by XD-operations.",
        BURGERS,
        XD(
            width=24,
            taps=17,
            resolution=128,
            coordinates=False,
            batch=64,
            learning_rate=3e-3,
            butterfly_learning_rate=1e-4,
            training_precision="float32",
        ),
        steps=3000,
        samples=32_000,
        other_grids=BURGERS_GRIDS,
        calibration=2000,
        test=1000,
    ),
    "darcy-xd": Recipe(
        "Darcy flow through a medium of permeability 3 or 12, by XD-operations.",
        DARCY,
        XD(
            width=32,
            taps=9,
            layers=6,
            resolution=64,
            batch=16,
            learning_rate=8e-3,
            butterfly_learning_rate=2e-3,
            training_precision="float16",
        ),
        steps=6000,
        samples=16_000,
        data=darcy_data,
        other_grids=DARCY_GRIDS,
        test=400,
    ),
    "navier-stokes-xd": Recipe(
        "Forced 2D Navier-Stokes at ν = 1e-5, from t = 1..10 to t = 11..20, by XD-operations.",
        HISTORY,
        XD(
            width=24,
            taps=7,
            layers=6,
            frames="steps",
            coordinates=False,
            batch=32,
            learning_rate=8e-3,
            butterfly_learning_rate=3e-4,
            training_precision="float16",
        ),
        steps=6500,
        samples=1500,
        data=histories,
        validation=24,
        calibration=240,
        tolerance=0.15,
    ),
}
