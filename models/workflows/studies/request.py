"""What a user asks of a study, at the command line or over HTTP."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import Field, field_validator

from data_gen.datasets.dataset import Dataset
from data_gen.errors import InputError
from data_gen.settings import Settings
from data_gen.signature import Arrays
from data_gen.validation import MAX_STEPS
from models.inference.prediction import Fallback

Kind = Literal["uncertainty", "sensitivity", "optimise", "infer", "suggest"]

MAX_SAMPLES = 10**8
MAX_CONDITIONS = 64
_ONLY_FOR: dict[str, tuple[Kind, ...]] = {
    "quantity": ("uncertainty", "sensitivity", "optimise", "suggest"),
    "limit": ("uncertainty",),
    "minimise": ("optimise",),
    "maximise": ("optimise",),
    "subject_to": ("optimise",),
    "noise": ("infer",),
}


class StudyRequest(Settings):
    """Each setting is the command line's flag of the same name."""

    kind: Kind
    vary: tuple[str, ...] = Field((), description="NAME=LOW:HIGH, or NAME=normal(MEAN,SD).")
    quantity: tuple[str, ...] = Field((), description="NAME:EXPR, such as peak:max(T).")
    n: int | None = Field(None, ge=1, le=MAX_SAMPLES, description="Each kind has its default.")
    seed: int = Field(0, ge=0, lt=2**63)
    steps: int | None = Field(None, ge=1, le=MAX_STEPS, description="Frames of a rollout.")
    tolerance: float | None = Field(None, ge=0, description="A higher error bound is doubted.")
    fallback: Fallback = Field("solver", description="What to do with a doubted sample.")
    limit: tuple[str, ...] = Field((), max_length=MAX_CONDITIONS, description="As in peak>350.")
    minimise: str | None = None
    maximise: str | None = None
    subject_to: tuple[str, ...] = Field((), max_length=MAX_CONDITIONS, description="peak<=350.")
    noise: tuple[str, ...] = Field((), max_length=MAX_CONDITIONS, description="SD, or OUTPUT=SD.")

    @field_validator("vary", "quantity", "limit", "subject_to", "noise", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        if value is None:
            return ()
        several = value if isinstance(value, list | tuple) else [value]
        return [str(each) if type(each) in (int, float) else each for each in several]

    def check(self, given: "Given") -> None:
        """Refuse an option that this kind would pass over."""
        for name, value in self:
            if value and self.kind not in _ONLY_FOR.get(name, (self.kind,)):
                expected = f"none, as it is for {' or '.join(_ONLY_FOR[name])}"
                raise InputError("--" + name.replace("_", "-"), f"it with {self.kind}", expected)
        if given.observed and self.kind != "infer":
            raise InputError("--observed", f"it with {self.kind}", "none, as it is for infer")


@dataclass(frozen=True)
class Given:
    """The arrays that go with a request."""

    base: Arrays = field(default_factory=dict)
    """Inputs that do not vary, with no sample axis."""
    pools: Sequence[Dataset] = ()
    """Samples to draw from. The inputs of one pool are drawn together."""
    observed: Arrays = field(default_factory=dict)
    """Columns of sensors' places and readings."""
    observed_units: dict[str, str] = field(default_factory=dict)
