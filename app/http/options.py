"""The query parameters that several routes share."""

from typing import Any, Self

from pydantic import Field

from app.http.codecs.json_arrays import describe
from data_gen.errors import InputError
from data_gen.settings import Settings
from data_gen.validation import MAX_STEPS
from models.inference.predictor import Fallback, Policy


class VersionOptions(Settings):
    """`Request.find_model` acts on this, as the other parameters depend on the version."""

    version: str | None = Field(None, description="A kept version, instead of the current one.")


class SolveOptions(Settings):
    steps: int | None = Field(None, ge=1, le=MAX_STEPS, description="Frames of a rollout.")


class PolicyOptions(SolveOptions):
    tolerance: float | None = Field(
        None, gt=0, description="The largest error bound to accept. The model card has the default."
    )
    fallback: Fallback = Field("solver", description="What to do past the tolerance.")

    @classmethod
    def from_json(cls, values: dict[str, Any], base: "PolicyOptions | None" = None) -> Self:
        """For the protocols that carry options in the body."""
        for name, value in values.items():
            if name in cls.model_fields and type(value) not in (int, float, str, type(None)):
                raise InputError(name, describe(value), "a single value")
        # As text, so that they are read just as they would be in a query.
        texts = {
            name: ascii(value).strip("'") for name, value in values.items() if value is not None
        }
        return cls.parse(dict(base or {}) | texts)

    @property
    def policy(self) -> Policy:
        return Policy(self.tolerance, self.fallback)


class ModelOptions(VersionOptions, PolicyOptions):
    pass


class ExampleOptions(Settings):
    seed: int = Field(0, ge=0, lt=2**63, description="Each seed gives another input.")
