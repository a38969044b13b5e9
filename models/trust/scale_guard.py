"""An uncalibrated model has no bound, but still knows the scale of its inputs."""

import numpy as np
import torch

from data_gen.arrays import finite_samples
from data_gen.signature import Array, Arrays
from data_gen.validation import Batch
from models.bundles.bundle import Manifest
from models.engine import Engine
from models.surrogates.scaling import Scaling
from models.trust.features import components
from models.trust.guard import UNBOUNDED, Guard, Verdict
from models.trust.ranges import Range, Ranges, is_field

MAX_DEVIATION = 5.0
"""The root mean square of an ordinary input, in standard deviations from the training mean."""
MAX_PEAK = 50.0
MIN_SIZE = 0.03
"""An ordinary field's root mean square, as a share of the training data's."""
MAX_UNSCALED = 100.0
"""With no normaliser, values reach the network as they are, and one is rarely trained past this."""


class ScaleGuard(Guard):
    """Its bounds are NaN. It only gives reasons, from the normaliser and the trained ranges."""

    def __init__(self, engine: Engine, manifest: Manifest) -> None:
        super().__init__(engine.surrogate.signature)
        samples = manifest.data.get("training_samples", 10**9)
        known = {name: Range.drawn(*ends, samples) for name, ends in manifest.ranges.items()}
        self.ranges = Ranges(self.signature, known)
        self.normalisers: dict[str, Array | None] = {}
        scalings = (getattr(module, "input_scaling", None) for module in engine.surrogate.modules())
        scaling = next((found for found in scalings if isinstance(found, Scaling)), None)
        if scaling is None:
            return
        table = torch.stack([scaling.mean, scaling.spread, scaling.logarithmic]).double().cpu()
        saved, start = manifest.data.get("normaliser", True), 0
        for variable in self.signature.inputs:
            count = components(self.signature, variable)
            # A surrogate that steps inside has one channel for all of its past frames.
            channels = np.arange(start, start + count) % table.shape[1]
            if is_field(self.signature, variable):
                self.normalisers[variable.name] = table.numpy()[:, channels] if saved else None
            start += count

    def judge(self, batch: Batch, results: Arrays, reference: Arrays | None = None) -> Verdict:
        reasons = [""] * len(batch)
        for name, normaliser in self.normalisers.items():
            field = batch.inputs[name]
            for index in np.flatnonzero(_out_of_scale(field, normaliser)).tolist():
                span = f"{field[index].min():.3g} to {field[index].max():.3g}"
                reasons[index] = f"{name} ranges from {span}, {_expectation(normaliser)}."
        outside = self.ranges.outside(batch.inputs, self.ranges.positions(batch.inputs))
        for index, (_, reason) in outside.items():
            reasons[index] = reason
        bounds = np.where(finite_samples(results, self.signature.with_gaps), np.nan, UNBOUNDED)
        return Verdict(bounds[:, None].repeat(batch.steps or 1, 1), reasons)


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
