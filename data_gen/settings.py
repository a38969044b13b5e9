"""Frozen, validated settings, and the tables that find them by name."""

import pkgutil
from collections.abc import Mapping
from typing import Any, Generic, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from data_gen.errors import InputError


class Settings(BaseModel):
    """Immutable and hashable. A mistyped name is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Build from what a user typed, reporting the first fault as an `InputError`."""
        try:
            return cls(**values)
        except ValidationError as error:
            fault = error.errors()[0]
            field = str(fault["loc"][0]) if fault["loc"] else "settings"
            if fault["type"] == "extra_forbidden":
                known = ", ".join(cls.model_fields) or "no settings"
                raise InputError(field, "an unknown setting", f"one of {known}") from None
            expected = fault["msg"].removeprefix("Input should be ").removeprefix("Value error, ")
            raise InputError(field, repr(fault["input"]), expected) from None

    def replace(self, **changes: Any) -> Self:
        return self.parse({**dict(self), **changes})


T = TypeVar("T")


class Registry(Generic[T]):
    """Names mapped to objects, or to "module:attribute" paths that are imported on first use."""

    def __init__(self, kind: str, rows: dict[str, str | T]) -> None:
        self.kind = kind
        self.rows = rows

    def __getitem__(self, name: str) -> T:
        if name not in self.rows:
            raise InputError(self.kind, repr(name), "one of " + ", ".join(self.rows))
        row = self.rows[name]
        return pkgutil.resolve_name(row) if isinstance(row, str) else row
