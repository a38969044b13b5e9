"""Solves u_t = D u_xx + R(u) on a periodic interval, for any points in space and time.

Strang splitting alternates the exact flows of the two terms. Richardson extrapolation between
grids makes it fourth order and measures its error. Steps are even in √t, as rough initial values
change fastest at first.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch

from data_gen.errors import SolverError
from data_gen.numerics.interruption import allow_interruption
from data_gen.signature import Array, Axis

Flow = Callable[[Array, float], Array]
"""Advances u_t = R(u) exactly by a given time."""

TOLERANCE = 3e-5
"""The rms change between two extrapolated answers at which the finer one is accepted."""
MAX_CELLS = 2**24
STENCIL = 6
CHUNK = 2**14


@dataclass(frozen=True)
class History:
    """A solution's frames [steps + 1, nodes]. Calling it interpolates at points x, t [n, 1]."""

    frames: torch.Tensor
    domain: tuple[Axis, Axis]
    coarse_frames: torch.Tensor
    """The same from the grid before, which has half the steps and nodes."""

    def coarser(self) -> "History":
        return replace(self, frames=self.coarse_frames)

    def __call__(self, x: torch.Tensor, t: torch.Tensor) -> torch.Tensor:
        parts = zip(x.cpu().split(CHUNK), t.cpu().split(CHUNK), strict=True)
        return torch.cat([self._interpolate(*part) for part in parts]).to(x.device)

    def _interpolate(self, x: torch.Tensor, t: torch.Tensor) -> torch.Tensor:
        allow_interruption()
        space, time = self.domain
        count, nodes = self.frames.shape
        column = (x - space.start) / (space.stop - space.start) * nodes
        row = (t / time.stop).sqrt() * (count - 1)
        left = column.floor() - (STENCIL // 2 - 1)
        top = (row.floor() - (STENCIL // 2 - 1)).clamp(0, count - STENCIL)
        offsets = torch.arange(STENCIL)
        near = self.frames[
            (top.long() + offsets)[:, :, None], ((left.long() + offsets) % nodes)[:, None]
        ]
        weights = _lagrange(row - top)[:, :, None] * _lagrange(column - left)[:, None]
        return (near * weights).sum((1, 2))[:, None]


def _lagrange(position: torch.Tensor) -> torch.Tensor:
    """Weights [n, STENCIL] that interpolate values at 0, 1, ... to positions [n, 1]."""
    nodes = torch.arange(STENCIL, dtype=position.dtype)
    return torch.linalg.vander(position[:, 0], N=STENCIL) @ torch.linalg.vander(nodes).inverse()


def _extrapolated(coarse: Array, fine: Array) -> Array:
    return (4 * fine[::2, ::2] - coarse) / 3


def _settled(previous: Array, answer: Array) -> bool:
    change = np.abs(answer[::2, ::2] - previous)
    return np.mean(change**2) < TOLERANCE**2 and _resolves_time(answer)


def _resolves_time(frames: Array) -> bool:
    """Whether interpolation between frames holds. Exact flows can leap over a fast transient."""
    error = np.abs(np.diff(frames, STENCIL, axis=0)) / 40
    return bool(np.mean(error**2, axis=1).max() < TOLERANCE**2)


@dataclass(frozen=True)
class SplitProblem:
    domain: tuple[Axis, Axis]
    initial: Callable[[torch.Tensor], torch.Tensor]
    diffusivity: complex
    """Imaginary for a dispersive equation, whose solution is then complex."""
    nodes: int = 128
    steps: int = 32
    """The first grid. Both sizes double until the answer settles."""

    def solve(self, react: Flow) -> History:
        coarse, previous = self._march(react, 1), None
        scale = 2
        while self.nodes * self.steps * scale**2 <= MAX_CELLS:
            fine = self._march(react, scale)
            with np.errstate(all="ignore"):
                answer = _extrapolated(coarse, fine)
                if previous is not None and _settled(previous, answer):
                    frames, coarse_frames = map(torch.from_numpy, (answer, previous))
                    return History(frames, self.domain, coarse_frames)
            coarse, previous, scale = fine, answer, 2 * scale
        raise SolverError(
            f"The solution did not settle on a grid of {coarse.shape[1]:,} nodes."
            " Use milder parameters."
        )

    def solve_like(self, history: History, react: Flow) -> torch.Tensor:
        """Frames on the grid of a nearby problem's solution, so that the two differ smoothly."""
        scale = history.frames.shape[1] // self.nodes
        answer = _extrapolated(self._march(react, scale), self._march(react, 2 * scale))
        return torch.from_numpy(answer)

    def _march(self, react: Flow, scale: int) -> Array:
        space, time = self.domain
        nodes, steps = self.nodes * scale, self.steps * scale
        real = not isinstance(self.diffusivity, complex)
        fft = np.fft
        forward, inverse = (fft.rfft, fft.irfft) if real else (fft.fft, fft.ifft)
        cycles = (fft.rfftfreq if real else fft.fftfreq)(nodes, (space.stop - space.start) / nodes)
        decay = -self.diffusivity * (2 * np.pi * cycles) ** 2
        frames = np.empty((steps + 1, nodes), float if real else complex)
        frames[0] = self.initial(torch.from_numpy(space.nodes(nodes))).numpy()
        # A grid too coarse may overflow. Its answer then fails the test of convergence.
        with np.errstate(all="ignore"):
            for i, step in enumerate(np.diff(time.stop * np.linspace(0, 1, steps + 1) ** 2)):
                allow_interruption()
                spectrum = forward(react(frames[i], step / 2)) * np.exp(decay * step)
                frames[i + 1] = react(inverse(spectrum), step / 2)
        return frames
