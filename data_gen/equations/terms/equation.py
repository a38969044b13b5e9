"""A system of terms as an equation that makes data."""

import base64
import functools
from typing import ClassVar

import numpy as np
import torch

from data_gen.equations.base import Equation
from data_gen.equations.terms.frames import Frames
from data_gen.equations.terms.system import System, Unknown
from data_gen.equations.terms.vocabulary import Factor, Term
from data_gen.errors import SolverError
from data_gen.signature import Arrays, Axis, Signature
from data_gen.tensors import Tensors

VARIATION = 0.1
"""How far a sample's departure from the usual value may be scaled up or down."""


def packed(examples: Arrays) -> tuple[tuple[str, str], ...]:
    return tuple(
        (name, base64.b64encode(values.astype("<f4").tobytes()).decode())
        for name, values in examples.items()
    )


_U = Factor(variable="u")
_TERMS = {Term.of(_U): 1.0, Term.of(_U, _U): -1.0, Term.of(_U.replace(derivative=("x", "x"))): 1e-3}
FISHER = System(
    unknowns=(Unknown(name="u", centre=0.5, spread=0.3, terms=tuple(_TERMS.items())),),
    axes=(Axis(name="x", size=64, convention="periodic"),),
    interval=0.25,
    steps=10,
)
"""The default: u_t = u - u² + 0.001 u_xx, from bumps of several widths."""
_BUMPS = 0.1 + 0.7 * np.sin(np.pi * FISHER.axes[0].nodes()) ** np.array([[2], [8], [32]])


class TermsEquation(Equation):
    """Each random input blends two `examples`, scales the blend, and rolls it along periodic axes.

    It states no accuracy: how far its terms are from the real system is not known here.
    """

    name: ClassVar[str] = "terms"

    system: System = FISHER
    examples: tuple[tuple[str, str], ...] = packed({"u0": _BUMPS})
    """For each input, a few samples as little-endian float32 in base64; see `packed`."""

    @property
    def signature(self) -> Signature:
        return self.system.signature

    def sample(self, rng: np.random.Generator) -> Arrays:
        system, signature, stored = self.system, self.signature, dict(self.examples)
        places, weight = rng.random(2), rng.random() / 2
        gain = 1 + VARIATION * rng.uniform(-1, 1)
        shifts = {a.name: rng.integers(a.size) for a in system.axes if a.convention == "periodic"}
        driven = {unknown.schedule(side): unknown for unknown, side in system.driven()}
        centres = {system.initial(u.name): u.centre for u in system.unknowns}
        centres |= {name: unknown.centre for name, unknown in driven.items()}
        drawn = {}
        for variable in signature.inputs:
            shape = [signature.axis(name).size for name in variable.axes]
            examples = np.frombuffer(base64.b64decode(stored[variable.name]), "<f4")
            examples = examples.reshape(-1, *shape)
            first, second = examples[(places * len(examples)).astype(int)]
            values = first + weight * (second - first)
            if variable.name in centres:
                values = centres[variable.name] + gain * (values - centres[variable.name])
            for index, name in enumerate(variable.axes if not driven else ()):
                values = np.roll(values, shifts.get(name, 0), index)
            drawn[variable.name] = values
        return drawn

    def solve(self, inputs: Tensors, steps: int | None = None) -> Tensors:
        system, signature = self.system, self.signature
        if reason := system.ill_posed():
            raise SolverError(f"The equation is ill-posed from t = 0, as {reason}.")
        frames, advance = [], _frames(system)
        for step in range(steps or signature.steps_of(inputs) or 0):
            frame = advance(inputs | {name: inputs[name][:, step] for name in signature.forcing})
            if not all(values.isfinite().all() for values in frame.values()):
                time = f"{step * system.interval:g} {system.time_units}".strip()
                raise SolverError(f"The solution blows up after t = {time}.")
            inputs = inputs | {system.initial(name): values for name, values in frame.items()}
            frames.append(frame)
        return {name: torch.stack([frame[name] for frame in frames], 1) for name in system.names}


@functools.lru_cache(4)
def _frames(system: System) -> Frames:
    return Frames(system)
