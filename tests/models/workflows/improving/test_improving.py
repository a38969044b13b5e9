import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from app.cli.main import cli
from data_gen.datasets.dataset import MemoryDataset
from data_gen.datasets.fingerprints import Sketches
from data_gen.errors import InputError
from data_gen.numerics.mesh_geometry.description import mesh_parts
from data_gen.signature import Signature, Variable
from data_gen.validation import check_batch
from models.bundles.bundle import Bundle
from models.bundles.listing import version_list
from models.engine import Engine
from models.inference.batch_prediction import bundle_data
from models.inference.predictor import Predictor
from models.workflows.improving.datasets import Flat, Joined, flattened
from models.workflows.improving.memory import fold_models, kept_runs
from models.workflows.improving.pooling import pool
from models.workflows.seen import seen_samples
from tests.simulators import rod

X = np.linspace(0, 1, 16)
ROLES = ["--inputs", "a,b", "--outputs", "T"]
SMALL = ["--arch", "fno", "--set", "width=8", "--set", "layers=1", "--set", "optimiser=adam"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def runs(name, count, low, high, seed):
    rng = np.random.default_rng(seed)
    a, b = rng.uniform(low, high, count), rng.uniform(1, 2, count)
    arrays = {"a": a, "b": b, "T": 300 + 20 * b[:, None] * np.cos(a[:, None] * X)}
    np.savez(name, **arrays, x=X)
    return arrays


def train(*arguments):
    return CliRunner().invoke(cli, ["train", *map(str, arguments)], catch_exceptions=False).output


def miss(bundle, arrays):
    batch = check_batch(bundle.signature, {name: arrays[name] for name in "ab"})
    return abs(Predictor(bundle, "cpu").estimate(batch).outputs["T"] - arrays["T"]).mean()


def met(bundle, path):
    with bundle_data(bundle, path) as data:
        return seen_samples(bundle, data, Sketches.of(data, bundle.signature))


@pytest.mark.parametrize("room", ["32", "0.001"])
def test_a_few_runs_widen_a_pod_model_that_keeps_what_it_knew(folder, room):
    runs("old.npz", 24, 1, 3, 0), runs("more.npz", 8, 3, 4, 1)
    train("old.npz", *ROLES, "--arch", "pod", "--keep-mb", room, "--tolerance", 0.03, "-o", "m")
    old = Bundle.load(folder / "m")
    assert len(kept_runs(old)[0]) == (24 if room == "32" else 14)
    said = train("more.npz", "--from", "m")
    new = Bundle.load(folder / "m")
    assert len(version_list(folder / "m")) == 2 and new.manifest.training["parent"] == old.version
    assert "8 of the new runs" in said and new.manifest.data["training_samples"] == 32
    before, beyond = runs("t.npz", 30, 1.2, 3, 2), runs("u.npz", 30, 3.2, 3.9, 3)
    assert miss(new, before) < 0.02 and miss(new, beyond) < miss(old, beyond) / 3
    low, high = new.manifest.ranges["a"]
    assert low == old.manifest.ranges["a"][0] and high > 3.5
    assert new.manifest.calibration.tolerance == 0.03
    assert met(new, "old.npz").all() and met(new, "more.npz").all() and not met(new, "u.npz").any()
    assert len(kept_runs(new)[0]) == (32 if room == "32" else 14)
    if room == "32":
        return
    train("old.npz", "more.npz", "--from", "m", "--keep-mb", 1)
    assert len(kept_runs(Bundle.load(folder / "m"))[0]) == 32


def test_a_pod_model_with_no_runs_needs_its_old_data():
    runs("old.npz", 8, 1, 3, 0), runs("more.npz", 6, 3, 4, 1)
    train("old.npz", *ROLES, "--arch", "pod", "--keep-mb", 0, "-o", "m")
    with pytest.raises(InputError, match="keeps no runs"):
        train("more.npz", "--from", "m")
    assert "6 new samples join 8" in train("old.npz", "more.npz", "--from", "m", "-o", "n")


@pytest.mark.parametrize("count", [24, 240])
def test_a_network_goes_on_from_its_weights_and_no_run_judges_weights_that_met_it(folder, count):
    first, more = runs("old.npz", count, 1, 3, 0), runs("more.npz", 8, 3, 4, 1)
    train("old.npz", *ROLES, *SMALL, "--steps", 100, "-o", "m")
    old = Bundle.load(folder / "m")
    assert len(fold_models(old)) == (4 if count == 24 else 0)
    train("more.npz", "old.npz", "--from", "m", "--steps", 40, "-o", "n")
    new = Bundle.load(folder / "n")
    before, after = (
        dict(zip(data.read(0, len(data))["a"], folds, strict=True))
        for data, folds in map(kept_runs, (old, new))
    )
    assert len(after) == count + 8 and before.items() <= after.items()
    assert new.manifest.calibration.samples == old.manifest.calibration.samples + (
        8 if count == 24 else 2
    )
    assert torch.equal(new.surrogate.input_scaling.mean, old.surrogate.input_scaling.mean)
    assert miss(new, first) < 2 * miss(old, first) and miss(new, more) < miss(old, more)
    assert set(new.manifest.training["comparison"]) == {"new runs", "earlier runs"}


def test_without_kept_runs_only_new_ones_calibrate(folder):
    runs("old.npz", 12, 1, 3, 0), runs("more.npz", 8, 3, 4, 1)
    train("old.npz", *ROLES, *SMALL, "--steps", 4, "--keep-mb", 0, "-o", "m")
    old = Bundle.load(folder / "m")
    with bundle_data(old, ["old.npz", "more.npz"]) as data:
        seen = seen_samples(old, data, Sketches.of(data))
        folds = pool(old, data, seen, Engine(old.surrogate, "cpu"), 0).folds
        judging = np.concatenate([folds.only(k).read(0, 99)["a"] for k in range(len(folds))])
    assert len(judging) == 8 and judging.min() > 3
    assert "keeps none of its runs" in train("more.npz", "--from", "m", "--steps", 2)
    assert Bundle.load(folder / "m").manifest.ranges["a"][0] > 3


def test_a_rollout_learns_longer_runs(folder):
    np.savez("old.npz", **rod.runs(20, 0, steps=6))
    np.savez("more.npz", **rod.runs(4, 1, steps=9))
    train("old.npz", "--inputs", "flux", "--outputs", "T", *SMALL, "--steps", 6, "-o", "m")
    train("more.npz", "--from", "m", "--steps", 4)
    data, _ = kept_runs(Bundle.load(folder / "m"))
    assert sorted(data.shapes(index)["T"][0] for index in range(24)) == [6] * 20 + [9] * 4
    whole = Joined(data.signature, [data, data])
    again = Flat(data.signature, flattened(data.signature.variables, [whole]))
    np.testing.assert_array_equal(again.read(47, 48)["T"], data.read(23, 24)["T"])


def test_runs_that_share_a_connectivity_are_not_taken_for_one():
    rng = np.random.default_rng(0)
    axes, inputs = mesh_parts(9, 2, 4, 3, "")
    signature = Signature(axes=axes, inputs=inputs, outputs=(Variable(name="u", axes=("node",)),))
    cells = rng.integers(9, size=(3, 4, 3)).repeat(4, 0)
    arrays = {"points": rng.random((12, 9, 2)), "cells": cells, "u": rng.random((12, 9))}
    sketches = Sketches.of(MemoryDataset(signature, arrays))
    assert len(sketches.given.hashes) == 0 and len(sketches.produced.hashes) == 12
