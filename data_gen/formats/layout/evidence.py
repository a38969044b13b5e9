"""What the values of a few samples show about an array. NaN is passed over throughout."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from data_gen.signature import Array

if TYPE_CHECKING:
    from data_gen.formats.layout.views import Timeline, View

SMOOTH = 0.5
"""Under this `roughness`, neighbours resemble each other."""


def _mean(values: Array, axis: int | tuple[int, ...] | None = None, keep: bool = False) -> Array:
    present = np.isfinite(values)
    total = np.where(present, values, 0).sum(axis, keepdims=keep)
    with np.errstate(invalid="ignore"):
        return total / present.sum(axis, keepdims=keep)


def _sizes(values: Array) -> Array:
    """Each sample's root mean square."""
    return np.sqrt(_mean(values.reshape(len(values), -1) ** 2, 1))


def roughness(values: Array, axis: int) -> float:
    """Near 0 where neighbours along an axis are alike, and 1 or more where they are unrelated."""
    spread = _mean((values - _mean(values, axis, keep=True)) ** 2)
    return float(_mean(np.diff(values, axis=axis) ** 2) / (2 * spread)) if spread > 0 else np.inf


def repeats(state: "View", trajectory: "View") -> bool:
    """Whether a trajectory begins with this state's frames, up to rounding."""
    held = state.frames or 1
    if state.frame_shape != trajectory.frame_shape or (trajectory.frames or 0) <= held:
        return False
    if state.samples not in (None, trajectory.samples):
        return False
    before, first, second = state.peek(), trajectory.peek(), trajectory.peek(1)
    gap = _sizes(first - before)
    # Beside a large step, any tiny field would pass for a first frame of zeros.
    slack = 1e-3 * np.minimum(_sizes(second - first), _sizes(before))
    known = np.isfinite(gap + slack)
    return bool(known.any() and np.mean(gap[known] <= slack[known]) > 0.9)


def precedes(state: "View", trajectory: "View") -> bool:
    """Whether a state lies about one step before a trajectory's first frame."""
    if state.frame_shape != trajectory.frame_shape or (trajectory.frames or 0) < 2:
        return False
    if state.samples != trajectory.samples:
        return False
    before = state.peek((state.frames or 1) - 1)
    first, second = trajectory.peek(), trajectory.peek(1)
    sizes = np.stack([_sizes(first - before), _sizes(second - first)])
    sizes = np.vstack([sizes, _sizes(np.roll(first, 1, 0) - before)])
    sizes = sizes[:, np.isfinite(sizes).all(0)]
    if not sizes.size:
        return False
    gap, step, unrelated = np.median(sizes, 1)
    # A source term also resembles the first frame, but lies many steps away from it.
    return bool(gap < 3 * step and gap < 0.8 * unrelated)


def _lines(view: "View", axis: int) -> Array:
    """Lines of nodes along a space axis, from samples that are brought to one size."""
    frames = view.frames or 1
    values = np.concatenate([view.peek(frame) for frame in {frames // 3, 2 * frames // 3}])
    values = np.moveaxis(values, axis - len(view.grid), -1)
    sizes = _sizes(values - _mean(values, -1, keep=True))
    varied = sizes > 0
    values = values[varied] / sizes[varied].reshape(-1, *[1] * (values.ndim - 1))
    return values.reshape(-1, view.grid[axis])


def wraps(fields: Sequence["View"], axis: int, likely: bool = False) -> bool:
    """Whether every field runs across the ends of a space axis as it does anywhere else.

    Where the coordinates make that `likely`, the fields need only show no jump and no wall.
    """
    verdicts = [_seamless(_lines(view, axis), likely) for view in fields]
    return any(verdicts) and False not in verdicts


def _seamless(lines: Array, likely: bool) -> bool | None:
    # Noise has no seam, but shows nothing by that.
    if not lines.size or roughness(lines, 1) > SMOOTH:
        return None
    slopes = np.roll(lines, -1, 1) - lines
    slope, bend = _mean(np.abs(slopes), 0), _mean(np.abs(slopes - np.roll(slopes, 1, 1)), 0)
    if len(slope) < 6 or not np.isfinite([*bend[:2], *bend[-2:]]).all():
        return False
    # Equal ends, such as walls or a repeated node, leave a gap across the seam that is too small.
    level = 0.4 * min(slope[0], slope[-2]) < slope[-1] <= 1.5 * np.nanmax(slope[:-1])
    # A kink at the ends is small beside one at an obstacle, so it is judged by its neighbours.
    near = np.nanmax([*bend[1:4], *bend[-4:-1]])
    smooth = max(bend[0], bend[-1]) <= min(
        np.inf if likely else 2 * near, 1.5 * np.nanmax(bend[1:-1])
    )
    # A field that dies away towards an end has no seam either.
    lively = likely or min(slope[0], slope[-2]) > 0.4 * np.nanmean(slope)
    return bool(level and smooth and lively)


def ends_coincide(fields: Sequence["View"], axis: int) -> bool:
    """Whether the last node along an axis only repeats the first."""
    lines = np.concatenate([_lines(view, axis) for view in fields])
    across, inside = _mean(np.abs(lines[:, -1] - lines[:, 0])), _mean(np.abs(np.diff(lines[:, :2])))
    return bool(across < 1e-3 * inside)


def scattered(view: "View") -> bool:
    """Whether a line's values are those of nodes in no order, such as a mesh's.

    Nodes that are next in the array then differ widely, though each has a close likeness elsewhere.
    """
    values = view.peek((view.frames or 1) // 2).reshape(-1, view.grid[0])[:, :1024]
    values = values[np.isfinite(values).all(1)]
    if len(values) < 8 or values.shape[1] <= 64 or roughness(values, 1) < SMOOTH / 2:
        return False
    squares = (values**2).sum(0)
    distances = squares[:, None] + squares - 2 * values.T @ values
    np.fill_diagonal(distances, np.inf)
    return bool(distances.min(1).mean() < 0.1 * np.diagonal(distances, 1).mean())


def schedule_delay(schedule: "View", timeline: "Timeline", spare: int) -> int:
    """How many leading values of a schedule, at most `spare`, come before the first step.

    A value at a frame's time may drive the step that starts there or the one that ends there.
    A linear fit of each step's change shows which, and where it does not the answer is 0.
    """
    count = len(timeline.later.peek())
    steps = min(len(timeline) - 1, 16)

    def rows(source: "View | Timeline", first: int) -> Array:
        frames = (
            source.read(0, count, first + step, 1).reshape(count, -1) for step in range(steps)
        )
        values = np.concatenate([f[:, :: f.shape[1] // 256 + 1].astype(np.float64) for f in frames])
        return values[:, np.isfinite(values).any(0)]

    tables = [rows(timeline, 0), rows(timeline, 1), *(rows(schedule, d) for d in range(spare + 1))]
    size = np.abs(tables[1]).max(1, initial=0)
    sound = np.logical_and.reduce([np.isfinite(table).all(1) for table in tables])
    if sound.sum() < 60:
        return 0
    sound &= size <= 1e3 * np.median(size[sound])
    before, after, *drives = (table[sound] - table[sound].mean(0) for table in tables)

    def leading(table: Array) -> Array:
        vectors, weights, _ = np.linalg.svd(table, full_matrices=False)
        return vectors[:, :8][:, weights[:8] > 1e-6 * weights[:1]]

    misfits = []
    for drive in drives:
        known = np.hstack([leading(before), leading(drive)])
        fitted = known @ np.linalg.lstsq(known, after - before, rcond=None)[0]
        misfits.append(np.linalg.norm(after - before - fitted))
    return int(np.argmin(misfits)) if min(misfits) < 0.7 * misfits[0] else 0
