"""Products of first and second derivatives with vectors, in bounded memory."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch

from data_gen.equations.base import Equation
from data_gen.errors import InputError, LimitError, SolverError
from data_gen.numerics.interruption import allow_interruption
from data_gen.numerics.mesh_geometry.description import is_geometry
from data_gen.numerics.recomputation import recomputing
from data_gen.signature import Array, Arrays, Signature, Variable
from data_gen.tensors import Tensors, to_arrays, to_tensors
from data_gen.validation import Batch, check_values
from models.engine.gpu.graphs import strict_float32
from models.inference.quantities.selection import Selection
from models.inference.solving import solve_tensors
from models.surrogates.base import Surrogate

FIELDS = Selection()
PIECE_BYTES = 2**27
"""Samples are differentiated together while their tape stays under this."""

Judge = Callable[[Batch, Arrays], Array]
"""Given some samples and their outputs, which of those samples' products are of any use."""


def check_directions(
    signature: Signature, batch: Batch, given: Mapping[str, Arrays], selection: Selection = FIELDS
) -> dict[str, Arrays]:
    """Valid `tangents` and `cotangents`, whichever are given, with the sample axis first."""
    answer = selection.answer(signature)
    outputs = answer.output_shapes(batch.inputs, batch.steps)
    names = [variable.name for variable in signature.outputs if selection.fields]
    names += [quantity.name for quantity in selection.quantities]
    if not (floats := differentiable_inputs(signature, batch)):
        expected = "one with other inputs, as nothing is differentiated by a mesh"
        raise InputError("model", "one whose only input is its mesh", expected)
    shapes = {
        "tangents": {name: batch.inputs[name].shape[1:] for name in floats},
        "cotangents": {name: outputs[name] for name in names},
    }
    return {
        kind: _check(kind, arrays, shapes[kind], answer, batch) for kind, arrays in given.items()
    }


def differentiable_inputs(signature: Signature, batch: Batch) -> list[str]:
    """A mesh is left out: its geometry is found off the tape, so its gradient would be 0."""
    mesh = {variable.name for variable in signature.inputs if is_geometry(variable)}
    return [name for name, x in batch.inputs.items() if x.dtype.kind == "f" and name not in mesh]


def _why_no_derivative(batch: Batch, name: str) -> str:
    """What an input is, that is not among the `differentiable_inputs`."""
    whole = batch.inputs[name].dtype.kind != "f"
    return "an input of whole numbers or words" if whole else "a mesh, which has no derivative"


def _check(
    kind: str,
    given: Arrays,
    shapes: Mapping[str, tuple[int, ...]],
    signature: Signature,
    batch: Batch,
) -> Arrays:
    if not given:
        raise InputError(kind, "nothing", "an array for at least one of " + ", ".join(shapes))
    direction = {}
    for name, value in given.items():
        if name not in shapes:
            given_too = kind == "tangents" and name in batch.inputs
            got = _why_no_derivative(batch, name) if given_too else "an unknown name"
            raise InputError(f"{kind}.{name}", got, "one of " + ", ".join(shapes))
        full = (len(batch), *shapes[name])
        if value.shape != shapes[name] and not (batch.batched and value.shape == full):
            expected = list(full if batch.batched else shapes[name])
            raise InputError(f"{kind}.{name}", f"shape {list(value.shape)}", f"shape {expected}")
        if name in signature.with_gaps:
            value = np.where(np.isnan(value), 0, value)
        variable = Variable(name=f"{kind}.{name}", axes=("",) * len(shapes[name]))
        direction[name] = np.broadcast_to(check_values(variable, value), full)
    return direction


def differentiate(
    surrogate: Surrogate,
    batch: Batch,
    memory: int,
    cotangents: Arrays | None = None,
    tangents: Arrays | None = None,
    selection: Selection = FIELDS,
    wanted: Collection[str] = (),
    judge: Judge | None = None,
) -> Iterator[Arrays]:
    """For the selected outputs and quantities y of inputs x, a few samples at a time:

    - cotangents c alone give the gradient of c·y, for each `wanted` input;
    - tangents t alone give (∂y/∂x) t, for each output;
    - both give the Hessian of c·y applied to t, for each `wanted` input.

    By default all inputs of floats are wanted. Every product is 0 at a gap. One sample whose tape
    outgrows `memory` bytes is stopped there with a `LimitError`. A product that overflows is an
    `InputError`, unless the `judge` has no use for it.
    """
    device = next(chain(surrogate.parameters(), surrogate.buffers()), torch.empty(0)).device
    names = _taped(surrogate.signature, batch, wanted, cotangents, tangents)
    products = _Products(surrogate, selection, names, memory, device, judge)
    return products.of(batch, cotangents, tangents)


def varied(
    wanted: Collection[str], cotangents: Arrays | None = None, tangents: Arrays | None = None
) -> list[str]:
    """The inputs that a product needs on its tape. Any other would only lengthen it."""
    return list(dict.fromkeys([*(wanted if cotangents else ()), *(tangents or ())]))


def _taped(
    signature: Signature,
    batch: Batch,
    wanted: Collection[str],
    cotangents: Arrays | None,
    tangents: Arrays | None,
) -> list[str]:
    able = differentiable_inputs(signature, batch)
    names = varied(wanted or able, cotangents, tangents)
    for name in names:
        if name not in able:
            raise InputError(name, _why_no_derivative(batch, name), "one of " + ", ".join(able))
    return names


def solver_refusal(equation: Equation, names: Collection[str]) -> str:
    """Why the solver's answer has no derivative in these inputs; empty if it has one."""
    able = equation.differentiable_inputs
    if not able:
        return f"The solver of {equation.name} cannot be differentiated."
    if unable := [name for name in names if name not in able]:
        return (
            f"The solver of {equation.name} can be differentiated in {', '.join(able)},"
            f" but not in {', '.join(unable)}."
        )
    return ""


@dataclass(frozen=True)
class Solver:
    """The map that `solve_batch` applies, given the same equation, device and tolerance."""

    equation: Equation
    device: str | torch.device = "cpu"
    tolerance: float | None = None

    @property
    def signature(self) -> Signature:
        return self.equation.signature

    def __call__(self, inputs: Tensors, steps: int | None) -> Tensors:
        with recomputing():
            return solve_tensors(self.equation, inputs, steps, self.tolerance).outputs


def differentiate_solver(
    solver: Solver,
    batch: Batch,
    memory: int,
    cotangents: Arrays | None = None,
    tangents: Arrays | None = None,
    selection: Selection = FIELDS,
    wanted: Collection[str] = (),
) -> Iterator[Arrays]:
    """The products of `differentiate`, for the solver's answer, or a `SolverError`."""
    names = _taped(solver.signature, batch, wanted, cotangents, tangents)
    if refusal := solver_refusal(solver.equation, names):
        raise SolverError(refusal)
    products = _Products(solver, selection, names, memory, torch.device(solver.device))
    return products.of(batch, cotangents, tangents)


@dataclass(frozen=True)
class _Products:
    function: Surrogate | Solver
    selection: Selection
    names: Collection[str]
    """The inputs that are differentiated."""
    memory: int
    device: torch.device
    judge: Judge | None = None

    def of(
        self, batch: Batch, cotangents: Arrays | None, tangents: Arrays | None
    ) -> Iterator[Arrays]:
        exact = strict_float32 if self.device.type == "cuda" else nullcontext
        start, count = 0, 1
        while start < len(batch):
            samples = slice(start, start + count)
            piece = [
                to_tensors({name: x[samples] for name, x in (arrays or {}).items()}, self.device)
                for arrays in (batch.inputs, cotangents, tangents)
            ]
            with _Tape(self.memory) as tape, torch.enable_grad(), exact():
                outputs, result = self._piece(batch.steps, *piece)
            used = self.judge(batch[samples], outputs) if self.judge else slice(None)
            for name, value in result.items():
                if not np.isfinite(value[used]).all():
                    got = "a derivative that overflows"
                    raise InputError(name, got, "finite numbers", "Scale the direction down.")
            yield result
            start += count
            count = max(1, min(self.memory, PIECE_BYTES) * count // max(1, tape.size))

    def _piece(
        self, steps: int | None, given: Tensors, cotangents: Tensors, tangents: Tensors
    ) -> tuple[Arrays, Arrays]:
        """The function's outputs, and the product."""
        inputs = {name: given[name].requires_grad_() for name in self.names}
        outputs = self.function(given | self._filled(inputs, torch.nan), steps)
        values = self.selection.values(
            self.function.signature, self._filled(outputs, torch.nan), given
        )
        product = _product(self._filled(values, 0.0), inputs, cotangents, tangents)
        return to_arrays(outputs), to_arrays(product)

    def _filled(self, tensors: Tensors, value: float) -> Tensors:
        """With a constant at the gaps, through which nothing passes back, not even a NaN."""
        gaps = self.selection.answer(self.function.signature).with_gaps
        return {
            name: x.where(~x.isnan(), value) if name in gaps else x for name, x in tensors.items()
        }


def _product(outputs: Tensors, inputs: Tensors, cotangents: Tensors, tangents: Tensors) -> Tensors:
    if not tangents:
        return _pull_back(outputs, inputs, cotangents)
    if cotangents:
        return _pull_back(_pull_back(outputs, inputs, cotangents, again=True), inputs, tangents)
    # The pull-back is linear in its cotangent, so pulling back through it pushes forward.
    # Unlike forward mode, this works for every layer that can be trained.
    probes = {name: torch.zeros_like(y, requires_grad=True) for name, y in outputs.items()}
    return _pull_back(_pull_back(outputs, inputs, probes, again=True), probes, tangents)


def _pull_back(outputs: Tensors, inputs: Tensors, weights: Tensors, again: bool = False) -> Tensors:
    names = [name for name in weights if outputs[name].requires_grad]
    if not names:
        return {name: torch.zeros_like(value) for name, value in inputs.items()}
    gradients = torch.autograd.grad(
        [outputs[name] for name in names],
        list(inputs.values()),
        [weights[name] for name in names],
        create_graph=again,
        materialize_grads=True,
    )
    return dict(zip(inputs, gradients, strict=True))


class _Tape(torch.autograd.graph.saved_tensors_hooks):
    """Counts the bytes that autograd keeps, as it keeps them, and lets either pass be stopped."""

    def __init__(self, limit: int) -> None:
        super().__init__(self._keep, self._fetch)
        self.limit = limit
        self.size = 0
        self._seen: set[int] = set()

    def __enter__(self) -> "_Tape":  # type: ignore[override]
        super().__enter__()
        return self

    def _keep(self, tensor: torch.Tensor) -> torch.Tensor:
        allow_interruption()
        storage = tensor.untyped_storage()
        if (address := storage.data_ptr()) not in self._seen:
            self._seen.add(address)
            self.size += storage.nbytes()
        if self.size > self.limit:
            got = "a sample whose derivative needs more memory"
            expected = f"at most {self.limit / 2**20:,.0f} MB"
            raise LimitError("inputs", got, expected, "Use a coarser grid or fewer steps.")
        # Detached, or a saved output would keep its own graph alive for ever.
        return tensor.detach() if tensor.requires_grad else tensor

    def _fetch(self, tensor: torch.Tensor) -> torch.Tensor:
        allow_interruption()
        return tensor
