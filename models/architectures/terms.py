"""A model that is an equation: its terms are its settings, and a step is the integrator's."""

import itertools
import math
from typing import ClassVar

import torch

from data_gen.equations.base import Equation
from data_gen.equations.terms.frames import Frames
from data_gen.equations.terms.system import STEPS, System
from data_gen.errors import InputError
from data_gen.settings import Settings
from data_gen.signature import Axis, Signature, Variable
from data_gen.tensors import Tensors
from models.architectures.base import Architecture
from models.surrogates.base import Surrogate
from models.training.stage import Stage, Task


class Channels(Settings):
    """One measured array. A size of 0 makes it a number."""

    name: str
    size: int = 0
    units: str = ""


class Lift(Settings):
    """The system's unknowns are hidden coordinates: linear in these channels, which are in turn
    polynomials of the coordinates.
    """

    channels: tuple[Channels, ...]
    degree: int


class Rim(Settings):
    """The nodes near an end at which nothing happened, so that its condition is only a guess."""

    axis: int
    upper: bool
    low: float = 0.0
    high: float = 0.0

    def nodes(self, size: int) -> range:
        count = max(2, size // 10)
        return range(size - count, size) if self.upper else range(count)


class Extent(Settings):
    """What the measurements of one variable reached."""

    name: str
    low: float
    high: float
    steepest: tuple[float, ...] = ()
    """The largest difference between neighbours, along each space axis."""
    quiet: tuple[Rim, ...] = ()


class Scope(Settings):
    """Where an equation is trusted on starts unlike those that were measured."""

    extents: tuple[Extent, ...]
    followed: int = 0
    """The steps over which its error on the measured runs grew no faster than time."""
    usual: float = 0.0
    worst: float = 1.0
    """Of the held-out rollouts: the median bound, and the largest error."""


class Terms(Architecture):
    name: ClassVar[str] = "terms"

    system: System | None = None
    lift: Lift | None = None
    scope: Scope | None = None
    """With none, it is trusted only on familiar inputs, as a network is."""

    @property
    def signature(self) -> Signature:
        plain = self._system.signature
        if self.lift is None:
            return plain
        axes, inputs, outputs = list(plain.axes), [], []
        for each in self.lift.channels:
            own = [Axis(name=f"{each.name}_channel", kind="component", size=each.size or 1)]
            own = own if each.size else []
            along = tuple(axis.name for axis in own)
            inputs.append(
                Variable(name=self._system.initial(each.name), axes=along, units=each.units)
            )
            outputs.append(Variable(name=each.name, axes=(STEPS, *along), units=each.units))
            axes += own
        assert plain.rollout is not None
        state = tuple((start.name, end.name) for start, end in zip(inputs, outputs, strict=True))
        return Signature(
            axes=tuple(axes),
            inputs=(*inputs, *plain.inputs[len(self._system.unknowns) :]),
            outputs=tuple(outputs),
            rollout=plain.rollout.replace(state=state),
        )

    @property
    def _system(self) -> System:
        if self.system is None:
            remedy = "`fieldcast discover` makes this kind of model."
            raise InputError("--arch", "terms", "an architecture that can be trained", remedy)
        return self.system

    def build(self, signature: Signature, equation: Equation | None) -> Surrogate:
        if self.lift is None:
            return Integrated(signature, self._system)
        return Lifted(signature, self._system, self.lift)

    def stages(self, surrogate: Surrogate, task: Task) -> list[Stage]:
        remedy = "Run `fieldcast discover` on all the data."
        raise InputError("model", "a discovered equation", "one that can be trained", remedy)


class Integrated(Surrogate):
    def __init__(self, signature: Signature, system: System) -> None:
        super().__init__(signature)
        self.frames = Frames(system)

    def step(self, inputs: Tensors) -> Tensors:
        return self.frames(inputs)


class Lifted(Integrated):
    encoder: torch.Tensor
    """[1 + channels, coordinates], with the offset first."""
    decoder: torch.Tensor
    """[monomials, channels]. Encoding undoes it, so a rollout does not drift by it."""

    def __init__(self, signature: Signature, system: System, lift: Lift) -> None:
        super().__init__(signature, system)
        self.lift, count = lift, len(system.unknowns)
        self.sizes = [each.size or 1 for each in lift.channels]
        shapes = {
            "encoder": (1 + sum(self.sizes), count),
            "decoder": (math.comb(count + lift.degree, count), sum(self.sizes)),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))

    def step(self, inputs: Tensors) -> Tensors:
        system, starts = self.frames.system, [inputs[name] for name in self.signature.state]
        channels = torch.cat([start.reshape(len(start), -1) for start in starts], 1).double()
        hidden = torch.addmm(self.encoder[0], channels, self.encoder[1:]).unbind(1)
        frame = self.frames(
            inputs | dict(zip(map(system.initial, system.names), hidden, strict=True))
        )
        channels = monomials(torch.stack(list(frame.values()), 1), self.lift.degree) @ self.decoder
        parts = zip(self.lift.channels, channels.split(self.sizes, 1), starts, strict=True)
        return {each.name: part.reshape(start.shape).to(start.dtype) for each, part, start in parts}


def monomials(values: torch.Tensor, degree: int) -> torch.Tensor:
    """[rows, variables] to every product up to this degree, the constant first."""
    padded = torch.cat([torch.ones_like(values[:, :1]), values], 1)
    choices = list(itertools.combinations_with_replacement(range(padded.shape[1]), degree))
    return padded[:, torch.tensor(choices, device=values.device)].prod(2)
