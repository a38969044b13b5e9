"""Exponential Runge-Kutta steps (Cox and Matthews' ETDRK4) for du/dt = Lu + N(u), L diagonal."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from data_gen.numerics.interruption import allow_interruption
from data_gen.numerics.recomputation import is_recomputed, recomputed

Operator = Callable[[Tensor], Tensor]
Stepper = Callable[[Tensor, Sequence[Tensor], int], Tensor]
"""Takes a number of steps with the given weights."""

ORDER = 4
COURANT = 2.5
"""The step times the fastest advection frequency. The scheme is stable up to 2√2."""
SEGMENT = 32
"""Steps between two looks at the CFL limit. Each look makes a GPU wait for the host."""
TAPED_STEPS = 4
"""The steps whose tape is held at once, where derivatives are taken by recomputing."""


def integrate(
    state: Tensor, linear: Tensor, nonlinear: Operator, dt: float | Tensor, steps: int
) -> Tensor:
    """Take equal steps. `linear`, real or complex, and `dt` broadcast against `state`."""
    return take_steps(nonlinear, state, step_weights(linear, dt, state.dtype), steps)


def advance(
    state: Tensor,
    linear: Tensor,
    stepper: Stepper,
    frequency: Operator,
    duration: float,
    max_steps: float,
) -> Tensor:
    """Integrate each sample over `duration` at its own CFL limit. Differentiable.

    `linear` has the sample axis too. `frequency` gives each sample's top wavenumber times its top
    speed. A sample becomes NaN as soon as it is on course for more than `max_steps`.
    """
    remaining = np.full(len(state), float(duration))
    taken = np.zeros(len(state))
    while (active := np.flatnonzero(remaining)).size:
        allow_interruption()
        rates = np.array(frequency(state.detach()[_index(active, state)]).tolist())
        needed = np.ceil(remaining[active] * rates / COURANT).clip(min=1)
        viable = taken[active] + needed <= max_steps
        if not viable.all():
            state = state.index_fill(0, _index(active[~viable], state), torch.nan)
            remaining[active[~viable]] = 0
            continue
        # With the longest runs first, the samples still running are always a leading slice.
        order = np.argsort(-needed, kind="stable")
        active, needed = active[order], needed[order]
        counts = needed.clip(max=SEGMENT).astype(int)
        index = _index(active, state)
        dt = torch.tensor((remaining[active] / needed).tolist(), dtype=torch.float64)
        dt = dt.to(state.device).view(-1, *[1] * (state.ndim - 1))
        weights = recomputed(functools.partial(step_weights, dtype=state.dtype), linear[index], dt)
        state = state.index_copy(0, index, _ragged_steps(state[index], weights, stepper, counts))
        remaining[active] *= 1 - counts / needed
        taken[active] += counts
    return state


def _index(samples: np.ndarray, state: Tensor) -> Tensor:
    return torch.tensor(samples.tolist(), device=state.device)


def _ragged_steps(
    state: Tensor, weights: Sequence[Tensor], stepper: Stepper, counts: np.ndarray
) -> Tensor:
    """Take counts[i] steps of sample i, for counts in descending order."""
    finished, done = [], 0
    for count in np.unique(counts).tolist():
        state = _steps(stepper, state, [w[: len(state)] for w in weights], count - done)
        running = int((counts > count).sum())
        finished.append(state[running:])
        state, done = state[:running], count
    return torch.cat(finished[::-1])


def _steps(stepper: Stepper, state: Tensor, weights: Sequence[Tensor], count: int) -> Tensor:
    if not is_recomputed(state, *weights):
        return stepper(state, weights, count)

    def part(steps: int, state: Tensor, *weights: Tensor) -> list[Tensor]:
        return [stepper(state, weights, steps)]

    for done in range(0, count, TAPED_STEPS):
        steps = min(TAPED_STEPS, count - done)
        [state] = recomputed(functools.partial(part, steps), state, *weights)
    return state


def take_steps(nonlinear: Operator, u: Tensor, weights: Sequence[Tensor], count: int) -> Tensor:
    """With `nonlinear` bound, a `Stepper`."""
    half_decay, half_gain, change, first, middle, last = weights
    for _ in range(count):
        allow_interruption()
        decayed = half_decay * u
        at_u = nonlinear(u)
        a = torch.addcmul(decayed, half_gain, at_u)
        at_a = nonlinear(a)
        allow_interruption()
        at_b = nonlinear(torch.addcmul(decayed, half_gain, at_a))
        slope = torch.add(at_b, at_u, alpha=-0.5)
        at_c = nonlinear(torch.addcmul(half_decay * a, half_gain, slope, value=2))
        # exp(z) - 1 keeps a slow decay that exp(z) would round away in single precision.
        u = torch.addcmul(u, change, u)
        u = u.addcmul(first, at_u).addcmul(middle, at_a + at_b).addcmul(last, at_c)
    return u


def step_weights(linear: Tensor, dt: float | Tensor, dtype: torch.dtype) -> list[Tensor]:
    z = linear.to(torch.promote_types(linear.dtype, torch.float64)) * dt
    # The closed form of φ₃ cancels near 0, where its series takes over.
    small = z.abs() < 1e-2
    near, far = z.where(small, 0), z.where(~small, 1)
    near3 = 1 / 6 + near * (1 / 24 + near * (1 / 120 + near / 720))
    near2 = 1 / 2 + near * near3
    change = torch.expm1(z)
    phi1 = torch.where(small, 1 + near * near2, change / far)
    phi2 = torch.where(small, near2, (phi1 - 1) / far)
    phi3 = torch.where(small, near3, (phi2 - 1 / 2) / far)
    half_decay = torch.exp(z / 2)
    weights = (
        half_decay,
        dt * phi1 / (1 + half_decay),
        change,
        dt * (phi1 - 3 * phi2 + 4 * phi3),
        dt * (2 * phi2 - 4 * phi3),
        dt * (4 * phi3 - phi2),
    )
    return [weight.to(dtype) for weight in weights]
