"""Fields saved as rows of coordinates and values, with a header or without."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from data_gen.errors import FormatError, LimitError
from data_gen.formats.readers.csv_grids import Wanted
from data_gen.formats.readers.opening import read_contents
from data_gen.formats.readers.storage import Opened

X = np.arange(16) * np.pi / 8
WAVES = np.sin(X + np.arange(5)[:, None])
NODES = np.stack(np.meshgrid(X[:7], X[:5] + 10, indexing="ij"), -1).reshape(-1, 2)
FIELD = np.where(NODES.sum(1) > 12, 12.0, 3.0)


@pytest.fixture
def read(tmp_path):
    """A file's contents, and its arrays."""

    def load(data, listed=False, **options):
        path = tmp_path / "data.csv"
        if isinstance(data, str):
            path.write_text(data)
        elif isinstance(data, pd.DataFrame):
            data.to_csv(path, **options)
        else:
            np.savetxt(path, data, delimiter=",", **options)
        with Opened(path) as opened:
            contents = read_contents(opened, Wanted(listed))
            return contents, {name: stored.whole() for name, stored in contents.arrays.items()}

    return load


@pytest.mark.parametrize("seed", range(12))
def test_rows_in_any_order_find_their_nodes_and_leave_holes(seed, read):
    rng = np.random.default_rng(seed)
    axes = [("x", "y"), ("t", "x"), ("t", "x", "y")][seed % 3]
    nodes = [1e3 + np.cumsum(rng.uniform(0.1, 1, rng.integers(5, 9))) for _ in axes]
    mesh = np.meshgrid(*nodes, indexing="ij")
    field = rng.normal(size=mesh[0].shape)
    field[..., 2:4, 1:3] = np.nan
    # Each row's position is rounded in its own way.
    rows = {f"{a} [m]": m + rng.normal(0, 1e-12, m.shape) for a, m in zip(axes, mesh, strict=True)}
    rows |= {"T (K)": field, "z": np.zeros_like(field)}
    frame = pd.DataFrame({name: values.ravel() for name, values in rows.items()})
    frame = (frame.dropna() if seed % 2 else frame).sample(frac=1, random_state=seed)
    style = {"sep": ";", "decimal": ","} if seed % 4 < 2 else {}
    contents, arrays = read(frame[rng.permutation(frame.columns)], **style)
    labels = tuple("time" if axis == "t" else axis for axis in axes)
    assert (contents.candidates(), contents["T"].labels, contents["T"].units) == (
        ["T"],
        labels,
        "K",
    )
    assert_allclose(arrays["T"], field, rtol=1e-12)
    for label, line in zip(labels, nodes, strict=True):
        assert_allclose(contents.coordinates[label], line)
        assert contents.units[label] == "m"


def test_scattered_and_listed_points_stay_rows(read):
    scattered = np.random.default_rng(0).uniform(size=(30, 3))
    assert read(scattered, header="x,y,u")[1]["u"].shape == (30,)
    assert_array_equal(read(np.c_[NODES, FIELD], True, header="x,t,u")[1]["u"], FIELD)
    assert_array_equal(read(np.c_[X, X], True)[1]["array"], np.c_[X, X])


def test_coordinates_with_no_header_are_not_values(read):
    _, arrays = read(np.c_[X, WAVES[0]])
    assert_array_equal([arrays["x"], arrays["array"]], [X, WAVES[0]])
    contents, arrays = read(np.c_[NODES, FIELD])
    assert_array_equal(arrays["array"], FIELD.reshape(7, 5))
    assert_array_equal(contents.coordinates["y"], X[:5] + 10)


@pytest.mark.parametrize(
    ("table", "part"),
    [(np.c_[X, WAVES.T], "column"), (np.c_[NODES, FIELD, FIELD], "columns"), ([X, *WAVES], "row")],
)
def test_a_doubt_is_refused_with_a_remedy_that_works(table, part, read):
    with pytest.raises(FormatError, match=f"first {part} may hold coordinates or values"):
        read(table)
    numbers = ",".join(map(str, range(len(table[0]))))
    assert_array_equal(read(table, header=numbers, comments="")[1]["array"], table)


@pytest.mark.parametrize("field", [X[:, None] + X, np.exp(X[:, None] * X / 9), WAVES, WAVES.T])
def test_a_field_that_ascends_is_still_a_field(field, read):
    assert_array_equal(read(field)[1]["array"], field)


def test_a_grid_may_be_headed_from_one_and_have_gaps(read):
    grid = FIELD.reshape(7, 5).copy()
    grid[2], grid[4, 1] = np.nan, np.nan
    assert_array_equal(read(grid, header="1,2,3,4,5", comments="", fmt="%.1f")[1]["array"], grid)
    assert_array_equal(read(pd.DataFrame(grid))[1]["array"], grid)


def test_dates_names_and_settings(read):
    text = "# nu = 0.5\nrun,time,q\na,1970-01-02,1\nb,1970-01-02T03:00+02:00,2\n"
    contents, arrays = read(text)
    assert_array_equal(arrays["time"], [86400, 90000])
    assert contents["time"].units == "seconds since 1970-01-01"
    assert (contents.names, contents.attributes) == (("a", "b"), {"nu": 0.5})


@pytest.mark.parametrize("text", ["1.5," * 2**20 + "1\n", "1,5;" * 2**15 + "1\n"], ids="ab")
def test_lines_and_columns_have_limits(text, read):
    with pytest.raises(LimitError):
        read(text)
