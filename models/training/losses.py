"""What supervised training minimises."""

import math

import numpy as np
import torch
from torch.nn import functional as F

from data_gen.datasets.dataset import Dataset
from data_gen.tensors import Tensors, to_tensors
from models.surrogates.base import NetworkSurrogate
from models.surrogates.scaling import Moments
from models.training.examples import Examples
from models.training.metrics import LEAST_VARIATION, OFFSET_RATIO, ROUNDING

VALIDATION_CELLS = {"cpu": 2**15, "cuda": 2**20}
LEAST_SIZE = 0.02
"""A faint sample counts as this many spreads in size."""
MARGIN_SHARPNESS, MARGIN_WEIGHT = 4.0, 10.0
"""Of the logistic loss that teaches where the gaps are. Only nodes near their edges add much."""


class RelativeLoss:
    """The mean relative error, made fit for fields with a huge mean, a tiny size, zeros or gaps."""

    def __init__(self, surrogate: NetworkSurrogate, examples: Examples) -> None:
        self.surrogate = surrogate
        self.device = examples.device
        moments = {variable.name: Moments() for variable in surrogate.signature.outputs}
        for chunk in examples.single_steps():
            for name, gathered in moments.items():
                gathered.add(chunk[name][..., None])
        self.centres, self.spreads = {}, {}
        for name, gathered in moments.items():
            mean, spread = float(gathered.mean), float(gathered.spread)
            # Against a large offset every error would look small, and the gradient would vanish.
            self.centres[name] = mean if abs(mean) > OFFSET_RATIO * spread else 0.0
            self.spreads[name] = spread or abs(mean) or 1.0

    def __call__(self, batch: Tensors) -> torch.Tensor:
        """For what `Examples.draw` gives."""
        return self._errors(batch).mean()

    @torch.no_grad()
    def on(self, data: Dataset) -> float:
        """The same measure on held-out samples, over whole rollouts and on their own grid."""
        cells = self.surrogate.sample_cells or math.prod(data.signature.grid)
        size, errors = max(1, VALIDATION_CELLS[self.device.type] // cells), []
        for chunk in data.chunks(size):
            values = to_tensors(chunk, self.device)
            if not self.surrogate.signature.stepping:
                values |= {name: values[name][:, None] for name in self.centres}
            errors += self._errors(values).tolist()
        return float(np.mean(errors))

    def _errors(self, batch: Tensors) -> torch.Tensor:
        truth = {name: batch[name] for name in self.centres}
        inputs = {name: value for name, value in batch.items() if name not in truth}
        predicted, margins = self._unrolled(inputs, truth)
        signature, errors = self.surrogate.signature, []
        for name, centre in self.centres.items():
            miss = ((predicted[name] - truth[name]) / self.spreads[name]).flatten(1)
            size = ((truth[name] - centre) / self.spreads[name]).flatten(1)
            usual = size.shape[1] ** 0.5
            # Sets are padded to one size.
            if name in signature.with_gaps or signature.geometry == "set":
                absent = size.isnan()
                miss, size = miss.masked_fill(absent, 0.0), size.masked_fill(absent, 0.0)
                usual = (~absent).sum(1).clamp(min=1).sqrt()
            norm = size.norm(dim=1)
            # An idle run counts as one of the usual size, or it would outweigh fifty others.
            norm = norm.where(norm > ROUNDING * usual, usual)
            floor = (LEAST_VARIATION if centre else LEAST_SIZE) * usual
            errors.append(miss.norm(dim=1) / norm.clamp(min=floor))
            if name in margins:
                margin = margins[name].flatten(1)
                wrongness = F.softplus(MARGIN_SHARPNESS * margin.where(absent, -margin))
                errors[-1] = errors[-1] + MARGIN_WEIGHT * wrongness.mean(1)
        return torch.stack(errors).mean(0)

    def _unrolled(self, inputs: Tensors, truth: Tensors) -> tuple[Tensors, Tensors]:
        """Outputs and margins for each frame of the truth, whose gaps each next step is given."""
        surrogate, gaps = self.surrogate, self.surrogate.signature.with_gaps
        outputs: list[Tensors] = []
        margins: list[Tensors] = []
        for index in range(next(iter(truth.values())).shape[1]):
            if outputs:
                frame = {name: value[:, None] for name, value in outputs[-1].items()}
                for name in gaps & frame.keys():
                    absent = truth[name][:, index - 1 : index].isnan()
                    frame[name] = frame[name].masked_fill(absent, math.nan)
                inputs = surrogate.advance(inputs, frame)
            output, margin = surrogate.everywhere(surrogate.at_step(inputs, index))
            outputs.append(output)
            margins.append(margin)
        return _stacked(outputs), _stacked(margins)


def _stacked(frames: list[Tensors]) -> Tensors:
    return {name: torch.stack([frame[name] for frame in frames], 1) for name in frames[0]}
