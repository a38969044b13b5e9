"""Studies that the server runs in the background."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from fieldcast_client.arrays import as_arrays, worded
from fieldcast_client.connection import route
from fieldcast_client.jobs import Job
from fieldcast_client.progress import Progress

Texts = str | Sequence[str]


class StudyOptions(TypedDict, total=False):
    """The flags of `fieldcast study`, with arrays in place of its files."""

    vary: Texts | Mapping[str, str | float | tuple[float, float]]
    """As "k=1:5", or as {"k": (1, 5), "h": "normal(50,5)"}."""
    quantity: Texts | Mapping[str, str]
    base: Mapping[str, ArrayLike]
    table: Mapping[str, ArrayLike]
    """Numbers or fields to draw together, with the sample axis first."""
    observed: Mapping[str, ArrayLike]
    noise: float | Mapping[str, float]
    limit: Texts
    minimise: str
    maximise: str
    subject_to: Texts
    n: int
    seed: int
    steps: int
    tolerance: float
    fallback: str
    version: str


class Study(Job):
    """`download` saves the report as .html, numbers as .json, fields as .nc and runs as .csv."""

    formats: ClassVar[tuple[str, ...]] = ("html", "json", "nc", "csv")

    def result(self, timeout: float | None = None, progress: Progress = None) -> dict[str, Any]:
        """Wait, and give what `fieldcast study --json` prints. Read its "warnings" too."""
        self.wait(timeout, progress)
        return self._connection.json("GET", route("jobs", self.id, "result"))


def study_body(kind: str, model: str, options: StudyOptions) -> bytes:
    body: dict[str, Any] = {"kind": kind, "model": model, **options}
    for group in {"base", "table", "observed"} & body.keys():
        given = dict(body[group])
        words = worded(given)
        arrays = as_arrays(given, given, words).items()
        body[group] = {n: (x if n in words else x.astype(float)).tolist() for n, x in arrays}
    for name, mark in (("vary", "="), ("quantity", ":"), ("noise", "=")):
        if isinstance(body.get(name), Mapping):
            body[name] = [f"{key}{mark}{_rule(value)}" for key, value in body[name].items()]
    return json.dumps(body, default=lambda value: np.asarray(value).tolist()).encode()


def _rule(value: Any) -> str:
    return ":".join(map(str, np.ravel(value)))
