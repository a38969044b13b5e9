"""An uncalibrated model has no bound, but still knows the scale of its inputs."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from data_gen.signature import Array, Arrays
from models.surrogates.base import Surrogate
from models.surrogates.scaling import Scaling
from models.trust.alarms import OUTSIDE, Alarm, Rank, Reason

MAX_DEVIATION = 5.0
"""The root mean square of an ordinary input, in standard deviations from the training mean."""
MAX_PEAK = 50.0
MIN_SIZE = 0.03
"""An ordinary field's root mean square, as a share of the training data's."""
MAX_UNSCALED = 100.0
"""With no normaliser, values reach the network as they are, and one is rarely trained past this."""


class Normalisers:
    def __init__(self, surrogate: Surrogate, saved: bool) -> None:
        """An imported model's normaliser may not have been `saved` with it."""
        signature, start = surrogate.signature, 0
        self.normalisers: dict[str, Array | None] = {}
        # A surrogate scales its inputs before anything else.
        scaling = next((part for part in surrogate.modules() if isinstance(part, Scaling)), None)
        if scaling is None or signature.geometry == "set":
            return
        table = torch.stack([scaling.mean, scaling.spread, scaling.logarithmic]).double().cpu()
        for variable in signature.inputs:
            count = math.prod(signature.encoded(variable))
            # A surrogate that steps inside has one channel for all of its past frames.
            channels = np.arange(start, start + count) % table.shape[1]
            if signature.is_field(variable):
                self.normalisers[variable.name] = table.numpy()[:, channels] if saved else None
            start += count

    def alarms(self, inputs: Arrays) -> Iterator[Alarm]:
        for name, normaliser in self.normalisers.items():
            novelty = OUTSIDE * _out_of_scale(inputs[name], normaliser)
            yield Alarm(novelty[:, None], partial(self._reason, name, inputs[name]))

    def _reason(self, name: str, field: Array, sample: int, step: int) -> Reason:
        span = f"{np.nanmin(field[sample]):.3g} to {np.nanmax(field[sample]):.3g}"
        expected = _expectation(self.normalisers[name])
        return Reason(Rank.FIELD_RANGE, f"{name} ranges from {span}, {expected}.")


@np.errstate(over="ignore", invalid="ignore")
def _out_of_scale(field: Array, normaliser: Array | None) -> Array:
    """Per sample, for a normaliser of [mean, spread, whether in logarithms] per channel."""
    if normaliser is None:
        return _peaks(field.reshape(len(field), -1)) > MAX_UNSCALED
    mean, spread, logarithmic = normaliser
    values = field.reshape(len(field), len(mean), -1)
    if logarithmic.any():
        values = np.where(logarithmic[:, None], np.log(np.maximum(values, 1e-45)), values)
    # Few passes, and in float32: beside a GPU, these take as long as the prediction.
    deviations = values - mean.astype(np.float32)[:, None]
    deviations /= spread.astype(np.float32)[:, None]
    squares = np.einsum("scn,scn->sc", deviations, deviations) / values.shape[2]
    large = (squares > MAX_DEVIATION**2) | (_peaks(deviations) > MAX_PEAK)
    # A field in units 1,000 times too small may be only a deviation or two from the mean.
    offset = mean / spread
    sizes = squares + offset * (2 * deviations.mean(2) + offset)
    return large.any(1) | ((sizes < MIN_SIZE**2 * (offset**2 + 1)) & (logarithmic == 0)).all(1)


def _peaks(values: Array) -> Array:
    return np.maximum(values.max(-1), -values.min(-1))


def _expectation(normaliser: Array | None) -> str:
    if normaliser is None:
        return "which is large for a model with no normaliser. `fieldcast calibrate` can clear it"
    mean, spread, logarithmic = normaliser.mean(1)
    data = "the logarithm of the training data" if logarithmic else "the training data"
    return f"but {data} had a mean of {mean:.3g} and a standard deviation of {spread:.3g}"
