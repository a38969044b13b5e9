"""`--arch auto`: the architecture that suits the data, found by trying the cheap ones first.

The samples that calibrate a guaranteed bound take no part in the choice. It is made on the
validation samples, or else on the folds, whose bound is only ever called an estimate.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from data_gen.datasets.dataset import Dataset
from data_gen.datasets.splits import FOLDS, Folds
from data_gen.datasets.windows import Windows
from data_gen.errors import InputError, TrainingError
from data_gen.series import controls_of
from models.architectures import ARCHITECTURES
from models.architectures.base import Architecture
from models.architectures.graph.base import OnGraph, is_network
from models.bundles.bundle import Bundle
from models.bundles.manifest import Training
from models.engine import Engine
from models.training.metrics import ErrorMeasure
from models.training.trainer import Budget, Report
from models.trust.calibration import Fold
from models.workflows.cross_validation import cross_validate
from models.workflows.fit import FitSpec, fit, noted
from models.workflows.rounds import fit_in_rounds
from models.workflows.scores import sample_errors

CANDIDATES = (
    "pod",
    "fno",
    "transport",
    "mesh-fno",
    "gread",
    "reservoir",
    "node",
    "ncde",
    "mtgnn",
    "stg-ncde",
    "gcde-gru",
    "gns",
)
"""Each that has a closed form is tried, and the first network that can take the data.

The networks of a series are cheap, and are all tried in full. A network that `challenges` the first
joins it, for `shortlist` to keep one of them.
"""
GOOD_ENOUGH = 0.005
"""Networks seldom get below this error, so none is trained to beat it."""
TRIAL_SHARE = 1 / 8
"""Of the budget, for a first look at a network."""
TRIAL_GAIN = 8.0
"""The whole budget is not expected to divide a trial's error by more than this."""
FEW_ROWS, LUCK = 1000, 1.5
"""On fewer validation rows, a reservoir's error under controls varies more than this by seed."""
SMALL_BYTES = 2**26
"""Past this much data, the models of further folds would take too much memory."""


def fold_count(architecture: Architecture, data: Dataset) -> int:
    """More for cheap fits of few runs, so that each fold's model is nearer the saved one."""
    cheap = architecture.closed_form and len(data) * data.sample_bytes <= SMALL_BYTES
    return FOLDS * (int(np.clip(256 // len(data), 1, 3)) if cheap else 1)


def candidates(settings: Mapping[str, Any]) -> list[Architecture]:
    """Those that take all these settings."""
    kinds = [ARCHITECTURES[name] for name in CANDIDATES]
    known = [kind for kind in kinds if settings.keys() <= kind.model_fields.keys()]
    # A mistyped setting is reported against the usual network's.
    usual = next(kind for kind in kinds if not kind.closed_form)
    taking, refusals = [], []
    for kind in known or [usual]:
        try:
            taking.append(kind.parse(settings))
        except InputError as refusal:  # Two may mean different things by one name.
            refusals.append(refusal)
    if not taking:
        raise refusals[0]
    return taking


def suited(architectures: Sequence[Architecture], data: Dataset) -> list[Architecture]:
    """Those that can take this data, the cheap ones first, with the networks worth trying."""
    signature, able, refusals = data.signature, [], []
    own = signature.geometry if signature.is_series else None
    architectures = [each for each in architectures if each.geometry == own] or architectures
    for architecture in architectures:
        try:
            architecture.check_geometry(signature)
            architecture.check(signature, data.ragged)
        except InputError as refusal:
            if len(architectures) == 1:
                raise
            refusals.append(f"{refusal.expected} (got {refusal.got})")
        else:
            able.append(architecture)
    if not able:
        raise InputError("data", "none that an architecture takes", "; or ".join(refusals))
    networks = [each for each in able if not each.closed_form]
    if is_network(data):  # A latent grid cannot see which pipes are joined.
        networks.sort(key=lambda each: not isinstance(each, OnGraph))
    tried = networks if signature.is_series else networks[:1]
    tried += [each for each in networks[len(tried) :] if each.challenges(signature)]
    return [each for each in able if each.closed_form] + tried


@dataclass(frozen=True)
class Entry:
    bundle: Bundle
    folds: Sequence[Fold]
    """The models and the samples that it is judged by."""
    error: float
    standard_error: float
    """Of that mean, were the samples independent."""


def best_of(
    spec: FitSpec, rivals: Sequence[Architecture], folds: Folds | None, report: Report, name: str
) -> tuple[Bundle, Sequence[Fold]]:
    """The best of the spec's architecture and its rivals, with the folds that it was judged on.

    With no `folds`, they are judged on the task's validation samples.
    """
    contest = Contest(spec, folds, lambda fraction, note, _: report(fraction, note, name))
    notes = {each.name: contest.enter(each) for each in (spec.architecture, *rivals)}
    best = contest.best
    assert best is not None
    where, width = contest.evidence(best), max(map(len, notes))
    lines = [f"Chose {best.bundle.manifest.architecture.name}. Mean relative errors {where}:"]
    lines += [f"  {each:{width}}  {note}" for each, note in notes.items()]
    return noted(best.bundle, Training(choice=lines)), best.folds


class Contest:
    def __init__(self, spec: FitSpec, folds: Folds | None, report: Report) -> None:
        assert spec.task.training is not None
        self.spec, self.folds, self._report = spec, folds, report
        self.measure = ErrorMeasure.fit(spec.task.training.signature, spec.task.training.chunks())
        self.best: Entry | None = None

    def report(self, fraction: float, note: str, name: str) -> None:
        """Whoever waits for a network is told what they could have at once."""
        if self.best:
            leader = self.best.bundle.manifest.architecture.name
            note += f"  (to beat {self.best.error:.2g}, which --arch {leader} gives in seconds)"
        self._report(fraction, note, name)

    def evidence(self, entry: Entry) -> str:
        count = len(entry.folds[0].unseen)
        return "by cross-validation" if self.folds else f"on {count:,} validation samples"

    def enter(self, architecture: Architecture) -> str:
        """Fits it, unless it cannot win. Returns a note on how it did."""
        spec, best = replace(self.spec, architecture=architecture), self.best
        try:
            if best and not architecture.closed_form and best.error <= GOOD_ENOUGH:
                return f"not trained, as a network seldom gets below {GOOD_ENOUGH:g}"
            if best and not architecture.closed_form and not best.bundle.signature.is_series:
                trial = self.trial(spec)
                if trial.error > TRIAL_GAIN * best.error:
                    steps = trial.bundle.manifest.training["steps"]
                    return f"{trial.error:.3g} after {steps:,} steps, too far behind to go on"
                seconds = spec.budget.seconds and (1 - TRIAL_SHARE) * spec.budget.seconds
                spec = replace(spec, budget=replace(spec.budget, seconds=seconds))
            entry = self.fitted(spec)
        except (InputError, TrainingError) as error:
            if best is None and not architecture.closed_form:
                raise
            return f"could not be fitted: {error}"
        if best is None or entry.error < best.error:
            self.best = entry
        elif self._may_be_luck(best) and entry.error < LUCK * best.error:
            self.best = entry
            return f"{entry.error:.3g}, preferred as so few rows cannot tell them apart"
        return f"{entry.error:.3g}"

    def _may_be_luck(self, leader: Entry) -> bool:
        """Whether a reservoir leads on a short log, where a network is safer on new controls."""
        data = self.spec.task.validation
        if not (isinstance(data, Windows) and leader.bundle.architecture.closed_form):
            return False
        return bool(controls_of(data.signature)) and sum(map(len, data.records)) < FEW_ROWS

    def fitted(self, spec: FitSpec) -> Entry:
        if folds := self._folds(spec):
            return self._judged(*cross_validate(spec, folds, self.report, ""))
        bundle, validation = fit_in_rounds(spec, self.report), spec.task.validation
        assert validation is not None
        return self._judged(bundle, [Fold(bundle.surrogate, validation)])

    def trial(self, spec: FitSpec) -> Entry:
        """A short training, judged on one fold or on the validation samples."""
        steps, seconds = spec.budget.steps, spec.budget.seconds
        budget = Budget(
            steps and max(1, round(TRIAL_SHARE * steps)), seconds and TRIAL_SHARE * seconds
        )
        task, unseen = spec.task, spec.task.validation
        if folds := self._folds(spec):
            task, unseen = replace(task, training=folds.without([0])), folds.only(0)
        assert unseen is not None
        bundle = fit(replace(spec, task=task, budget=budget), self.report)
        return self._judged(bundle, [Fold(bundle.surrogate, unseen)])

    def _folds(self, spec: FitSpec) -> Folds | None:
        """A network cannot afford the further folds of `fold_count`, and takes them together."""
        if self.folds is None or spec.architecture.closed_form:
            return self.folds
        return replace(self.folds, numbers=self.folds.numbers % FOLDS)

    def _judged(self, bundle: Bundle, folds: Sequence[Fold]) -> Entry:
        parts = ((Engine(fold.surrogate, self.spec.task.device), fold.unseen) for fold in folds)
        errors = np.concatenate([sample_errors(*part, self.measure) for part in parts])
        with np.errstate(invalid="ignore"):  # A rollout that blew up has an infinite error.
            spread = float(errors.std())
        return Entry(bundle, folds, float(errors.mean()), spread / len(errors) ** 0.5)
