"""Every kind of data and of model, trained on a GPU and answering there as on the CPU."""

from pathlib import Path

import numpy as np
import pytest

from data_gen.arrays import join
from data_gen.numerics.mesh_geometry.description import is_geometry
from data_gen.validation import check_batch
from models.bundles.bundle import SHIPPED, Bundle, bundle_folders
from models.inference.derivatives import differentiate
from models.inference.predictor import Predictor
from tests.models.architectures.graph.test_pipes import case
from tests.models.architectures.mesh_fno.test_mesh_fno import washer
from tests.models.workflows.test_particle_flow import run
from tests.simulators import barometers, beads, chip, heated_tank, pipes, rod

pytestmark = pytest.mark.cuda


def archive(arrays):
    np.savez("runs.npz", **arrays)
    return "runs.npz"


def folder(runs):
    Path("runs").mkdir()
    for index, arrays in enumerate(runs):
        np.savez(f"runs/{index:02}.npz", **arrays)
    return "runs"


def table(rows):
    rows.to_csv("rows.csv", index=rows.index.name is not None)
    return "rows.csv"


def roles(inputs, outputs):
    return "--inputs", inputs, "--outputs", outputs


def chips():
    return archive(chip.runs(60, cells=32)), *roles("power,k,h", "T")


def chips_with_a_hole():
    arrays = chip.runs(40)
    arrays["T"][:, 3:6, 3:6] = np.nan
    return archive(arrays), *roles("power,k,h", "T")


def coolers():
    settings = np.random.default_rng(0).uniform([90, 4e3], [150, 2e4], (30, 2))
    power = chip.floorplan(np.random.default_rng(0), 16)
    k, h = settings.T
    arrays = {"k": k, "h": h, "T": [chip.solve(power, *each) for each in settings]}
    return archive(arrays), *roles("k,h", "T")


def metals():
    conductivities = {"aluminium": 200, "copper": 390, "silicon": 150}
    metal, h = list(conductivities) * 10, np.random.default_rng(0).uniform(4e3, 2e4, 30)
    power = chip.floorplan(np.random.default_rng(0), 16)
    T = [chip.solve(power, conductivities[name], each) for name, each in zip(metal, h, strict=True)]
    return archive({"metal": metal, "h": h, "T": T}), *roles("metal,h", "T")


def rods():
    return archive(rod.runs(40)), *roles("flux", "T")


def washers():
    settings = np.random.default_rng(0).uniform([0.25, 15], [0.4, 25], (30, 2))
    runs = (washer(radius, 24 + 8 * (power > 20), power=power) for radius, power in settings)
    kept = ({name: each[name] for name in ("points", "cells", "power", "T")} for each in runs)
    return folder(kept), *roles("power", "T")


def networks():
    return folder(map(case, range(30))), *roles(",".join(pipes.INPUTS), "head,flow")


def log():
    return table(heated_tank.ordinary_log(900, 1)), *roles("power,flow", "water,block")


def sensors():
    return table(barometers.readings(600)), "--history", 8, "--horizon", 3


def particles():
    return (folder(map(beads.run, range(20))),)


ARCHITECTURES = {
    chips: ("auto", "fno", "cnn", "xd"),
    chips_with_a_hole: ("fno",),
    coolers: ("pod",),
    metals: ("pod", "fno"),
    rods: ("auto", "fno"),
    washers: ("mesh-fno",),
    networks: ("gcde", "gread", "panda", "attention"),
    log: ("node", "ncde", "reservoir"),
    sensors: ("mtgnn", "stg-ncde", "gcde-gru"),
    particles: ("gns",),
}


def assert_close(ours, theirs, share):
    """Within this share of an array's variation or of a number's size, or float32's rounding."""
    for name, value in theirs.items():
        size = np.nanstd(value) if value.size > 1 else abs(value.item())
        allowed = share * size + 1e-6 * np.nanmax(abs(value))
        np.testing.assert_array_equal(np.isnan(ours[name]), np.isnan(value), name)
        assert np.sqrt(np.nanmean((ours[name] - value) ** 2)) <= allowed, name


def assert_answers_as_on_the_cpu(bundle):
    gpu, cpu = Predictor(bundle), Predictor(bundle, "cpu")
    steps = 3 if bundle.signature.stepping and not bundle.signature.forcing else None
    share = 2e-2 if gpu.engine.precision == "float16" else 1e-3
    # The second call of a shape records a graph, which the third replays on other values.
    for seed in range(3):
        batch = check_batch(bundle.signature, cpu.example(seed), steps)
        ours, theirs = gpu.estimate(batch), cpu.estimate(batch)
        assert_close(ours.outputs, theirs.outputs, share)
        np.testing.assert_allclose(ours.error_bound, theirs.error_bound, rtol=0.2)
    assert not gpu.engine._graphs.failures
    judged = gpu.judged(batch, {v.name: ours.outputs[v.name] for v in bundle.signature.outputs})
    np.testing.assert_allclose(judged.error_bound, ours.error_bound, rtol=0.05)
    if not all(map(is_geometry, bundle.signature.inputs)):
        weights = {v.name: np.ones_like(ours.outputs[v.name]) for v in bundle.signature.outputs}
        gradients = (differentiate(p.engine.surrogate, batch, 2**32, weights) for p in (gpu, cpu))
        assert_close(*map(join, gradients), 1e-2)


@pytest.mark.parametrize(
    ("data", "architecture"),
    [(data, name) for data, names in ARCHITECTURES.items() for name in names],
)
def test_a_users_data_trains_and_answers(data, architecture, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run("train", *data(), "--arch", architecture, "--steps", 40, "-o", "model")
    assert_answers_as_on_the_cpu(Bundle.load(Path("model")))


@pytest.mark.parametrize("name", bundle_folders(SHIPPED))
def test_a_shipped_model_answers(name):
    assert_answers_as_on_the_cpu(Bundle.load(SHIPPED / name))
