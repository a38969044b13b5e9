import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.pinn_papers import experiments, extrapolation
from benchmarks.pinn_papers.extrapolation import BENCHMARKS, SPANS, Extrapolation
from data_gen.errors import FormatError
from models.training.trainer import Budget


@pytest.mark.parametrize("problem", BENCHMARKS)
def test_the_three_intervals_split_the_public_file(problem, shared_data):
    benchmark = BENCHMARKS[problem]
    truth = benchmark.truth(shared_data / "public")
    parts = [benchmark.between(truth, *span) for span in SPANS.values()]
    assert sum(part["u"].size for part in parts) == truth["u"].size
    inputs = {
        name: torch.tensor(value[:, ::97] if value.ndim > 1 else value)
        for name, value in truth.items()
    }
    for name, value in benchmark.equation.solve(inputs).items():
        assert np.allclose(value, inputs[name], atol=1e-3)


def test_training_and_selection_never_see_the_test_interval(monkeypatch):
    specs = []

    def fit(spec, real=extrapolation.fit):
        specs.append(spec)
        return real(replace(spec, budget=Budget(1)))

    monkeypatch.setattr(extrapolation, "fit", fit)
    Extrapolation("Burgers", "paper", dpm=True, seed=0).run(Budget(1))
    (spec,) = specs
    times = spec.task.validation.read(0, 1)["points"][..., 1]
    assert 0.5 < times.min() < times.max() <= np.float32(0.8)
    equation = spec.task.equation
    surrogate = spec.architecture.build(equation.signature, equation)
    batch = spec.architecture.stages(surrogate, spec.task)[0].draw(torch.Generator())
    assert 0.49 < batch["points"][..., 1].max() <= 0.5
    assert 0.49 < batch["edges"][..., 1].max() <= 0.5


def test_runs_are_saved_tabulated_and_not_repeated(tmp_path, monkeypatch):
    monkeypatch.setattr(experiments, "MAX_STEPS", 2)
    experiments.run(tmp_path, seconds=60, workers=1, small=True)
    paths = sorted(tmp_path.iterdir())
    assert len(paths) == len(experiments.trials(small=True, public=None))
    test_error = json.loads(paths[0].read_bytes())["errors"]["test"]
    assert f"({test_error:.3f}) | 0.141 |" in experiments.tables(tmp_path)

    paths[1].unlink()
    done = []
    experiments.run(tmp_path, seconds=60, workers=1, small=True, report=lambda *a: done.append(a))
    assert done == [(1.0, paths[1].stem)]


def test_the_full_experiment_has_three_seeds_with_and_without_dpm():
    runs = [t for t in experiments.trials(False, None) if isinstance(t, Extrapolation)]
    assert len({run.key for run in runs}) == 3 * 3 * 2 * 2


def test_a_wrong_public_file_fails_before_any_run(tmp_path):
    (tmp_path / "burgers_shock.mat").write_text("<html>Not found</html>" * 20)
    with pytest.raises(FormatError, match=r"burgers_shock\.mat: expected a MATLAB file"):
        experiments.run(tmp_path / "out", seconds=60, public=tmp_path)
    assert not (tmp_path / "out").exists()
