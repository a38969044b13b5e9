"""Which frames of which arrays make each variable, and which runs can serve."""

import math
from dataclasses import dataclass, field

import numpy as np

from data_gen.errors import FormatError, InputError
from data_gen.formats.layout.clock import Clock
from data_gen.formats.layout.coordinates import OWN_NODES
from data_gen.formats.layout.run_tables import some
from data_gen.formats.layout.survey import Gaps, Survey
from data_gen.formats.layout.verdicts import reported_failures
from data_gen.formats.layout.views import Timeline, View, Viewer, sample_count
from data_gen.numerics.mesh_geometry.description import POINTS
from data_gen.signature import Array


@dataclass(frozen=True)
class Course:
    """A state, and the output that goes on from it."""

    state: str
    output: str
    timeline: Timeline


@dataclass
class Plan:
    viewer: Viewer
    with_outputs: bool = True
    steady: dict[str, View] = field(default_factory=dict)
    """The variables that are read whole."""
    outputs: set[str] = field(default_factory=set)
    courses: list[Course] = field(default_factory=list)
    schedules: dict[str, Timeline] = field(default_factory=dict)
    history: int = 1
    steps: int | None = None
    """The frames to take after the state. None takes all that there are."""
    with_gaps: set[str] = field(default_factory=set)
    """The variables that are known to have gaps, wherever those may be."""
    clock: Clock | None = None

    @property
    def start(self) -> int:
        return self.viewer.layout.start or 0

    @property
    def views(self) -> list[View]:
        timelines = [*(course.timeline for course in self.courses), *self.schedules.values()]
        parts = (view for timeline in timelines for view in (timeline.initial, timeline.later))
        return [*self.steady.values(), *filter(None, parts), *self._points]

    @property
    def _points(self) -> list[View]:
        contents = self.viewer.contents
        return [self.viewer(POINTS, contents[POINTS].labels or ())] if contents.has_mesh else []

    @property
    def count(self) -> int | None:
        """The runs, or None if the data is one run with no sample axis."""
        if self.viewer.data.runs:
            return int(self.viewer.data.bounds[-1])
        outputs = [view for name, view in self.steady.items() if name in self.outputs]
        return sample_count(self.views, outputs + [c.timeline.later for c in self.courses])

    @property
    def step_cells(self) -> int:
        """The numbers that each step adds to a sample."""
        timelines = [*(course.timeline for course in self.courses), *self.schedules.values()]
        return max(1, sum(math.prod(timeline.later.frame_shape) for timeline in timelines))


class UsableRuns:
    """The runs that can serve. With outputs, failed ones are left out; without, they are errors."""

    def __init__(self, plan: Plan, sound: bool = False) -> None:
        """Data that is known to be `sound` is not read."""
        self.plan, self.viewer, self.data = plan, plan.viewer, plan.viewer.data
        self.count = plan.count or 1
        self._failed: dict[int, str] = {}
        self.gaps: dict[str, Gaps] = {}
        self.levels: dict[str, float] = {}
        """The one value from which a state starts, at every node of every run."""
        if plan.with_outputs:
            self._failed |= reported_failures(self.viewer, self.count)
        self._find_holes()
        self.steps = self._steps()
        """Each run's."""
        surveys = self._surveys() if plan.with_outputs and not sound else {}
        self._check_rows()
        self.kept = self._remaining()
        for name, found in surveys.items():
            self._note_gaps(name, found)
        for course in plan.courses if surveys else ():
            levels = surveys[course.state][0].level[self.kept]
            if (levels == levels[0]).all():
                self.levels[course.state] = float(levels[0])

    def called(self, run: int) -> str:
        return self.data.name(run) or f"sample {run}"

    @property
    def left_out(self) -> dict[str, str]:
        found = {self.called(run): why for run, why in sorted(self._failed.items())}
        return found | dict.fromkeys(self.data.spare_rows, "has a row in the table, but no data")

    def _fail(self, run: int, why: str) -> None:
        if not self.plan.with_outputs:
            raise FormatError(f"{self.called(run)}: {why}.")
        self._failed.setdefault(run, why)

    def _remaining(self) -> Array:
        kept = np.delete(np.arange(self.count), list(self._failed))
        if not len(kept):
            run, why = min(self._failed.items())
            raise FormatError(f"No run can be used. In {self.called(run)}, {why}.")
        return kept

    def _find_holes(self) -> None:
        data = self.data
        for part in data.unsettled:
            for run in data.samples(part):
                self._fail(run, data.faults[part])
        for view in self.plan.views:
            if joined := data.joined.get(view.name):
                misfits = joined.misfits(self.viewer.is_ragged(view))
                # A few runs may have been cut short. More, or larger ones, are on another grid.
                larger = joined.larger and not self.viewer.is_ragged(view)
                if len(misfits) > max(1, len(data.runs) // 10) or larger:
                    part, why = next(iter(misfits.items()))
                    raise FormatError(
                        f"{data.runs[part].name}: {why} as in most runs. Runs must share one grid"
                        f" and one kind of units. {OWN_NODES}"
                    )
                for part in joined.missing():
                    misfits[part] = data.faults.get(part, f"has no {view.name}")
                for part, why in misfits.items():
                    for run in data.samples(part):
                        self._fail(run, why)

    def _check_rows(self) -> None:
        data = self.data
        if not any(view.name in data.table for view in self.plan.views):
            return
        if unlisted := [self.called(run) for run in data.unlisted if run not in self._failed]:
            spare = f" Its rows {some(data.spare_rows)} name no run." if data.spare_rows else ""
            raise FormatError(f"The table has no row for {some(unlisted)}.{spare}")
        if data.spare_rows and not self.plan.with_outputs:
            raise FormatError(
                f"The table's rows {some(data.spare_rows)} name no run. Remove them or, if the"
                " table holds every input, give it alone."
            )

    def _steps(self) -> Array:
        plan, count = self.plan, self.count
        before, least = plan.start + plan.history, plan.steps or 1
        steps = np.full(count, plan.steps or np.iinfo(np.int32).max, np.int32)
        for timeline in (course.timeline for course in plan.courses):
            needed = before + (least if plan.with_outputs else 0)
            if len(timeline) < needed:
                expected = f"at least {needed} for this --start and --steps"
                raise InputError(timeline.later.name, f"{len(timeline)} states in time", expected)
            states = self.viewer.lengths(timeline.later, count) + timeline.lead
            for run in np.flatnonzero(states < needed):
                self._fail(int(run), f"has only {states[run]} of {needed} states in time")
            if plan.with_outputs:
                steps = np.minimum(steps, states - before)
        wanted = steps if plan.steps or (plan.courses and plan.with_outputs) else 1
        for timeline in plan.schedules.values():
            if not timeline.later.frames:
                continue
            held = self.viewer.lengths(timeline.later, count) - timeline.skip - plan.start
            if plan.courses and not (plan.with_outputs or plan.steps):
                frames = plan.courses[0].timeline
                spanned = self.viewer.lengths(frames.later, count) + frames.lead - before
                # A value at the last frame's time drives no step.
                held = held - ((held == spanned + 1) & (spanned > 0))
            short = np.flatnonzero(held < wanted)
            if len(short) == count:
                expected = f"one for each of {np.min(wanted)} steps"
                raise InputError(timeline.later.name, f"{max(0, held[0])} values", expected)
            for run in short:
                self._fail(int(run), f"{timeline.later.name} ends after {held[run]} steps")
            steps = np.minimum(steps, held)
        return steps

    def _surveys(self) -> dict[str, list[Survey]]:
        """For each variable, those of the arrays from which it may come."""
        plan, steps = self.plan, self.steps.astype(np.int64)
        surveys = {name: [self._survey(view, 0, 1)] for name, view in plan.steady.items()}
        for name, timeline in plan.schedules.items():
            first = timeline.skip + plan.start
            surveys[name] = [self._survey(timeline.later, first, first + steps)]
        for course in plan.courses:
            timeline = course.timeline
            first = max(plan.start, timeline.apart) - timeline.lead
            stops = plan.start + plan.history + steps - timeline.lead
            surveys[course.output] = [later := self._survey(timeline.later, first, stops)]
            surveys[course.state] = [later]
            if timeline.initial and plan.start < timeline.apart:
                surveys[course.state].insert(0, self._survey(timeline.initial, 0, timeline.apart))
        for name, (survey, *_) in surveys.items():
            if name in plan.outputs:
                failures = survey.failures(self._remaining(), name in plan.with_gaps)
                self._failed = failures | self._failed
        return surveys

    def _survey(self, view: View, first: int, stops: Array | int) -> Survey:
        ends = np.broadcast_to(stops if view.frames else first + 1, self.count).copy()
        ends[list(self._failed)] = first
        return Survey(view, first, ends, separate_files=bool(self.data.runs))

    def _note_gaps(self, name: str, surveys: list[Survey]) -> None:
        found: list[Gaps] = []
        for survey in surveys:
            for run in sorted(survey.faults.keys() - self._failed.keys())[:1]:
                raise FormatError(f"{self.called(run)}: {survey.faults[run]}; expected numbers.")
            # An input's number may well be -999 or 1e30, as its owner chose it.
            if self.viewer.layout.fill is None and (survey.view.space or name in self.plan.outputs):
                survey.check_sentinels(self.kept)
            declared = name in self.plan.with_gaps or survey.view.name in self.viewer.layout.gaps
            found += filter(None, [survey.gaps(self.kept, declared, self.called)])
        if found:
            first, last = found[0].mask, found[-1].mask
            agree = first is not None and last is not None and np.array_equal(first, last)
            self.gaps[name] = found[0] if agree else Gaps()
