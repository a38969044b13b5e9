"""A study from its request to its answer: a few lines, JSON, and a report."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from data_gen.files import replacing, write_atomically
from models.inference.predictor import Predictor
from models.workflows.studies.fields import FORMAT
from models.workflows.studies.findings import Findings, Method, Table
from models.workflows.studies.infer import Infer
from models.workflows.studies.optimise import Optimise
from models.workflows.studies.request import Given, Kind, StudyRequest
from models.workflows.studies.sensitivity import Sensitivity
from models.workflows.studies.session import Place, Session
from models.workflows.studies.suggest import Suggest
from models.workflows.studies.uncertainty import Uncertainty

RESULTS, REPORT = "results.json", "report.html"
METHODS: dict[Kind, Callable[[Session], Method]] = {
    "uncertainty": Uncertainty,
    "sensitivity": Sensitivity,
    "optimise": Optimise,
    "infer": Infer,
    "suggest": Suggest,
}
REPORTED_ROWS = 200


class Study:
    """Making one checks the request. `model` is what the answer calls the model."""

    def __init__(
        self, request: StudyRequest, given: Given, predictor: Predictor, place: Place, model: str
    ) -> None:
        self.session = Session(request, given, predictor, place)
        self._method = METHODS[request.kind](self.session)
        self._model = model
        self.total = self._method.total
        """About how many samples it will evaluate."""

    def run(self) -> "Outcome":
        return Outcome(self._model, self.session, self._method.run())


@dataclass(frozen=True)
class Outcome:
    model: str
    session: Session
    findings: Findings

    def document(self) -> dict[str, Any]:
        session, tally = self.session, self.session.tally
        return {
            "format": FORMAT,
            "kind": session.request.kind,
            "model": self.model,
            "version": session.predictor.bundle.version,
            "request": session.request.model_dump(mode="json", exclude_defaults=True),
            "varied": session.space.rules(),
            "results": self.findings.results,
            **self.findings.details,
            "samples": tally.evaluated,
            "checked": tally.judged,
            "solved": tally.solved,
            "doubted": tally.doubted,
            "reason": tally.reason or None,
            "warnings": self.warnings(),
        }

    def json(self) -> str:
        return json.dumps(self.document(), indent=2, allow_nan=False)

    def warnings(self) -> list[str]:
        found = list(self.findings.warnings)
        if not self.session.bounded:
            found.append(
                "The model has no bounds for quantities, so nothing here allows for its error."
                " Run `fieldcast calibrate`."
            )
        return found

    def account(self) -> str:
        tally = self.session.tally
        solved = f", {tally.solved:,} of them by the solver" if tally.solved else ""
        doubted = f"; {tally.doubted:,} doubted" if tally.doubted else ""
        if tally.judged < tally.evaluated:
            doubted = f"; {tally.judged:,} checked, and {tally.doubted:,} of those doubted"
        return f"{tally.evaluated:,} samples{solved}{doubted}"

    def text(self) -> str:
        rules = [f"{label} ({rule})" for label, rule in self.session.space.rules().items()]
        varied = ", ".join(rules[:8]) + f" and {len(rules) - 8:,} more" * (len(rules) > 8)
        lead = f"{self.account()}. Varied: {varied}."
        return "\n\n".join([lead, *(table.text() for table in self.findings.tables)])

    def write(self, folder: Path) -> None:
        """The numbers come last, so that they mark a study that is whole."""
        for name in self.findings.files:
            self.write_file(name, folder / name)
        self.write_report(folder / REPORT)
        write_atomically(folder / RESULTS, self.json().encode())

    def write_file(self, name: str, path: Path) -> None:
        with replacing(path) as draft:
            self.findings.files[name](draft)

    def write_report(self, path: Path) -> None:
        from matplotlib.text import Text

        from models.workflows.report import Page

        session = self.session
        page = Page(f"{session.request.kind.capitalize()}: {self.model}")
        version = session.predictor.bundle.version
        page.paragraph(f"{self.account()}. Model version {version}, seed {session.request.seed}.")
        for warning in self.warnings():
            page.warning(warning)

        def show(table: Table) -> None:
            page.heading(table.title)
            page.table(table.header, table.rows[:REPORTED_ROWS])
            if len(table.rows) > REPORTED_ROWS:
                page.paragraph(f"{len(table.rows) - REPORTED_ROWS:,} more rows are left out.")

        for table in self.findings.tables:
            show(table)
        page.heading("Plots")
        for caption, draw in self.findings.plots:
            figure = draw()
            for text in figure.findobj(Text):
                text.set_parse_math(False)  # Names are users' text, and may hold dollar signs.
            page.figure(figure, caption)
        show(Table("What varied", ["input", "how"], list(session.space.rules().items())))
        page.heading("The request")
        page.code(session.request.model_dump_json(indent=2, exclude_defaults=True))
        page.write(path)
