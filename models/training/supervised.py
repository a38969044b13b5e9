"""Learning a map on a grid from examples."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from data_gen.errors import InputError
from data_gen.signature import Signature
from models.architectures.base import Architecture
from models.surrogate import Surrogate
from models.training.stage import Group, Stage, Task


class Supervised(Architecture):
    """The training settings and stages that every grid architecture shares."""

    batch: PositiveInt = 16
    optimiser: Literal["soap", "adam"] = "soap"
    learning_rate: PositiveFloat = 3e-3
    weight_decay: NonNegativeFloat = 0.0
    schedule: Literal["cosine", "halving"] = "cosine"
    symmetries: bool = True
    training_precision: Literal["float32", "tf32", "float16"] = "tf32"

    def dimensions(self, signature: Signature) -> int:
        if not 1 <= len(signature.space) <= 3:
            got = f"data with {len(signature.space)} space axes"
            raise InputError("arch", got, f"1 to 3 for {self.name}")
        return len(signature.space)

    def groups(self, surrogate: Surrogate) -> list[Group]:
        parameters = list(surrogate.parameters())
        return [Group(parameters, self.learning_rate, self.optimiser, self.weight_decay)]

    def stages(self, surrogate: Surrogate, task: Task) -> list[Stage]:
        raise NotImplementedError
