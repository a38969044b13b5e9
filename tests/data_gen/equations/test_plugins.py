import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp

from data_gen.datasets.generated import Request, write_dataset
from data_gen.datasets.generation import generate_dataset
from data_gen.equations.registry import EquationRegistry
from data_gen.errors import FieldcastError, FormatError, InputError, SolverError
from data_gen.tensors import to_tensors

EXAMPLE = Path(__file__).parents[3] / "examples/reaction_diffusion.py"
DOUBLING = """
from data_gen.equations.base import Equation
from data_gen.signature import Axis, Signature, Variable

class Doubling(Equation):
    name = "doubling"

    @property
    def signature(self):
        a, b = (Variable(name=name, axes=("x",)) for name in "ab")
        return Signature(axes=(Axis(name="x", size=4),), inputs=(a,), outputs=(b,))

    def sample(self, rng):
        return {"a": rng.random(4)}

    def solve(self, inputs, steps=None):
        return {"b": 2 * inputs["a"]}
"""


@pytest.fixture
def registry():
    return EquationRegistry({"darcy": "data_gen.equations.darcy:Darcy"})


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "my equation.py"
    path.write_text(DOUBLING)
    return path


def test_files_in_the_environment_are_loaded_on_first_use(registry, file, monkeypatch):
    monkeypatch.setenv("FIELDCAST_EQUATIONS", f"{file}, {EXAMPLE},")
    assert list(registry.rows) == ["darcy", "doubling", "reaction-diffusion"]
    assert registry.find(str(file)) is registry["doubling"]
    arrays = generate_dataset(registry["doubling"](), 0, range(3)).arrays
    np.testing.assert_array_equal(arrays["b"], 2 * arrays["a"])


def test_an_entry_point_is_imported_only_when_it_is_used(registry, tmp_path, monkeypatch):
    (tmp_path / "doubling_package.py").write_text(DOUBLING)
    info = tmp_path / "doubling-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: doubling\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[fieldcast.equations]\ndoubling = doubling_package:Doubling\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert "doubling" in registry.rows
    assert "doubling_package" not in sys.modules
    assert registry["doubling"].name == "doubling"


def test_a_name_from_a_bundle_or_dataset_never_loads_a_file(registry, file):
    with pytest.raises(InputError):
        registry[str(file)]
    assert "doubling" not in registry.rows


def test_a_file_with_several_equations_needs_a_name(registry, file):
    file.write_text(DOUBLING + 'class Again(Doubling):\n    name = "again"\n')
    with pytest.raises(InputError, match="again or doubling"):
        registry.find(str(file))
    assert registry.find(f"{file}:again").name == "again"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("def sample", "def draw", "does not define sample"),
        ('name = "doubling"', "pass", "sets name"),
        ('"doubling"', '"darcy"', "is taken"),
        ('"doubling"', '"a/b"', "letters, digits"),
        ('"doubling"', "undefined", "line 6: NameError"),
        ("(self, rng):", "(self, rng)", "SyntaxError.*line 13"),
        ('{"b": 2', '{"c": 2', "b: got no tensor"),
        ('2 * inputs["a"]', '1j * inputs["a"]', "complex"),
        ('2 * inputs["a"]', 'inputs["a"][0]', r"shape \[4\]"),
        ('2 * inputs["a"]', 'inputs["a"][:, 1:]', "4 along x"),
    ],
)
def test_a_mistake_in_the_file_is_named(registry, file, old, new, message):
    file.write_text(DOUBLING.replace(old, new))
    with pytest.raises(FieldcastError, match=message):
        generate_dataset(registry.find(str(file))(), 0, range(3))


def test_a_broken_file_in_the_environment_is_never_skipped(registry, file, monkeypatch):
    file.write_text("1 / 0")
    monkeypatch.setenv("FIELDCAST_EQUATIONS", str(file))
    for _ in range(2):
        with pytest.raises(FormatError, match="ZeroDivisionError"):
            registry["darcy"]


def test_an_edited_solver_does_not_take_an_old_dataset_for_its_own(registry, file, tmp_path):
    request = Request(registry.find(str(file))(), 0, 2)
    write_dataset(request, tmp_path / "b.h5")
    file.write_text(DOUBLING.replace("2 *", "3 *"))
    with pytest.raises(FieldcastError, match="code"):
        write_dataset(request, tmp_path / "b.h5")


def test_the_worked_example_agrees_with_a_general_integrator(registry, error):
    equation = registry.find(str(EXAMPLE))()
    data = generate_dataset(equation, 0, [0]).arrays
    k = 2 * np.pi * np.fft.fftfreq(32, 1 / 32)

    def slope(time, flat):
        u, v = fields = flat.reshape(2, 32, 32)
        du, dv = np.fft.ifft2(-1e-3 * (k[:, None] ** 2 + k**2) * np.fft.fft2(fields)).real
        return np.ravel([du + u - u**3 - v, 5 * dv + data["epsilon"][0] * (u - v)])

    start = np.ravel([data["u0"], data["v0"]]).astype(float)
    end = solve_ivp(slope, (0, 2), start, rtol=1e-7, atol=1e-9).y[:, -1].reshape(2, 32, 32)
    assert error(np.concatenate([data["u"], data["v"]]), end) < equation.accuracy
    coarse = {name: x[:, ::4, ::4] if x.ndim > 1 else x for name, x in to_tensors(data).items()}
    answer, bound, *_ = equation.bounded_solve(coarse)
    assert equation.accuracy < error(answer["u"], coarse["u"]) < bound
    with pytest.raises(SolverError, match="Lower the amplitude"):
        equation.solve(to_tensors(data) | {"u0": torch.full((1, 32, 32), 1e3)})
