"""Models whose error is known by construction, so that no test here has to train for long."""

import functools
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from data_gen.datasets.dataset import MemoryDataset
from data_gen.datasets.generation import generate_dataset
from data_gen.equations import EQUATIONS
from data_gen.equations.base import Equation
from data_gen.errors import SolverError
from data_gen.signature import Axis, Rollout, Signature, Variable
from data_gen.validation import Batch
from models.architectures.fno import FNO
from models.bundles.bundle import Bundle
from models.bundles.manifest import Manifest, Named
from models.inference.predictor import Predictor
from models.surrogates.base import Surrogate
from models.trust.calibration import calibrate


def diffuse(u, rate):
    k = torch.arange(u.shape[-1] // 2 + 1, device=u.device)
    return torch.fft.irfft(torch.fft.rfft(u) * torch.exp(-rate[:, None] * k**2), u.shape[-1])


class Heat(Equation):
    name = "toy-heat"
    accuracy = 1e-6

    grid: int = 64
    steps: int | None = None

    @property
    def signature(self):
        steps = (Axis(name="steps", kind="steps", size=self.steps),) if self.steps else ()
        return Signature(
            axes=(*steps, Axis(name="x", size=self.grid, convention="periodic")),
            inputs=(Variable(name="u0", axes=("x",)), Variable(name="rate", default=0.02)),
            outputs=(Variable(name="u", axes=("steps", "x") if steps else ("x",)),),
            rollout=Rollout(state=(("u0", "u"),)) if steps else None,
        )

    def sample(self, rng):
        k = np.arange(1, 9)[:, None]
        angles = 2 * np.pi * (k * np.arange(self.grid) / self.grid + rng.random((8, 1)))
        u0 = (rng.standard_normal((8, 1)) / k * np.cos(angles)).sum(0)
        return {"u0": u0, "rate": np.asarray(rng.uniform(0.01, 0.03))}

    def solve(self, inputs, steps=None):
        if inputs["u0"].abs().max() > 1e6:
            raise SolverError("toy-heat: past the cap.")
        if not self.steps:
            return {"u": diffuse(inputs["u0"], inputs["rate"])}
        times = range(1, 1 + (steps or self.steps))
        return {"u": torch.stack([diffuse(inputs["u0"], t * inputs["rate"]) for t in times], 1)}


class FlawedHeat(Surrogate):
    """About 1% off for ordinary inputs. As a network does, it fails on large and rough ones."""

    def step(self, inputs):
        u0 = inputs["u0"]
        seen = 10 * torch.tanh(u0 / 10)
        rough = u0 - diffuse(u0, torch.full_like(inputs["rate"], 1e-4))
        return {"u": diffuse(seen, inputs["rate"] * 1.02) + rough + 1e-4 + 0 * u0**2}


def bundle_of(surrogate, data, equation=None):
    arrays = data.read(0, len(data))
    names = [variable.name for variable in data.signature.inputs]
    manifest = Manifest(
        signature=data.signature,
        architecture=Named.of(FNO()),
        equation=equation and Named.of(equation),
        ranges={name: (float(arrays[name].min()), float(arrays[name].max())) for name in names},
    )
    return Bundle(manifest, surrogate, {name: arrays[name][:2] for name in names})


def split(data):
    arrays, signature = data.read(0, len(data)), data.signature
    batch = Batch({v.name: arrays[v.name] for v in signature.inputs}, signature.default_steps)
    return batch, {v.name: arrays[v.name] for v in signature.outputs}


@functools.cache
def heat_data(seed, count, **settings):
    return generate_dataset(Heat(**settings), seed, range(count))


@functools.cache
def heat_bundle(solver=True, **settings):
    data = heat_data(0, 600, **settings)
    bundle = bundle_of(FlawedHeat(data.signature), data, Heat(**settings) if solver else None)
    return calibrate(bundle, data, "cpu")


def synthetic(signature, truth, draw, count, seed):
    """A dataset for any signature, from a function of named tensors."""
    inputs = {
        name: x.astype(np.float32) for name, x in draw(np.random.default_rng(seed), count).items()
    }
    outputs = truth({name: torch.from_numpy(x) for name, x in inputs.items()})
    return MemoryDataset(signature, inputs | {name: x.numpy() for name, x in outputs.items()})


@pytest.fixture
def toy(monkeypatch):
    monkeypatch.setitem(EQUATIONS.rows, Heat.name, Heat)
    monkeypatch.setattr("models.workflows.cost.SECONDS", 1e-9)
    return SimpleNamespace(
        equation=Heat,
        surrogate=FlawedHeat,
        data=heat_data,
        bundle_of=bundle_of,
        split=split,
        synthetic=synthetic,
        fresh=lambda count, **settings: split(heat_data(1, count, **settings)),
        predictor=lambda device="cpu", **settings: Predictor(heat_bundle(**settings), device),
    )
