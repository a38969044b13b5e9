"""Where does each kind of rock lie? Recover a permeability field from noisy pressure gauges.

The gradients come from the server, through the client's torch wrapper. The measurements and the
final check come from the classical solver, so the surrogate is not marking its own work.
Start `fieldcast serve`, then run `python examples/inverse_darcy.py`.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch
from fieldcast_client import Client
from fieldcast_client.autograd import differentiable
from rich.progress import track

LOW, HIGH = 3.0, 12.0
GRID, MODES = 85, 16
GAUGES = np.s_[6::6, 6::6]
NOISE = 0.01
"""The gauges' standard deviation, as a share of their mean reading."""


def permeability(weights):
    """Two kinds of rock, divided where a sum of cosines changes sign."""
    k = torch.arange(MODES)
    basis = torch.cos(torch.pi * torch.outer(torch.linspace(0, 1, GRID), k))
    spread = 2 / (torch.pi**2 * (k[:, None] ** 2 + k**2) + 9)
    spread[0, 0] /= 3  # Or the constant term would soon fill the square with one rock.
    level = basis @ (spread * weights) @ basis.T
    # The model knows only sharp boundaries, so it is given those. The gradient passes through a
    # blurred copy, which tells the weights how to move them.
    sharp, blurred = (level >= 0).float(), torch.sigmoid(level / 0.02)
    return LOW + (HIGH - LOW) * (sharp + (blurred - blurred.detach()))


def recover(model, readings, iterations):
    """The most probable field, given the readings and standard normal weights."""
    # The search may pass through odd fields. Only its result matters, and the solver checks that.
    pressure = differentiable(model, fallback="none")
    readings = torch.from_numpy(readings)
    weights = 0.3 * torch.randn(MODES, MODES, generator=torch.Generator().manual_seed(0))
    optimiser = torch.optim.Adam([weights.requires_grad_()], lr=0.2, betas=(0.6, 0.9))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, iterations)
    history = []
    for _ in track(range(iterations), "Searching"):
        miss = pressure(a=permeability(weights))["u"][GAUGES] - readings
        loss = (miss / (NOISE * readings.mean())).square().sum() + weights.square().sum()
        optimiser.zero_grad()
        loss.log().backward()  # The loss falls by orders of magnitude; this keeps the steps even.
        optimiser.step()
        schedule.step()
        history.append((miss.norm() / readings.norm()).item())
    return permeability(weights).detach().numpy(), history


def plot(truth, found, history, path):
    figure, axes = plt.subplots(1, 3, figsize=(11, 3.2), layout="constrained")
    for axis, field, title in zip(axes, (truth, found), ("True", "Recovered"), strict=False):
        image = axis.imshow(field.T, origin="lower", extent=(0, 1, 0, 1), vmin=LOW, vmax=HIGH)
        axis.set(title=f"{title} permeability", xlabel="x", ylabel="y")
        figure.colorbar(image)
    x, y = np.indices(truth.shape) / (GRID - 1)
    axes[0].plot(x[GAUGES], y[GAUGES], ".", color="tab:red", markersize=2)
    axes[2].semilogy(history)
    axes[2].axhline(NOISE, color="black", ls="--", label="noise")
    axes[2].set(title="Relative misfit at the gauges", xlabel="iteration")
    axes[2].legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)
    plt.close(figure)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", help="the server; by default FIELDCAST_URL, or the local one")
    parser.add_argument("--iterations", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="picks the hidden field")
    parser.add_argument("--plot", type=Path, default=Path("runs/inverse_darcy.png"))
    options = parser.parse_args()

    with Client(options.url) as client:
        model = client.model("darcy-fno")
        truth = model.example(options.seed)["a"]
        exact = model.solve(truth)["u"][GAUGES]
        readings = np.random.default_rng(options.seed).normal(exact, NOISE * exact.mean())
        found, history = recover(model, readings, options.iterations)
        miss = model.solve(found)["u"][GAUGES] - readings

    misfit = np.linalg.norm(miss) / np.linalg.norm(readings)
    print(f"Misfit by the solver: {misfit:.2%}, from {readings.size} gauges with {NOISE:.0%} noise")
    print(f"Rock identified correctly at {np.mean(found == truth):.1%} of the nodes")
    plot(truth, found, history, options.plot)
    print(f"Wrote {options.plot}")


if __name__ == "__main__":
    main()
