import errno
import json
import os
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from app.cli.main import cli
from data_gen.datasets import generated, generation
from data_gen.datasets.generated import Request, partial_path, write_dataset
from data_gen.equations.burgers import Burgers
from data_gen.equations.navier_stokes import NavierStokes
from data_gen.equations.plate import Plate
from data_gen.errors import FieldcastError, InputError, SolverError
from data_gen.files import Occupied
from data_gen.formats import open_dataset

TINY = Burgers(grid=8, solver_grid=8)
KILLABLE = """
import os, signal
from data_gen.datasets import writer
from data_gen.equations.burgers import Burgers

class Killable(Burgers):
    name = "killable"
    thread_safe = False

    def generate(self, seed, indices, device):
        if "KILL" in os.environ:
            writer.CHECKPOINT_SECONDS = 0
            if indices[0] > 0:
                os.kill(os.getpid(), signal.SIGKILL)
        return super().generate(seed, indices, device)
"""


def contents(path):
    with h5py.File(path) as file:
        return {name: file[name][()] for name in file}


def generate(*arguments):
    result = CliRunner().invoke(cli, ["generate", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def spoiling(sample, value):
    class Spoilt(Burgers):
        def generate(self, seed, indices, device):
            fields = super().generate(seed, indices, device)
            u = fields["u"].double()
            u[torch.tensor(indices) == sample] = value
            return fields | {"u": u}

    return Spoilt(grid=8, solver_grid=8)


def test_a_dataset_describes_itself(tmp_path):
    settings = {"grid": 8, "solver_grid": 16, "horizon": 3, "viscosity": 0.01}
    options = [f"--set={key}={value}" for key, value in settings.items()]
    generate("navier-stokes", "-n", 2, "-o", tmp_path / "new/w.h5", "--seed", 2**70, *options)
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["w.h5"]
    with h5py.File(tmp_path / "new/w.h5") as file:
        assert file.attrs["format_version"] == 2
        assert json.loads(file.attrs["settings"]).items() >= settings.items()
        assert [dimension.label for dimension in file["w"].dims] == ["sample", "steps", "x", "y"]
    with open_dataset(tmp_path / "new/w.h5") as dataset:
        assert dataset.equation == NavierStokes(**settings)
        assert dataset.signature.default_steps == 3
        expected = generation.generate_dataset(dataset.equation, 2**70, range(2)).arrays
        np.testing.assert_array_equal(dataset.read(0, 2)["w"], expected["w"])


def test_a_killed_run_resumes_and_never_passes_as_complete(tmp_path, monkeypatch):
    monkeypatch.setattr("data_gen.equations.EQUATIONS.rows", {})
    (tmp_path / "killable.py").write_text(KILLABLE)
    path = tmp_path / "u.h5"
    arguments = [tmp_path / "killable.py", "-n", "150", "-o", path, "--set", "grid=8"]
    killed = subprocess.run(
        [sys.executable, "-c", "from app.cli.main import main; main()", "generate", *arguments],
        env=os.environ | {"KILL": "1"},
        cwd=Path(__file__).parents[3],
        check=False,
    )
    assert killed.returncode == -signal.SIGKILL
    assert not path.exists()
    with pytest.raises(FieldcastError):
        open_dataset(partial_path(path))
    assert "(64 from an earlier run)" in generate(*arguments)
    whole = generation.generate_dataset(Burgers(grid=8), 0, range(150)).arrays
    np.testing.assert_equal(contents(path), whole)
    assert not list(tmp_path.glob("*u.h5?*"))


@pytest.mark.parametrize("value", [np.nan, 1e39])
def test_a_bad_solve_never_enters_a_dataset(tmp_path, monkeypatch, value):
    monkeypatch.setattr(generation, "MAX_CHUNK", 2)
    with pytest.raises(SolverError, match="sample 5"):
        write_dataset(Request(spoiling(5, value), 0, 8), tmp_path / "u.h5")
    assert not (tmp_path / "u.h5").exists()
    assert np.isfinite(contents(tmp_path / "u.h5.partial")["u"]).all()


@pytest.mark.parametrize(
    "other",
    [Request(TINY, 1, 3), Request(TINY, 0, 4), Request(TINY.replace(horizon=2), 0, 3), None],
)
@pytest.mark.parametrize("name", ["u.h5", "u.h5.partial"])
def test_another_file_is_replaced_only_on_request(tmp_path, other, name):
    path, existing = tmp_path / "u.h5", tmp_path / name
    if other:
        write_dataset(other, existing)
    else:
        existing.write_text("notes")
    before = existing.read_bytes()
    with pytest.raises(Occupied, match="--overwrite"):
        write_dataset(Request(TINY, 0, 3), path)
    assert existing.read_bytes() == before
    write_dataset(Request(TINY, 0, 3), path, overwrite=True)
    np.testing.assert_equal(contents(path), generation.generate_dataset(TINY, 0, range(3)).arrays)


def test_a_finished_file_survives_a_repeat_and_a_failed_overwrite(tmp_path):
    path = tmp_path / "u.h5"
    write_dataset(Request(TINY, 0, 3), path)
    before = path.read_bytes()
    assert write_dataset(Request(TINY, 0, 3), path) == 3
    with pytest.raises(SolverError):
        write_dataset(Request(spoiling(1, np.nan), 0, 3), path, overwrite=True)
    assert path.read_bytes() == before


@pytest.mark.parametrize("same_code", [True, False])
def test_a_run_of_format_1_resumes_or_is_left_as_it_is(same_code, tmp_path):
    stored = Path(__file__).parents[2] / "stored/format-1/datasets/burgers.h5"
    path, partial = tmp_path / "u.h5", tmp_path / "u.h5.partial"
    partial.write_bytes(stored.read_bytes())
    with h5py.File(partial, "r+") as file:
        facts = dict(file.attrs)
        request = Request(
            Burgers(**json.loads(facts["settings"])), int(facts["seed"]), len(file["u"])
        )
        file["u"][1:] = 0
        file.attrs.update(written=1, complete=False)
        if same_code:
            file.attrs["code"] = generated._identity(request)["code"]
    before = partial.read_bytes()
    if same_code:
        assert write_dataset(request, path) == 1
        with open_dataset(path) as dataset:
            np.testing.assert_allclose(dataset.read(0, 9)["u"], contents(stored)["u"], atol=1e-6)
    else:
        with pytest.raises(Occupied, match="as after an upgrade"):
            write_dataset(request, path)
        assert partial.read_bytes() == before


def test_two_runs_cannot_share_a_file(tmp_path):
    def second_run(fraction):
        with ThreadPoolExecutor(1) as rival:
            rival.submit(write_dataset, Request(TINY, 0, 3), tmp_path / "u.h5").result()

    with pytest.raises(Occupied, match="another command"):
        write_dataset(Request(TINY, 0, 3), tmp_path / "u.h5", report=second_run)


def test_a_disk_that_is_too_small_is_reported_up_front(tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=100))
    with pytest.raises(OSError, match="it needs") as raised:
        write_dataset(Request(TINY, 0, 3), tmp_path / "u.h5")
    assert raised.value.errno == errno.ENOSPC
    assert not list(tmp_path.iterdir())


def test_a_client_address_without_rays_client_names_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setattr("data_gen.datasets.cluster.find_spec", lambda name: None)
    monkeypatch.setitem(sys.modules, "ray", SimpleNamespace(is_initialized=lambda: False))
    with pytest.raises(FieldcastError, match=r"ray\[client\]"):
        generate("burgers", "-n", 1, "-o", tmp_path / "u.h5", "--ray", "ray://head.invalid:10001")


def test_memory_does_not_grow_with_the_samples(tmp_path):
    class Zeros(Burgers):
        thread_safe = False

        def generate(self, seed, indices, device):
            field = torch.from_numpy(np.zeros((len(indices), self.grid), np.float32))
            return {"u0": field, "nu": field[:, 0], "u": field}

    peaks = []
    for samples in (300, 3000):
        tracemalloc.start()
        write_dataset(Request(Zeros(), 0, samples), tmp_path / f"{samples}.h5")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["burger"], "one of .*burgers"),
        (["burgers", "--set", "viscocity=1"], "one of viscosity"),
        (["burgers", "--set", "viscosity=-1"], "greater than 0"),
        (["darcy", "--set", "grid=1e9"], "grid"),
        (["missing.py"], "a Python file that exists"),
    ],
)
def test_a_wrong_argument_is_named_and_leaves_no_file(tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        generate(*arguments, "-n", 1, "-o", tmp_path / "u.h5")
    assert not list(tmp_path.iterdir())


def test_meshes_are_padded_to_the_largest_and_keep_their_types(tmp_path):
    plate = Plate()
    write_dataset(Request(plate, 0, 3), tmp_path / "plates.h5")
    with h5py.File(tmp_path / "plates.h5") as file:
        assert len(set(file["~size.node"])) > 1
        for name, axis in (("points", "node"), ("cells", "cell")):
            stored, [drawn] = file[name][1, : file[f"~size.{axis}"][1]], plate.samples(0, [1])[name]
            np.testing.assert_array_equal(stored, drawn, strict=True)
