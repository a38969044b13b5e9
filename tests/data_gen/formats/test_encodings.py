"""Stored numbers are decoded as the libraries that wrote them would decode them."""

import shutil

import h5py
import netCDF4
import numpy as np
import pytest
import scipy.io
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from typer.testing import CliRunner

from app.cli.main import cli
from data_gen.datasets.generated import FORMAT
from data_gen.equations import EQUATIONS
from data_gen.errors import FormatError
from data_gen.formats.readers.opening import read_contents
from data_gen.formats.readers.storage import Opened, reading

NETCDF = "attribute_nc3 attribute_nc4 cf_bounds era5_new era5_old float_unwritten packed_masked"
NETCDF += " packed_unwritten unsigned valid_range xarray_6h_in_days"


@pytest.fixture
def contents():
    stack = []

    def read(path, untrusted=False):
        stack.append(Opened(path, untrusted))
        with reading("file"):
            return read_contents(stack[-1])

    yield read
    for opened in stack:
        opened.close()


@pytest.mark.parametrize(
    ("name", "untrusted"),
    [*((n, u) for n in NETCDF.split() for u in (False, True)), ("zstd", False)],
)
def test_netcdf_agrees_with_its_reference_library(name, untrusted, test_data, contents):
    path = test_data / "files" / f"{name}.nc"
    with netCDF4.Dataset(path) as file:
        variables = {n: v[...] for n, v in file.variables.items() if v.dtype is not str}
        attributes = file.__dict__
    found = contents(path, untrusted)
    assert set(found.arrays) == set(variables)
    assert found.attributes == attributes
    for key, values in variables.items():
        assert_allclose(found[key].whole(), values.astype(float).filled(np.nan), rtol=1e-12)


@pytest.mark.parametrize("untrusted", [False, True])
@pytest.mark.parametrize(
    ("name", "field", "space", "units", "second"),
    [
        ("era5_new", "t2m", ("latitude", "longitude"), "hours since 2020-01-01 00:00:00", 6),
        ("cf_bounds", "tas", ("lat", "lon"), "days since 2000-01-01", 1.5),
    ],
)
def test_bounds_and_stamps_are_not_data(
    name, field, space, units, second, untrusted, test_data, contents
):
    found = contents(test_data / "files" / f"{name}.nc", untrusted)
    assert found.candidates() == [field]
    assert found[field].labels == ("time", *space)
    assert (found.units["time"], found.coordinates["time"][1]) == (units, second)


def test_a_forecast_has_runs_and_lead_times_and_keeps_its_parameters(tmp_path, contents):
    xr.Dataset(
        {"u": (("start", "lead", "x"), np.ones((3, 5, 6)))},
        coords={
            "start": ("start", [0, 30, 60], {"units": "days since 1-1-1", "calendar": "360_day"}),
            "lead": np.arange(5) * np.timedelta64(6, "h"),
            "nu": ("start", [0.1, 0.2, 0.3]),
            "lon": ("x", np.arange(6.0)),
        },
    ).to_netcdf(tmp_path / "data", engine="h5netcdf")
    found = contents(tmp_path / "data")
    assert found["u"].labels == ("sample", "time", "x")
    assert set(found.candidates()) == {"u", "nu"}
    per_hour = {"hours": 1, "seconds": 3600}[found.units["time"]]
    assert_array_equal(found.coordinates["time"] / per_hour, [0, 6, 12, 18, 24])


@pytest.mark.parametrize(
    ("stored", "attributes", "expected"),
    [
        (np.float32([1, -999.9]), {"_FillValue": -999.9}, [1, np.nan]),
        (
            np.int16([4, -1, -2]),
            {"missing_value": [-1, -2], "scale_factor": 0.5},
            [2, *[np.nan] * 2],
        ),
        (np.int8([-2, -1]), {"_Unsigned": "true", "_FillValue": np.int8(-1)}, [254, np.nan]),
        (np.int16([1, 9]), {"add_offset": 100.0, "valid_max": np.int16(5)}, [101, np.nan]),
        (np.int16([1, 9]), {"add_offset": 100.0, "valid_range": [99.0, 105.0]}, [101, np.nan]),
        (np.float32([1, -9]), {"missing_value": "-9", "valid_max": "none"}, [1, np.nan]),
        (np.int16([1, -32767]), {}, [1, -32767]),
    ],
)
@pytest.mark.parametrize("place", ["u", "run1/u"])
def test_plain_hdf5_follows_its_attributes(stored, attributes, expected, place, tmp_path, contents):
    with h5py.File(tmp_path / "data", "w") as file:
        file.create_dataset(place, data=stored).attrs.update(attributes, units="K")
    found = contents(tmp_path / "data")["u"]
    assert_array_equal(found.whole().ravel(), expected)
    assert found.units == "K"


def test_groups_name_their_runs_and_give_their_attributes(tmp_path, contents):
    with h5py.File(tmp_path / "data", "w") as file:
        for run in (10, 2):
            file[f"run{run}/u"] = np.ones(4)
            file[f"run{run}"].attrs["rate"] = run / 4
    found = contents(tmp_path / "data")
    assert found.names == ("run2", "run10")
    assert_array_equal(found["rate"].whole(), [0.5, 2.5])


def test_an_unknown_filter_is_named(tmp_path, contents, test_data):
    with h5py.File(tmp_path / "data", "w") as file:
        u = file.create_dataset("u", (4,), "f4", compression=40000, allow_unknown_filter=True)
        u.id.write_direct_chunk((0,), bytes(8))
    with pytest.raises(FormatError, match="filter 40000, which is not installed"):
        contents(tmp_path / "data")["u"].whole()
    with pytest.raises(FormatError, match="gzip or lzf only"):
        contents(test_data / "files" / "zstd.nc", untrusted=True)


@pytest.mark.parametrize("name", ["era5_old.nc", "era5_new.nc", "matlab_v4.mat", "octave_text.mat"])
@pytest.mark.parametrize("cut", [40, 3000])
def test_a_file_that_was_cut_short_is_refused(name, cut, test_data, tmp_path, contents):
    (tmp_path / "data").write_bytes((test_data / "files" / name).read_bytes()[:-cut])
    with pytest.raises(FormatError):
        contents(tmp_path / "data")


@pytest.mark.parametrize("name", ["matlab_v4", "matlab_Re100", "matlab_Re1000"])
def test_matlab_doubles_are_doubles(name, test_data, contents):
    path = test_data / "files" / f"{name}.mat"
    found = contents(path)
    for key, *_ in scipy.io.whosmat(path):
        assert found[key].dtype == found[key].whole().dtype == np.float64
        assert_array_equal(found[key].whole(), scipy.io.loadmat(path)[key])


def test_matlab_v4_holds_complex_numbers_and_text(tmp_path, contents):
    psi = np.arange(6.0).reshape(2, 3) * (1 + 2j)
    scipy.io.savemat(tmp_path / "data.mat", {"note": "hello", "psi": psi}, format="4")
    found = contents(tmp_path / "data.mat")
    assert list(found.unreadable) == ["note"]
    assert_array_equal(found["psi"].whole(), psi)


def test_octave_text_keeps_its_variables_apart(test_data, tmp_path, contents):
    path = shutil.copy(test_data / "files" / "octave_text.mat", tmp_path / "data")
    both = np.loadtxt(path)
    with path.open("a") as file:
        file.write("# name: note\n# type: string\n# elements: 1\n# length: 3\n1 2\n\n")
        file.write("# name: nu\n# type: scalar\n0.5\n\n")
        file.write("# name: c\n# type: matrix\n# ndims: 3\n 2 1 2\n 1\n 2\n 3\n NA\n")
    found = contents(path)
    assert_array_equal([found["a"].whole(), found["b"].whole()], both.reshape(2, 16, 16))
    assert found["nu"].whole() == 0.5
    assert_array_equal(found["c"].whole(), [[[1, 3]], [[2, np.nan]]])
    with path.open("a") as file:
        file.write("# name: s\n# type: scalar struct\n")
    with pytest.raises(FormatError, match="save -v7"):
        contents(path)


@pytest.mark.parametrize(
    ("head", "cause"),
    [
        (b"\x1f\x8b\x08", "gzip"),
        (b"# vtk DataFile Version 3.0\n1 2\n", "VTK"),
        (b"PAR1", "Parquet"),
    ],
)
def test_other_formats_are_named(head, cause, tmp_path, contents):
    (tmp_path / "data").write_bytes(head)
    with pytest.raises(FormatError, match=cause):
        contents(tmp_path / "data")


def test_a_format_1_history_dataset_gains_its_rollout(tmp_path, contents):
    equation = EQUATIONS["navier-stokes-history"](grid=16)
    signature = equation.signature
    with h5py.File(tmp_path / "data", "w") as file:
        file.attrs.update(format=FORMAT, format_version=1, complete=True, seed="0")
        file.attrs.update(equation=equation.name, settings=equation.model_dump_json())
        file.attrs["signature"] = signature.replace(rollout=None).model_dump_json()
        for variable in signature.variables:
            file[variable.name] = np.zeros((1, *signature.frame_shape(variable)))
    assert contents(tmp_path / "data").signature == signature


@pytest.mark.parametrize("suffix", ["h5", "nc"])
def test_a_result_is_data(suffix, tmp_path, contents):
    x = np.arange(256) * 2 * np.pi / 256
    np.save(tmp_path / "u0.npy", 0.5 * np.sin(x + np.arange(3)[:, None]))
    result = tmp_path / f"result.{suffix}"
    command = ["predict", "burgers-fno", str(tmp_path / "u0.npy"), "-o", str(result)]
    assert CliRunner().invoke(cli, command).exit_code == 0
    found = contents(result)
    assert (found.candidates(), found["u"].labels, found.attributes) == (["u"], ("sample", "x"), {})
    assert_allclose(found.coordinates["x"], x)
    with h5py.File(result, locking=False) as file:
        assert_array_equal(found["u"].whole(), file["u"])
