"""Terms: products of variables, their derivatives and a few functions. They are only ever data."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field

from data_gen.settings import Settings

MAX_ORDER, MAX_POWER, MAX_FACTORS = 4, 6, 6

Function = Literal["sin", "cos", "exp", "log", "sqrt", "tanh", "abs", "sign"]
FUNCTIONS: dict[Function, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    "sin": (np.sin, torch.sin),
    "cos": (np.cos, torch.cos),
    "exp": (np.exp, torch.exp),
    "log": (np.log, torch.log),
    "sqrt": (np.sqrt, torch.sqrt),
    "tanh": (np.tanh, torch.tanh),
    "abs": (np.abs, torch.abs),
    "sign": (np.sign, torch.sign),
}

Derivative = tuple[str, ...]
"""An axis's name for each differentiation along it."""
Lookup = Callable[[str, Derivative], Any]
"""Gives the values of a variable's derivative, as an array or a tensor."""


class Factor(Settings):
    """function(scale × derivative of variable) ^ power."""

    variable: str
    derivative: Derivative = Field((), max_length=MAX_ORDER)
    function: Function | None = None
    scale: float = 1.0
    power: int = Field(1, ge=-MAX_POWER, le=MAX_POWER)

    def __str__(self) -> str:
        text = f"{self.variable}_{''.join(self.derivative)}" if self.derivative else self.variable
        if self.function:
            scale = "" if self.scale == 1 else f"{self.scale:g}*"
            text = f"{self.function}({scale}{text})"
        return text if self.power == 1 else f"{text}^{self.power}"

    def apply(self, values: Any) -> Any:
        if self.function:
            function = FUNCTIONS[self.function][isinstance(values, torch.Tensor)]
            values = function(values if self.scale == 1 else self.scale * values)
        return values if self.power == 1 else values**self.power


class Term(Settings):
    """A product. With no factors it is the constant 1."""

    factors: tuple[Factor, ...] = Field((), max_length=MAX_FACTORS)

    @classmethod
    def of(cls, *factors: Factor) -> "Term":
        """In the one order, with repeats merged, so that equal products are equal terms."""
        powers: dict[Factor, int] = {}
        for factor in factors:
            base = factor if factor.power == 1 else factor.replace(power=1)
            powers[base] = powers.get(base, 0) + factor.power
        ordered = sorted(powers, key=lambda f: (len(f.derivative), bool(f.function), str(f)))
        merged = (f if powers[f] == 1 else f.replace(power=powers[f]) for f in ordered)
        return cls.parse({"factors": tuple(factor for factor in merged if factor.power)})

    def __str__(self) -> str:
        return "*".join(map(str, self.factors)) or "1"

    def evaluate(self, lookup: Lookup) -> Any:
        values = [f.apply(lookup(f.variable, f.derivative)) for f in self.factors]
        return math.prod(values[1:], start=values[0]) if values else 1.0


def written(terms: Mapping[Term, float]) -> str:
    """A sum as people write it: `-1 u*u_x + 0.1 u_xx`."""
    text = ""
    for term, value in terms.items():
        sign = (" - " if value < 0 else " + ") if text else "-" * (value < 0)
        text += f"{sign}{abs(value):.6g}" + (f" {term}" if term.factors else "")
    return text or "0"
