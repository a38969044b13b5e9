"""Whether a flow carries a state far enough for `transport` to repay its dearer steps.

Short trials of equal work decide it, so that only one network is trained in full.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from data_gen.datasets.splits import Folds
from data_gen.errors import TrainingError
from models.architectures.base import Architecture
from models.training.trainer import Budget, Report
from models.workflows.auto import TRIAL_SHARE, Contest
from models.workflows.fit import FitSpec

STEP_COST = 2
"""Of `transport`, in steps of an FNO."""
LEAD = 1.3
"""Its answers cost more too, so its error must be this many times lower."""
FEWEST_STEPS, FEWEST_SECONDS = 100, 2.0
"""A shorter trial shows only how each network starts."""


class Shortlist(NamedTuple):
    spec: FitSpec
    rivals: Sequence[Architecture]
    lines: list[str]
    """For the terminal, if there were trials."""


def shortlist(
    spec: FitSpec, rivals: Sequence[Architecture], folds: Folds | None, report: Report, name: str
) -> Shortlist:
    """Without the loser, and with the seconds that are left."""
    entrants = [spec.architecture, *rivals]
    cheap = [each for each in entrants if each.closed_form]
    networks = [each for each in entrants if not each.closed_form]
    data = spec.task.training
    if data is None or len(networks) != 2 or not networks[1].challenges(data.signature):
        return Shortlist(spec, rivals, [])
    plain, carrying = networks
    steps, seconds = spec.budget.steps, spec.budget.seconds
    each = seconds and seconds / 2  # The two trials share the time of one.
    winner, lines = plain, []
    enough = min((steps or math.inf) / FEWEST_STEPS, (each or math.inf) / FEWEST_SECONDS)
    if TRIAL_SHARE * enough >= 1:
        contest = Contest(spec, folds, lambda done, note, _: report(done, f"trial  {note}", name))
        errors = {}
        for architecture, cost in (plain, 1), (carrying, STEP_COST):
            budget = Budget(steps and steps // cost, each)
            errors[architecture.name] = _error(contest, architecture, budget)
        # The same whatever they took, as a checkpoint is named after its budget.
        seconds = seconds and (1 - TRIAL_SHARE) * seconds
        if LEAD * errors[carrying.name] < errors[plain.name]:
            winner = carrying
        found = " and ".join(f"{error:.2g} for {label}" for label, error in errors.items())
        lines = [f"Chose {winner.name}. Short trials gave mean relative errors of {found}."]
    first, *others = *cheap, winner
    left = replace(spec.budget, seconds=seconds)
    return Shortlist(replace(spec, architecture=first, budget=left), others, lines)


def _error(contest: Contest, architecture: Architecture, budget: Budget) -> float:
    try:
        error = contest.trial(replace(contest.spec, architecture=architecture, budget=budget)).error
    except TrainingError:
        return math.inf
    return math.inf if math.isnan(error) else error
