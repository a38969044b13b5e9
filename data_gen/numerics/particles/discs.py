"""The discrete element method for equal discs in the unit square, which slide and do not spin.

Positions and velocities are complex numbers. A wall acts as the disc's own mirror image would, so
it has the same restitution and contact time as another disc.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from data_gen.numerics.interruption import allow_interruption
from data_gen.numerics.particles.neighbours import close_pairs
from data_gen.signature import Array

_INWARD = np.array([1, 1j, -1, -1j])
_WALL_OFFSETS = np.array([0.0, 0.0, 1.0, 1.0])
"""With the inward normal n, a point z is Re(z n̄) plus this far from each wall."""


@dataclass(frozen=True)
class Discs:
    radius: float
    gravity: float
    restitution: float
    contact_time: float
    """Of an impact with no damping."""

    @property
    def frequency(self) -> float:
        return math.pi / self.contact_time

    @cached_property
    def damping_ratio(self) -> float:
        """A contact ends when its force does, so ln e = −2ζ arccos(ζ) / √(1 − ζ²)."""

        def excess(ratio: float) -> float:
            loss = 2 * ratio * math.acos(ratio) / math.sqrt(1 - ratio**2)
            return loss + math.log(self.restitution)

        return scipy.optimize.brentq(excess, 0, 1 - 1e-9)

    def frames(
        self, position: Array, velocity: Array, friction: Array, times: tuple[float, int, int]
    ) -> Array:
        """[frames, n], by velocity Verlet. `times` is the interval, the frames and the substeps."""
        interval, count, substeps = times
        step, skin = interval / substeps, self.radius
        position, frames = position.copy(), np.empty((count, len(position)), complex)
        contacts, listed = _Contacts(self, position, friction, skin), position.copy()
        acceleration = contacts.accelerations(position, velocity, step)
        halfway = velocity + step / 2 * acceleration
        for frame in frames:
            allow_interruption()
            for _ in range(substeps):
                position += step * halfway
                if np.abs(position - listed).max() > skin / 2:
                    contacts, listed = _Contacts(self, position, friction, skin), position.copy()
                velocity = halfway + step / 2 * acceleration
                acceleration = contacts.accelerations(position, velocity, step)
                halfway += step * acceleration
            frame[:] = position
        return frames


class _Contacts:
    """The pairs and walls that may touch before any disc has moved by half the `skin`."""

    def __init__(self, discs: Discs, position: Array, friction: Array, skin: float) -> None:
        self.discs = discs
        points = np.stack([position.real, position.imag])
        first, self.second = close_pairs(points, 2 * discs.radius + skin)
        distances = (position[:, None] * _INWARD.conj()).real + _WALL_OFFSETS
        walled, walls = np.nonzero(distances < discs.radius + skin / 2)
        self.first, self.pairs = np.concatenate([first, walled]), len(first)
        self.inward, self.wall_offsets = _INWARD[walls], _WALL_OFFSETS[walls]
        others = np.concatenate([self.second, walled])
        self.friction = np.minimum(friction[self.first], friction[others])

    def accelerations(self, position: Array, velocity: Array, step: float) -> Array:
        discs, pairs = self.discs, self.pairs
        offset, relative = position[self.first], velocity[self.first]
        offset[:pairs] -= position[self.second]
        relative[:pairs] -= velocity[self.second]
        clearance = (offset[pairs:] * self.inward.conj()).real + self.wall_offsets
        offset[pairs:] = 2 * clearance * self.inward
        relative[pairs:] *= 2
        distance = np.abs(offset)
        normal = offset * (1 / distance)
        relative *= normal.conj()  # Now the speed of parting, plus i times that of sliding.
        overlap, closing = 2 * discs.radius - distance, -step / 2 * relative.real
        # The dashpot counts for the part of the step in contact, or impacts would be first order.
        pressed = np.maximum(overlap + closing, 0) - np.maximum(overlap - closing, 0)
        spring = discs.frequency**2 / 2 * np.maximum(overlap, 0)
        push = np.maximum(spring + discs.damping_ratio * discs.frequency / step * pressed, 0)
        grip = self.friction * push
        drag = np.minimum(np.maximum(discs.frequency / 2 * relative.imag, -grip), grip)
        force = (push - 1j * drag) * normal
        total = np.full(len(position), -1j * discs.gravity)
        np.add.at(total, self.first, force)
        np.subtract.at(total, self.second, force[:pairs])
        return total
