"""`fieldcast train --target-error`."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from app.cli.main import cli
from data_gen.datasets.generation import generate_dataset
from data_gen.equations.burgers import Burgers
from data_gen.equations.darcy import Darcy
from data_gen.errors import InputError
from models.architectures.fno import FNO
from models.architectures.xd.cnn import CNN
from models.bundles.bundle import Bundle
from models.training.stage import Task
from models.training.trainer import Budget
from models.workflows import auto, sizes, target_error
from models.workflows.defaults import from_data
from models.workflows.fit import FitSpec, untrained
from models.workflows.train import fit_models

CPU = torch.device("cpu")
BURGERS = Burgers(grid=64, solver_grid=64)
X = np.linspace(0, 1, 32)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def waves():
    return generate_dataset(BURGERS, 3, range(240))


def train(*arguments):
    arguments = ["train", *map(str, arguments), "-o", "model", "--device", "cpu"]
    return CliRunner().invoke(cli, arguments, catch_exceptions=False).stdout


def save_runs(noise=0.0):
    rng = np.random.default_rng(0)
    a, b = rng.uniform(size=(2, 30))
    u = np.sin(3 * X + 3 * a[:, None]) + b[:, None] * X + noise * rng.normal(size=(30, len(X)))
    np.savez("runs.npz", a=a, b=b, x=X, u=u)
    return "runs.npz", "--inputs", "a,b", "--outputs", "u"


def search(monkeypatch, data, target, error_of):
    """With each model's error scripted. Gives the choice, and every fit that was asked for."""

    def fitted(contest, spec):
        asked.append(spec)
        bundle = untrained(spec)
        folds = [auto.Fold(bundle.surrogate, spec.task.validation or data)]
        return auto.Entry(bundle, folds, error_of(bundle.architecture), 0.001)

    asked = []
    monkeypatch.setattr(target_error, "batch_seconds", lambda models, *_: [1.0] * len(models))
    monkeypatch.setattr(auto.Contest, "fitted", fitted)
    task = Task(CPU, data.equation, data)
    spec = from_data(FitSpec(FNO(), task, Budget(seconds=60.0), target_error=target))
    return fit_models({"": spec})[""][0], asked, spec


@pytest.mark.parametrize(("target", "patch"), [(0.015, 1), (0.0205, 1), (0.03, 2), (0.05, 4)])
def test_it_keeps_the_cheapest_that_is_clearly_within_the_target(monkeypatch, waves, target, patch):
    bundle, asked, _ = search(monkeypatch, waves, target, lambda fno: 0.01 * fno.patch)
    assert (bundle.architecture.patch, bundle.architecture.width) == (patch, 48)
    assert sum(spec.budget.seconds for spec in asked) <= 2 * 60


def test_a_near_miss_tries_a_larger_network_and_a_far_one_does_not(monkeypatch, waves):
    bundle, _, _ = search(monkeypatch, waves, 0.008, lambda fno: 0.04 / fno.layers)
    assert bundle.architecture.layers == 8
    bundle, asked, _ = search(monkeypatch, waves, 0.004, lambda fno: 0.04 / fno.layers)
    assert len(asked) == 1
    assert bundle.manifest.training["choice"][0].startswith("No model is clearly under 0.004")


def test_students_meet_fresh_inputs_and_no_held_out_one(monkeypatch, waves):
    def inputs(data):
        return {row.tobytes() for chunk in data.chunks() for row in chunk["u0"]}

    bundle, asked, spec = search(monkeypatch, waves, 0.5, lambda fno: 0.01)
    own, met = spec.fitting.task, inputs(asked[-1].task.training)
    assert met > inputs(own.training)
    assert not met & (inputs(own.validation) | inputs(spec.held_out))
    assert all(each.task.validation is own.validation for each in asked)
    assert bundle.manifest.data["training_samples"] == len(own.training)


def test_a_network_that_barely_meets_the_target_teaches_none(monkeypatch, waves):
    _, asked, spec = search(monkeypatch, waves, 0.012, lambda fno: 0.01)
    assert len(asked) > 1
    assert all(each.task.training is spec.fitting.task.training for each in asked)


def test_no_teacher_passes_on_what_it_saw_of_a_fold(monkeypatch):
    few = generate_dataset(BURGERS, 3, range(20))
    _, asked, _ = search(monkeypatch, few, 0.5, lambda fno: 0.01)
    assert len(asked) > 1 and all(len(spec.task.training) == 20 for spec in asked)


def test_a_trained_student_is_cheaper_and_as_accurate_as_asked_on_fresh_samples(waves):
    spec = from_data(FitSpec(FNO(), Task(CPU, BURGERS, waves), Budget(60), target_error=0.2))
    bundle, _ = fit_models({"": spec})[""]
    assert bundle.architecture.patch >= 4
    assert any("distilled" in line for line in bundle.manifest.training["choice"])
    fresh = BURGERS.generate(4, range(50), CPU)
    misses = (bundle.surrogate({"u0": fresh["u0"]})["u"] - fresh["u"]).norm(dim=1)
    assert (misses / fresh["u"].norm(dim=1)).mean() < 0.2


@given(st.sampled_from([FNO, CNN]), st.integers(9, 70), st.sampled_from([{}, {"width": 40}]))
def test_sizes_get_cheaper_and_keep_what_the_user_set(kind, grid, chosen):
    asked, signature = kind(**chosen), Darcy(grid=grid).signature
    sized = asked.sized(signature, 1000)
    ladder = [sized, *sizes.smaller(sized, asked, signature)]
    assert len(set(ladder)) == len(ladder) > 1
    assert all(each.width == 40 for each in ladder) or not chosen
    work = [
        each.width**2 * each.layers * min(grid, each.resolution or grid) ** 2
        / dict(each).get("patch", 1) ** 2
        for each in ladder
    ]  # fmt: skip
    assert work == sorted(work, reverse=True)


def test_a_closed_form_that_meets_the_target_ends_the_search():
    text = train(*save_runs(), "--target-error", 0.02)
    assert "Chose pod" in text and "fno" not in text
    assert "The target error of 0.02 is met." in text
    assert Bundle.load(Path("model")).manifest.training["target_error"] == 0.02


def test_it_says_so_when_noise_puts_the_target_out_of_reach():
    text = train(*save_runs(noise=0.05), "--target-error", 0.001, "--steps", 8)
    assert "Kept the most accurate, pod" in text and "0.001 is NOT met" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("runs.npz --target-error 5", "1% is 0.01"),
        ("runs.npz --target-error nan", "between 0 and 1"),
        ("--recipe darcy-fno --target-error 0.1", "--recipe too"),
        ("runs.npz --from darcy-fno --target-error 0.1", "--from too"),
        ("convection --arch pinn --target-error 0.1", "no data to be judged on"),
    ],
)
def test_a_target_that_cannot_be_sought_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        train(*arguments.split())
