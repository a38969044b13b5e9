"""What a study found: its numbers, and how to show them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from models.workflows.studies.targets import Target

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Z95 = 1.959964
PRINTED_ROWS = 12
MAX_PANELS = 6


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def text(self) -> str:
        rows = [self.header, *self.rows[:PRINTED_ROWS]]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        more = len(self.rows) - PRINTED_ROWS
        return "\n".join(lines + [f"and {more:,} more"] * (more > 0))


class Plot(NamedTuple):
    caption: str
    draw: Callable[[], "Figure"]


@dataclass
class Findings:
    results: Any
    """JSON values, in the form that the kind promises."""
    tables: list[Table]
    plots: list[Plot]
    details: dict[str, Any] = field(default_factory=dict)
    """JSON values to go beside the results."""
    warnings: list[str] = field(default_factory=list)
    files: dict[str, Callable[[Path], None]] = field(default_factory=dict)
    """What writes each further file, by its name."""


class Method(Protocol):
    """One kind of study. Making it checks the request, and evaluates nothing."""

    total: int
    """About how many samples it will evaluate."""

    def run(self) -> Findings: ...


def shown(value: float, spread: float = math.inf) -> str:
    """To four digits, or as many more as it takes to see `spread` beside an offset."""
    hidden = math.log10(abs(value) / spread) if 0 < spread < abs(value) else 0
    return f"{value:.{int(min(max(4, hidden + 3), 8))}g}"


def interval(low: float, high: float) -> str:
    return f"{shown(low, high - low)} to {shown(high, high - low)}"


def with_units(label: str, units: str) -> str:
    return f"{label} ({units})" if units else label


def listed(targets: Sequence[Target]) -> list[tuple[str, int]]:
    """Labels and columns for a table. Each target's last entry, its final frame, comes first."""
    entries = [[(with_units(label, t.units), at) for label, at in t.entries()] for t in targets]
    return [own[-1] for own in entries] + [entry for own in entries for entry in own[:-1]]
