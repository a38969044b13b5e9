"""Says in a sentence what is unfamiliar about a sample."""

from collections.abc import Mapping, Sequence

import numpy as np

from data_gen.signature import Array, Arrays
from models.trust.features import Features, Group
from models.trust.profile import Profile


def explain(
    features: Features,
    profile: Profile,
    row: Array,
    sample: Arrays,
    ranges: Mapping[str, Sequence[float]],
) -> str:
    """For one scaled row of features, and the inputs that it came from."""
    for name in features.inputs:
        low, high = float(sample[name].min()), float(sample[name].max())
        least, most = ranges[name]
        slack = 0.01 * (most - least)
        if low < least - slack or high > most + slack or high - low < slack:
            return (
                f"{name} ranges from {low:.3g} to {high:.3g}, unlike the training data"
                f" ({least:.3g} to {most:.3g})."
            )
    distances = profile.familiarity.squared_distances(row[None])[0]
    regime = distances.max(1).argmin()
    # An odd input makes an odd prediction, so the input is blamed first.
    _, _, group = max(
        (group.variable in features.inputs and distance > 1, distance, group)
        for group, distance in zip(features.groups, distances[regime].tolist(), strict=True)
    )
    if group.kind == "values":
        change = (row - profile.familiarity.centres[regime]) / profile.state["spreads"][regime]
        return _values(features, group, change, sample[group.variable])
    if group.kind == "shape":
        return f"{group.variable} has a large-scale shape unlike any in the training data."
    if group.kind == "prediction":
        return f"The predicted {group.variable} is unlike any that the bound was calibrated on."
    names = ", ".join(variable.name for variable in features.signature.inputs)
    return f"The sizes of {names} and of the prediction do not go together as in the training data."


def _values(features: Features, group: Group, change: Array, field: Array) -> str:
    worst = group.columns[int(np.abs(change[group.columns]).argmax())]
    column, where, more = worst - group.start, features.summary, change[worst] > 0
    if column == where.mean:
        what = f"has a mean of {field.mean(dtype=np.float64):.3g}, unlike"
    elif column in where.extremes:
        what = f"ranges from {field.min():.3g} to {field.max():.3g}, unlike"
    elif column in where.bands[len(where.bands) // 2 :]:
        what = "is rougher than" if more else "is smoother than"
    else:
        what = "varies more than" if more else "varies less than"
    return f"{group.variable} {what} the training data."


def grid_text(grid: Sequence[int]) -> str:
    return "×".join(map(str, grid))
