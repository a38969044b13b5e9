"""The solver that wrote the user's files gives back what the model reads from them."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from data_gen.errors import InputError
from data_gen.formats import Layout, open_dataset
from data_gen.own_solver.designs import Design
from data_gen.own_solver.equation import OwnEquation
from data_gen.own_solver.generation import generate_runs
from data_gen.own_solver.processes import pool_of
from data_gen.validation import check_batch
from models.inference.solving import solve_batch

RNG = np.random.default_rng(0)
FIELD = """
X, Y = np.linspace(0, 2, 6), np.linspace(1, 0, 6)
def solve(load, k):
    return {"u": np.stack([load.cumsum(0) * k, load * X + Y[:, None]], -1), "peak": load.max()}
"""
DECAY = """
def solve(u0, k, steps=6):
    return {"u": u0[:, None] * np.exp(-k * np.arange(steps + 1)), "t": 0.5 * np.arange(steps + 1)}
"""
HEATED = """
def solve(flux):
    rises = np.concatenate([[0], np.cumsum(flux[:-1])])
    return {"T": 300 + rises[:, None] * np.linspace(1, 2, 10)}
"""
WAVE = """
def solve(a):
    return {"w": (a + 1j) * np.exp(2j * np.pi * np.linspace(0, 1, 9))}
"""


def solved_like_the_file(own, inputs, layout, **coordinates):
    solve = runpy.run_path("sim.py")["solve"]
    runs = [solve(**{name: x[i] for name, x in inputs.items()}) for i in range(20)]
    outputs = {name: np.stack([run[name] for run in runs]) for name in runs[0] if name != "t"}
    np.savez("runs.npz", **inputs, **outputs, **coordinates)
    with open_dataset("runs.npz", layout) as data:
        signature, truth = data.signature, data.read(0, 3)
        equation = OwnEquation.of(own, signature, data.provenance)
    given = {variable.name: truth[variable.name] for variable in signature.inputs}
    answer = solve_batch(equation, check_batch(signature, given))
    assert answer.reasons == [""] * 3
    for variable in signature.outputs:
        np.testing.assert_allclose(answer.outputs[variable.name], truth[variable.name], 1e-5, 1e-6)
    return equation, given


def test_names_axis_order_and_direction_are_the_files(solver):
    inputs = {"load": RNG.uniform(size=(20, 6, 6)), "k": RNG.uniform(size=20)}
    axes = ("load=sample,y,x", "u=sample,y,x,component")
    layout = Layout(inputs=("f=load", "k"), outputs=("v=u", "peak"), axes=axes)
    nodes = {"x": np.linspace(0, 2, 6), "y": np.linspace(1, 0, 6)}
    solved_like_the_file(solver(FIELD), inputs, layout, **nodes)


def test_a_trajectory_loses_its_first_frame_and_takes_any_number_of_steps(solver):
    inputs = {"u0": 2 + np.sin(np.arange(12) / 4 + RNG.uniform(size=(20, 1))), "k": RNG.random(20)}
    layout = Layout(inputs=("u0", "k"), outputs=("u",))
    equation, given = solved_like_the_file(solver(DECAY), inputs, layout, t=0.5 * np.arange(7))
    longer = solve_batch(equation, check_batch(equation.signature, given, 9)).outputs["u"]
    np.testing.assert_allclose(longer[:, 8], given["u0"] * np.exp(-9 * given["k"])[:, None], 1e-5)


def test_a_schedule_keeps_its_spare_value_and_a_usual_start_is_not_passed(solver):
    flux = RNG.uniform(1, 2, (20, 7))
    flux[0, 0] = 0
    layout = Layout(inputs=("flux",), outputs=("T",))
    nodes = {"t": np.arange(7.0), "x": np.arange(10.0)}
    equation, given = solved_like_the_file(solver(HEATED), {"flux": flux}, layout, **nodes)
    warmer = check_batch(equation.signature, given | {"T0": given["T0"] + 5})
    assert set(solve_batch(equation, warmer).source) == {"refused"}


def test_complex_values_and_a_repeated_end(solver):
    layout = Layout(inputs=("a",), outputs=("w",), periodic=("x",))
    inputs, x = {"a": RNG.random(20)}, np.linspace(0, 1, 9)
    assert solved_like_the_file(solver(WAVE), inputs, layout, x=x)[0].signature.grid == (8,)


def test_a_wrong_answer_is_refused_with_its_cause_and_solved_once(solver, caplog):
    code = """
    def solve(a):
        with open("calls", "a") as calls:
            calls.write(f"{a} ")
        x = np.linspace(0, 1, 8)
        return {
            0.1: {"u": x},
            1: {"u": x[1:]},
            2: {"v": x},
            3: {"u": np.where(x > 0.5, np.nan, x)},
            4: {"u": x, "x": x[::-1]},
            5: {"u": x, "units": {"u": "K"}},
            6: {"u": 1000 * x, "units": {"u": "mm"}},
        }[a]
    """
    x = np.linspace(0, 1, 8)
    np.savez("runs.npz", a=RNG.random(9), u=RNG.random((9, 1)) * x, x=x)
    with open_dataset("runs.npz", Layout(inputs=("a",), outputs=("u",))) as data:
        signature = data.signature.replace(outputs=[data.signature.outputs[0].replace(units="m")])
    equation = OwnEquation.of(solver(code), signature, {})
    answer = solve_batch(equation, check_batch(signature, {"a": [0.1, 1, 2, 3, 4, 5, 6, 7]}))
    causes = ["", "shape [7]; expected [8 along x]", "no u, but v", "nan", "nodes x", "in K", ""]
    for reason, cause in zip(answer.reasons, [*causes, "raised KeyError"], strict=True):
        assert cause in reason and bool(cause) == bool(reason)
    np.testing.assert_allclose(answer.outputs["u"][[0, 6]], [x, x], 1e-6)
    assert len(np.loadtxt("calls")) == 8
    assert "with a=7 failed" in caplog.text and "KeyError: 7.0" in caplog.text
    with pytest.raises(InputError, match="Nothing gives it b"):
        OwnEquation.of(solver("def solve(a, b): ..."), signature, {})


def test_a_solver_may_make_its_own_mesh_if_that_is_the_one_asked_about(solver):
    code = """
    from scipy.spatial import Delaunay
    def solve(a):
        unit = np.stack(np.meshgrid(np.linspace(0, 1, 6), np.linspace(0, 1, 5)), -1).reshape(-1, 2)
        return {"points": unit * [a, 1], "cells": Delaunay(unit).simplices, "u": a * unit**2}
    """
    own = solver(code)
    generate_runs(pool_of(own), Design.drawn(["a=1:2"], 5, 0), Path("runs.h5"))
    with open_dataset("runs.h5") as data:
        truth, equation = data.read(0, 2), OwnEquation.of(own, data.signature, data.provenance)
    given = {name: truth[name] for name in ("points", "cells")} | {"a": [truth["a"][0], 3]}
    answer = solve_batch(equation, check_batch(equation.signature, given))
    np.testing.assert_allclose(answer.outputs["u"][0], truth["u"][0], 1e-5)
    assert "another mesh" in answer.reasons[1]
