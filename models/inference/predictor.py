"""A model as users meet it: a prediction, its error bound, and the solver behind it."""

import threading
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from data_gen.arrays import finite_samples
from data_gen.signature import Array, Arrays
from data_gen.validation import Batch, check_batch
from models.bundles.bundle import Bundle
from models.bundles.card import model_card
from models.engine import Engine
from models.inference.prediction import SOURCE, Fallback, Policy, Prediction
from models.inference.run import Run
from models.inference.solving import solve_batch
from models.trust.calibration import load_guard
from models.trust.guard import UNBOUNDED, Verdict

__all__ = ["Fallback", "Policy", "Prediction", "Predictor"]

NOT_FINITE = "The prediction is not finite."
_SURROGATE = np.array(["surrogate"], SOURCE)


class Predictor:
    """Every route and command predicts through this. It never raises for one sample's sake.

    Any thread may call it; they take turns on the engine.
    """

    def __init__(self, bundle: Bundle, device: str | torch.device = "auto") -> None:
        self.bundle = bundle
        self.signature = bundle.signature
        self.equation = bundle.equation
        self.engine = Engine(bundle.surrogate, device, bundle.manifest.precision)
        self.guard = load_guard(bundle, self.engine)
        self.tolerance: float | None = (bundle.manifest.calibration or {}).get("tolerance")
        """The default; None for a model with no bound."""
        self._outputs = [variable.name for variable in self.signature.outputs]
        self._lock = threading.Lock()

    def predict(self, batch: Batch, policy: Policy = Policy()) -> Prediction:  # noqa: B008
        return self.settle(batch, self.estimate(batch), policy)

    def estimate(self, batch: Batch) -> Prediction:
        """The surrogate's answers and their bounds. Fast."""
        run = self.begin(batch)
        self.advance(run)
        return self.conclude(run)

    def begin(self, batch: Batch) -> Run:
        """`estimate` in parts, between which the engine is free: begin, advance, conclude."""
        return Run(self.engine, self.guard, batch)

    def advance(self, run: Run, steps: int | None = None) -> None:
        with self._lock:
            run.advance(steps)

    def conclude(self, run: Run) -> Prediction:
        return self._estimate(run.results, self._verdict(run))

    def doubted(self, estimate: Prediction, policy: Policy) -> Array:
        """Which samples `settle` would solve or refuse. With none, the estimate is the answer."""
        if policy.fallback == "none":
            return self._failed(estimate.outputs, estimate.error_bound)
        if self.tolerance is None:
            # With no bound, nothing can be promised to meet a tolerance.
            return np.array([bool(r) or policy.tolerance is not None for r in estimate.reasons])
        return estimate.error_bound > min(self._tolerance(policy), UNBOUNDED - 1)

    def settle(self, batch: Batch, estimate: Prediction, policy: Policy) -> Prediction:
        """Solve or refuse the doubted samples. May be slow."""
        samples = np.flatnonzero(self.doubted(estimate, policy))
        if not len(samples):
            return estimate
        reasons = [self._reason(estimate, index, policy) for index in samples.tolist()]
        return estimate.updated(samples, self._fall_back(batch[samples], reasons, policy))

    def frames(self, batch: Batch, policy: Policy) -> Iterator[Prediction]:
        """A rollout a frame at a time, each with a steps axis of 1 and the bound so far.

        From the frame at which a sample is doubted, it is refused or comes from the solver, which
        starts again from the input.
        """
        settled: list[tuple[Array, Prediction]] = []
        trusted = np.ones(len(batch), bool)
        for step, frame in enumerate(self._estimated_frames(batch)):
            samples = np.flatnonzero(self.doubted(frame, policy) & trusted)
            if len(samples):
                trusted[samples] = False
                reasons = [self._reason(frame, index, policy) for index in samples.tolist()]
                settled.append((samples, self._fall_back(batch[samples], reasons, policy)))
            for samples, rest in settled:
                outputs = {name: x[:, step : step + 1] for name, x in rest.outputs.items()}
                frame = frame.updated(samples, replace(rest, outputs=outputs))
            yield frame

    def example(self, seed: int = 0) -> Arrays:
        """One ordinary input, with no sample axis."""
        names = [variable.name for variable in self.signature.inputs]
        examples = self.bundle.examples
        if self.equation and (self.equation.cheap_samples or not examples):
            examples = self.equation.samples(seed, [0])
        return {name: examples[name][seed % len(examples[name])] for name in names}

    def card(self) -> dict[str, Any]:
        """What the model is, what it was trained on and how far to trust it, as JSON values."""
        return model_card(self.bundle)

    def warm(self) -> None:
        """Do the one-off work before the first request."""
        on_gpu = self.engine.device.type == "cuda"
        steps = 1 if self.signature.stepping and not on_gpu else None
        batch = check_batch(self.signature, self.example(), steps)
        # A GPU records a graph the second time that it sees a shape.
        for _ in range(1 + on_gpu):
            self.estimate(batch)

    def _estimate(self, results: Arrays, verdict: Verdict, step: int = -1) -> Prediction:
        outputs = {name: results[name] for name in self._outputs}
        bounds = verdict.bounds[:, step].astype(np.float32, copy=False)
        usual = [bound <= (self.tolerance or 0) for bound in bounds.tolist()]
        reasons = [""] * len(usual)
        if not all(usual):
            failed = self._failed(outputs, bounds)
            reasons = [
                f"{reason} {NOT_FINITE}".lstrip() if bad else "" if fine else reason
                for reason, bad, fine in zip(verdict.reasons, failed, usual, strict=True)
            ]
        return Prediction(outputs, _SURROGATE.repeat(len(usual)), bounds, reasons)

    def _failed(self, outputs: Arrays, bounds: Array) -> Array:
        """Which samples are not finite. Only one that has no bound can be."""
        failed = bounds >= UNBOUNDED
        if failed.any():
            failed &= ~finite_samples(outputs, self.signature.with_gaps)
        return failed

    def _verdict(self, run: Run) -> Verdict:
        with self._lock:
            return run.verdict()

    def _estimated_frames(self, batch: Batch) -> Iterator[Prediction]:
        run, given = self.begin(batch), 0
        while not run.finished:
            # Comparing with a reference takes every frame so far, so it is done only once.
            self.advance(run, None if run.reference else 1)
            verdict = self._verdict(run)
            for step in range(given, run.done):
                frame = {name: run.results[name][:, step : step + 1] for name in self._outputs}
                yield self._estimate(frame, verdict, step)
            given = run.done

    def _tolerance(self, policy: Policy) -> float:
        return (self.tolerance or 0.0) if policy.tolerance is None else policy.tolerance

    def _reason(self, estimate: Prediction, index: int, policy: Policy) -> str:
        bound, reason = float(estimate.error_bound[index]), estimate.reasons[index]
        if self.tolerance is None:
            return (
                reason
                or "The model has no bound to hold to a tolerance. Run `fieldcast calibrate`."
            )
        if bound >= UNBOUNDED:
            return reason or "The error cannot be bounded."
        over = (
            f"The error bound, {bound:.3g}, is over the tolerance, {self._tolerance(policy):.3g}."
        )
        return f"{reason} {over}".lstrip()

    def _fall_back(self, batch: Batch, reasons: list[str], policy: Policy) -> Prediction:
        if policy.fallback != "solver" or self.equation is None:
            shapes = self.signature.output_shapes(batch.inputs, batch.steps)
            return Prediction.refusals(shapes, reasons)
        solved = solve_batch(self.equation, batch, self.engine.device)
        both = zip(reasons, solved.reasons, strict=True)
        return replace(
            solved, reasons=[f"{a} The solver failed too: {b}" if b else a for a, b in both]
        )
