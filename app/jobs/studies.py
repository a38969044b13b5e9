"""A study as a job: what is kept of it in its folder, and how it reaches the server's engine."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from app.jobs.store import UPLOAD
from app.runtime.served import Served
from app.runtime.service import Service
from app.runtime.threads import Work
from data_gen.files import replacing
from data_gen.signature import Arrays
from data_gen.validation import Batch
from models.inference.predictor import Policy, Prediction
from models.workflows.studies.evaluation import Local
from models.workflows.studies.fields import FIELDS
from models.workflows.studies.given import pool_of
from models.workflows.studies.request import Given, StudyRequest
from models.workflows.studies.session import Place
from models.workflows.studies.study import REPORT, RESULTS, Study
from models.workflows.studies.suggest import TABLE

GROUPS = ("base", "table", "observed")
FILES = {"json": RESULTS, "html": REPORT, "nc": FIELDS, "csv": TABLE}
CHECKPOINT = "totals.npz"

Groups = dict[str, Arrays]


class StudyOptions(StudyRequest):
    model: str = Field(description="The model's name.")
    version: str | None = Field(None, description="A kept version, instead of the current one.")

    def study(self, model: Served, groups: Groups, place: Place) -> Study:
        pools = [pool_of(model.signature, groups["table"])] if groups["table"] else []
        given = Given(groups["base"], pools, groups["observed"])
        return Study(self, given, model.predictor, place, model.name)


def save_groups(folder: Path, groups: Groups) -> None:
    arrays = {f"{group}.{name}": x for group in GROUPS for name, x in groups[group].items()}
    with replacing(folder / UPLOAD) as draft, draft.open("wb") as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


def load_groups(folder: Path) -> Groups:
    groups: Groups = {group: {} for group in GROUPS}
    with np.load(folder / UPLOAD) as file:
        for key, array in file.items():
            group, _, name = key.partition(".")
            groups[group][name] = array
    return groups


@dataclass(frozen=True)
class InBackground:
    """A study's backend whose work gives way to every request."""

    service: Service
    model: Served
    wait: Callable[[Coroutine[Any, Any, Prediction]], Prediction]

    def predict(self, batch: Batch, policy: Policy) -> Prediction:
        return self.wait(self.service.predict(self.model, batch, policy, background=True))

    def outputs(self, batch: Batch) -> Arrays:
        return self.predict(batch, Policy(fallback="none")).outputs

    def solve(self, batch: Batch) -> Prediction:
        solve = Local(lambda: self.model.predictor).solve
        return self.wait(self.service.solvers.run(solve, batch, work=Work(background=True)))
