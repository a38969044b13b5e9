"""Moves named arrays to and from a torch device."""

from collections.abc import Mapping

import numpy as np
import torch

from data_gen.errors import InputError
from data_gen.signature import Array, Arrays

Tensors = dict[str, torch.Tensor]
"""Named tensors, with the sample axis first."""


def pick_device(name: str | torch.device = "auto") -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    gpus = [f"cuda:{i}" for i in range(torch.cuda.device_count())]
    known = ["auto", "cpu", *(["cuda"] if gpus else []), *gpus]
    if str(name) not in known:
        raise InputError("device", repr(str(name)), "one of " + ", ".join(known))
    return torch.device(name)


def to_tensors(arrays: Mapping[str, Array], device: str | torch.device = "cpu") -> Tensors:
    # torch cannot share read-only memory, such as a request body or a broadcast view.
    return {
        name: torch.from_numpy(np.require(array, requirements=("C", "W"))).to(device)
        for name, array in arrays.items()
    }


def to_arrays(tensors: Mapping[str, torch.Tensor]) -> Arrays:
    return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}
