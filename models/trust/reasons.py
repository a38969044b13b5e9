"""Says in a sentence what is unfamiliar about a sample, and where."""

import numpy as np

from data_gen.signature import Array, Arrays, Signature, Variable
from models.trust.alarms import Rank, Reason
from models.trust.familiarity import Familiarity
from models.trust.observers.base import Group, Observer, Subject

STANDS_OUT = 2.5
"""A feature is named as the cause only if it is this many spreads from the usual."""


def place(signature: Signature, variable: Variable, scores: Array) -> str:
    """Where `scores`, which is shaped as one sample of the variable, is highest."""
    index = np.unravel_index(np.fmax(scores, -np.inf).argmax(), scores.shape)
    words = []
    for name, at, size in zip(variable.axes, index, scores.shape, strict=True):
        axis = signature.axis(name)
        if axis.kind == "space" and axis.located:
            words.append(f"{name} = {axis.nodes(size)[at]:.4g} {axis.units}".rstrip())
        else:
            words.append(f"step {at + 1}" if axis.kind == "steps" else f"{name} index {at}")
    return ", ".join(words)


def beyond(subject: Subject, variable: Variable, field: Array) -> Reason | None:
    """If a field passes the lowest or highest value that it had anywhere in training."""
    signature, known = subject.signature, subject.extremes[variable.name]
    low, high = float(np.nanmin(field)), float(np.nanmax(field))
    under, over = known.low - low, high - known.high
    if max(under, over) <= 0.01 * (known.high - known.low):
        return None
    seen = f"{known.low:.4g} to {known.high:.4g}"
    if low == high:
        text = f"is {low:.4g} everywhere, outside the training data ({seen})"
    else:
        end, sign = ("highest", 1) if over > under else ("lowest", -1)
        there = place(signature, variable, sign * field)
        text = (
            f"ranges from {low:.4g} to {high:.4g}, outside the training data ({seen}),"
            f" and is {end} at {there}"
        )
    return Reason(Rank.FIELD_RANGE, f"{variable.name} {text}.")


def explain(observer: Observer, familiarity: Familiarity, row: Array, sample: Arrays) -> Reason:
    """For one scaled row of features, and the inputs that it came from."""
    signature, given = observer.signature, observer.given
    for name, variable in given.items():
        if reason := beyond(observer.subject, variable, sample[name]):
            return reason
    distances = np.fmin(familiarity.squared_distances(row[None])[0], np.inf)
    regime = distances.max(1).argmin()
    *_, group = max(
        (group.variable in given and distance > 1, distance, group)
        for group, distance in zip(observer.groups, distances[regime].tolist(), strict=True)
    )
    name = group.variable
    if name in given and np.nanmin(sample[name]) == np.nanmax(sample[name]):
        value = f"{np.nanmax(sample[name]):.4g}"
        return Reason(Rank.FIELD_RANGE, f"{name} is {value} everywhere, unlike the training data.")
    if group.kind == "values":
        change = (row - familiarity.centres[regime]) / familiarity.state["spreads"][regime]
        return _values(observer, group, change, given[name], sample[name])
    if group.kind == "shape":
        text = f"{name} has a large-scale shape unlike the training data's."
        return Reason(Rank.FIELD_SHAPE, text)
    names = ", ".join(variable.name for variable in signature.inputs)
    if group.kind == "prediction":
        text = f"The {name} that is predicted from {names} is unlike those seen in calibration."
    else:
        text = f"The sizes of {names} and of the prediction do not go together as in training."
    return Reason(Rank.PREDICTION, text)


def mismatch(
    observer: Observer, familiarity: Familiarity, rows: Array, sample: int, step: int
) -> Reason:
    """For a familiarity with one group for each summary of an input."""
    distances = np.fmin(familiarity.squared_distances(rows[sample][None])[0], np.inf)
    name = observer.owners[distances[distances.max(1).argmin()].argmax()].name
    text = f"{name} has a shape, a size and a roughness that never went together in training."
    return Reason(Rank.FIELD_MIX, text)


def _values(
    observer: Observer, group: Group, change: Array, variable: Variable, field: Array
) -> Reason:
    worst = group.columns[int(np.abs(change[group.columns]).argmax())]
    column, where, more = worst - group.start, observer.where, change[worst] > 0
    rank, usual = Rank.FIELD_VALUES, "than is usual in the training data"
    if abs(change[worst]) < STANDS_OUT:
        rank, what = (
            Rank.FIELD_SHAPE,
            "has a mix of coarse and fine detail unlike the training data",
        )
    elif column == 0:
        rank, mean = Rank.FIELD_MEAN, np.nanmean(field, dtype=np.float64)
        what = f"has a mean of {mean:.4g}, {'higher' if more else 'lower'} {usual}"
    elif column in where.extremes:
        end, sign = ("lowest", -1) if column == where.extremes[0] else ("highest", 1)
        value, there = (
            sign * np.nanmax(sign * field),
            place(observer.signature, variable, sign * field),
        )
        what = f"is {value:.4g} at its {end}, at {there}, {'higher' if more else 'lower'} {usual}"
    elif column in where.bands[len(where.bands) // 2 :]:
        what = f"is {'rougher' if more else 'smoother'} {usual}"
    elif column in where.bands:
        what = f"has {'more' if more else 'less'} large-scale variation {usual}"
    else:
        span = f"{np.nanmin(field):.4g} to {np.nanmax(field):.4g}"
        what = f"ranges from {span}, {'further from' if more else 'nearer to'} the mean {usual}"
    return Reason(rank, f"{variable.name} {what}.")
