"""Simulators with a local feature. They import little, as each solver process loads them."""

import numpy as np

X = np.linspace(0, 1, 33)


def resonance(frequency, damping):
    """The amplitude along a damped string under an even load, near its first mode."""
    waves = np.pi * np.sqrt(frequency**2 - 2j * damping * frequency)[..., None]
    return {"u": np.abs((np.cos(waves * (X - 0.5)) / np.cos(waves / 2) - 1) / waves**2)}


def ignition(inlet, flow):
    """Kelvin along a cooled tube reactor, which ignites only where it is hot and slow."""
    temperature, fuel, frames = inlet + 0.0, np.ones_like(inlet), []
    for step in range(8 * len(X)):
        if step % 8 == 0:
            frames.append(temperature)
        burnt = fuel * -np.expm1(-np.exp(22 - 11_000 / temperature) / flow / 256)
        temperature = temperature + 90 * burnt - 2 * (temperature - inlet) / flow / 256
        fuel = fuel - burnt
    return {"u": np.stack(frames, -1)}
