import numpy as np
import pytest
import torch

from data_gen.datasets.dataset import MemoryDataset
from models.training.stage import Task
from models.training.trainer import Budget
from models.workflows import auto
from models.workflows.fit import FitSpec
from models.workflows.shortlist import shortlist
from models.workflows.train import choose
from tests.models.architectures.test_transport import GRIDS, plumes, stepping

LINE = stepping([("periodic", 128)])


def cooling(count, seed):
    """The same patches, which fade where they are."""
    runs = plumes(count, seed)
    fading = np.exp(-0.05 * runs["wind"][:, None, None] * np.arange(1, 4, dtype="f4")[:, None])
    return runs | {"c": 285 + (runs["c0"][:, None] - 285) * fading}


def entry(make, budget):
    data, unseen = MemoryDataset(LINE, make(40, 0)), MemoryDataset(LINE, make(10, 1))
    first, *rivals = auto.suited(auto.candidates({"width": 16, "layers": 2}), data)
    spec = FitSpec(first, Task(torch.device("cpu"), None, data, unseen), budget)
    return spec, rivals, None, lambda *_: None, ""


@pytest.mark.parametrize(("make", "winner"), [(plumes, "transport"), (cooling, "fno")])
def test_transport_is_kept_only_for_a_state_that_moves(make, winner):
    spec, rivals, [line] = shortlist(*entry(make, Budget(1200, 800)))
    assert (spec.architecture.name, rivals, spec.budget) == (winner, [], Budget(1200, 700))
    assert line.startswith(f"Chose {winner}.")


def test_a_budget_too_short_for_trials_all_goes_to_the_fno():
    bundle, _ = choose(*entry(plumes, Budget(20)))
    assert bundle.architecture.name == "fno"
    assert bundle.manifest.training["steps"] == 20 and "choice" not in bundle.manifest.training


@pytest.mark.parametrize(("axes", "names"), [(GRIDS[2], ["fno", "transport"]), (GRIDS[3], ["fno"])])
def test_a_volume_is_left_to_the_fno(axes, names):
    grid = [size for _, size in axes]
    arrays = {"c0": np.ones((2, *grid)), "wind": np.ones(2), "c": np.ones((2, 3, *grid))}
    data = MemoryDataset(stepping(axes), {name: x.astype("f4") for name, x in arrays.items()})
    assert [each.name for each in auto.suited(auto.candidates({}), data)] == names
