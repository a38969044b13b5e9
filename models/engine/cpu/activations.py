"""Activations as vector code, from minimax fits that need no exponential. NaN stays NaN.

Each takes several vectors at once, which hides the latency of one's chain of operations. Each is
also given the addresses of as many slopes, which only those for derivatives use.
"""

from collections.abc import Sequence

import numpy as np

from models.engine.cpu.builder import FLOAT, Builder, State, Value

GELU_LIMIT = 5.5
GELU_ROOT = (
    3.49087190e-06, -3.88642147e-05, -2.42442693e-05, 0.00159137009, -0.000740888587,
    -0.0319017209, -0.0914611965, 0.917004108,
)  # fmt: skip
"""The eighth root of the normal tail. Unlike rounding, a fit's error adds up over a rollout."""
TANH_LIMIT = 8.5
TANH_NUMERATOR = (1.4269054015e-08, 2.1250921227e-05, 0.0035340194338, 0.13413240683, 1.0)
TANH_DENOMINATOR = (8.1450530536e-07, 0.00033488526311, 0.026022723132, 0.46746563414, 1.0)
"""tanh(x) / x, as polynomials in x²."""
LEAK = 0.01


def _gelu(f: Builder, xs: State, slopes: State) -> State:
    """max(x, 0) − |x| Q(|x|), where Q is the tail."""
    ts = _sizes(f, xs)
    tails = _polynomial(f, GELU_ROOT, ts)
    for _ in range(3):
        tails = [f.fmul(q, q) for q in tails]
    parts = zip(xs, ts, tails, strict=True)
    return [f.fma(f.fneg(t), q, _bound(f, x, "<", 0)) for x, t, q in parts]


def _recorded_gelu(f: Builder, xs: State, slopes: State) -> State:
    """Also stores its slope: Q + |x| Q′ below zero, and one less that above."""
    ts, eight = _sizes(f, xs), _constant(f, 8)
    roots, rates = (_polynomial(f, c, ts) for c in (GELU_ROOT, np.polyder(GELU_ROOT).tolist()))
    for x, t, root, rate, place in zip(xs, ts, roots, rates, slopes, strict=True):
        square = f.fmul(root, root)
        seventh = f.fmul(f.fmul(square, square), f.fmul(square, root))
        slope = f.fmul(seventh, f.fma(f.fmul(t, eight), rate, root))
        below = f.fcmp_ordered("<", x, _constant(f, 0))
        f.write(place, f.select(below, slope, f.fsub(_constant(f, 1), slope)))
    return _gelu(f, xs, slopes)


def _sloped(f: Builder, xs: State, slopes: State) -> State:
    return [f.fmul(x, f.read(place, f.vector)) for x, place in zip(xs, slopes, strict=True)]


def _tanh(f: Builder, xs: State, slopes: State) -> State:
    xs = [_bound(f, _bound(f, x, ">", TANH_LIMIT), "<", -TANH_LIMIT) for x in xs]
    squares = [f.fmul(x, x) for x in xs]
    above, below = (_polynomial(f, c, squares) for c in (TANH_NUMERATOR, TANH_DENOMINATOR))
    return list(map(f.fdiv, map(f.fmul, xs, above), below))


def _relu(f: Builder, xs: State, slopes: State) -> State:
    return [_bound(f, x, "<", 0) for x in xs]


def _leaky_relu(f: Builder, xs: State, slopes: State) -> State:
    zero, leak = _constant(f, 0), _constant(f, LEAK)
    return [f.select(f.fcmp_ordered("<", x, zero), f.fmul(x, leak), x) for x in xs]


def _silu(f: Builder, xs: State, slopes: State) -> State:
    halves = [f.fmul(x, _constant(f, 0.5)) for x in xs]
    return list(map(f.fma, halves, _tanh(f, halves, slopes), halves))


def _rsqrt(f: Builder, xs: State, slopes: State) -> State:
    return [f.fdiv(_constant(f, 1), f.intrinsic("sqrt.{vector}", f.vector, x)) for x in xs]


def _sizes(f: Builder, xs: State) -> State:
    return [_bound(f, f.intrinsic("fabs.{vector}", f.vector, x), ">", GELU_LIMIT) for x in xs]


def _constant(f: Builder, value: float) -> Value:
    return f.vector([FLOAT(value)] * f.lanes)


def _bound(f: Builder, x: Value, beyond: str, limit: float) -> Value:
    edge = _constant(f, limit)
    return f.select(f.fcmp_ordered(beyond, x, edge), edge, x)


def _polynomial(f: Builder, coefficients: Sequence[float], xs: State) -> State:
    sums = [_constant(f, coefficients[0])] * len(xs)
    for coefficient in coefficients[1:]:
        sums = [f.fma(s, x, _constant(f, coefficient)) for s, x in zip(sums, xs, strict=True)]
    return sums


ACTIVATIONS = {
    "gelu": _gelu,
    "tanh": _tanh,
    "relu": _relu,
    "leaky_relu": _leaky_relu,
    "silu": _silu,
    "rsqrt": _rsqrt,
    "recorded_gelu": _recorded_gelu,
    "sloped": _sloped,
}
