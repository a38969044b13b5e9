"""Surrogates that are formulas, calibrated against truths that are formulas too."""

from dataclasses import replace

import numpy as np
import torch

from data_gen.datasets.dataset import MemoryDataset
from data_gen.equations.base import Equation
from data_gen.signature import Axis, Rollout, Signature, Variable
from data_gen.tensors import to_arrays, to_tensors
from models.bundles.bundle import Bundle
from models.bundles.manifest import Manifest, Named
from models.inference.predictor import Predictor
from models.inference.quantities.fitting import with_levels
from models.surrogates.base import Surrogate
from models.trust.calibration import calibrate
from models.workflows.studies.evaluation import Local
from models.workflows.studies.request import Given, StudyRequest
from models.workflows.studies.session import Place
from models.workflows.studies.study import Study

X = Axis(name="x", size=33, units="m")
NODES = torch.linspace(0, 1, X.size)
LINE = Signature(
    axes=(X,),
    inputs=(Variable(name="a", positive=True), Variable(name="b")),
    outputs=(Variable(name="T", axes=("x",), units="K"),),
)
TANK = Signature(
    axes=(Axis(name="steps", kind="steps", size=4), X.resized(5)),
    inputs=(
        Variable(name="h0", axes=("x",)),
        Variable(name="rate"),
        Variable(name="flow", axes=("steps",)),
    ),
    outputs=(Variable(name="h", axes=("steps", "x")),),
    rollout=Rollout(state=(("h0", "h"),), forcing=("flow",), interval=0.5),
)


class Formula(Surrogate):
    def __init__(self, signature, formula):
        super().__init__(signature)
        self.formula = formula

    def step(self, inputs):
        return self.formula(**inputs)


def table(*inputs, outputs=("y",)):
    return Signature(
        axes=(),
        inputs=tuple(Variable(name=name) for name in inputs),
        outputs=tuple(Variable(name=name) for name in outputs),
    )


def heat(a, b, x=NODES):
    return {"T": 300 + 10 * a[:, None] * x + 20 * b[:, None] * torch.sin(torch.pi * x)}


def biased_heat(a, b):
    """Its error is smooth in space, as a surrogate's is, and so is shared by nearby sensors."""
    return heat(a + 0.01 * torch.sin(23 * a + 5 * b), b + 0.005 * torch.cos(7 * a + 19 * b))


def tank(h0, rate, flow):
    return {"h": rate[:, None] * h0 + flow[:, None]}


def solver(signature, formula, calls):
    class Solver(Equation):
        name = "formula"

        @property
        def signature(self):
            return signature

        def sample(self, rng):
            raise NotImplementedError

        def solve(self, inputs, steps=None):
            calls.append(len(next(iter(inputs.values()))))
            return formula(**inputs)

    return Solver()


def model(signature, formula, ranges, truth=None, count=300):
    """With no `truth`, the formula is right to a part in a hundred thousand."""
    rng, surrogate = np.random.default_rng(0), Formula(signature, formula)
    inputs = {
        v.name: rng.uniform(*ranges[v.name], (count, *(signature.axis(a).size for a in v.axes)))
        for v in signature.inputs
    }
    inputs = {name: value.astype(np.float32) for name, value in inputs.items()}
    outputs = to_arrays(Formula(signature, truth or formula)(to_tensors(inputs)))
    if truth is None:
        outputs = {
            n: x + 1e-5 * np.nanstd(x) * rng.normal(size=x.shape) for n, x in outputs.items()
        }
    data = MemoryDataset(signature, inputs | outputs)
    manifest = Manifest(
        signature=signature, architecture=Named(name="fno", settings={}), ranges=ranges
    )
    bundle = calibrate(Bundle(manifest, surrogate), data, "cpu")
    return Predictor(with_levels(bundle, [(surrogate, data)], "cpu"), "cpu")


def with_solver(predictor, formula, calls):
    solving = Predictor(predictor.bundle, "cpu")
    solving.equation = solver(predictor.signature, formula, calls)
    return solving


def prepare(predictor, kind, given=None, place=None, **request):
    place = replace(place or Place(None), backend=Local(lambda: predictor))
    asked = StudyRequest.parse({"kind": kind, **request})
    return Study(asked, given or Given(), predictor, place, "demo")


def study(*arguments, **request):
    return prepare(*arguments, **request).run().document()
