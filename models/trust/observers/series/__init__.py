"""The guard's view of a log or a sensor network.

Windows of one record are not independent runs, so their levels are set by time. Every value gets
an interval, and the bound on the relative error follows from those.
"""

from typing import NamedTuple

import numpy as np

from data_gen.arrays import under
from data_gen.series import SPREAD, history_name, output_names
from data_gen.signature import Array, Arrays, Signature
from data_gen.tensors import Tensors
from models.training.metrics import ErrorMeasure
from models.trust.alarms import UNBOUNDED, Alarm, sounded
from models.trust.observers.series.familiar import Familiar, Suspects
from models.trust.observers.series.intervals import EXACT, Intervals, ages_of, by_channel
from models.trust.observers.series.operating import Operating

NEAR_EDGE = 0.55
"""A novelty that is about one and a half times the usual distance."""
UNKNOWN_SPREADS = 2.5
"""The least interval of a sensor that is silent or faulty, in its standard deviations."""


class Expectations(NamedTuple):
    scales: Arrays
    """For each output, [samples, steps, channels]: what its errors should be in proportion to."""
    alarms: list[Alarm]


class SeriesObserver:
    def __init__(self, signature: Signature, measure: ErrorMeasure, state: Arrays) -> None:
        """A `state` with no intervals yet serves for `expect`, from which they are fitted."""
        self.signature, self.measure = signature, measure
        self.familiar = Familiar(signature, under(state, "familiar"))
        known = under(state, "operating")
        self._operating = Operating(signature, known) if known else None
        fitted = (under(state, f"intervals {i}") for i in range(len(signature.outputs)))
        pairs = zip(output_names(signature), fitted, strict=True)
        self._intervals = {name: Intervals(**arrays) for name, arrays in pairs if arrays}

    def __call__(self, values: Tensors) -> Tensors:
        """Nothing is observed on the device, but a model that is observed adds its spreads."""
        return {}

    def judge(
        self, inputs: Arrays, results: Arrays, tolerance: float
    ) -> tuple[Array, list[str], Arrays]:
        """The parts of a `Verdict`. What is unfamiliar widens the bands as it raises the bound."""
        scales, remote = self.expect(inputs, results)
        suspects = self._suspects(inputs)
        widths, usual = self.usual(inputs, results, scales, suspects)
        alarms = [
            *remote,
            *self.familiar.alarms(inputs, results),
            *(x.alarm() for x in suspects.values()),
        ]
        bounds, reasons = sounded(alarms, usual)
        for alarm in remote:  # Distance may take a bound over the tolerance short of the edge.
            causes = (bounds[:, -1] > tolerance) & (alarm.novelty.max(1) > NEAR_EDGE)
            for sample in np.flatnonzero(causes).tolist():
                step = int(alarm.novelty[sample].argmax())
                reasons[sample] = reasons[sample] or alarm.reason(sample, step).text
        for name in self._intervals:
            for sample, note in suspects[name].notes():
                reasons[sample] = reasons[sample] or note
        raised = (bounds / usual)[..., None]
        bands = {name: (x * raised).reshape(results[name].shape) for name, x in widths.items()}
        return bounds, reasons, bands

    def _suspects(self, inputs: Arrays) -> dict[str, Suspects]:
        measured = (name for name in self.familiar.habits if name not in self.familiar.controls)
        return {name: self.familiar.suspects(name, inputs) for name in measured}

    def expect(self, inputs: Arrays, results: Arrays) -> Expectations:
        """A model may estimate its own errors. If not, they go by each channel's spread."""
        found, factors = Expectations({}, []), np.ones((1, 1))
        if self._operating:
            factors, alarm = self._operating.assess(inputs, results)
            found.alarms.append(alarm)
        for name in output_names(self.signature):
            scale, shape = self.familiar.deviations(name), by_channel(results[name]).shape
            if SPREAD + name in results:
                scale = by_channel(results[SPREAD + name]) + EXACT * scale
            if not self.signature.stepping:
                scale = np.hypot(scale, self.familiar.doubts(name, inputs))
            found.scales[name] = np.broadcast_to(scale * factors[..., None], shape)
        return found

    def usual(
        self,
        inputs: Arrays,
        results: Arrays,
        scales: Arrays,
        suspects: dict[str, Suspects] | None = None,
    ) -> tuple[Arrays, Array]:
        """With no alarm: the half-widths [samples, steps, channels], and the bounds."""
        widths, bounds, suspects = {}, [], suspects or self._suspects(inputs)
        for name, intervals in self._intervals.items():
            values, past = by_channel(results[name]), by_channel(inputs[history_name(name)])
            ages = ages_of(self.signature, inputs, values.shape[1])
            unknown = (suspects[name].faulty | suspects[name].silent)[:, None]
            least = UNKNOWN_SPREADS * self.familiar.deviations(name) * unknown
            widths[name] = np.maximum(intervals.widths(ages, ~np.isnan(past)) * scales[name], least)
            bound = intervals.misses(ages, widths[name]) / self.measure.scale(name).usual
            bounds.append(np.where(np.isfinite(values).all(2), bound, UNBOUNDED))
        worst = np.fmin(np.max(bounds, 0), UNBOUNDED)
        if self.signature.stepping:
            return widths, np.maximum.accumulate(worst, axis=1)
        return widths, worst.max(1, keepdims=True)
