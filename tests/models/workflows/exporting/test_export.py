import json
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from typer.testing import CliRunner

from app.cli.main import cli
from data_gen.equations import EQUATIONS
from data_gen.errors import FieldcastError, InputError
from data_gen.files import Occupied
from data_gen.masks import encode_mask
from data_gen.signature import Axis, Rollout, Signature, Variable
from data_gen.tensors import to_arrays, to_tensors
from data_gen.validation import check_batch
from models.architectures import ARCHITECTURES
from models.bundles.bundle import Bundle
from models.bundles.manifest import Manifest, Named
from models.surrogates.scaling import Scaling
from models.training.metrics import relative_errors
from models.workflows.exporting import export, tracing

FLOW = {"grid": 8, "solver_grid": 16, "viscosity": 1e-3, "horizon": 3}
SMALL = {"width": 4, "layers": 1}


def untrained(equation, settings, architecture, options):
    """With every weight and scaling moved off its starting value, so that each one counts."""
    torch.manual_seed(0)
    equation = EQUATIONS[equation].parse(settings)
    architecture = ARCHITECTURES[architecture].parse(options).sized(equation.signature, 100)
    surrogate = architecture.build(equation.signature, equation).eval().requires_grad_(False)
    for parameter in surrogate.parameters():
        parameter.add_(0.02 * torch.randn_like(parameter))
    for module in surrogate.modules():
        if isinstance(module, Scaling):
            module.mean.uniform_(0.1, 0.2), module.spread.uniform_(2, 3)
    named = {"architecture": Named.of(architecture), "equation": Named.of(equation)}
    return Bundle(Manifest(signature=equation.signature, **named), surrogate)


def inputs_for(bundle, count, grid=None, points=5):
    rng, inputs = np.random.default_rng(count), {}
    signature = bundle.signature.resized(dict(zip("xy", grid or (), strict=False)))
    for variable in signature.inputs:
        axes = map(signature.axis, variable.axes)
        shape = [points if axis.kind == "points" else axis.size for axis in axes]
        inputs[variable.name] = rng.uniform(0.1, 1, (count, *shape)).astype(np.float32)
    return inputs


def worst(bundle, inputs, outputs, steps=None):
    truth = to_arrays(bundle.surrogate(to_tensors(inputs), steps))
    assert [value.shape for value in outputs] == [value.shape for value in truth.values()]
    return relative_errors(dict(zip(truth, outputs, strict=True)), truth).max()


CASES = {
    "fno resampled by FFT": (("burgers", {"grid": 32}, "fno", SMALL | {"resolution": 16}), [45]),
    "fno stencil": (("darcy", {"grid": 9}, "fno", SMALL | {"stencil": True}), [13, 7]),
    "fno rollout": (("navier-stokes", FLOW, "fno", SMALL | {"stencil": True}), [8, 11]),
    "transport": (("navier-stokes", FLOW, "transport", SMALL | {"detail_layers": 1}), None),
    "xd": (("darcy", {"grid": 7}, "xd", SMALL | {"taps": 3}), None),
    "xd from a history": (
        (
            "navier-stokes-history",
            FLOW | {"history": 2, "horizon": 5},
            "xd",
            SMALL | {"frames": "steps"},
        ),
        None,
    ),
    "hyper-lr-pinn": (("cdr", {}, "hyper-lr-pinn", {"width": 8, "depth": 1}), None),
}


@pytest.mark.parametrize("case", [case for case in CASES if case not in ("xd", "fno stencil")])
def test_onnx_matches_at_any_batch_size(case, tmp_path):
    recipe, grid = CASES[case]
    bundle = untrained(*recipe)
    steps = 2 if bundle.signature.stepping else None
    export(bundle, tmp_path / "model.onnx", grid, steps)
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert session.get_inputs()[0].shape[0] == "batch"
    assert "signature" in json.loads(session.get_modelmeta().custom_metadata_map["fieldcast"])
    assert b"tracing.py" not in (tmp_path / "model.onnx").read_bytes()
    for count in (1, 5):
        inputs = inputs_for(bundle, count, grid, points=count * 9 - 8)
        assert worst(bundle, inputs, session.run(None, inputs), steps) < 1e-4


ALONE = """
import sys
sys.modules.update(dict.fromkeys(["app", "models", "data_gen"]))
import numpy, torch
for name in sys.argv[1:]:
    inputs = map(torch.from_numpy, numpy.load(name + ".npz").values())
    numpy.save(name, torch.export.load(name + ".pt2").module()(*inputs).numpy())
"""


def test_pt2_runs_where_fieldcast_cannot_be_imported(tmp_path):
    names, runs = ["fno resampled by FFT", "xd", "hyper-lr-pinn"], []
    for name, count in zip(names, (1, 4, 6), strict=True):
        recipe, grid = CASES[name]
        bundle = untrained(*recipe)
        export(bundle, tmp_path / f"{name}.pt2", grid)
        runs.append((bundle, inputs_for(bundle, count, grid)))
        np.savez(tmp_path / name, **runs[-1][1])
    subprocess.run([sys.executable, "-c", ALONE, *names], cwd=tmp_path, check=True)
    for name, (bundle, inputs) in zip(names, runs, strict=True):
        assert worst(bundle, inputs, [np.load(tmp_path / f"{name}.npy")]) < 1e-4


def test_an_export_that_disagrees_is_not_written(tmp_path, monkeypatch):
    right = tracing.resample_by_matrices
    monkeypatch.setattr(tracing, "resample_by_matrices", lambda *given: 2 * right(*given))
    path = tmp_path / "model.pt2"
    path.write_text("precious")
    with pytest.raises(FieldcastError, match="differs from the model"):
        export(untrained(*CASES["fno resampled by FFT"][0]), path, overwrite=True)
    assert path.read_text() == "precious"


@pytest.mark.parametrize(
    ("recipe", "name", "options", "cause"),
    [
        (("navier-stokes", FLOW, "hybrid", SMALL), "m.onnx", {}, "hybrid"),
        (CASES["xd"][0], "m.pt", {}, ".onnx or .pt2"),
        (CASES["xd"][0], "m.pt2", {"grid": [8, 8, 8]}, "--grid"),
        (CASES["xd"][0], "m.pt2", {"steps": 2}, "does not step"),
        (CASES["fno rollout"][0], "m.pt2", {"steps": 101}, "1 to 100"),
        (CASES["hyper-lr-pinn"][0], "m.pt2", {"grid": [8]}, "--grid"),
    ],
)
def test_what_cannot_be_exported_is_named(recipe, name, options, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        export(untrained(*recipe), tmp_path / name, **options)


def test_the_command_gives_the_shapes_and_says_that_there_is_no_bound(tmp_path):
    untrained(*CASES["fno stencil"][0]).save(tmp_path / "model")
    arguments = ["export", str(tmp_path / "model"), "-o", str(tmp_path / "m.pt2"), "--grid", "8x6"]
    result = CliRunner().invoke(cli, arguments)
    assert "a float32 [batch, 8, 6]" in result.stdout
    assert "no error bound" in result.stdout
    assert CliRunner().invoke(cli, arguments).exit_code == 0
    assert "other tensors" in str(CliRunner().invoke(cli, [*arguments[:-1], "9"]).exception)


@pytest.mark.parametrize("name", ["m.onnx", "m.pt2"])
def test_an_unrelated_file_is_not_replaced(name, tmp_path):
    (tmp_path / name).write_text("precious")
    with pytest.raises(Occupied, match="--overwrite"):
        export(untrained(*CASES["xd"][0]), tmp_path / name)


@pytest.mark.parametrize("name", ["m.onnx", "m.pt2"])
def test_gaps_schedules_and_past_frames_are_exported(name, tmp_path):
    land = np.arange(12) % 5 == 0
    masked = {"gaps": True, "mask": encode_mask(land)}
    signature = Signature(
        axes=(
            Axis(name="steps", kind="steps", size=2),
            Axis(name="past", kind="component", size=2),
            Axis(name="x", size=12, convention="periodic"),
        ),
        inputs=(
            Variable(name="T0", axes=("past", "x"), gaps=True),
            Variable(name="depth", axes=("x",), **masked),
            Variable(name="flux", axes=("steps",)),
        ),
        outputs=(
            Variable(name="T", axes=("steps", "x"), gaps=True),
            Variable(name="q", axes=("steps", "x"), **masked),
        ),
        rollout=Rollout(state=(("T0", "T"),), history=2, forcing=("flux",)),
    )
    torch.manual_seed(0)
    architecture = ARCHITECTURES["fno"](**SMALL, resolution=8).sized(signature, 100)
    surrogate = architecture.build(signature, None).eval().requires_grad_(False)
    for parameter in surrogate.parameters():
        parameter.add_(0.1 * torch.randn_like(parameter))
    surrogate.gaps.follows[0] = 1
    bundle = Bundle(Manifest(signature=signature, architecture=Named.of(architecture)), surrogate)
    bundle.examples = inputs_for(bundle, 2)
    with pytest.raises(InputError, match="has gaps"):
        export(bundle, tmp_path / name, grid=[16])
    export(bundle, tmp_path / name, steps=3)
    inputs = inputs_for(bundle, 4) | {"flux": np.float32(np.arange(12).reshape(4, 3) % 5)}
    inputs["T0"][1, :, 7] = np.nan
    if name == "m.onnx":
        found = onnxruntime.InferenceSession(tmp_path / name).run(None, inputs)
    else:
        found = torch.export.load(tmp_path / name).module()(*to_tensors(inputs).values())
    expected = surrogate(to_tensors(check_batch(signature, inputs).inputs))
    assert expected["T"].isnan().sum() == 3 and expected["q"][..., land].isnan().all()
    for ours, theirs in zip(found, expected.values(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
