import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from app.cli.main import cli
from data_gen.equations import EQUATIONS
from data_gen.equations.point import PointEquation, Range
from data_gen.errors import InputError, TrainingError
from data_gen.signature import Variable
from data_gen.tensors import to_tensors
from data_gen.validation import check_batch
from models.architectures.pinn.hyper_lr import HyperLRPINN
from models.architectures.pinn.plain import PINN
from models.bundles.bundle import Bundle
from models.inference.predictor import Predictor
from models.training.stage import Task
from models.training.trainer import Budget
from models.workflows import defaults, finetune
from models.workflows.fit import FitSpec, fit

CPU = torch.device("cpu")
SLOW = EQUATIONS["convection"](beta=(1, 4))
SMALL = HyperLRPINN(width=16, waves=2, batch=8, points=16, learning_rate=1e-2)
PLAIN = PINN(width=16, depth=2, learning_rate=1e-2, given_weight=10)


def error(bundle, beta):
    inputs = to_tensors(SLOW.samples(0, [0])) | {"beta": torch.tensor([float(beta)])}
    truth = SLOW.solve(inputs)["u"]
    return float((bundle.surrogate(inputs)["u"] - truth).norm() / truth.norm())


@pytest.fixture(scope="module")
def parent():
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(PointEquation, "solve")  # Training must get by without solutions.
        return fit(FitSpec(SMALL, Task(CPU, SLOW), Budget(500)))


@pytest.fixture
def finetuned(parent, tmp_path, monkeypatch):
    monkeypatch.setattr(defaults, "EQUATION_SAMPLES", 24)
    parent.save(tmp_path / "parent")

    def run(*arguments, output="tuned"):
        paths = [str(tmp_path / "parent"), "-o", str(tmp_path / output), "--device", "cpu"]
        return CliRunner().invoke(cli, ["finetune", *paths, *arguments], catch_exceptions=False)

    return run


def test_phase_1_learns_the_whole_range_from_the_equation_alone(parent):
    assert parent.manifest.ranges == {"beta": (1, 4)}
    assert max(error(parent, beta) for beta in (1, 2.5, 4)) < 0.05


@pytest.mark.parametrize("dpm", [False, True])
def test_a_plain_pinn_learns(dpm):
    network = PLAIN.replace(batch=1, dpm=dpm)
    assert error(fit(FitSpec(network, Task(CPU, SLOW.replace(beta=2)), Budget(500))), 2) < 0.1


def test_phase_2_starts_from_the_parent_without_its_unused_directions():
    torch.manual_seed(0)
    parent = fit(FitSpec(SMALL, Task(CPU, EQUATIONS["convection"]()), Budget(1)))
    parent.surrogate.network.hyper[-2].bias[:5] = -100
    spec = finetune.specialise(parent, {"beta": 3}, Budget(3), CPU)
    assert spec.architecture.ranks == (11, 16, 16)
    inputs = to_tensors(spec.task.equation.samples(0, [0]))
    assert torch.allclose(spec.surrogate(inputs)["u"], parent.surrogate(inputs)["u"], atol=1e-5)

    before = {name: value.clone() for name, value in spec.surrogate.network.state_dict().items()}
    after = fit(spec).surrogate.network.state_dict()
    changed = {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])}
    assert changed == {"first", "diagonals", "last"}


def test_finetune_saves_a_better_model_that_is_trusted_at_its_value_only(
    finetuned, parent, tmp_path
):
    assert "down from" in finetuned("--set", "beta=4", "--steps", "80").stdout
    tuned = Bundle.load(tmp_path / "tuned")
    assert error(tuned, 4) < error(parent, 4)
    assert tuned.manifest.training["parent"] == parent.version
    batch = check_batch(tuned.signature, {"beta": np.array([4, 3.9])})
    prediction = Predictor(tuned, "cpu").predict(batch)
    assert prediction.source.tolist() == ["surrogate", "solver"]
    assert error(tuned, 4) <= prediction.error_bound[0] < 1
    with pytest.raises(InputError, match="got a fine-tuned model"):
        finetune.specialise(tuned, {"beta": 4}, Budget(1), CPU)


def test_finetune_saves_nothing_if_it_makes_the_model_worse(finetuned, tmp_path, monkeypatch):
    monkeypatch.setitem(finetune.TRAINING, "learning_rate", 3.0)
    with pytest.raises(TrainingError, match="did not help"):
        finetuned("--set", "beta=2", "--steps", "3")
    assert not list(tmp_path.glob("tuned/*.json"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "beta: got the range 1 to 4; expected one value"),
        (["--set", "beta=1,2"], "beta: got the range 1 to 2"),
        (["--set", "beta=5"], "beta: got 5; expected a value in the trained range, 1 to 4"),
        (["--set", "nu=1"], "nu: got an unknown setting; expected one of beta"),
        (["--set", "beta=1e39"], "finite numbers"),
    ],
)
def test_finetune_names_a_wrong_value(finetuned, arguments, message):
    with pytest.raises(InputError, match=message):
        finetuned(*arguments)


def test_finetune_keeps_the_parent(finetuned):
    with pytest.raises(InputError, match="the model's own folder"):
        finetuned("--set", "beta=2", output="parent")


@pytest.mark.cuda
@pytest.mark.parametrize("network", [SMALL, PLAIN.replace(dpm=True)], ids=["hyper", "dpm"])
def test_training_learns_inside_a_cuda_graph(network):
    bundle = fit(FitSpec(network, Task(torch.device("cuda"), SLOW), Budget(800)))
    assert error(bundle, 2) < 0.1


class Heat(PointEquation):
    name = "heat"
    domain = SLOW.domain
    conditions = "periodic"
    parameters = (Variable(name="kappa", positive=True),)

    kappa: Range = (0.5, 2.0)

    def prescribed(self, x, t, values):
        return x.cos()

    def residual(self, field, x, t, values):
        return field.u_t - values["kappa"] * field.laplacian

    def reference(self, x, t, values):
        return x.cos() * (-values["kappa"] * t).exp()


def test_a_new_equation_needs_only_its_mathematics():
    truth = Heat().generate(0, range(4), CPU)
    found = fit(FitSpec(SMALL, Task(CPU, Heat()), Budget(300))).surrogate(truth)
    assert (found["u"] - truth["u"]).norm() < 0.1 * truth["u"].norm()
