"""POD with a Gaussian process: for a few parameters, on a grid, on one mesh or in a table."""

import math
from typing import ClassVar

import torch
from torch import nn

from data_gen.arrays import join
from data_gen.datasets.dataset import Dataset, Subset
from data_gen.equations.base import Equation
from data_gen.errors import InputError
from data_gen.signature import Signature
from data_gen.tensors import Tensors, to_tensors
from models.architectures.base import Architecture
from models.architectures.pod.fitted import at_most
from models.architectures.pod.gaussian_process import Design
from models.architectures.pod.inputs import Inputs
from models.architectures.pod.kernels import Family
from models.architectures.pod.outputs import Output
from models.surrogates.base import UNCERTAINTY, Surrogate
from models.training.metrics import ErrorMeasure
from models.training.stage import Stage, Task

MAX_NUMBERS = 64
RUNS = (256, 8192)
MAX_BYTES = 2**29
"""The runs that are fitted fill this at most, though their number stays between those two."""


class PODSurrogate(Surrogate):
    static = True
    assesses = True

    def __init__(self, signature: Signature) -> None:
        super().__init__(signature)
        self.inputs = Inputs(signature)
        self.outputs = nn.ModuleList(Output(signature, v) for v in signature.outputs)
        # A network holds dozens of channels at each cell, and a process a row of covariances.
        values = sum(math.prod(signature.frame_shape(v)) for v in signature.variables)
        self.sample_cells = 30 + values // 32

    def step(self, inputs: Tensors) -> Tensors:
        return self._answer(inputs, False)[0]

    def assess(self, inputs: Tensors) -> Tensors:
        outputs, errors = self._answer(inputs, True)
        error = torch.stack([*errors, *self.inputs.strayed(inputs)]).amax(0)
        return outputs | {UNCERTAINTY: error.float()}

    def fit(self, runs: Tensors, measure: ErrorMeasure, family: Family | None) -> None:
        bends = self.inputs.fit(runs)
        positions, copies = self.inputs(runs).unique(dim=0, return_inverse=True)
        design = Design(positions, bends, family)
        for variable, output in zip(self.signature.outputs, self.outputs, strict=True):
            assert isinstance(output, Output)
            values = _averaged(runs.pop(variable.name), copies)
            output.fit(design, values, measure.scale(variable.name))

    def _answer(self, inputs: Tensors, assess: bool) -> tuple[Tensors, list[torch.Tensor]]:
        positions = self.inputs(inputs)
        values, errors = zip(*(output(positions, assess) for output in self.outputs), strict=True)
        names = (variable.name for variable in self.signature.outputs)
        return dict(zip(names, values, strict=True)), list(errors)


class POD(Architecture):
    name: ClassVar[str] = "pod"
    closed_form: ClassVar[bool] = True

    kernel: Family | None = None
    """By default the likeliest, for each output."""

    def check(self, signature: Signature, ragged: bool = False) -> None:
        def refuse(got: str, expected: str) -> InputError:
            return InputError("arch", got, f"{expected}, for pod")

        if ragged:
            raise refuse("runs of different sizes", "one grid or mesh, which may be morphed")
        if signature.rollout or signature.geometry == "points":
            got = "a rollout" if signature.rollout else "query points"
            raise refuse(got, "parameters that give a field or numbers")
        for variable in signature.inputs:
            if any(signature.axis(name).kind == "space" for name in variable.axes):
                raise refuse(f"the field {variable.name} as an input", "numbers and short vectors")
        for variable in signature.variables:
            if variable.gaps and not signature.is_field(variable):
                raise refuse(f"runs with no {variable.name}", "a number in every run")
        numbers = (v for v in signature.inputs if not signature.is_field(v))
        if (count := sum(math.prod(signature.encoded(v)) for v in numbers)) > MAX_NUMBERS:
            raise refuse(f"{count:,} numbers as inputs", f"at most {MAX_NUMBERS}")

    def build(self, signature: Signature, equation: Equation | None) -> PODSurrogate:
        self.check(signature)
        return PODSurrogate(signature)

    @torch.no_grad()
    def stages(self, surrogate: Surrogate, task: Task) -> list[Stage]:
        assert isinstance(surrogate, PODSurrogate) and task.training is not None
        self.check(surrogate.signature, task.training.ragged)
        data = _affordable(task.training)
        measure = ErrorMeasure.fit(surrogate.signature, data.chunks())
        surrogate.cpu().fit(to_tensors(join(data.chunks())), measure, self.kernel)
        surrogate.to(task.device)
        return []


def _affordable(data: Dataset) -> Dataset:
    most = min(max(MAX_BYTES // data.sample_bytes, RUNS[0]), RUNS[1])
    return data if len(data) <= most else Subset(data, at_most(most, len(data)).numpy())


def _averaged(values: torch.Tensor, copies: torch.Tensor) -> torch.Tensor:
    """One row for each distinct run. A copy that stayed in would vouch for one that is left out."""
    counts = copies.bincount()
    order, starts = copies.argsort(stable=True), counts.cumsum(0) - counts
    rows = values[order[starts]]
    for row in (counts > 1).nonzero()[:, 0].tolist():
        rows[row] = values[order[starts[row] :][: counts[row]]].double().nanmean(0)
    return rows
