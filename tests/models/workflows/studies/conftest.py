import pytest

from tests.models.workflows.studies.exact import LINE, TANK, biased_heat, heat, model, tank

RANGES = {"a": (1.0, 3.0), "b": (0.0, 1.0)}


@pytest.fixture(scope="session")
def rod():
    return model(LINE, heat, RANGES)


@pytest.fixture(scope="session")
def biased_rod():
    return model(LINE, biased_heat, RANGES, heat)


@pytest.fixture(scope="session")
def filling():
    return model(TANK, tank, {"h0": (1.0, 2.0), "rate": (0.5, 0.9), "flow": (0.0, 1.0)})
