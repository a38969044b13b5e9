"""Two ways to map a field's past frames to its later ones, other than as plain channels."""

import numpy as np
import torch
from torch import nn

from data_gen.datasets.dataset import Dataset
from data_gen.errors import InputError
from data_gen.signature import Arrays, Rollout, Signature
from data_gen.tensors import Tensors
from models.surrogates.base import Surrogate


def frame_count(signature: Signature, dimensions: int = 3) -> int:
    """The frames to predict, for a map from [frames, *grid] to [frames, *grid]."""
    kinds = [
        [signature.axis(name).kind for name in variable.axes]
        for variable in signature.inputs + signature.outputs
    ]
    space = len(signature.space)
    if kinds != [["component"] + ["space"] * space] * 2 or space > dimensions:
        expected = f"one input and one output, each [frames, up to {dimensions} space axes]"
        raise InputError("frames", "data of another shape", expected, "Use frames=channels.")
    return signature.axis(signature.outputs[0].axes[0]).size


class FramesAsAxis(nn.Module):
    """Runs a network with time as one more axis, along which the input channels are repeated."""

    def __init__(self, network: nn.Module, count: int) -> None:
        super().__init__()
        self.network = network
        self.count = count

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x.unsqueeze(-2).expand(*x.shape[:-1], self.count, -1)
        time = torch.linspace(-1, 1, self.count, device=x.device, dtype=x.dtype)[:, None]
        return self.network(torch.cat([x, time.expand(*x.shape[:-1], 1)], -1)).squeeze(-1)


class Stepping(Surrogate):
    """Rolls `one` out from the last frame given, which must therefore hold the whole state.

    Past and later frames must be equally far apart.
    """

    def __init__(self, signature: Signature, one: Surrogate) -> None:
        super().__init__(signature)
        self.one = one
        self.static, self.working_grid = one.static, one.working_grid

    @staticmethod
    def of_one_step(signature: Signature) -> Signature:
        """The rollout from one frame."""
        count = frame_count(signature)
        (past,), (later,) = signature.inputs, signature.outputs
        steps = signature.axis(later.axes[0]).replace(kind="steps", size=count)
        return Signature(
            axes=(steps, *signature.space),
            inputs=(past.replace(axes=past.axes[1:]),),
            outputs=(later,),
            rollout=Rollout(state=((past.name, later.name),)),
        )

    def step(self, inputs: Tensors) -> Tensors:
        name = self.signature.inputs[0].name
        return self.one({name: inputs[name][:, -1]})

    def runs(self, dataset: Dataset) -> Dataset:
        return _Runs(dataset, self.one.signature)


class _Runs(Dataset):
    """Each sample as one run. It starts halfway through the past frames, whose steps teach too."""

    def __init__(self, parent: Dataset, signature: Signature) -> None:
        self.parent, self.equation, self.provenance = parent, parent.equation, parent.provenance
        past = parent.signature.axis(parent.signature.inputs[0].axes[0]).size
        self.first = (past - 1) // 2
        steps = signature.axes[0]
        self.signature = signature.resized({steps.name: steps.size + past - 1 - self.first})

    def __len__(self) -> int:
        return len(self.parent)

    def read(self, start: int, stop: int) -> Arrays:
        past, later = self.signature.inputs[0].name, self.signature.outputs[0].name
        arrays = self.parent.read(start, stop)
        frames = [arrays[past][:, self.first + 1 :], arrays[later]]
        return {past: arrays[past][:, self.first].copy(), later: np.concatenate(frames, 1)}
