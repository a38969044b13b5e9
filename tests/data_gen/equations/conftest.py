import pytest
import torch


@pytest.fixture
def error():
    """The worst sample's relative L2 error."""

    def worst(answer, truth):
        answer, truth = (torch.as_tensor(x).cpu().double().flatten(1) for x in (answer, truth))
        assert answer.shape == truth.shape
        return ((answer - truth).norm(dim=1) / truth.norm(dim=1)).max().item()

    return worst
