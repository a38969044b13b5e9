"""Generated kernels are an optimisation: where they fail or are turned off, torch does the work."""

import logging
import os
from collections.abc import Callable

import torch
from pydantic import TypeAdapter, ValidationError
from torch import nn

from data_gen.errors import InputError

KERNELS_VARIABLE = "FIELDCAST_KERNELS"

_logger = logging.getLogger(__name__)


def kernels_wanted() -> bool:
    value = os.environ.get(KERNELS_VARIABLE) or "on"
    try:
        return TypeAdapter(bool).validate_python(value)
    except ValidationError:
        raise InputError(KERNELS_VARIABLE, repr(value), "on or off") from None


def report_unfused(error: Exception) -> None:
    reason = " ".join(str(error).split())[-200:]
    _logger.warning(
        "Running without fused kernels, which is slower: %s: %s", type(error).__name__, reason
    )


class WithFallback(nn.Module):
    """A kernel, and the plain module for any call that it fails, as it might at a new shape."""

    def __init__(self, kernel: nn.Module, plain: nn.Module) -> None:
        super().__init__()
        self.kernel = kernel
        # Not a child, or its layers would be replaced by kernels in their turn.
        self.plain: Callable[..., torch.Tensor] = plain.__call__
        self.reported = False

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        try:
            return self.kernel.forward(*inputs)
        except Exception as error:
            # A fault of the input, or a call that was stopped, is raised again here.
            answer = self.plain(*inputs)
            if not self.reported:
                self.reported = True
                report_unfused(error)
            return answer
