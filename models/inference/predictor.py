"""A model as users meet it: a prediction, its error bound, and the solver behind it."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from data_gen.arrays import finite_samples
from data_gen.equations.base import Equation
from data_gen.numerics.interruption import allow_interruption
from data_gen.own_solver.solver import OwnSolver
from data_gen.signature import Array, Arrays
from data_gen.validation import Batch, check_batch
from models.bundles.bundle import Bundle
from models.bundles.card import model_card
from models.engine import Engine
from models.inference.acceptance import Acceptance
from models.inference.attempt import Attempt
from models.inference.prediction import SOURCE, Fallback, Policy, Prediction
from models.inference.quantities.selection import BAND
from models.inference.quantities.selector import Selector
from models.inference.solving import forecast, solve_batch
from models.trust.alarms import UNBOUNDED
from models.trust.guards import Verdict, load_guard

__all__ = ["Fallback", "Policy", "Prediction", "Predictor"]

_SURROGATE = np.array(["surrogate"], SOURCE)


class Predictor:
    """Every route and command predicts through this. It never raises for one sample's sake.

    Any thread may call it; they take turns on the engine. The user's own `solver` takes the place
    of any that the bundle's equation has.
    """

    def __init__(
        self, bundle: Bundle, device: str | torch.device = "auto", solver: OwnSolver | None = None
    ) -> None:
        self.bundle = bundle
        self.signature = bundle.signature
        self.equation = _own_equation(bundle, solver) if solver else bundle.equation
        self.engine = Engine(bundle.surrogate, device, bundle.manifest.precision)
        self.guard = load_guard(bundle, self.engine)
        self.selector = Selector(bundle)
        self.tolerance = self.guard.tolerance
        """The default; None for a model with no bound."""
        self.on_solved: Callable[[Arrays], None] | None = None
        """Is given the inputs and the fields of the samples that the solver has answered well."""
        self._outputs = [variable.name for variable in self.signature.outputs]
        self._lock = threading.Lock()

    def predict(self, batch: Batch, policy: Policy = Policy()) -> Prediction:  # noqa: B008
        return self.settle(batch, self.select(batch, self.estimate(batch), policy), policy)

    def estimate(self, batch: Batch) -> Prediction:
        """The surrogate's fields and their bounds, which no policy changes. Fast."""
        attempt = self.begin(batch)
        self.advance(attempt)
        return self.conclude(attempt)

    def judged(self, batch: Batch, outputs: Arrays) -> Prediction:
        """The estimate for outputs that the surrogate has given already, as to a derivative."""
        attempt = self.begin(batch)
        with self._lock:
            attempt.adopt(outputs)
        return self.conclude(attempt)

    def begin(self, batch: Batch) -> Attempt:
        """`estimate` in parts, between which the engine is free: begin, advance, conclude."""
        return Attempt(self.engine, self.guard, batch)

    def advance(self, attempt: Attempt, steps: int | None = None) -> None:
        with self._lock:
            attempt.advance(steps)

    def conclude(self, attempt: Attempt) -> Prediction:
        """The estimate of the steps so far."""
        with self._lock:
            verdict = attempt.verdict()
        return self._estimate(self._answers(attempt, verdict), verdict)

    def select(self, batch: Batch, estimate: Prediction, policy: Policy) -> Prediction:
        """The estimate with the quantities and bands that the policy asks for."""
        return self.selector(policy.selection, batch, estimate)

    def acceptance(self, policy: Policy) -> Acceptance:
        return Acceptance(policy, self.tolerance)

    def doubted(self, estimate: Prediction, policy: Policy) -> Array:
        """Which of a selected estimate's samples `settle` would solve or refuse."""
        if policy.fallback == "none":
            gaps = policy.selection.answer(self.signature).with_gaps
            return _failed(estimate.outputs, estimate.error_bound, gaps)
        return self.acceptance(policy).doubted(estimate)

    def settle(self, batch: Batch, estimate: Prediction, policy: Policy) -> Prediction:
        """Solve or refuse the doubted samples of a selected estimate. May be slow."""
        samples = np.flatnonzero(self.doubted(estimate, policy))
        if not len(samples):
            return estimate
        return estimate.updated(samples, self._fall_back(batch, estimate, samples, policy))

    def foregone(self, attempt: Attempt, policy: Policy) -> Prediction | None:
        """The refusals, if the steps so far show that a rollout can end in nothing else."""
        if not attempt.done or policy.fallback == "none":
            return None
        batch, so_far = attempt.batch, self.select(attempt.batch, self.conclude(attempt), policy)
        if not self.doubted(so_far, policy).all():
            return None
        solvable = self.equation and policy.fallback == "solver"
        if self.equation and solvable and not all(forecast(self.equation, batch).refusals):
            return None
        return self._fall_back(batch, so_far, np.arange(len(batch)), policy)

    def frames(self, batch: Batch, policy: Policy) -> Iterator[Prediction]:
        """A rollout a frame at a time, each with a steps axis of 1 and the bound so far.

        From the frame at which a sample is doubted, it is refused or comes from the solver, which
        starts again from the input.
        """
        answer = policy.selection.answer(self.signature)
        timed = [variable.name for variable in answer.outputs if variable.axes]
        settled: list[tuple[Array, Prediction]] = []
        trusted = np.ones(len(batch), bool)
        for step, fields in enumerate(self._estimated_frames(batch)):
            frame = self.selector(policy.selection, batch, fields, step)
            samples = np.flatnonzero(self.doubted(frame, policy) & trusted)
            if len(samples):
                trusted[samples] = False
                settled.append((samples, self._fall_back(batch, frame, samples, policy)))
            for samples, rest in settled:
                now = {name: rest.outputs[name][:, step : step + 1] for name in timed}
                frame = frame.updated(samples, replace(rest, outputs=rest.outputs | now))
            yield frame

    def example(self, seed: int = 0) -> Arrays:
        """One ordinary input, with no sample axis."""
        names = [variable.name for variable in self.signature.inputs]
        examples, equation = self.bundle.examples, self.bundle.equation
        if equation and (equation.cheap_samples or not examples):
            examples = equation.samples(seed, [0])
        return {name: examples[name][seed % len(examples[name])] for name in names}

    def card(self) -> dict[str, Any]:
        """What the model is, what it was trained on and how far to trust it, as JSON values."""
        return model_card(self.bundle) | {"solver": self.equation is not None}

    def warm(self) -> None:
        """Do the one-off work before the first request."""
        on_gpu = self.engine.device.type == "cuda"
        steps = 1 if self.signature.stepping and not on_gpu else None
        batch = check_batch(self.signature, self.example(), steps)
        # A GPU records a graph the second time that it sees a shape.
        for _ in range(1 + on_gpu):
            self.estimate(batch)

    def _answers(self, attempt: Attempt, verdict: Verdict) -> Arrays:
        """The outputs so far, and their bands where the guard gives those with the bound."""
        bands = {name + BAND: band for name, band in (verdict.bands or {}).items()}
        return {name: attempt.results[name] for name in self._outputs} | bands

    def _estimate(self, outputs: Arrays, verdict: Verdict, first: int = 0) -> Prediction:
        """The outputs begin at frame `first`."""
        bounds = verdict.bounds[:, -1].astype(np.float32, copy=False)
        usual = [bound <= (self.tolerance or 0) for bound in bounds.tolist()]
        reasons = verdict.reasons if self.guard.gives_notes else [""] * len(usual)
        if not all(usual):
            failed = _failed(outputs, bounds, self.signature.with_gaps)
            reasons = [
                "" if fine else reason for reason, fine in zip(verdict.reasons, usual, strict=True)
            ]
            for index in np.flatnonzero(failed).tolist():
                sample = {name: value[index] for name, value in outputs.items()}
                reasons[index] = f"{reasons[index]} {self._failure(sample, first)}".lstrip()
        return Prediction(outputs, _SURROGATE.repeat(len(usual)), bounds, reasons, verdict.bounds)

    def _failure(self, sample: Arrays, first: int) -> str:
        rollout = self.signature.rollout
        if rollout is None or not self.signature.stepping:
            return "The prediction is not finite."
        step = first + 1 + int(finite_samples(sample, self.signature.with_gaps).argmin())
        time = f" (t = {step * rollout.interval:g} {rollout.units}".rstrip() + ")"
        known = rollout.timed and not rollout.durations
        return f"The prediction is not finite from step {step}{time if known else ''}."

    def _estimated_frames(self, batch: Batch) -> Iterator[Prediction]:
        attempt, given = self.begin(batch), 0
        while not attempt.finished:
            allow_interruption()
            self.advance(attempt, 1)
            # Comparing with a reference takes every frame so far, so it is done only once.
            if attempt.reference and not attempt.finished:
                continue
            with self._lock:
                verdict = attempt.verdict()
            answers = self._answers(attempt, verdict)
            for step in range(given, attempt.done):
                frame = {name: values[:, step : step + 1] for name, values in answers.items()}
                so_far = Verdict(verdict.bounds[:, step : step + 1], verdict.reasons)
                yield self._estimate(frame, so_far, step)
            given = attempt.done

    def _fall_back(
        self, batch: Batch, estimate: Prediction, samples: Array, policy: Policy
    ) -> Prediction:
        """What takes the place of these samples of the estimate."""
        acceptance, batch = self.acceptance(policy), batch[samples]
        reasons = [acceptance.reason(estimate, index) for index in samples.tolist()]
        if policy.fallback != "solver" or self.equation is None:
            shapes = policy.selection.answer(self.signature).output_shapes(
                batch.inputs, batch.steps
            )
            return Prediction.refusals(shapes, reasons)
        solved = solve_batch(
            self.equation, batch, self.engine.device, acceptance.tolerance, self.guard.measure
        )
        good = (solved.source == "solver") & ~(solved.error_bound > (self.tolerance or 0))
        if self.on_solved and good.any():
            self.on_solved({name: x[good] for name, x in (batch.inputs | solved.outputs).items()})
        solved = self.selector(policy.selection, batch, solved)
        return acceptance.of_solver(solved, estimate.error_bound[samples], reasons)


def _own_equation(bundle: Bundle, solver: OwnSolver) -> Equation:
    from data_gen.own_solver.equation import OwnEquation  # It brings in the file readers.

    return OwnEquation.of(solver, bundle.signature, bundle.manifest.data)


def _failed(outputs: Arrays, bounds: Array, gaps: frozenset[str]) -> Array:
    """Which samples are not finite. Only one that has no bound can be."""
    failed = bounds >= UNBOUNDED
    if failed.any():
        failed &= ~finite_samples(outputs, gaps)
    return failed
