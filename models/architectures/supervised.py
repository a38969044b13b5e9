"""Learning a map on a grid from examples."""

import math
from functools import partial
from typing import Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from data_gen.datasets.dataset import Dataset
from data_gen.errors import InputError
from data_gen.signature import Signature
from data_gen.tensors import Tensors, to_tensors
from models.architectures.base import Architecture
from models.surrogates.base import Surrogate
from models.surrogates.grid import GridSurrogate
from models.training.examples import Pool
from models.training.stage import Group, Stage, Task

VALIDATION_CELLS = {"cpu": 2**15, "cuda": 2**20}


class Supervised(Architecture):
    """The training settings and stages that every grid architecture shares."""

    batch: PositiveInt | None = None
    """By default 16, or fewer on large grids."""
    optimiser: Literal["soap", "adam"] = "soap"
    learning_rate: PositiveFloat = 3e-3
    weight_decay: NonNegativeFloat = 0.0
    schedule: Literal["cosine", "halving"] = "cosine"
    symmetries: bool = True
    """Augment the data with the equation's symmetries, where it has any."""
    training_precision: Literal["float32", "tf32", "float16"] = "tf32"
    noise: NonNegativeFloat = 0.002
    """Added to a rollout's state, relative to its spread, so that errors are not amplified."""
    unroll: PositiveInt = 4
    """A rollout's training ends on this many steps in a row."""
    unroll_share: float = Field(0.1, gt=0, lt=1)

    def dimensions(self, signature: Signature) -> int:
        if not 1 <= len(signature.space) <= 3:
            got = f"data with {len(signature.space)} space axes"
            raise InputError("arch", got, f"1 to 3 for {self.name}")
        return len(signature.space)

    def groups(self, surrogate: Surrogate) -> list[Group]:
        parameters = list(surrogate.parameters())
        return [Group(parameters, self.learning_rate, self.optimiser, self.weight_decay)]

    def stages(self, surrogate: Surrogate, task: Task) -> list[Stage]:
        assert isinstance(surrogate, GridSurrogate) and task.training is not None
        pool = Pool(surrogate, task.training, task.device)
        surrogate.fit_scaling(pool.examples())
        loss = _Loss(surrogate, pool)
        cells = math.prod(surrogate.working_grid or surrogate.signature.grid)
        batch = self.batch or min(16, max(2, 2**17 // cells))
        # Each example is drawn about twice before its window moves on.
        period = max(1, 2 * pool.size * pool.times // batch)
        validate = task.validation and partial(loss.on, task.validation)

        def stage(name: str, unroll: int, share: float, slower: float) -> Stage:
            return Stage(
                name,
                [group.slowed(slower) for group in self.groups(surrogate)],
                partial(self._draw, pool, loss, max(min(batch, 2), batch // unroll), unroll),
                loss,
                static=True,
                share=share,
                validate=validate or None,
                refresh=lambda step: pool.load(step // period),
                schedule=self.schedule,
                precision=self.training_precision,
            )

        unroll = min(self.unroll, pool.times)
        if unroll == 1:
            return [stage("fit", 1, 1.0, 1.0)]
        return [
            stage("single steps", 1, 1 - self.unroll_share, 1.0),
            stage("rollouts", unroll, self.unroll_share, 20.0),
        ]

    def _draw(
        self, pool: Pool, loss: "_Loss", size: int, unroll: int, generator: torch.Generator
    ) -> Tensors:
        batch = pool.draw(size, unroll, generator)
        equation, state = pool.surrogate.equation, pool.surrogate.signature.state
        if self.symmetries and equation:
            batch = equation.augment(batch, generator)
        for name, output in state.items() if self.noise and unroll == 1 else ():
            noise = torch.randn(batch[name].shape, generator=generator, device=pool.device)
            batch[name] = batch[name] + self.noise * loss.spreads[output] * noise
        return batch


class _Loss:
    """The mean relative error, made fit for fields with a huge mean, a tiny size or zeros."""

    def __init__(self, surrogate: GridSurrogate, pool: Pool) -> None:
        self.surrogate = surrogate
        self.device = pool.device
        self.centres, self.spreads = {}, {}
        for name in pool.outputs:
            spread, mean = map(float, torch.std_mean(pool.tensors[name].double(), correction=0))
            # Against a large offset every error would look small, and the gradient would vanish.
            self.centres[name] = mean if abs(mean) > 4 * spread else 0.0
            self.spreads[name] = spread or abs(mean) or 1.0

    def __call__(self, batch: Tensors) -> torch.Tensor:
        truth = {name: batch[name] for name in self.centres}
        inputs = {name: value for name, value in batch.items() if name not in truth}
        if self.surrogate.signature.stepping:
            predicted = self.surrogate(inputs, next(iter(truth.values())).shape[1])
        else:
            predicted = {name: v[:, None] for name, v in self.surrogate(inputs).items()}
        return self._errors(predicted, truth).mean()

    @torch.no_grad()
    def on(self, data: Dataset) -> float:
        """The same measure on held-out samples, over whole rollouts and on their own grid."""
        size = max(1, VALIDATION_CELLS[self.device.type] // math.prod(data.signature.grid))
        errors = []
        for chunk in data.chunks(size):
            values = to_tensors(chunk, self.device)
            inputs = {v.name: values[v.name] for v in self.surrogate.signature.inputs}
            predicted = self.surrogate(inputs, data.signature.default_steps)
            errors += self._errors(predicted, values).tolist()
        return float(np.mean(errors))

    def _errors(self, predicted: Tensors, truth: Tensors) -> torch.Tensor:
        errors = []
        for name, centre in self.centres.items():
            count = len(truth[name])
            miss = ((predicted[name] - truth[name]) / self.spreads[name]).reshape(count, -1)
            size = ((truth[name] - centre) / self.spreads[name]).reshape(count, -1)
            floor = 0.02 * size.shape[1] ** 0.5
            errors.append(miss.norm(dim=1) / size.norm(dim=1).clamp(min=floor))
        return torch.stack(errors).mean(0)
