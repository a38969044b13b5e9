import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

if not torch.cuda.is_available():
    # Triton reads this when it is first imported.
    os.environ.setdefault("TRITON_INTERPRET", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--simulate-gpu",
        choices=["plain", "kernels"],
        help="Run on a stand-in for a GPU, without the engine's kernels or, far slower, with them.",
    )


def pytest_configure(config):
    if kind := config.getoption("simulate_gpu"):
        from tests import simulated_gpu

        simulated_gpu.install(capability=(9, 0) if kind == "kernels" else (7, 5))


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def shared_data():
    """Public files, which are kept beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("../shared/data is not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def test_data():
    """Solutions from independent solvers, and checkpoints with neuraloperator's own answers."""
    return Path(__file__).with_name("data")
