"""Errors over a set of samples: relative, in each output's units, and beside a baseline's."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from data_gen.datasets.dataset import Dataset
from data_gen.settings import Settings
from data_gen.signature import Array, Arrays, Signature
from models.engine import Engine
from models.training.metrics import ErrorMeasure, summarise
from models.workflows.baseline import Baseline

ByOutput = dict[str, float | None]
"""In each output's units. None where a prediction was not finite."""


class BaselineScores(Settings):
    name: str
    relative_l2: float
    rmse: ByOutput
    unbeaten: tuple[str, ...]
    """The outputs whose RMSE is no lower for the model."""


class Scores(Settings):
    relative_l2: float
    median: float
    p99: float
    worst: float
    samples: int
    rmse: ByOutput
    mae: ByOutput
    max_error: ByOutput
    baseline: BaselineScores | None

    def lines(self, signature: Signature) -> list[str]:
        """The errors in units, for the terminal."""
        lines, baseline = [], self.baseline
        for variable in signature.outputs:
            rmse, mae, largest = (
                _with_units(each[variable.name], variable.units)
                for each in (self.rmse, self.mae, self.max_error)
            )
            line = f"{variable.name}: RMSE {rmse}, mean absolute error {mae}, largest {largest}."
            if baseline:
                line += (
                    f" Baseline RMSE {_with_units(baseline.rmse[variable.name], variable.units)}."
                )
            lines.append(line)
        if baseline:
            lines.append(
                f"The baseline is {baseline.name}, with a relative error of"
                f" {baseline.relative_l2:.3g}."
            )
        if baseline and baseline.unbeaten:
            lines.append(
                f"The model does not beat the baseline for {', '.join(baseline.unbeaten)}."
                " It needs longer training, more samples, or an input that it lacks."
            )
        return lines


class Tally:
    """Gathers a model's errors and a baseline's, a chunk at a time."""

    def __init__(self, measure: ErrorMeasure, baseline: Baseline | None) -> None:
        self._baseline = baseline
        self._model, self._simple = _Misses(measure), _Misses(measure)

    def add(self, predicted: Arrays, samples: Arrays) -> None:
        self._model.add(predicted, samples)
        if self._baseline:
            self._simple.add(self._baseline.predict(samples), samples)

    @property
    def errors(self) -> Array:
        """Each sample's relative error."""
        return np.concatenate(self._model.relative)

    def scores(self) -> Scores:
        figures: dict[str, Any] = summarise(self.errors) | self._model.in_units()
        return Scores(**figures, baseline=self._baseline_scores(figures["rmse"]))

    def _baseline_scores(self, model_rmse: ByOutput) -> BaselineScores | None:
        if self._baseline is None:
            return None
        rmse = self._simple.in_units()["rmse"]
        # An output that never changes leaves nothing to beat.
        unbeaten = (
            name
            for name, ours in model_rmse.items()
            if ours is None or 0 < (rmse[name] or 0) <= ours
        )
        return BaselineScores(
            name=self._baseline.name,
            relative_l2=float(np.concatenate(self._simple.relative).mean()),
            rmse=rmse,
            unbeaten=tuple(unbeaten),
        )


def predict_samples(engine: Engine, data: Dataset, samples: Arrays) -> Arrays:
    """The surrogate's answers to a chunk of `data`. Rollouts run for the chunk's length."""
    inputs = {v.name: samples[v.name] for v in engine.surrogate.signature.inputs}
    return engine.predict(inputs, data.signature.steps_of(samples))


def score(
    parts: Iterable[tuple[Engine, Dataset]], measure: ErrorMeasure, baseline: Baseline | None
) -> Scores:
    """Over several sets, each answered by a model of its own."""
    tally = Tally(measure, baseline)
    for engine, data in parts:
        for chunk in data.chunks():
            tally.add(predict_samples(engine, data, chunk), chunk)
    return tally.scores()


class _Misses:
    def __init__(self, measure: ErrorMeasure) -> None:
        self.measure = measure
        self.relative: list[Array] = []
        self.sums: dict[str, list[tuple[float, float, float, float]]] = {}
        """For each chunk: the count, the sum of squares, the sum and the largest."""

    @np.errstate(all="ignore")
    def add(self, predicted: Arrays, truth: Arrays) -> None:
        self.relative.append(self.measure.errors(predicted, truth))
        for name, values in predicted.items():
            present = ~np.isnan(truth[name])
            if self.measure.scale(name).gaps and not np.isnan(values).all():
                # A misplaced gap has no size in units. The relative error counts it.
                present &= ~np.isnan(values)
            miss = np.abs(values[present].astype(np.float64) - truth[name][present])
            row = miss.size, float(miss @ miss), miss.sum(), miss.max(initial=0)
            self.sums.setdefault(name, []).append(row)

    def in_units(self) -> dict[str, ByOutput]:
        figures: dict[str, ByOutput] = {"rmse": {}, "mae": {}, "max_error": {}}
        for name, rows in self.sums.items():
            counts, squares, sums, largest = np.array(rows).T
            count = max(1, counts.sum())
            values = np.sqrt(squares.sum() / count), sums.sum() / count, largest.max()
            for by_output, value in zip(figures.values(), values, strict=True):
                by_output[name] = float(value) if math.isfinite(value) else None
        return figures


def _with_units(value: float | None, units: str) -> str:
    return "not finite" if value is None else f"{value:.3g} {units}".rstrip()
