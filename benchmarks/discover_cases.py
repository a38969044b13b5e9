"""Data with known equations, made by SciPy's solvers and by none of fieldcast's."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.io
from scipy.integrate import solve_ivp

from data_gen.signature import Array, Arrays

Truth = dict[str, dict[str, float]]


class Case(NamedTuple):
    arrays: Arrays
    """As a user would save them."""
    truth: Truth
    known: Sequence[str] = ()
    inputs: Sequence[str] = ()
    terms: Sequence[str] = ()

    def noisy(self, share: float, seed: int) -> "Case":
        """With white noise of this share of each unknown's standard deviation."""
        rng, names = np.random.default_rng(seed), [n.removesuffix("_t") for n in self.truth]
        exact = {name: self.arrays[name] for name in dict.fromkeys(names)}
        added = {n: x + share * x.std() * rng.standard_normal(x.shape) for n, x in exact.items()}
        return self._replace(arrays=self.arrays | added)


def solved(
    rate: Callable[[float, Array], object],
    start: object,
    t: Array,
    method: str = "DOP853",
    accuracy: float = 1e-9,
) -> Array:
    """[time, *start.shape]"""
    shape = np.shape(start)

    def flat(time: float, values: Array) -> Array:
        return np.ravel(rate(time, values.reshape(shape)))

    found = solve_ivp(
        flat, t[[0, -1]], np.ravel(start), method, t, rtol=accuracy, atol=accuracy / 10
    )
    return found.y.T.reshape(-1, *shape)


def published(folder: Path) -> dict[str, Case]:
    """The three files of Rudy, Brunton, Proctor and Kutz."""
    rows = {
        "Burgers": ("burgers", "usol", "t", {"u*u_x": -1, "u_xx": 0.1}),
        "KdV": ("kdv", "usol", "t", {"u*u_x": -6, "u_xxx": -1}),
        "Kuramoto-Sivashinsky": (
            "kuramoto_sivishinky",
            "uu",
            "tt",
            {"u*u_x": -1, "u_xx": -1, "u_xxxx": -1},
        ),
    }
    cases = {}
    for name, (file, field, time, truth) in rows.items():
        held = scipy.io.loadmat(folder / "pdefind" / f"{file}.mat")
        arrays = {"u": held[field].real, "x": held["x"].ravel(), "t": held[time].ravel()}
        cases[name] = Case(arrays, {"u": truth})
    return cases


def pendulum(folder: Path) -> Case:
    """Four swings, of which only the angle is used."""
    held = scipy.io.loadmat(folder / "pendulum" / "SinglePendulumDataForParameterEstimation.mat")
    angles = np.stack([run[:, 0] if run.shape[1] == 2 else run[0] for run in held["Y_id"][:, 0]])
    times = np.stack([run.ravel() for run in held["Time_id"][:, 0]])
    return Case({"theta": angles, "t": times}, {"theta_t": {"sin(theta)": 64.2}})


def drive(folder: Path) -> Case:
    held = scipy.io.loadmat(folder / "emps" / "DATA_EMPS.mat")
    arrays = {"q": held["qm"], "F": held["vir"] * held["gtau"], "t": held["t"]}
    return Case({name: x.ravel() for name, x in arrays.items()}, {}, inputs=["F"])


def spiral() -> Case:
    """The λ-ω system on 128² nodes."""
    x, t = np.arange(128) * 20 / 128 - 10, np.arange(200) * 0.05
    place = x[:, None] + 1j * x
    k = 2 * np.pi * np.fft.fftfreq(128, 20 / 128)
    diffusion = -0.1 * (k[:, None] ** 2 + k**2)

    def rate(_: float, a: Array) -> Array:
        return np.fft.ifft2(diffusion * np.fft.fft2(a)) + a - (1 + 1j) * np.abs(a) ** 2 * a

    start = np.tanh(np.abs(place)) * np.exp(1j * (np.angle(place) - np.abs(place)))
    a = solved(rate, start, t, "RK45", 1e-5)
    u = {"u": 1, "u^3": -1, "u*v^2": -1, "u^2*v": 1, "v^3": 1, "u_xx": 0.1, "u_yy": 0.1}
    v = {"v": 1, "u^3": -1, "u*v^2": -1, "u^2*v": -1, "v^3": -1, "v_xx": 0.1, "v_yy": 0.1}
    return Case({"u": a.real, "v": a.imag, "x": x, "y": x, "t": t}, {"u": u, "v": v})


def scattered(case: Case, count: int, seed: int) -> Case:
    u = case.arrays["u"]
    i, j = np.unravel_index(
        np.random.default_rng(seed).choice(u.size, count, replace=False), u.shape
    )
    return Case({"u": u[i, j], "x": case.arrays["x"][i], "t": case.arrays["t"][j]}, case.truth)


def coarse_burgers(runs: int, seed: int, fine: int = 128, frames: int = 41) -> Case:
    """2D Burgers with a viscosity of 0.05, solved on `fine`² nodes and seen on 32²."""
    rng, t = np.random.default_rng(seed), np.arange(frames) * 0.01
    kx, ky = np.fft.fftfreq(fine, 1 / fine)[:, None], np.fft.rfftfreq(fine, 1 / fine)

    def rate(_: float, w: Array) -> Array:
        modes = np.fft.rfft2(w)
        wx, wy, bend = (np.fft.irfft2(m * modes) for m in (1j * kx, 1j * ky, -(kx**2) - ky**2))
        return 0.05 * bend - w[0] * wx - w[1] * wy

    fields = []
    for _ in range(runs):
        start = np.fft.irfft2(
            np.fft.rfft2(rng.normal(size=(2, fine, fine))) * (np.maximum(abs(kx), ky) <= 4)
        )
        start = 2 * start / np.abs(start).max() + rng.uniform(-2, 2, (2, 1, 1))
        fields.append(solved(rate, start, t, "RK45", 1e-5)[..., :: fine // 32, :: fine // 32])
    u, v = np.moveaxis(np.array(fields), 2, 0)
    x = np.arange(32) * 2 * np.pi / 32
    truth = {n: {f"u*{n}_x": -1, f"v*{n}_y": -1, f"{n}_xx": 0.05, f"{n}_yy": 0.05} for n in "uv"}
    return Case({"u": u, "v": v, "x": x, "y": x, "t": t}, truth)


def lifted_oscillator(seed: int) -> Case:
    """Its eigenvalues are -0.1 ± 2i. Each of 64 channels saturates in its own mix of the two."""
    rng, t = np.random.default_rng(seed), np.linspace(0, 20, 600)
    hidden = 1.5 * np.exp(-0.1 * t)[:, None] * np.stack([np.cos(2 * t), np.sin(2 * t)], 1)
    channels = np.tanh(hidden @ rng.normal(0, 0.7, (2, 64)) + rng.normal(0, 0.3, 64))
    return Case({"u": channels, "t": t}, {"u": {}}).noisy(0.01, seed)


def lotka_volterra(seed: int) -> Case:
    t = np.linspace(0, 3, 31)
    z = solved(lambda _, z: z * [1.3 - 0.9 * z[1], 0.8 * z[0] - 1.8], [0.4425, 4.628], t)
    x, y = (z + 0.005 * z.mean(0) * np.random.default_rng(seed).standard_normal(z.shape)).T
    truth = {"x": {"x": 1.3, "x*y": -0.9}, "y": {"y": -1.8, "x*y": 0.8}}
    return Case({"x": x, "y": y, "t": t}, truth, ["x_t = 1.3*x; y_t = -1.8*y"])
