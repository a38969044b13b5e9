"""`--target-error`: the cheapest model whose mean relative error is within a target.

A model in closed form that meets it ends the search. Otherwise the usual network is trained, and
then smaller ones, by bisection. As in `auto`, the choice is made on the validation samples or on
the folds, and never on the samples that calibrate a guaranteed bound. Timings are only shown, so
the choice is the same on a busy machine, on every rank and after resuming.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from data_gen.datasets.dataset import Dataset, MemoryDataset
from data_gen.datasets.splits import Folds
from data_gen.errors import InputError, TrainingError
from models.architectures.base import Architecture
from models.bundles.bundle import Bundle
from models.bundles.manifest import Training
from models.engine import Engine
from models.training.trainer import Report
from models.trust.calibration import Fold
from models.workflows import sizes
from models.workflows.auto import Contest, Entry
from models.workflows.cost import batch_seconds
from models.workflows.fit import FitSpec, as_sized, noted
from models.workflows.improving.datasets import Joined

ROUNDS = 2
"""The usual network takes the whole budget, and the other sizes share as many seconds again."""
WITHIN_REACH = 2.0
"""A larger network is not expected to divide the error by more than this."""
LESSONS = 3
"""Fresh inputs that the usual network answers for the smaller ones, for each training sample."""
TEACHER_MARGIN = 1.25
"""Students inherit their teacher's error, so it must be this many times under the target."""
LESSON_BYTES = 2**28
LESSON_SEED = 71_000_005
"""Far from the seeds that people type, and not that of any recipe's split."""


def cheapest(
    spec: FitSpec, rivals: Sequence[Architecture], folds: Folds | None, report: Report, name: str
) -> tuple[Bundle, Sequence[Fold]]:
    """As `auto.best_of`. If no model meets the spec's target, the most accurate is kept."""
    search = _Search(spec, folds, lambda fraction, note, _: report(fraction, note, name))
    asked = search.usual([spec.architecture, *rivals])
    usual = search.chosen
    if not asked.closed_form:
        sized = as_sized(asked, usual.bundle)
        if search.meets(usual):
            search.bisect(sizes.smaller(sized, asked, usual.bundle.signature))
        elif usual.error <= WITHIN_REACH * search.target and (grown := sizes.larger(sized, asked)):
            search.attempt(replace(spec, architecture=grown))
    record = Training(choice=search.lines(), target_error=search.target)
    return noted(search.chosen.bundle, record), search.chosen.folds


def verdict(bundle: Bundle, error: float) -> list[str]:
    """For the terminal, given the saved model's error. Nothing for a model that had no target."""
    if (target := bundle.manifest.training.get("target_error")) is None:
        return []
    if error <= target:
        return [f"The target error of {target:g} is met."]
    return [
        f"The target error of {target:g} is NOT met: the saved model's error is {error:.3g}."
        " More runs or a longer training may lower it."
    ]


class _Search:
    def __init__(self, spec: FitSpec, folds: Folds | None, report: Report) -> None:
        assert spec.target_error
        self.spec, self.folds, self.target = spec, folds, spec.target_error
        self.contest = Contest(spec, folds, lambda done, note, _: report(done, self._of(note), ""))
        self.entries: list[Entry] = []
        """In the order of their trials, so that the last to meet the target is the cheapest."""
        self.rows: list[tuple[str, str | None]] = []
        """Each trial's label, and why it failed if it is not among the entries."""

    @property
    def chosen(self) -> Entry:
        good = [entry for entry in self.entries if self.meets(entry)]
        return good[-1] if good else min(self.entries, key=lambda entry: entry.error)

    def meets(self, entry: Entry) -> bool:
        """By a margin, as the last of several to scrape in has probably been lucky."""
        return entry.error + entry.standard_error <= self.target

    def usual(self, architectures: Sequence[Architecture]) -> Architecture:
        """Tries each at its usual size until one meets the target. Returns the best so far."""
        for each in architectures:
            spec = replace(self.spec, architecture=each)
            if self.attempt(spec, needed=each is architectures[-1] and not self.entries):
                break
        return next(a for a in architectures if a.name == self.chosen.bundle.architecture.name)

    def bisect(self, ladder: Sequence[Architecture]) -> None:
        """`ladder` gets cheaper, and is taken to get less accurate."""
        spec, low, high = self.spec, 0, len(ladder)
        if ladder and (seconds := spec.budget.seconds):
            spec = replace(spec, budget=replace(spec.budget, seconds=seconds / high.bit_length()))
        if ladder and (taught := self._taught()):
            spec = replace(spec, task=replace(spec.task, training=taught))
        while low < high:
            middle = (low + high) // 2
            if self.attempt(replace(spec, architecture=ladder[middle])):
                low = middle + 1
            else:
                high = middle

    def attempt(self, spec: FitSpec, needed: bool = False) -> bool:
        """Whether this model meets the target. One that is `needed` may not fail quietly."""
        try:
            entry = self.contest.fitted(spec)
        except (InputError, TrainingError) as error:
            if needed:
                raise
            self.rows.append((sizes.describe(spec.architecture), f"could not be fitted: {error}"))
            return False
        label = sizes.describe(entry.bundle.architecture)
        if spec.task.training is not self.spec.task.training:
            entry, label = self._as_student(entry), f"{label}, distilled"
        self.rows.append((label, None))
        self.entries.append(entry)
        return self.meets(entry)

    def lines(self) -> list[str]:
        name = sizes.describe(self.chosen.bundle.architecture)
        if self.meets(self.chosen):
            first = f"Chose {name}, the cheapest found with an error clearly under {self.target:g}."
        else:
            first = f"No model is clearly under {self.target:g}. Kept the most accurate, {name}."
        where = self.contest.evidence(self.chosen)
        width = max(len(label) for label, _ in self.rows)
        notes = self._notes()
        table = [f"  {label:{width}}  {failure or next(notes)}" for label, failure in self.rows]
        return [first, f"Mean relative errors {where}, and the time for each sample:", *table]

    def _notes(self) -> Iterator[str]:
        surrogates = [entry.bundle.surrogate for entry in self.entries]
        times = batch_seconds(surrogates, self.chosen.folds[0].unseen, self.spec.task.device)
        for entry, seconds in zip(self.entries, times, strict=True):
            error = f"{entry.error:.3g} ± {entry.standard_error:.1g}"
            yield f"{error:16}  {1e3 * seconds:.3g} ms"

    def _taught(self) -> Dataset | None:
        """The training samples, and the chosen model's answers to fresh inputs like theirs.

        Only a generated dataset can give more inputs. In folds there are none either, as the
        teacher has met every fold, and would pass on what it learned there.
        """
        data, teacher = self.spec.task.training, self.chosen.bundle
        assert data is not None
        equation, first = data.equation, data.read(0, 1)
        if TEACHER_MARGIN * self.chosen.error > self.target:
            return None
        if self.folds or data.ragged or "seed" not in data.provenance:
            return None
        if equation is None or not equation.cheap_samples:
            return None
        names, example = [v.name for v in teacher.signature.inputs], equation.samples(0, [0])
        if any(name not in example or example[name].shape != first[name].shape for name in names):
            return None
        count = max(1, min(LESSONS * len(data), LESSON_BYTES // data.sample_bytes))
        drawn = equation.samples(LESSON_SEED, range(count))
        inputs = {name: drawn[name] for name in names}
        engine = Engine(teacher.surrogate, self.spec.task.device)
        lessons = inputs | engine.predict(inputs, data.signature.steps_of(first))
        return Joined(teacher.signature, [data, MemoryDataset(data.signature, drawn | lessons)])

    def _as_student(self, entry: Entry) -> Entry:
        """A bundle describes the user's data, not what a teacher added to it."""
        teacher = self.entries[0].bundle
        manifest = entry.bundle.manifest.replace(
            data=teacher.manifest.data, ranges=teacher.manifest.ranges
        )
        bundle = replace(entry.bundle, manifest=manifest, examples=teacher.examples)
        return replace(entry, bundle=bundle)

    def _of(self, note: str) -> str:
        return f"model {len(self.rows) + 1}  {note}"
