"""The same promises for real networks, through saving, loading and the command line."""

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from app.cli.main import cli
from benchmarks.trust import point_errors
from data_gen.datasets.generation import generate_dataset
from data_gen.equations.burgers import Burgers
from data_gen.equations.convection import Convection
from data_gen.errors import BundleError, InputError
from data_gen.validation import Batch, check_batch
from models.architectures.fno import FNO
from models.architectures.pinn.hyper_lr import HyperLRPINN
from models.bundles.bundle import Bundle
from models.inference.predictor import Policy, Predictor
from models.training.metrics import relative_errors
from models.training.stage import Task
from models.training.trainer import Budget
from models.trust.calibration import calibrate
from models.workflows import precision
from models.workflows.fit import FitSpec, fit

CPU = torch.device("cpu")
BURGERS = Burgers(grid=128, solver_grid=128)
CONVECTION = Convection(beta=(1, 2))


def run(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def burgers(tmp_path_factory):
    """A folder with an uncalibrated `model`, the samples it has `seen`, and `fresh` ones."""
    folder = tmp_path_factory.mktemp("burgers")
    data = generate_dataset(BURGERS, 0, range(200))
    architecture = FNO(width=16, modes=8, layers=2, resolution=64)
    fit(FitSpec(architecture, Task(CPU, BURGERS, data), Budget(400))).save(folder / "model")
    for name, found in {"seen": data, "fresh": generate_dataset(BURGERS, 1, range(150))}.items():
        np.savez(folder / name, u0=found.arrays["u0"], u=found.arrays["u"])
    return folder


@pytest.fixture(scope="module")
def calibrated(burgers):
    text = run("calibrate", burgers / "model", burgers / "fresh.npz", "-o", burgers / "bounded")
    return Predictor(Bundle.load(burgers / "bounded"), "cpu"), text


def test_calibrate_writes_a_bound_that_holds(burgers, calibrated):
    predictor, text = calibrated
    assert f"default tolerance is {predictor.tolerance:.3g}" in text
    assert Bundle.load(burgers / "model").manifest.calibration is None
    data = generate_dataset(BURGERS, 2, range(100)).arrays
    answer = predictor.predict(Batch({"u0": data["u0"]}))
    assert np.mean(answer.source == "surrogate") >= 0.98
    assert np.mean(relative_errors(answer.outputs, data) <= answer.error_bound) >= 0.95


@pytest.mark.parametrize("size", [8, 100, 128, 300])
@pytest.mark.parametrize("amplitude", [1e-3, 0.5, 5])
def test_any_sine_wave_gets_an_answer_within_its_bound(calibrated, size, amplitude):
    u0 = amplitude * torch.sin(torch.arange(size) * (2 * np.pi / size))[None]
    answer = calibrated[0].predict(Batch({"u0": u0.numpy()}))
    [error] = relative_errors(answer.outputs, {"u": BURGERS.solve({"u0": u0})["u"].numpy()})
    assert error <= answer.error_bound[0] <= calibrated[0].tolerance


def test_calibrate_refuses_training_data(burgers):
    with pytest.raises(InputError, match="trained on"):
        run("calibrate", burgers / "model", burgers / "seen.npz")


def test_calibrate_takes_the_precision_that_a_gpu_measures_and_a_cpu_keeps_it(burgers, monkeypatch):
    arguments = burgers / "fresh.npz", "--device", "cpu"
    with monkeypatch.context() as patch:
        patch.setattr(precision, "pick_device", lambda _: torch.device("cuda"))
        patch.setattr(precision, "lowest_safe_precision", lambda *_: "float16")
        run("calibrate", burgers / "model", *arguments, "-o", burgers / "halved")
    assert Bundle.load(burgers / "halved").manifest.precision == "float16"
    run("calibrate", burgers / "halved", *arguments)
    assert Bundle.load(burgers / "halved").manifest.precision == "float16"


def test_a_damaged_calibration_is_an_error(burgers, calibrated):
    bundle = Bundle.load(burgers / "bounded")
    bundle.guard = {}
    with pytest.raises(BundleError, match="calibration"):
        Predictor(bundle, "cpu")


def test_an_imported_model_is_guarded_by_its_normaliser_until_calibrated(
    shared_data, test_data, tmp_path
):
    folder, public = tmp_path / "imported", shared_data / "public"
    run("import", test_data / "checkpoints" / "fno", "-o", folder)
    x = torch.load(public / "darcy_test_16.pt")["x"].float().numpy()
    scaled = Batch({"x": x[:3] * np.array([1, 1e3, 1e-3], np.float32)[:, None, None]})
    answer = Predictor(Bundle.load(folder), "cpu").predict(scaled)
    assert answer.source.tolist() == ["surrogate", "refused", "refused"]
    assert np.isnan(answer.error_bound[0])
    assert answer.reasons[1].startswith("x ranges from 0 to 1e+03")

    summary = run("calibrate", folder, public / "darcy_test_16.pt", public / "darcy_test_32.pt")
    predictor = Predictor(Bundle.load(folder), "cpu")
    # This model is about 10% off, which no default tolerance accepts.
    assert predictor.tolerance == 0.1
    assert "cannot meet" in summary
    answer = predictor.predict(scaled, Policy(0.5))
    assert answer.source.tolist() == ["surrogate", "refused", "refused"]
    assert 0.05 < answer.error_bound[0] < 0.5
    example = check_batch(predictor.signature, predictor.example())
    assert predictor.predict(example, Policy(0.5)).source[0] == "surrogate"


@pytest.fixture(scope="module")
def pinn():
    bundle = fit(FitSpec(HyperLRPINN(width=16), Task(CPU, CONVECTION), Budget(120)))
    data = generate_dataset(CONVECTION, 0, range(150))
    return Predictor(calibrate(bundle, data, "cpu", tolerance=0.9), "cpu")


@pytest.mark.parametrize("points", [1, 10, 1000])
def test_a_pinns_bound_holds_at_any_number_of_points(pinn, points):
    rng = np.random.default_rng(0)
    inputs = {
        "beta": rng.uniform(1, 2, 400).astype(np.float32),
        "points": (rng.random((400, points, 2)) * [2 * np.pi, 1]).astype(np.float32),
    }
    x, t = inputs["points"].transpose(2, 0, 1)
    truth = 1 + np.sin(x - inputs["beta"][:, None] * t)
    estimate = pinn.estimate(Batch(inputs))
    errors = point_errors(
        pinn.guard.measure, estimate.outputs, {"u": truth}, {"u": np.full((400, 1), 1.5**0.5)}
    )
    assert np.mean(errors <= estimate.error_bound) >= 0.95
    assert np.median(estimate.error_bound) <= (3 if points > 1 else 5) * np.median(errors)


def test_a_pinn_answers_to_the_ends_of_its_range_and_no_further(pinn):
    batch = check_batch(pinn.signature, {"beta": np.array([1, 2, 0.999, 2.001, 1e6])})
    assert pinn.predict(batch).source.tolist() == ["surrogate"] * 2 + ["solver"] * 3
    raw = pinn.predict(batch, Policy(fallback="none"))
    assert (raw.error_bound[2:] >= 1).all()
    assert raw.reasons[3] == "beta is 2.001; the model was trained on 1 to 2."
