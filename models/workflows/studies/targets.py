"""The numbers that a study is about: quantities, their entries, and conditions on them."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from data_gen.errors import InputError, LimitError
from data_gen.signature import Array, Signature, Variable
from models.inference.quantities.expressions import MAX_LENGTH, Quantity
from models.inference.quantities.selection import MAX_QUANTITIES

MAX_COLUMNS = 2**13
"""The most numbers that a sample may give, over all quantities, frames and components."""
_REDUCTIONS: dict[str, Callable[[Array, int], Array]] = {
    "max": np.max,
    "min": np.min,
    "mean": np.mean,
}
_REDUCED = re.compile(r"(max|min|mean)\s*\(\s*(.+?)\s*\)")
_INDEXED = re.compile(r"(.+?)\s*\[(\s*-?\d+\s*(?:,\s*-?\d+\s*)*)\]")
_CONDITION = re.compile(r"(.+?)\s*([<>])=?\s*([^<>=]+)")


@dataclass(frozen=True)
class Target:
    """A quantity, or an input that varies, and its place in a sample's row of numbers."""

    label: str
    start: int
    shape: tuple[int, ...] = ()
    units: str = ""
    quantity: Quantity | None = None
    output: str | None = None
    """An output that is taken whole, with its band as its bound."""
    gaps: bool = False

    @property
    def columns(self) -> Array:
        return self.start + np.arange(math.prod(self.shape)).reshape(self.shape)

    def entries(self) -> list[tuple[str, int]]:
        """Each number's label and column."""
        labels = (f"[{','.join(map(str, i))}]" if i else "" for i in np.ndindex(self.shape))
        return [(self.label + label, self.start + at) for at, label in enumerate(labels)]

    def of(self, row: Array) -> Any:
        """Its part of a row, as a number or nested lists."""
        return row[self.columns].tolist()


@dataclass(frozen=True)
class Reference:
    """Some entries of a target, or their highest, lowest or mean."""

    text: str
    columns: tuple[int, ...]
    units: str = ""
    reduction: str | None = None

    @property
    def single(self) -> bool:
        return len(self.columns) == 1 or self.reduction is not None

    def __call__(self, rows: Array) -> Array:
        """[samples, entries]"""
        chosen = rows[:, list(self.columns)]
        return _REDUCTIONS[self.reduction](chosen, 1)[:, None] if self.reduction else chosen


@dataclass(frozen=True)
class Condition:
    text: str
    reference: Reference
    sign: int
    """1 for a reference that is to be above the limit, and -1 for below."""
    limit: float

    def leads(self, values: Array, bounds: Array | float = 0.0) -> Array:
        """How far each entry is on the stated side of the limit, with its bound against it."""
        return self.sign * (self.reference(values - self.sign * bounds) - self.limit)


class Targets:
    """Grows as the options of a study name further quantities."""

    def __init__(self, signature: Signature, sizes: Mapping[str, int]) -> None:
        self.signature, self.sizes = signature, sizes
        self.all: dict[str, Target] = {}
        self.width = 0
        self.inputs: dict[str, int] = {}
        """The column of each varied number that may be named. These come first."""

    @property
    def quantities(self) -> list[Quantity]:
        return [target.quantity for target in self.all.values() if target.quantity]

    def add_inputs(self, units: Mapping[str, str]) -> None:
        for label, unit in units.items():
            self.inputs[label] = self.width
            self.all[label] = Target(label, self.width, units=unit)
            self.width += 1

    def add(self, label: str, quantity: Quantity) -> Target:
        if label in self.all:
            raise InputError("--quantity", f"the name {label}, which is taken", "another")
        # Labels are free text, and may be an output's own name.
        quantity = replace(quantity, name=f"quantity {len(self.all)}")
        return self._add(label, quantity.variable(self.signature), quantity, None)

    def add_whole(self, output: Variable) -> Target:
        return self._add(output.name, output, None, output.name)

    def _add(
        self, label: str, variable: Variable, quantity: Quantity | None, output: str | None
    ) -> Target:
        shape = tuple(self.sizes[axis] for axis in variable.axes)
        self.all[label] = Target(
            label, self.width, shape, variable.units, quantity, output, variable.gaps
        )
        self.width += math.prod(shape)
        if self.width > MAX_COLUMNS:
            raise LimitError("--quantity", f"{self.width:,} numbers", f"at most {MAX_COLUMNS:,}")
        return self.all[label]

    def add_stated(self, texts: Sequence[str]) -> None:
        if len(texts) > MAX_QUANTITIES:
            raise LimitError("--quantity", f"{len(texts):,} of them", f"at most {MAX_QUANTITIES}")
        for text in texts:
            self._add_expression(text.strip())

    def add_defaults(self) -> None:
        """If nothing is named: each output that is not a field, and each field's peak and mean."""
        if self.quantities:
            return
        for output in self.signature.outputs:
            if self.signature.is_field(output):
                self.add(f"max({output.name})", Quantity("", "max", output.name))
                self.add(f"mean({output.name})", Quantity("", "mean", output.name))
            else:
                self.add(output.name, Quantity("", "mean", output.name))

    def reference(self, flag: str, text: str) -> Reference:
        """From a quantity's name or expression, NAME[INDEX], or max, min or mean of a name."""
        text = text.strip()
        if len(text) > MAX_LENGTH:
            raise LimitError(flag, f"{len(text):,} characters", f"at most {MAX_LENGTH}")
        name, index, reduction = text, tuple[int, ...](), None
        if text not in self.all and (found := _INDEXED.fullmatch(text)):
            name, index = found[1], tuple(map(int, found[2].split(",")))
        elif text not in self.all and (found := _REDUCED.fullmatch(text)) and found[2] in self.all:
            name, reduction = found[2], found[1]
        outputs = [output.name for output in self.signature.outputs]
        if name not in (*self.all, *outputs) and name.isidentifier():
            known = ", ".join(self.all) or "none is named"
            expected = f"a --quantity ({known}), or an expression such as max({outputs[0]})"
            raise InputError(flag, repr(name), expected)
        target = self.all.get(name) or self._add_expression(name)
        try:
            columns = np.ravel(target.columns[index])
        except (IndexError, OverflowError):
            expected = f"an index within {list(target.shape)}" if target.shape else "no index"
            raise InputError(flag, repr(text), expected) from None
        return Reference(text, tuple(columns.tolist()), target.units, reduction)

    def condition(self, flag: str, text: str) -> Condition:
        found = _CONDITION.fullmatch(text.strip()[: 2 * MAX_LENGTH])
        try:
            limit = float(found[3]) if found else math.nan
        except ValueError:
            limit = math.nan
        if found is None or not math.isfinite(limit):
            expected = "QUANTITY<=NUMBER or QUANTITY>=NUMBER, in quotes at a shell"
            raise InputError(flag, repr(text), expected)
        sign = 1 if found[2] == ">" else -1
        return Condition(text.strip(), self.reference(flag, found[1]), sign, limit)

    def _add_expression(self, text: str) -> Target:
        """An expression with no name is its own."""
        quantity = Quantity.parse(text if ":" in text else f"quantity:{text}", self.signature)
        return self.add(quantity.name if ":" in text else text, quantity)
