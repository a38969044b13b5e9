import numpy as np
import pytest
import torch

from data_gen.datasets.dataset import MemoryDataset, Subset
from data_gen.errors import TrainingError
from data_gen.signature import Axis, Rollout, Signature, Variable
from models.architectures.fno import FNO
from models.training import examples, trainer
from models.training.metrics import relative_errors
from models.training.stage import Task
from models.training.trainer import Budget
from models.workflows.checkpoints import Checkpoints
from models.workflows.fit import FitSpec, fit, fit_together

CPU = torch.device("cpu")
SMALL = FNO(width=8, modes=3, layers=2, head=16, learning_rate=1e-2)
X = Axis(name="x", size=16, convention="periodic")


def waves(count, seed, decay=0.0):
    """Sums of two Fourier modes, after diffusing for a time `decay`."""
    a, b, c, d = np.random.default_rng(seed).normal(size=(4, count, 1))
    x = 2 * np.pi * X.nodes()
    first, second = a * np.cos(x) + b * np.sin(x), c * np.cos(2 * x) + d * np.sin(2 * x)
    return first * np.exp(-decay) + second * np.exp(-4 * decay)


def heat(count, seed, size=1.0, offset=0.0):
    signature = Signature(
        axes=(X,),
        inputs=(Variable(name="u0", axes=("x",)), Variable(name="idle", default=1.0)),
        outputs=(Variable(name="u", axes=("x",)),),
    )
    u0, u = (offset + size * waves(count, seed, time) for time in (0.0, 0.2))
    return MemoryDataset(signature, {"u0": u0, "u": u, "idle": np.ones(count)})


def heat_frames(count, seed):
    signature = Signature(
        axes=(Axis(name="t", kind="steps", size=5), X),
        inputs=(Variable(name="u0", axes=("x",)),),
        outputs=(Variable(name="u", axes=("t", "x")),),
        rollout=Rollout(state=(("u0", "u"),)),
    )
    frames = np.stack([waves(count, seed, 0.05 * step) for step in range(6)], 1)
    return MemoryDataset(signature, {"u0": frames[:, 0], "u": frames[:, 1:]})


def predict(bundle, data):
    arrays = data.read(0, len(data))
    inputs = {v.name: torch.from_numpy(arrays[v.name]) for v in bundle.signature.inputs}
    return {name: value.numpy() for name, value in bundle.surrogate(inputs).items()}, arrays


def error(bundle, data):
    return relative_errors(*predict(bundle, data)).mean()


@pytest.mark.parametrize(("size", "offset"), [(1.0, 0.0), (1e-13, 0.0), (30.0, 1e5)])
def test_learns_at_any_physical_scale(size, offset):
    bundle = fit(FitSpec(SMALL, Task(CPU, training=heat(100, 0, size, offset)), Budget(200)))
    predicted, truth = predict(bundle, heat(20, 1, size, offset))
    assert relative_errors({"u": predicted["u"] - offset}, {"u": truth["u"] - offset}).mean() < 0.03
    assert [variable.name for variable in bundle.signature.inputs] == ["u0"]


def test_learns_to_step_in_time():
    bundle = fit(FitSpec(SMALL, Task(CPU, training=heat_frames(60, 0)), Budget(200)))
    assert error(bundle, heat_frames(20, 1)) < 0.02


@pytest.mark.parametrize("grid", [(7,), (6, 9), (4, 5, 3)])
def test_learns_several_fields_and_scalars_in_any_dimension(grid):
    space = tuple(Axis(name=name, size=size) for name, size in zip("xyz", grid, strict=False))
    names = tuple(axis.name for axis in space)
    signature = Signature(
        axes=(Axis(name="c", kind="component", size=2), *space),
        inputs=(Variable(name="v", axes=("c", *names)), Variable(name="rate")),
        outputs=(Variable(name="w", axes=("c", *names)), Variable(name="total")),
    )
    rng = np.random.default_rng(0)
    v, rate = rng.normal(size=(220, 2, *grid)), rng.uniform(1, 2, 220)
    w = v[:, ::-1] + rate.reshape(-1, *[1] * (len(grid) + 1))
    data = MemoryDataset(signature, {"v": v, "rate": rate, "w": w, "total": 3 * rate})
    bundle = fit(FitSpec(SMALL, Task(CPU, training=Subset(data, np.arange(200))), Budget(200)))
    assert error(bundle, Subset(data, np.arange(200, 220))) < 0.05


def test_a_window_smaller_than_the_data_visits_all_of_it(monkeypatch):
    data = heat(100, 0)
    monkeypatch.setitem(examples.WINDOW_BYTES, "cpu", 20 * data.sample_bytes)
    window = examples.Examples(SMALL.build(data.signature, None), data, CPU)
    seen = set()
    for number in range(40):
        window.load(number)
        assert len(window.tensors["u0"]) == 20
        seen |= set(window.tensors["u0"][:, 0, 0].tolist())
    assert seen == set(data.read(0, 100)["u0"][:, 0].tolist())


@pytest.mark.parametrize("stop_at", [17, 38])
def test_an_interrupted_run_resumes_exactly(tmp_path, monkeypatch, stop_at):
    data = heat_frames(30, 0)
    monkeypatch.setitem(examples.WINDOW_BYTES, "cpu", 8 * data.sample_bytes)
    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0.0)
    monkeypatch.setattr(trainer, "REPORT_SECONDS", 0.0)
    task = Task(CPU, training=data, validation=heat_frames(5, 1))
    whole = fit(FitSpec(SMALL, task, Budget(40)))
    spec, notes = FitSpec(SMALL, task, Budget(40), checkpoints=Checkpoints(tmp_path)), []

    def interrupt(fraction, note, name):
        notes.append(note)
        if len(notes) == stop_at:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(spec, interrupt)
    resumed = fit(spec, interrupt)
    assert len(notes) == 40
    torch.testing.assert_close(
        resumed.surrogate.state_dict(), whole.surrogate.state_dict(), rtol=0, atol=0
    )


def test_a_change_to_any_one_sample_starts_afresh(tmp_path):
    data, checkpoints = heat(30, 0), Checkpoints(tmp_path)
    spec = FitSpec(SMALL, Task(CPU, training=data), Budget(1), checkpoints=checkpoints)
    fit(spec)
    fit(spec)
    assert len(list(checkpoints.folder.iterdir())) == 1
    data.arrays["u"][17, 3] += 0.01
    fit(spec)
    assert len(list(checkpoints.folder.iterdir())) == 2


def test_ranges_pass_over_gaps_and_a_field_keeps_its_default():
    data = heat(10, 0)
    (u0, idle), arrays = data.signature.inputs, data.arrays | {"idle": np.ones((10, 16))}
    arrays["u0"][::2, :5] = np.nan
    signature = data.signature.replace(inputs=(u0.replace(gaps=True), idle.replace(axes=("x",))))
    bundle = fit(FitSpec(SMALL, Task(CPU, training=MemoryDataset(signature, arrays)), Budget(1)))
    assert bundle.manifest.ranges == {
        "u0": pytest.approx((np.nanmin(arrays["u0"]), np.nanmax(arrays["u0"]))),
        "idle": (1, 1),
    }


def test_a_model_may_be_fitted_with_no_stages(tmp_path):
    class ClosedForm(FNO):
        def stages(self, surrogate, task):
            surrogate.output_scaling.mean.fill_(len(task.training))
            return []

    task = Task(CPU, training=heat(10, 0))
    bundle = fit(FitSpec(ClosedForm(width=4), task, Budget(), checkpoints=Checkpoints(tmp_path)))
    assert bundle.surrogate.output_scaling.mean.item() == 10
    assert bundle.manifest.training["steps"] == 0 and not list(tmp_path.iterdir())


def test_a_time_budget_ends_training():
    bundle = fit(FitSpec(SMALL, Task(CPU, training=heat(20, 0)), Budget(10**9, 0.05)))
    assert 0 < bundle.manifest.training["steps"] < 10**9


def test_divergence_is_an_error():
    reckless = SMALL.replace(learning_rate=1e20, optimiser="adam")
    with pytest.raises(TrainingError, match="diverged"):
        fit(FitSpec(reckless, Task(CPU, training=heat(20, 0)), Budget(50)))


@pytest.mark.cuda
def test_runs_that_share_a_gpu_all_learn():
    gpu = torch.device("cuda")
    half = SMALL.replace(training_precision="float16", stencil=True)
    bundles = fit_together(
        {
            "map": FitSpec(SMALL, Task(gpu, None, heat(100, 0), heat(10, 2)), Budget(300)),
            "rollout": FitSpec(half, Task(gpu, None, heat_frames(60, 0)), Budget(300)),
        }
    )
    assert error(bundles["map"], heat(20, 1)) < 0.03
    assert error(bundles["rollout"], heat_frames(20, 1)) < 0.02
