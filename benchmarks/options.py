"""Imported models with other options

The same comparison for the options that take a model off neuraloperator's default block, and for a
TFNO. An instance or group norm adds a pass over the activations, as it needs statistics of the
whole field. On a GPU only the TFNO has fused kernels; the others replay the plain model's graphs.
"""

from collections.abc import Iterator
from typing import Any

from torch.nn import functional as F

from benchmarks.harness import Row, Run
from benchmarks.operators import Case, compare, compile_kernels

SECONDS = {"cpu": 40, "cuda": 10}
OPTIONS: dict[str, dict[str, Any]] = {
    "Tucker factors": {"factorization": "tucker", "rank": 0.1},
    "Group norm": {"norm": "group_norm"},
    "Instance norm, preactivation": {"norm": "instance_norm", "preactivation": True},
    "Batch norm, linear MLP skip": {"norm": "batch_norm", "channel_mlp_skip": "linear"},
    "SiLU, stabiliser": {"non_linearity": F.silu, "stabilizer": "tanh"},
    "ReLU": {"non_linearity": F.relu},
}
CASES = [Case((64, 64), 1), Case((128, 128), 4)]


def measure(run: Run) -> Iterator[Row]:
    compile_kernels(CASES, run)
    seconds = 0.5 * run.seconds / (len(OPTIONS) * len(CASES))
    for name, options in OPTIONS.items():
        for case in CASES:
            yield {"Options": name} | compare(case, run, seconds, **options)
