"""The simple forecasts of a series: the last value, yesterday's, and a linear ARX model."""

from dataclasses import dataclass

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

from data_gen.arrays import join
from data_gen.datasets.windows import Windows
from data_gen.series import DURATIONS, TIMES, Record, controls_of, history_name, output_names
from data_gen.signature import Array, Arrays, Signature

ORDERS = (1, 2, 4, 8)
TRIED_WINDOWS = 64
MAX_FILLED = 8
"""A record on an even clock has at most this many times its rows."""
_ARX = "arx "


@dataclass(frozen=True)
class LastValue:
    signature: Signature
    name: str = "the last value"

    def predict(self, samples: Arrays) -> Arrays:
        """A sensor with no reading in the history is given the mean of the others."""
        guesses = {}
        for name in output_names(self.signature):
            past = samples[history_name(name)]
            newest = (~np.isnan(past[:, ::-1])).argmax(1, keepdims=True)
            last = np.take_along_axis(past[:, ::-1], newest, 1)
            others = np.nanmean(last, tuple(range(1, last.ndim)), keepdims=True)
            last = np.where(np.isnan(last), others, last)
            guesses[name] = np.broadcast_to(last, samples[name].shape)
        return guesses


@dataclass(frozen=True)
class LastCycle:
    """The reading at the same time of the last day, or else the last value."""

    signature: Signature
    record: Record
    name: str

    def predict(self, samples: Arrays) -> Arrays:
        rollout, guesses = self.signature.rollout, LastValue(self.signature).predict(samples)
        assert rollout is not None and rollout.period is not None
        for name, guess in guesses.items():
            ahead = rollout.interval * np.arange(1, guess.shape[1] + 1)
            back = rollout.period * np.ceil(ahead / rollout.period - 1e-9)
            wanted = samples[TIMES][:, -1:] + ahead - back
            rows = np.rint((wanted - self.record.times[0]) / rollout.interval).astype(int)
            earlier = self.record.values[name][rows.clip(0, len(self.record) - 1)]
            guesses[name] = np.where(np.isnan(earlier) | (rows < 0)[..., None], guess, earlier)
        return guesses


@dataclass(frozen=True)
class ARX:
    """Each channel follows its own past and the controls' past, linearly, on an even clock."""

    signature: Signature
    weights: Arrays
    """For each output, [channels, order + (order + 1) * controls + 1]."""
    name: str = "a linear ARX model"

    @np.errstate(all="ignore")
    def predict(self, samples: Arrays) -> Arrays:
        guesses = {name: np.empty_like(samples[name]) for name in output_names(self.signature)}
        for index in range(len(samples[TIMES])):
            for name, values in self._run({n: x[index] for n, x in samples.items()}).items():
                guesses[name][index] = values.reshape(guesses[name].shape[1:])
        return guesses

    def _run(self, sample: Arrays) -> Arrays:
        assert self.signature.rollout is not None
        interval, names = self.signature.rollout.interval, controls_of(self.signature)
        past = (sample[TIMES] - sample[TIMES][-1]) / interval
        future = sample[DURATIONS].cumsum(dtype=np.float64) / interval
        given = [np.concatenate([sample[history_name(name)], sample[name]]) for name in names]
        times, answers = np.concatenate([past, future]), {}
        for name in output_names(self.signature):
            weights, width = self.weights[_ARX + name], sum(x[0].size for x in given)
            order = (weights.shape[1] - 1 - width) // (1 + width)
            clock = np.arange(1 - order, np.ceil(future[-1] - 1e-6) + 1)
            drives = _drives(_resampled(clock, times, given), order) @ weights[:, order:].T
            starts = _resampled(clock[:order], past, [sample[history_name(name)]])
            channels = []
            for own, drive, start in zip(weights[:, :order], drives.T, starts.T, strict=True):
                poles = np.append([1], -own[::-1])
                state = scipy.signal.lfiltic([1.0], poles, start[::-1])
                course = np.append(start, scipy.signal.lfilter([1.0], poles, drive, zi=state)[0])
                channels.append(np.interp(future, clock, course))
            answers[name] = np.column_stack(channels)
        return answers


def series_baselines(data: Windows, trained: Arrays) -> list[LastValue | LastCycle | ARX]:
    """`trained` is from `fit_arx`."""
    signature = data.signature
    assert signature.rollout is not None
    found: list[LastValue | LastCycle | ARX] = [LastValue(signature)]
    if trained:
        found.append(ARX(signature, trained))
    if (period := signature.rollout.period) and not signature.stepping and len(data.records) == 1:
        name = "yesterday's value" if period == 86400 else f"the value {period:g} earlier"
        found.append(LastCycle(signature, data.records[0], name))
    return found


def fit_arx(training: Windows) -> Arrays:
    """By least squares, with the order that runs best on the training windows. Logs only."""
    signature, weights = training.signature, {}
    if not signature.stepping:
        return {}
    picks = np.unique(np.linspace(0, len(training) - 1, TRIED_WINDOWS, dtype=int))
    windows = join(training.read(index, index + 1) for index in picks)
    fits = [_least_squares(training, order) for order in ORDERS if order <= training.history]
    guesses = [ARX(signature, each).predict(windows) for each in fits]
    for name in output_names(signature):
        misses = np.abs([each[name] - windows[name] for each in guesses], dtype=np.float64)
        errors = misses[:, ~np.isnan(windows[name])].mean(1)
        weights[_ARX + name] = fits[np.fmin(errors, np.inf).argmin()][_ARX + name]
    return weights


def _least_squares(training: Windows, order: int) -> Arrays:
    signature = training.signature
    assert signature.rollout is not None
    rows: dict[str, list[Array]] = {name: [] for name in output_names(signature)}
    for record in training.records:
        times = (record.times - record.times[0]) / signature.rollout.interval
        clock = np.arange(max(order + 1, min(times[-1] + 1e-6, MAX_FILLED * len(times))))
        controls = [record.values[name] for name in controls_of(signature)]
        drives = _drives(_resampled(clock, times, controls), order)
        for name in (name for name in rows if record.measured([name]).any()):
            outputs = _resampled(clock, times, [record.values[name]])
            lags = sliding_window_view(outputs, order + 1, 0).swapaxes(0, 1)
            rows[name].append(np.array([np.hstack([x[:, :-1], drives, x[:, -1:]]) for x in lags]))
    return {
        _ARX + name: np.array([np.linalg.lstsq(x[:, :-1], x[:, -1])[0] for x in np.hstack(parts)])
        for name, parts in rows.items()
    }


def _drives(controls: Array, order: int) -> Array:
    """For each row past the first `order`: its controls, those of the rows before, and 1."""
    lags = sliding_window_view(controls, order + 1, 0)
    return np.column_stack([lags.reshape(len(lags), -1), np.ones(len(lags))])


def _resampled(clock: Array, times: Array, arrays: list[Array]) -> Array:
    """[clock, channels], by straight lines between the readings."""
    channels = [np.empty((len(clock), 0))]
    for values in (x for array in arrays for x in array.reshape(len(array), -1).T):
        seen = ~np.isnan(values)
        channels.append(np.interp(clock, times[seen], values[seen]) if seen.any() else 0 * clock)
    return np.column_stack(channels)
