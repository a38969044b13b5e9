"""Steps a system of terms with Krogstad's fourth-order exponential Runge-Kutta method.

The linear part is integrated exactly, and steps are halved until an embedded third-order estimate
meets the tolerance. An ODE that still needs many steps is linearised about each step's own state.
A sample that blows up becomes NaN, and the others go on.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch

from data_gen.equations.terms.space import Space
from data_gen.equations.terms.system import System
from data_gen.equations.terms.vocabulary import Derivative
from data_gen.numerics.interruption import allow_interruption
from data_gen.tensors import Tensors

JUMP_TOLERANCE = 1e-3
"""Across a jump of `sign` the error falls only in proportion to the step."""
MAX_STEPS = 2000
"""In one frame. A sample that needs more is given up."""
MAX_HALVINGS, STIFF_HALVINGS = 30, 5
BLOWN_UP = 1e6
"""In spreads from the usual value."""

Extra = Callable[[torch.Tensor, Tensors], torch.Tensor]
"""A further rate, from the state and the controls."""


class Given(NamedTuple):
    """What is prescribed over one frame. It changes linearly from `start` to `end`."""

    start: Tensors
    end: Tensors

    def at(self, share: float) -> Tensors:
        return {
            name: value if value is self.end[name] else value.lerp(self.end[name], share)
            for name, value in self.start.items()
        }


class _Weights(NamedTuple):
    """A step's length times combinations of the φ functions of the linear part."""

    operator: torch.Tensor
    half: torch.Tensor
    half_second: torch.Tensor
    whole: torch.Tensor
    whole_second: torch.Tensor
    middle: torch.Tensor
    last: torch.Tensor
    dense: bool


class Integrator:
    """States are [batch, unknown, *grid] in float64, without the repeated node of a closed axis."""

    def __init__(
        self,
        system: System,
        grid: tuple[int, ...],
        device: torch.device,
    ) -> None:
        self.system = system
        self.space = space = Space(system, grid, device)
        self.coefficients = space.tensor([system.coefficients])
        """[1 or batch, terms]. A fit tries many nearby sets of them at once."""
        self.extra: Extra | None = None
        self.allowance = math.inf
        """The steps that are left. Once they are spent, every sample is given up."""
        self._flat = (1,) * len(grid)
        self._centre, self._spread = space.tensor(
            [(u.centre, u.spread) for u in system.unknowns]
        ).T.reshape(2, -1, *self._flat)
        self._places = {n: space.along(n, space.tensor([x])) for n, x in space.nodes.items()}
        factors = [f for u in system.unknowns for term, _ in u.terms for f in term.factors]
        self._jumps = any(factor.function == "sign" for factor in factors)
        self.tolerance = max(system.tolerance, JUMP_TOLERANCE * self._jumps)
        self._wanted = {
            name: list(dict.fromkeys(f.derivative for f in factors if f.variable == name))
            for name in system.names
        }
        self._kept: dict[float, _Weights] = {}

    def rate(self, state: torch.Tensor, given: Tensors) -> torch.Tensor:
        found = {
            name: self.space.derivatives(values, wanted)
            for (name, wanted), values in zip(self._wanted.items(), state.unbind(1), strict=True)
        }
        others = self._places | given

        def lookup(name: str, derivative: Derivative) -> torch.Tensor:
            return found[name][derivative] if name in found else others[name]

        values = iter(self.coefficients.reshape(*self.coefficients.shape, *self._flat).unbind(1))
        zero, rates = torch.zeros_like(state[:, 0]), []
        for unknown in self.system.unknowns:
            total = zero
            for (term, _), value in zip(unknown.terms, values, strict=False):
                total = (
                    total.addcmul(value, term.evaluate(lookup)) if term.factors else total + value
                )
            rates.append(total)
        rate = torch.stack(rates, 1)
        return rate + self.extra(state, given) if self.extra else rate

    def advance(
        self, state: torch.Tensor, duration: float | torch.Tensor, given: Given
    ) -> torch.Tensor:
        """The state one frame later. Each sample may have a `duration` of its own."""
        rate = self.rate(state, given.start)
        lost = ~rate.detach().flatten(1).sum(1).isfinite()
        done, halvings, stiff, steps = 0.0, 0, False, 0
        while done < 1 and not lost.all():
            allow_interruption()
            self.allowance -= 1
            lost = lost | (self.allowance < 0)
            share, steps = 0.5**halvings, steps + 1
            stiff |= not self._flat and halvings > STIFF_HALVINGS and not self._jumps
            if stiff:
                weights = self._linearised(state, rate, given.at(done), duration * share)
            else:
                weights = self._diagonal(duration * share)
            ends = given.at(done + share / 2), given.at(done + share)
            after, next_rate, errors = self._step(state, rate, weights, *ends)
            errors = errors.nan_to_num(math.inf, math.inf).masked_fill(lost, 0)
            if halvings == MAX_HALVINGS or steps > MAX_STEPS:
                # Those that hold the others back are given up, and the rest get a new allowance.
                lost, steps = lost | (errors >= min(1.0, 0.1 * float(errors.max()))), steps // 2
                errors = errors.masked_fill(lost, 0)
            worst = float(errors.max())
            if worst > 1:
                halvings = min(halvings + math.ceil(min(math.log2(worst) / 4, 3)), MAX_HALVINGS)
                continue
            state, rate, done = after, next_rate, done + share
            lost = lost | (self._size(state.detach() - self._centre) > BLOWN_UP)
            if worst < 1 / 32 and halvings and done % (2 * share) == 0:
                halvings -= 1
        return state.masked_fill(lost.view(-1, 1, *self._flat), math.nan)

    def _size(self, change: torch.Tensor) -> torch.Tensor:
        return (change / self._spread).abs().flatten(1).amax(1)

    def _step(
        self, state: torch.Tensor, rate: torch.Tensor, w: _Weights, midway: Tensors, end: Tensors
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The next state, its rate, and each sample's error as a share of what is allowed."""
        space, times = self.space, _matrix_times if w.dense else torch.mul
        first = space.to_modes(rate)

        def stage(change: torch.Tensor, given: Tensors) -> tuple[torch.Tensor, ...]:
            moved = space.constrain(state + space.from_modes(change), given)
            new = self.rate(moved, given)
            return space.to_modes(new) - first - times(w.operator, change), moved, new

        half, whole = times(w.half, first), times(w.whole, first)
        second = stage(half, midway)[0]
        third = stage(half + times(w.half_second, second), midway)[0]
        fourth = stage(whole + times(w.whole_second, third), end)[0]
        change = whole + times(w.middle, second + third) + times(w.last, fourth)
        fifth, after, next_rate = stage(change, end)
        error = self._size(space.from_modes(times(w.last, fifth - fourth)).detach())
        allowed = self.tolerance * self._size(state.detach() - self._centre).clamp(min=1)
        return after, next_rate, error / allowed

    def _diagonal(self, length: float | torch.Tensor) -> _Weights:
        operator = self.space.operator
        if isinstance(length, torch.Tensor):
            return _weights(operator, length.view(-1, 1, *self._flat), dense=False)
        if length not in self._kept:
            # Tensors that are made in inference mode could not be used for derivatives later.
            with torch.inference_mode(False):
                self._kept[length] = _weights(operator, length, dense=False)
        return self._kept[length]

    def _linearised(
        self, state: torch.Tensor, rate: torch.Tensor, given: Tensors, length: float | torch.Tensor
    ) -> _Weights:
        state, nudges = state.detach(), 1e-7 * self._spread
        columns = [self.rate(state + nudge, given) - rate for nudge in nudges.diag()]
        jacobian = (torch.stack(columns, 2) / nudges).detach().nan_to_num(0.0, 0.0, 0.0)
        length = length.view(-1, 1, 1) if isinstance(length, torch.Tensor) else length
        return _weights(jacobian, length, dense=True)


def _matrix_times(matrix: torch.Tensor, vectors: torch.Tensor) -> torch.Tensor:
    return (matrix @ vectors[..., None])[..., 0]


def _weights(operator: torch.Tensor, h: float | torch.Tensor, dense: bool) -> _Weights:
    phi = _matrix_phi if dense else _phi
    (half1, half2, _), (one, two, three) = phi(operator * h / 2), phi(operator * h)
    middle, last = h * (2 * two - 4 * three), h * (4 * three - two)
    return _Weights(operator, h / 2 * half1, h * half2, h * one, 2 * h * two, middle, last, dense)


def _phi(z: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """φ1 to φ3, where φk(z) = Σ z^n / (n + k)!. Near 0 the closed forms cancel."""
    small = z.abs() < 0.05
    near, far = z * small, z + small
    three = sum(near**n / math.factorial(n + 3) for n in range(1, 6)) + 1 / 6
    series = (1 + near * (0.5 + near * three), 0.5 + near * three, three)
    one = (far.exp() - 1) / far
    two = (one - 1) / far
    closed = (one, two, (two - 0.5) / far)
    return tuple(torch.where(small, a, b) for a, b in zip(series, closed, strict=True))


def _matrix_phi(z: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """They are the top blocks of the exponential of z, bordered by a chain of identities."""
    size = z.shape[1]
    chain = torch.diag(z.new_ones(3 * size), size).repeat(len(z), 1, 1)
    chain[:, :size, :size] = z
    return torch.linalg.matrix_exp(chain)[:, :size, size:].split(size, 2)
