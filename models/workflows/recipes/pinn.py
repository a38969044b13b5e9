"""The shipped Hyper-LR-PINNs. They learn from their equations, with no solution data."""

from data_gen.equations.burgers_shock import BurgersShock
from data_gen.equations.cdr import ConvectionDiffusionReaction
from data_gen.equations.convection import Convection
from data_gen.equations.helmholtz import Helmholtz
from models.architectures.pinn.hyper_lr import HyperLRPINN
from models.workflows.recipes.base import Recipe

RECIPES = {
    "convection-hyper-lr-pinn": Recipe(
        "Periodic convection of 1 + sin x, for any speed from 1 to 40.",
        Convection(),
        HyperLRPINN(batch=64, points=128, waves=12, learning_rate=6e-3),
        steps=32_000,
        calibration=500,
    ),
    "cdr-hyper-lr-pinn": Recipe(
        "Convection, diffusion and reaction of a Gaussian bump, with each rate from 1 to 10.",
        ConvectionDiffusionReaction(),
        HyperLRPINN(batch=128, points=64, waves=4, learning_rate=5e-3),
        steps=14_000,
        calibration=500,
    ),
    "burgers-hyper-lr-pinn": Recipe(
        "The shock that Burgers' equation forms from −sin πx, for viscosities from 0.01/π to 0.1.",
        BurgersShock(),
        HyperLRPINN(batch=32, points=256, waves=2, learning_rate=4e-3),
        steps=10_000,
        calibration=500,
    ),
    "helmholtz-hyper-lr-pinn": Recipe(
        "The Helmholtz equation on a square, for a source with 2 to 3 half-waves per unit length.",
        Helmholtz(),
        HyperLRPINN(batch=32, points=256, waves=4, learning_rate=4e-3),
        steps=14_000,
        calibration=500,
    ),
}
