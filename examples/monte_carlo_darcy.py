"""How high does the pressure get in rock whose permeability is known only statistically?

Draws 10,000 permeability fields, predicts each one's pressure, and checks a few against the
solver. Start `fieldcast serve`, then run `python examples/monte_carlo_darcy.py`.
"""

import argparse
import time
from collections import Counter
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from fieldcast_client import Client
from rich.progress import track

GRID, MODES, CHUNK = 85, 128, 100


def permeabilities(rng, count):
    """Two kinds of rock, divided where a Gaussian random field changes sign."""
    k = np.arange(MODES)
    basis = np.cos(np.pi * np.outer(np.linspace(0, 1, GRID), k)) * np.where(k, np.sqrt(2), 1)
    spread = 1 / (np.pi**2 * np.add.outer(k**2, k**2) + 9)
    spread[0, 0] = 0
    field = basis @ (spread * rng.standard_normal((count, MODES, MODES))) @ basis.T
    return np.where(field >= 0, 12.0, 3.0)


def simulate(model, samples, rng):
    """The mean and deviation of the pressure, and each sample's peak. Memory stays level."""
    total, squares, peaks, sources = 0.0, 0.0, [], Counter()
    for start in track(range(0, samples, CHUNK), "Predicting"):
        fields = permeabilities(rng, min(CHUNK, samples - start))
        # Leaving refused samples out would bias the statistics, so `strict` stops at one.
        prediction = model.predict({"a": fields}, strict=True, progress=False)
        pressure = prediction["u"].astype(float)
        total += pressure.sum(0)
        squares += (pressure**2).sum(0)
        peaks.extend(pressure.max((1, 2)))
        sources.update(prediction.source.tolist())
    mean = total / samples
    return mean, np.sqrt(np.maximum(squares / samples - mean**2, 0)), np.array(peaks), sources


def plot(mean, deviation, peaks, path):
    figure, axes = plt.subplots(1, 3, figsize=(11, 3.2), layout="constrained")
    for axis, field, title in zip(axes, (mean, deviation), ("Mean", "Deviation"), strict=False):
        figure.colorbar(axis.imshow(field.T, origin="lower", extent=(0, 1, 0, 1)))
        axis.set(title=f"{title} of the pressure", xlabel="x", ylabel="y")
    axes[2].hist(peaks, bins=50)
    axes[2].axvline(np.quantile(peaks, 0.99), color="black", ls="--", label="99th percentile")
    axes[2].set(title=f"Peak pressure of {len(peaks):,} samples", xlabel="peak of u")
    axes[2].legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)
    plt.close(figure)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", help="the server; by default FIELDCAST_URL, or the local one")
    parser.add_argument("--samples", type=int, default=10_000)
    parser.add_argument("--plot", type=Path, default=Path("runs/monte_carlo_darcy.png"))
    options = parser.parse_args()

    rng = np.random.default_rng(0)
    with Client(options.url) as client:
        model = client.model("darcy-fno")
        started = time.perf_counter()
        mean, deviation, peaks, sources = simulate(model, options.samples, rng)
        seconds = time.perf_counter() - started
        fields = permeabilities(rng, 16)
        predicted = model.predict(fields, fallback="none")["u"].max((1, 2))
        solved = model.solve(fields)["u"].max((1, 2))

    print(f"{len(peaks):,} samples in {seconds:.1f} s, answered by: {dict(sources)}")
    print(f"Mean peak pressure: {peaks.mean():.5f} ± {peaks.std() / np.sqrt(len(peaks)):.5f}")
    print(f"99th percentile: {np.quantile(peaks, 0.99):.5f}")
    print(f"Peaks differ from the solver's by {np.mean(abs(predicted / solved - 1)):.2%}")
    plot(mean, deviation, peaks, options.plot)
    print(f"Wrote {options.plot}")


if __name__ == "__main__":
    main()
