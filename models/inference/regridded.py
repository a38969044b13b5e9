"""Answers on a file's own nodes, where those are not the model's, with a raised bound."""

from dataclasses import replace

import numpy as np

from data_gen.arrays import join
from data_gen.datasets.regridding import Regridding
from data_gen.signature import Arrays, Signature
from data_gen.validation import Batch, check_batch
from models.bundles.bundle import Bundle
from models.bundles.calibration import MAX_DEFAULT_TOLERANCE
from models.inference.acceptance import Acceptance
from models.inference.prediction import Policy, Prediction
from models.inference.quantities.selection import BAND, BOUND, OWN_BOUND
from models.training.metrics import ErrorMeasure

SAFETY = 2.0
"""The bound rises by this many times the difference between two readings of the same values."""


class OwnNodes:
    """Stands on either side of a prediction: `batch`, then predict by `policy`, then `answer`.

    Each sample is predicted twice, from a better and a rougher interpolation, and the two answers
    are compared. Where the file's nodes are the model's, it adds nothing.
    """

    def __init__(self, bundle: Bundle, data: Signature, policy: Policy) -> None:
        calibration = bundle.manifest.calibration
        self.model = bundle.signature
        self.regridding = Regridding(self.model, data)
        self.measure = calibration.measure if calibration else ErrorMeasure()
        # A model's own tolerance says what is usual for the model, and interpolation is no part
        # of that. Unless the caller states one, it may take a bound as far as any default may go.
        widest = max(calibration.tolerance, MAX_DEFAULT_TOLERANCE) if calibration else None
        self.acceptance = Acceptance(policy, widest)
        self.policy = policy
        self.signature = policy.selection.answer(self.model).on_axes(data.space)
        """With the file's nodes, and the answer's arrays as its outputs."""
        if self.regridding.axes:
            self.policy = replace(policy, selection=replace(policy.selection, fields=True))
            self._answers = Regridding(self.policy.selection.answer(self.model), data)

    def batch(self, arrays: Arrays, steps: int | None = None, first: int = 0) -> Batch:
        """From what the dataset has read. `first` numbers the samples in messages."""
        inputs = {variable.name: arrays[variable.name] for variable in self.model.inputs}
        if not self.regridding.axes:
            return check_batch(self.model, inputs, steps, first)
        better, rougher = (
            check_batch(self.model, self.regridding.to_model(inputs, rough), steps, first)
            for rough in (False, True)
        )
        return Batch(join([better.inputs, rougher.inputs]), better.steps)

    def answer(self, prediction: Prediction) -> Prediction:
        if not self.regridding.axes:
            return prediction
        better, rougher = prediction[: len(prediction) // 2], prediction[len(prediction) // 2 :]
        outputs = self._answers.to_data(better.outputs)
        other = self._answers.to_data(rougher.outputs, rough=True)
        fields = {variable.name: outputs[variable.name] for variable in self.model.outputs}
        doubts = SAFETY * self.measure.running({n: other[n] for n in fields}, fields)[:, 0]
        selection = self.policy.selection
        for name in (quantity.name for quantity in selection.quantities):
            outputs[name + BOUND] = outputs[name + BOUND] + SAFETY * abs(
                outputs[name] - other[name]
            )
        for index, name in enumerate(fields if selection.bands else ()):
            outputs[name + BAND] = outputs[name + BAND] + SAFETY * abs(outputs[name] - other[name])
            outputs[name + OWN_BOUND] = outputs[name + OWN_BOUND] + doubts[:, index]
        bounds = (better.error_bound + doubts.max(1)).astype(np.float32)
        kept = {variable.name: outputs[variable.name] for variable in self.signature.outputs}
        answer = Prediction(kept, better.source, bounds, better.reasons)
        return (
            answer
            if self.policy.fallback == "none"
            else self._judged(answer, rougher, doubts.max(1))
        )

    def _judged(self, answer: Prediction, rougher: Prediction, doubts: np.ndarray) -> Prediction:
        """Refuses what the interpolation has made too uncertain. No solver could mend that."""
        over = np.where(
            (answer.source == "surrogate") & self.acceptance.calibrated,
            self.acceptance.doubted(answer),
            np.fmax(answer.error_bound, doubts)
            > max(self.acceptance.tolerance or 0, MAX_DEFAULT_TOLERANCE),
        )
        refused = np.flatnonzero(
            over | (answer.source == "refused") | (rougher.source == "refused")
        )
        cause = f"The file's nodes along {' and '.join(self.regridding.axes)} are not the model's"
        reasons = answer.reasons.copy()
        for index in refused.tolist():
            if "refused" in (answer.source[index], rougher.source[index]):
                reason = answer.reasons[index] or rougher.reasons[index]
                reasons[index] = f"{cause}, and were interpolated. {reason}"
            else:
                added = f"interpolating adds {doubts[index]:.3g} to the error bound"
                reasons[index] = f"{cause}, and {added}, which makes it too high."
        return replace(answer, reasons=reasons).refusing(refused)
