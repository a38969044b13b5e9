"""Equations on which no default was chosen, each with 2% noise."""

from collections.abc import Iterator

import numpy as np

from benchmarks.discover_cases import Case, solved
from data_gen.signature import Array


def others() -> Iterator[tuple[str, Case]]:
    makers = {
        "Lorenz": _lorenz,
        "Van der Pol, position only": _van_der_pol,
        "Forced Duffing, position only, in mm": _duffing,
        "Epidemic (SIR), 120 daily counts": _epidemic,
        "Radiative cooling from 900 K, with T^4 offered": _radiation,
        "Fisher-KPP between insulated walls": _fisher,
        "Fin with a heated base, in K and mm": _fin,
        "Swift-Hohenberg": _swift_hohenberg,
        "Nonlinear Schrödinger": _schrodinger,
        "2D advection-diffusion in a window": _plume,
    }
    return ((name, make()) for name, make in makers.items())


def _lorenz() -> Case:
    t = np.arange(2000) * 0.01

    def rate(_: float, s: Array) -> list[float]:
        return [10 * (s[1] - s[0]), s[0] * (28 - s[2]) - s[1], s[0] * s[1] - 8 / 3 * s[2]]

    x, y, z = solved(rate, [-8.0, 7, 27], t).T
    truth = {
        "x": {"x": -10, "y": 10},
        "y": {"x": 28, "y": -1, "x*z": -1},
        "z": {"x*y": 1, "z": -8 / 3},
    }
    return Case({"t": t, "x": x, "y": y, "z": z}, truth)


def _van_der_pol() -> Case:
    t = np.arange(1500) * 0.02
    q = solved(lambda _, s: [s[1], 2 * (1 - s[0] ** 2) * s[1] - s[0]], [0.1, 0], t)[:, 0]
    return Case({"t": t, "q": q}, {"q_t": {"q": -1, "q_t": 2, "q^2*q_t": -2}})


def _duffing() -> Case:
    t = np.arange(4000) * 0.002

    def force(time: Array | float) -> Array:
        return 40 * np.sin(9 * time + 1.3 * time**2)

    def rate(time: float, s: Array) -> list[float]:
        return [s[1], 100 * force(time) - 400 * s[0] - 1.5 * s[0] ** 3 - 3 * s[1]]

    truth = {"q_t": {"F": 100, "q": -400, "q^3": -1.5, "q_t": -3}}
    return Case({"t": t, "q": solved(rate, [0.0, 0], t)[:, 0], "F": force(t)}, truth, inputs=["F"])


def _epidemic() -> Case:
    t = np.arange(120.0)
    s, i = solved(lambda _, n: n * [-3e-7 * n[1], 3e-7 * n[0] - 0.1], [999e3, 1e3], t).T
    return Case({"t": t, "S": s, "I": i}, {"S": {"I*S": -3e-7}, "I": {"I*S": 3e-7, "I": -0.1}})


def _radiation() -> Case:
    t = np.arange(600) * 2.0
    heat = solved(lambda _, kelvin: 1e-11 * (300**4 - kelvin**4), [900.0], t)[:, 0]
    return Case({"t": t, "T": heat}, {"T": {"1": 0.081, "T^4": -1e-11}}, terms=["T^4"])


def _fisher() -> Case:
    x, t = np.linspace(0, 10, 401), np.linspace(0, 8, 80)

    def rate(_: float, u: Array) -> Array:
        return 0.1 * np.diff(np.pad(u, 1, "reflect"), 2) / x[1] ** 2 + u - u**2

    u = solved(rate, 0.5 * np.exp(-2 * (x - 3) ** 2), t, "RK45", 1e-6)[:, ::4]
    return Case({"t": t, "x": x[::4], "u": u}, {"u": {"u_xx": 0.1, "u": 1, "u^2": -1}})


def _fin() -> Case:
    x, t = np.linspace(0, 120, 121), np.arange(200) * 3.0

    def rate(time: float, kelvin: Array) -> Array:
        change = 20 * np.diff(np.pad(kelvin, 1, "reflect"), 2) - 0.004 * (kelvin - 295)
        return np.append(np.sin(time / 40) + 0.1, change[1:])

    heat = solved(rate, np.full(121, 295.0), t, "LSODA", 1e-8)[:, ::3]
    return Case({"t": t, "x": x[::3], "T": heat}, {"T": {"T_xx": 20, "T": -0.004, "1": 1.18}})


def _swift_hohenberg() -> Case:
    x, t = np.arange(128) * 50 / 128, np.linspace(0, 15, 150)
    k = 2 * np.pi * np.fft.rfftfreq(128, x[1])
    start = np.fft.irfft(
        np.fft.rfft(np.random.default_rng(0).normal(size=128)) * np.exp(-(k**2) / 2)
    )

    def rate(_: float, u: Array) -> Array:
        return np.fft.irfft((0.5 - (1 - k**2) ** 2) * np.fft.rfft(u)) - u**3

    truth = {"u": {"u": -0.5, "u_xx": -2, "u_xxxx": -1, "u^3": -1}}
    return Case({"t": t, "x": x, "u": solved(rate, start, t, "LSODA", 1e-7)}, truth)


def _schrodinger() -> Case:
    x, t = np.arange(256) * 20 / 256 - 10, np.linspace(0, 3, 200)
    k = 2 * np.pi * np.fft.fftfreq(256, 20 / 256)

    def rate(_: float, a: Array) -> Array:
        return 1j * (np.fft.ifft(-0.5 * k**2 * np.fft.fft(a)) + np.abs(a) ** 2 * a)

    a = solved(rate, 2 / np.cosh(x) + 0j, t, accuracy=1e-7)
    truth = {"u": {"v_xx": -0.5, "u^2*v": -1, "v^3": -1}, "v": {"u_xx": 0.5, "u^3": 1, "u*v^2": 1}}
    return Case({"t": t, "x": x, "u": a.real, "v": a.imag}, truth)


def _plume() -> Case:
    x, y, t = np.linspace(0, 200, 48), np.linspace(0, 120, 36), np.arange(50) * 4.0
    age = t[:, None, None] + 30
    along, across = x[:, None] - 20 - 0.6 * age, y - 80 + 0.2 * age
    c = 1e3 / age * np.exp(-(along**2) / (8 * age) - across**2 / (4 * age))
    return Case(
        {"t": t, "x": x, "y": y, "c": c}, {"c": {"c_x": -0.6, "c_y": 0.2, "c_xx": 2, "c_yy": 1}}
    )
