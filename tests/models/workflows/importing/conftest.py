import warnings

import pytest
import torch


@pytest.fixture(scope="session")
def neuralop():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import neuralop.data.transforms.data_processors
        import neuralop.models

    return neuralop


@pytest.fixture
def saved(neuralop, tmp_path):
    """Builds a small library model with no weight left at a neutral value, and saves it."""

    def save(*args, kind="FNO", **options):
        torch.manual_seed(0)
        usual = {"n_modes": (6, 4), "in_channels": 1, "out_channels": 1, "hidden_channels": 6}
        options = options if args else usual | {"n_layers": 2} | options
        model = getattr(neuralop.models, kind)(*args, **options).eval()
        with torch.no_grad():
            for name, tensor in model.state_dict().items():
                if "skips" in name or ".norm." in name and tensor.is_floating_point():  # noqa: RUF021
                    tensor.add_(0.3 * torch.rand_like(tensor))
        model.save_checkpoint(tmp_path / "checkpoint", "model")
        return model, tmp_path / "checkpoint"

    return save
