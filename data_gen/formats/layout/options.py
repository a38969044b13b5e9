"""What a user may say about a file whose layout is not known."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import NonNegativeInt, PositiveInt

from data_gen.errors import InputError
from data_gen.formats.readers.contents import (
    SAMPLE,
    SINGLE,
    TIME,
    Labels,
    Stored,
    is_space,
    label_of,
)
from data_gen.settings import Settings


class Layout(Settings):
    """Each setting is the command-line flag of the same name."""

    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    """Arrays, each as ARRAY or NAME=ARRAY."""
    axes: tuple[str, ...] = ()
    """Each as ARRAY=sample,time,x,y; with no ARRAY= it holds for every array of that rank."""
    periodic: tuple[str, ...] | None = None
    """The periodic space axes. None leaves that to the file and the data."""
    ignore: tuple[str, ...] = ()
    """Arrays and attributes to pass over."""
    values: tuple[tuple[str, float], ...] = ()
    """Scalar inputs that every sample shares and the file does not hold."""
    start: NonNegativeInt | None = None
    steps: PositiveInt | None = None
    """How many frames of a trajectory to skip, and how many to take after that."""
    table: Path | None = None
    """A CSV file of numbers for each run, whose first column names the run."""
    fill: tuple[float, ...] = ()
    """Numbers that stand for an absent value."""

    def named_axes(self) -> dict[str, Labels]:
        entries = (entry.rpartition("=") for entry in self.axes)
        return {name.strip(): _labels(text) for name, _, text in entries if name}

    def labels(self, name: str, stored: Stored) -> Labels | None:
        labels = self.named_axes().get(name)
        if labels is None:
            general = (_labels(entry) for entry in self.axes if "=" not in entry)
            return next((labels for labels in general if len(labels) == len(stored.shape)), None)
        if len(labels) != len(stored.shape):
            expected = f"one for each axis of {list(stored.shape)}"
            raise InputError("--axes", f"{len(labels)} names for {name}", expected)
        return labels


def renames(entries: Sequence[str]) -> dict[str, str]:
    """Arrays by the name that each is to have."""
    pairs = (entry.rpartition("=") for entry in entries)
    return {name.strip() or array.strip(): array.strip() for name, _, array in pairs}


def _labels(text: str) -> Labels:
    labels = tuple(label_of(word.strip()) for word in text.split(","))
    unique = [label for label in labels if label in (SAMPLE, TIME) or is_space(label)]
    known = all(not is_space(label) or label in ("x", "y", "z") for label in labels)
    if not known or len(set(unique)) < len(unique):
        expected = f"names from sample, time, component, x, y, z and {SINGLE}, as in sample,x,y"
        raise InputError("--axes", repr(text), expected)
    return labels
