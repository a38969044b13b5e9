"""What every architecture offers."""

from abc import abstractmethod
from typing import ClassVar, Protocol, Self, runtime_checkable

from torch import nn

from data_gen.equations.base import Equation
from data_gen.errors import InputError
from data_gen.settings import Settings
from data_gen.signature import Geometry, Signature
from models.surrogates.base import Surrogate
from models.training.stage import Stage, Task

_SERIES: dict[Geometry | None, tuple[str, str]] = {
    "log": ("a log in time", "node, ncde or reservoir"),
    "sensors": ("a sensor network's readings", "mtgnn, stg-ncde or gcde-gru"),
}


@runtime_checkable
class Foldable(Protocol):
    """A module with a cheaper equivalent once its weights are fixed."""

    def for_inference(self) -> nn.Module: ...


class Architecture(Settings):
    """Frozen hyperparameters that build a surrogate for a signature, and the stages to train it."""

    name: ClassVar[str]
    needs_data: ClassVar[bool] = True
    """False for an architecture that learns from the equation alone."""
    closed_form: ClassVar[bool] = False
    """True for one that has no stages: it fits in seconds, and needs no budget."""
    geometry: ClassVar[Geometry | None] = None
    """Set by one that takes a log, or sensors, alone. A table is then read as that."""

    def check_geometry(self, signature: Signature) -> None:
        """A series needs an architecture of its own kind, which takes nothing else."""
        found = signature.geometry if signature.is_series else None
        if found != self.geometry:
            got, able = _SERIES.get(found, ("separate runs", "auto"))
            expected, _ = _SERIES.get(self.geometry, ("separate runs", ""))
            raise InputError("arch", got, f"{expected}, for {self.name}", f"Use --arch {able}.")

    def check(self, signature: Signature, ragged: bool = False) -> None:
        """Raises `InputError` for data that it cannot fit. `ragged` samples differ in shape."""
        self.sized(signature, 0)

    def challenges(self, signature: Signature) -> bool:
        """Whether `--arch auto` sets it against the usual network, in short trials."""
        return False

    def sized(self, signature: Signature, samples: int) -> Self:
        """Fill in what was left to suit the data. The result is what a bundle stores."""
        return self

    @abstractmethod
    def build(self, signature: Signature, equation: Equation | None) -> Surrogate:
        """An untrained surrogate on the CPU. Raises `InputError` for a signature it cannot fit."""

    @abstractmethod
    def stages(self, surrogate: Surrogate, task: Task) -> list[Stage]:
        """Fit the surrogate's scaling, and say how to train it. It is on the task's device."""
