"""A run's inputs as a position in the unit cube."""

import math

import torch
from torch import nn

from data_gen.errors import InputError
from data_gen.signature import Signature, Variable
from data_gen.tensors import Tensors
from models.architectures.pod.basis import Basis
from models.architectures.pod.fitted import Fitted, unfitted
from models.surrogates.channels import one_hot
from models.surrogates.scaling import Scaling

MAX_MODES = 12
"""The coordinates by which one input on a mesh is known."""
TAIL = 1e-8
STRAY_WEIGHT = 10.0
"""The error to expect, per share of an input's spread by which it leaves the trained shapes."""


class MeshInput(Fitted):
    """The nodes, cells or values of a mesh, known by their coefficients in a basis."""

    def __init__(self, signature: Signature, variable: Variable) -> None:
        super().__init__()
        self.variable, self.shape = variable, signature.frame_shape(variable)
        self.basis = Basis(math.prod(self.shape), torch.float64)
        self.usual, self.spread = nn.Buffer(unfitted()), nn.Buffer(unfitted())

    def flat(self, inputs: Tensors) -> torch.Tensor:
        values = inputs[self.variable.name]
        if values.shape[1:] != self.shape:
            expected = f"{list(self.shape)}, as a pod model knows one mesh, which may be morphed"
            raise InputError(self.variable.name, f"shape {list(values.shape[1:])}", expected)
        values = values.flatten(1).double()
        return values.nan_to_num(0.0) if self.variable.gaps else values

    def strayed(self, inputs: Tensors) -> torch.Tensor:
        """How much further from the basis these are than any run was, which the model ignores."""
        values = self.flat(inputs)
        distances = (values - self.basis.expand(self.basis.project(values))).norm(dim=1)
        if self.variable.indexes:
            return (distances > 0).double()
        return (distances - self.usual).clamp(min=0).minimum(self.spread) / self.spread

    def fit(self, inputs: Tensors) -> None:
        values = self.flat(inputs)
        if self.variable.indexes and (values != values[0]).any():
            got, expected = (
                "a different mesh in some runs",
                "one mesh, which may be morphed, for pod",
            )
            raise InputError(self.variable.name, got, expected)
        coefficients, outside = self.basis.fit(values, MAX_MODES, TAIL)
        spread = coefficients.square().sum(1).mean().sqrt()
        if not self.basis.rank:
            # It never varied, so a change is held against its variation over the mesh.
            mean = self.basis.mean.view(self.shape)
            spread = (mean - mean.mean(0 if self.variable.locates else -1, True)).norm()
        self.keep(usual=3 * outside.max().sqrt(), spread=spread + 1e-300)


class Inputs(Fitted):
    """Numbers that never varied are left out; the guard holds them to their one value."""

    def __init__(self, signature: Signature) -> None:
        super().__init__()
        self.numbers = [v for v in signature.inputs if not signature.is_field(v)]
        fields = (MeshInput(signature, v) for v in signature.inputs if signature.is_field(v))
        self.fields = nn.ModuleList(fields)
        self.varying = nn.Buffer(torch.zeros(0, dtype=torch.int64))
        self.low, self.span = nn.Buffer(unfitted(0)), nn.Buffer(unfitted(0))

    def forward(self, inputs: Tensors) -> torch.Tensor:
        columns = torch.cat(self._columns(inputs), 1)
        return (columns.index_select(1, self.varying) - self.low) / self.span

    def strayed(self, inputs: Tensors) -> list[torch.Tensor]:
        """The relative error to expect from what the position leaves out of each mesh input."""
        return [STRAY_WEIGHT * field.strayed(inputs) for field in self._fields]

    def fit(self, inputs: Tensors) -> torch.Tensor:
        """Returns a first guess at the bends: logarithms for numbers spread over decades."""
        for field in self._fields:
            field.fit(inputs)
        parts = self._columns(inputs)
        spans = [part.amax(0) - part.amin(0) for part in parts]
        # A weak mode keeps its size beside the strongest, or it would count for as much.
        spans[len(self.numbers) :] = [x[:1].expand_as(x) for x in spans[len(self.numbers) :]]
        columns, span = torch.cat(parts, 1), torch.cat(spans)
        varying = span.nonzero()[:, 0]
        if not len(varying):
            raise InputError("data", "the same inputs in every run", "inputs that vary")
        columns, span = columns[:, varying], span[varying]
        self.keep(varying=varying, low=columns.amin(0), span=span)
        fitter = Scaling(len(varying)).fitter()
        fitter.add(columns)
        fitter.finish(logarithms=True)
        return (span / self.low).log1p().where(fitter.scaling.logarithmic, 0.0)

    @property
    def _fields(self) -> list[MeshInput]:
        return [field for field in self.fields if isinstance(field, MeshInput)]

    def _columns(self, inputs: Tensors) -> list[torch.Tensor]:
        given = ((inputs[v.name], len(v.choices)) for v in self.numbers)
        numbers = [(one_hot(x, n) if n else x[..., None].flatten(1)).double() for x, n in given]
        return numbers + [field.basis.project(field.flat(inputs)) for field in self._fields]
