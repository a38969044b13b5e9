import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.image import imread
from numpy.testing import assert_allclose
from typer.testing import CliRunner

from app.cli.main import cli
from data_gen.equations import EQUATIONS
from data_gen.errors import FieldcastError
from data_gen.files import Occupied
from models.bundles.bundle import SHIPPED
from models.inference.results.targets import Target
from models.workflows.plots import draw_comparison


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fieldcast(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)


def listing():
    return sorted(path.name for path in Path().iterdir())


def read(name):
    if name.endswith(".h5"):
        with h5py.File(name) as file:
            return file["p"][()]
    if name.endswith(".npz"):
        with np.load(name) as arrays:
            assert set(arrays["source"].flat) == {"surrogate"}
            return arrays["p"]
    return np.load(name) if name.endswith(".npy") else np.loadtxt(name, delimiter=",")


@pytest.mark.parametrize(
    ("output", "single"),
    [(f"out.{kind}", single) for kind in ("h5", "npz", "npy") for single in (0, 1)]
    + [("o.csv", 1)],
)
def test_predict_answers_in_the_form_of_its_input(output, single, model, fields):
    folder, expected = model
    np.save("in.npy", fields[0] if single else fields)
    result = fieldcast("predict", folder, "in.npy", "-o", output)
    assert f"{1 if single else 40} from the surrogate" in result.stdout
    answer = expected(fields)[0 if single else ...]
    assert_allclose(read(output).astype(np.float32), answer, atol=1e-5, strict=True)
    assert listing() == ["in.npy", output]


def test_the_answer_keeps_the_file_s_order_of_axes(model, fields):
    folder, expected = model
    np.save("in.npy", fields.swapaxes(1, 2))
    fieldcast("predict", folder, "in.npy", "-o", "out.npy", "--axes", "sample,y,x")
    assert_allclose(np.load("out.npy"), expected(fields).swapaxes(1, 2), atol=1e-5)


@pytest.mark.parametrize("sources", [["runs"], ["runs/a.npz", "runs/b.npz"]])
def test_runs_come_back_by_name_on_their_own_nodes(sources, model, fields):
    x, y = np.linspace(0, 1, 8), np.linspace(1, 0, 6)
    Path("runs").mkdir()
    for name, k in zip("ab", fields, strict=False):
        np.savez(f"runs/{name}.npz", k=k[:, ::-1], x=x, y=y)
    fieldcast("predict", model[0], *sources, "-o", "out.nc")
    with xr.open_dataset("out.nc") as data:
        assert data.run.values.tolist() == ["a", "b"] and (data.y == y).all()
        assert_allclose(data.p.sortby("y"), model[1](fields[:2]), atol=1e-5)


def test_refused_samples_are_marked_and_reported_and_the_rest_kept(model, fields):
    folder, expected = model
    fields[7] *= 1e4
    np.save("in.npy", fields)
    result = fieldcast("predict", folder, "in.npy", "-o", "out.npz")
    assert "1 refused" in result.stdout and "refused sample 7" in result.stderr
    with np.load("out.npz") as arrays:
        assert arrays["source"][7] == "refused" and np.isnan(arrays["p"][7]).all()
        assert_allclose(arrays["p"][8:], expected(fields[8:]), atol=1e-5)
    result = fieldcast("predict", folder, "in.npy", "-o", "out.npz", "--fallback", "none")
    assert "40 from the surrogate" in result.stdout


@pytest.mark.parametrize(
    ("change", "flags", "cause"),
    [
        (lambda k: np.concatenate([k, k[:1] * np.nan]), [], "k: got nan in sample 40"),
        (lambda k: k * 1e4, [], "No sample could be answered"),
        (lambda k: k[0, 0], [], r"k: got shape \[6\]"),
        (lambda k: k, ["--steps", "3"], "does not step in time"),
        (lambda k: k, ["--tolerance", "-1"], "tolerance"),
        (lambda k: k, ["--value", "nu=1"], "nu: got an input that this model does not take"),
    ],
)
def test_a_failure_leaves_the_existing_output_and_nothing_else(change, flags, cause, model, fields):
    np.save("in.npy", change(fields))
    np.save("out.npy", [42])
    with pytest.raises(FieldcastError, match=cause):
        fieldcast("predict", model[0], "in.npy", "-o", "out.npy", "--overwrite", *flags)
    assert np.load("out.npy") == [42]
    assert listing() == ["in.npy", "out.npy"]


def save_foreign(name, shape):
    values = np.ones(shape, np.float32)
    if name.endswith((".h5", ".nc")):
        with h5py.File(name, "w") as file:
            file["p"] = values
    elif name.endswith(".npz"):
        np.savez(name, p=values)
    elif name.endswith(".npy"):
        np.save(name, values)
    else:
        Path(name).parent.mkdir(exist_ok=True)
        np.savetxt(name, values, delimiter=",")


@pytest.mark.parametrize(
    ("output", "file"),
    [(f"o.{kind}",) * 2 for kind in ("h5", "nc", "npz", "npy", "csv", "vti", "vtu", "zip")]
    + [("o/", "o/0.vtu"), ("o/", "o/summary.csv")],
)
def test_only_an_earlier_result_of_this_shape_is_replaced_unasked(output, file, model, fields):
    np.save("in.npy", fields[0])
    np.save("finer.npy", np.tile(fields[0], (2, 2)))
    save_foreign(file, (8, 6))
    before = Path(file).read_bytes()
    with pytest.raises(Occupied, match="--overwrite"):
        fieldcast("predict", model[0], "in.npy", "-o", output)
    assert Path(file).read_bytes() == before
    fieldcast("predict", model[0], "in.npy", "-o", output, "--overwrite")
    assert Path(file).read_bytes() != before
    fieldcast("predict", model[0], "in.npy", "-o", output)
    with pytest.raises(Occupied, match="--overwrite"):
        fieldcast("predict", model[0], "finer.npy", "-o", output)
    assert not list(Path().rglob(".*"))


@pytest.mark.parametrize("output", ["out.csv", "out/"])
def test_quantities_make_a_table(output, model, fields):
    np.save("in.npy", fields)
    fieldcast("predict", model[0], "in.npy", "-o", output, "--quantity", "peak:max(p)")
    table = pd.read_csv(output.replace("/", "/summary.csv"))
    assert_allclose(table.peak, model[1](fields).max((1, 2)), atol=1e-5)
    assert {"peak_bound", "source", "error_bound"} <= set(table) and not list(Path().rglob("*.vtu"))


def test_an_input_is_never_replaced(model, fields):
    np.savez("in.npz", k=fields)
    with pytest.raises(Occupied, match="is an input"):
        fieldcast("predict", model[0], "in.npz", "-o", "./in.npz", "--overwrite")
    np.savetxt("summary.csv", fields[0], delimiter=",")
    with pytest.raises(Occupied, match="is an input"):
        fieldcast("predict", model[0], "summary.csv", "-o", "./", "--overwrite")


def test_a_changed_input_is_not_resumed(model, fields, monkeypatch):
    np.save("in.npy", fields)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Target, "deliver", lambda self: 1 / 0)
        fieldcast("predict", model[0], "in.npy", "-o", "out.npy")
    assert ".out.npy.unfinished" in listing()
    np.save("in.npy", -fields)
    fieldcast("predict", model[0], "in.npy", "-o", "out.npy")
    assert_allclose(read("out.npy"), model[1](-fields), atol=1e-5)


def test_inspect_prints_a_models_card(tmp_path):
    card = json.loads(fieldcast("inspect", "burgers-fno").stdout)
    assert card["tolerance"] > 0 and card["signature"]["inputs"][0]["name"] == "u0"
    shutil.copytree(SHIPPED / "burgers-fno", tmp_path / "mine")
    assert json.loads(fieldcast("inspect", tmp_path / "mine").stdout) == card


def test_inspect_shows_what_was_understood_with_a_picture(fields, tmp_path):
    np.savez("runs.npz", k=fields, rate=np.arange(40), p=np.stack([fields**2] * 3, -1), note=fields)
    (tmp_path / "runs.png").write_text("mine")
    arguments = ["inspect", "runs.npz", "--inputs", "k,rate", "--outputs", "p"]
    text = fieldcast(*arguments).stdout
    assert "p [p_component, x, y], from p [40, 8, 6, 3] as [sample, x, y, component]" in text
    assert "not used note" in text and "rate 0 to 39" in text
    assert (tmp_path / "runs.png").read_text() == "mine"
    assert imread("runs-2.png").std() > 0.1
    assert "array    rate [40] int64" in fieldcast(*arguments[:2], "-o", "all.svg").stdout
    facts = json.loads(fieldcast(*arguments[:-1], "note", "--json", "-o", "p.svg").stdout)
    assert (facts["samples"], facts["ranges"]["rate"]) == (40, [0, 39])


@pytest.mark.parametrize(
    ("name", "settings"),
    [("burgers", {"grid": 9}), ("navier-stokes", {"grid": 6}), ("helmholtz", {})],
)
def test_the_comparison_draws_the_prediction(name, settings, tmp_path):
    signature, rng = EQUATIONS[name].parse(settings).signature, np.random.default_rng(0)
    signature = signature.resized({a.name: 30 for a in signature.axes if a.kind == "points"})
    arrays = {
        v.name: rng.uniform(size=[signature.axis(axis).size for axis in v.axes])
        for v in signature.inputs + signature.outputs
    }
    wrong = {name: np.flip(array) for name, array in arrays.items()}
    for title, prediction in {"right": arrays, "wrong": wrong}.items():
        draw_comparison(signature, arrays, arrays, prediction, tmp_path / f"{title}.png")
    assert np.abs(imread("right.png") - imread("wrong.png")).mean() > 0.005
