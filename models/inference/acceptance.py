"""Which answers are good enough for a request, and why the others are not."""

import math
from dataclasses import replace

import numpy as np

from data_gen.signature import Array
from models.bundles.calibration import MAX_DEFAULT_TOLERANCE
from models.inference.prediction import Policy, Prediction
from models.inference.quantities.selection import BOUND
from models.trust.alarms import UNBOUNDED


class Acceptance:
    """`default` is the model's own tolerance, and None for a model with no bound."""

    def __init__(self, policy: Policy, default: float | None) -> None:
        self.policy = policy
        self.calibrated = default is not None
        self.tolerance = default if policy.tolerance is None else policy.tolerance

    def doubted(self, estimate: Prediction) -> Array:
        if not self.calibrated:
            # With no bound, nothing can be promised to meet a tolerance.
            return np.array([bool(r) or self.tolerance is not None for r in estimate.reasons])
        doubted = estimate.error_bound > min(self.tolerance or 0.0, UNBOUNDED - 1)
        for name, limit in self.policy.selection.within:
            doubted |= ~(_worst(estimate, name) <= limit)
        return doubted

    def reason(self, estimate: Prediction, index: int) -> str:
        """Why this sample is doubted."""
        bound, reason = float(estimate.error_bound[index]), estimate.reasons[index]
        if not self.calibrated:
            uncalibrated = "The model has no bound to hold to a tolerance."
            return reason or f"{uncalibrated} Run `fieldcast calibrate`."
        if bound >= UNBOUNDED:
            return reason or "The error cannot be bounded."
        over = f"The error bound, {bound:.3g}, is over the tolerance, {self.tolerance:.3g}."
        if self.tolerance is not None and estimate.error_bound[index] <= self.tolerance:
            over = self._quantity_fault(estimate, index, "The")
        return f"{reason} {over}".lstrip()

    def of_solver(self, solved: Prediction, replaced: Array, reasons: list[str]) -> Prediction:
        """The solver's answers, refused unless they are better than the `replaced` bounds."""
        notes = [self._solver_note(solved, i, bound) for i, bound in enumerate(replaced.tolist())]
        reasons = [
            f"{reason} {note}".strip() for reason, (note, _) in zip(reasons, notes, strict=True)
        ]
        refused = np.flatnonzero([not kept for _, kept in notes])
        return replace(solved, reasons=reasons).refusing(refused)

    def _solver_note(self, solved: Prediction, index: int, replaced: float) -> tuple[str, bool]:
        """What to add to the reason, and whether the answer is kept."""
        bound, tolerance = float(solved.error_bound[index]), self.tolerance or 0.0
        if solved.source[index] == "refused":
            return f"The solver failed too: {solved.reasons[index]}", False
        if math.isnan(bound):  # A user's solver that states no accuracy is the truth itself.
            return "", True
        if bound >= replaced or bound > max(tolerance, MAX_DEFAULT_TOLERANCE):
            remedy = "The grid may not resolve the input; post it on a finer one."
            return f"The solver's bound, {bound:.3g}, is too high as well. {remedy}", False
        if fault := self._quantity_fault(solved, index, "The solver's"):
            return fault, False
        if self.tolerance is not None and bound > tolerance:
            return f"The solver's bound, {bound:.3g}, is lower, but also over the tolerance.", True
        return "", True

    def _quantity_fault(self, answer: Prediction, index: int, whose: str) -> str:
        for name, limit in self.policy.selection.within:
            bound = float(_worst(answer[index : index + 1], name)[0])
            if math.isnan(bound):
                return f"{name} lies in a gap, where there is no value."
            if bound > limit:
                return f"{whose} bound on {name}, {bound:.3g}, is over {limit:g}."
        return ""


def _worst(answer: Prediction, quantity: str) -> Array:
    """Each sample's highest bound, over frames and components."""
    return answer.outputs[quantity + BOUND].reshape(len(answer), -1).max(1)
