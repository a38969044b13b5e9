"""Turn a simulator of your own into a surrogate. fieldcast sees only its inputs and outputs.

The simulator here is traffic on a ring road. This saves some runs, trains on them with the
`fieldcast` command, and predicts runs that the model has not seen. It needs no server:
run `python examples/own_simulator.py`.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import h5py
import matplotlib.pyplot as plt
import numpy as np

CELLS, STEPS, DURATION, DIFFUSION = 128, 1000, 0.5, 0.004
X = np.arange(CELLS) / CELLS


def simulate(density, speed):
    """ρ_t + (v ρ (1 − ρ))_x = D ρ_xx by finite volumes, for [runs, x] and [runs]."""
    for _ in range(STEPS):
        flow = speed[:, None] * density * (1 - density)
        slope = (np.roll(density, -1, 1) - density) * CELLS
        flux = (flow + np.roll(flow, -1, 1)) / 2 - DIFFUSION * slope
        density = density - DURATION / STEPS * CELLS * (flux - np.roll(flux, 1, 1))
    return density


def draw(rng, runs):
    """Random waves of traffic and speed limits."""
    k = np.arange(1, 5)[:, None]
    phases = rng.uniform(0, 2 * np.pi, (runs, 4, 1))
    waves = (rng.normal(size=(runs, 4, 1)) * np.sin(2 * np.pi * k * X + phases) / k).sum(1)
    return {"density": 0.4 + 0.3 * np.tanh(waves), "speed": rng.uniform(0.5, 1.0, runs)}


def fieldcast(*arguments):
    print("$ fieldcast", *arguments, flush=True)
    if status := subprocess.run(["fieldcast", *map(str, arguments)]).returncode:
        sys.exit(status)


def plot(inputs, predicted, truth, bounds, path):
    figure, axes = plt.subplots(1, 3, figsize=(11, 3.2), sharey=True, layout="constrained")
    for run, axis in enumerate(axes):
        axis.plot(X, inputs["density"][run], color="silver", label="start")
        axis.plot(X, truth[run], color="black", label="simulator")
        axis.plot(X, predicted[run], "--", color="tab:orange", label="surrogate")
        axis.set(title=f"speed {inputs['speed'][run]:.2f}, bound {bounds[run]:.2%}", xlabel="x")
    axes[0].set_ylabel("density")
    axes[0].legend()
    figure.savefig(path)
    plt.close(figure)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000, help="simulations to train on")
    parser.add_argument("--steps", type=int, default=2000, help="training steps")
    parser.add_argument("--folder", type=Path, default=Path("runs/traffic"))
    options = parser.parse_args()
    folder = options.folder
    if folder.exists():
        parser.error(f"{folder} exists. Remove it, or choose another --folder.")
    folder.mkdir(parents=True)
    runs, new, result = folder / "runs.npz", folder / "new.npz", folder / "predicted.h5"

    rng = np.random.default_rng(0)
    inputs = draw(rng, options.runs)
    np.savez(runs, **inputs, later=simulate(**inputs))
    layout = ["--inputs", "density,speed", "--outputs", "later", "--periodic", "x"]
    fieldcast("train", runs, *layout, "--steps", options.steps, "-o", folder / "traffic")

    unseen = draw(rng, 200)
    np.savez(new, **unseen)
    fieldcast("predict", folder / "traffic", new, "-o", result)
    with h5py.File(result) as file:
        predicted, bounds = file["later"][:], file["error_bound"][:]

    # A run that the model does not trust is refused, and comes back as NaN.
    truth = simulate(**unseen)
    errors = np.linalg.norm(predicted - truth, axis=1) / np.linalg.norm(truth, axis=1)
    answered = np.isfinite(errors)
    print(f"Answered {answered.sum()} of {len(truth)} new runs")
    print(f"Mean error: {errors[answered].mean():.2%}")
    print(f"Within the error bound: {np.mean(errors[answered] <= bounds[answered]):.0%}")
    plot(unseen, predicted, truth, bounds, folder / "traffic.png")
    print(f"Wrote {folder / 'traffic.png'}. Try the model with: fieldcast serve --models {folder}")


if __name__ == "__main__":
    main()
