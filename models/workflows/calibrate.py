"""Gives a trained model its precision, its error bound and its cost."""

from collections.abc import Callable, Sequence

from data_gen.datasets.dataset import Dataset
from models.bundles.bundle import Bundle
from models.training.stage import Task
from models.trust.calibration import calibrate
from models.workflows.cost import with_cost
from models.workflows.precision import with_safe_precision


def with_bound(
    bundle: Bundle,
    task: Task,
    held_out: Sequence[Dataset],
    report: Callable[[float], None] = lambda fraction: None,
) -> Bundle:
    """Choose the precision, then calibrate at it. `held_out` has a set for each grid."""
    first, *other_grids = held_out
    if task.validation is not None:
        bundle = with_safe_precision(bundle, task.validation, task.device)
    bundle = calibrate(bundle, first, task.device, task.training, other_grids, report)
    return with_cost(bundle, first, task.device)
