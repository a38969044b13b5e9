import numpy as np
import pytest

from tests.models.inference.conftest import model, signature  # noqa: F401


@pytest.fixture
def commands(model, tmp_path, monkeypatch):  # noqa: F811
    """Each way to write files, by the name of its output. The folder `out` is to hold them."""
    monkeypatch.chdir(tmp_path)
    fields = np.random.default_rng(0).normal(size=(24, 8, 6))
    np.savez("many.npz", k=fields)
    np.savez("one.npz", k=fields[0])
    kinds = ("h5", "nc", "npz", "npy", "vti", "vtu", "zip")
    found = {f"a.{kind}": ["predict", str(model[0]), "many.npz"] for kind in kinds}
    found |= {"runs/": found["a.h5"], "a.csv": ["predict", str(model[0]), "one.npz"]}
    found["data.h5"] = ["generate", "burgers", "-n", "70", "--set=grid=8", "--set=solver_grid=8"]
    return {name: [*command, "-o", f"out/{name}"] for name, command in found.items()}
