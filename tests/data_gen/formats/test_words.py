"""A word for each run, such as a material, is an input or a constant, and is never dropped."""

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from data_gen.errors import FormatError, InputError
from data_gen.formats import Layout, open_dataset
from data_gen.formats.readers.words import Words

WORDS = ["steel", "oak", "cast iron"] * 4
PLACES = [2, 1, 0] * 4
LOADS, X = np.linspace(1, 2, 12), np.linspace(0, 1, 9)
OUTPUT = Layout(outputs=("u",))
NAMED = Layout(inputs=("load", "wall"), outputs=("u",))


def table(path, words=WORDS, **others):
    columns = {"wall": words, "load": LOADS[: len(words)], **others}
    pd.DataFrame({k: x for k, x in columns.items() if x is not None}).to_csv(path, index=False)
    return path


def csv(folder, words):
    return table(folder / "runs.csv", words, u=LOADS**2)


def two_tables(folder, words):
    halves = (slice(0, 7), slice(7, None))
    frame = pd.DataFrame({"wall": words, "load": LOADS, "u": np.cos(30 * LOADS)})
    for name, half in zip("ab", halves, strict=True):
        frame[half].to_csv(folder / f"{name}.csv", index=False)
    return [folder / "a.csv", folder / "b.csv"]


def npz(folder, words):
    np.savez(folder / "runs.npz", wall=words, load=LOADS, u=np.outer(LOADS, X))
    return folder / "runs.npz"


def hdf5(folder, words):
    with h5py.File(folder / "runs.h5", "w") as file:
        file.update(wall=words, load=LOADS, u=np.outer(LOADS, X))
    return folder / "runs.h5"


def groups(folder, words):
    with h5py.File(folder / "runs.h5", "w") as file:
        for run, word in enumerate(words):
            file[f"run{run}/u"] = LOADS[run] * X
            file[f"run{run}"].attrs.update(wall=word, load=LOADS[run])
    return folder / "runs.h5"


def netcdf(folder, words):
    arrays = {
        "wall": ("run", words),
        "load": ("run", LOADS),
        "u": (("run", "x"), np.outer(LOADS, X)),
    }
    xr.Dataset(arrays, {"x": X}, {"title": "Walls"}).to_netcdf(folder / "runs.nc")
    return folder / "runs.nc"


def listed_runs(folder, words):
    for run, load in enumerate(LOADS):
        np.savez(folder / f"run{run}.npz", u=load * X, x=X)
    rows = {"run": [f"run{run}" for run in range(12)], "wall": words, "load": LOADS}
    pd.DataFrame(rows | {"notes": ["", "again"] * 6})[::-1].to_csv(folder / "p.csv", index=False)
    return folder


def own_arrays(folder, words):
    for run, word in enumerate(words):
        np.savez(folder / f"run{run}.npz", u=LOADS[run] * X, x=X, load=LOADS[run], wall=word)
    return folder


def own_attributes(folder, words):
    for run, word in enumerate(words):
        with h5py.File(folder / f"run{run}.h5", "w") as file:
            file.update(u=LOADS[run] * X, x=X)
            file.attrs.update(load=LOADS[run], wall=word, host=f"node{run % 2}")
    return folder


def own_matlab_files(folder, words):
    for run, word in enumerate(words):
        arrays = {"u": LOADS[run] * X, "x": X, "load": LOADS[run], "wall": word}
        scipy.io.savemat(folder / f"run{run}.mat", arrays, do_compression=run % 2)
    return folder


def own_comments(folder, words):
    for run, word in enumerate(words):
        rows = pd.DataFrame({"x": X, "u": LOADS[run] * X}).to_csv(index=False)
        (folder / f"run{run}.csv").write_text(f"# load = {LOADS[run]}\n# wall = {word}\n{rows}")
    return folder


FILES = [csv, two_tables, npz, hdf5, groups, netcdf]
FOLDERS = [listed_runs, own_arrays, own_attributes, own_matlab_files, own_comments]


def for_model(trained, path, layout=Layout()):  # noqa: B008
    with open_dataset(
        path, layout, trained.signature, False, trained_on=trained.provenance
    ) as data:
        return data.read(0, len(data))


@pytest.mark.parametrize("write", FILES + FOLDERS)
def test_words_are_a_choice_however_they_are_held(write, tmp_path):
    with open_dataset(write(tmp_path, WORDS), OUTPUT if write in FOLDERS else NAMED) as data:
        assert {v.name: v.choices for v in data.signature.inputs} == {
            "load": (),
            "wall": ("cast iron", "oak", "steel"),
        }
        assert_array_equal(data.read(0, 12)["wall"], PLACES)
    (later := tmp_path / "later").mkdir()
    # These have other places among themselves than they have for the model.
    assert_array_equal(for_model(data, write(later, ["STEEL ", "oak"] * 6))["wall"], [2, 1] * 6)
    with pytest.raises(InputError, match=r"'brass' in .*1; expected one of cast iron, oak, steel"):
        for_model(data, write(later, ["oak", "brass"] * 6))


@pytest.mark.parametrize("write", [csv, npz, hdf5, netcdf])
def test_with_outputs_alone_words_are_among_the_likely_inputs(write, tmp_path):
    with pytest.raises(FormatError, match="--inputs load,wall"):
        open_dataset(write(tmp_path, WORDS), OUTPUT)


@pytest.mark.parametrize("write", [csv, npz, hdf5, netcdf, *FOLDERS])
def test_a_word_that_all_runs_share_is_a_constant(write, tmp_path):
    layout = Layout(inputs=("load",), outputs=("u",))
    with open_dataset(write(tmp_path, ["steel"] * 12), layout) as data:
        assert "constant wall = steel" in data.describe()
    assert len(for_model(data, table(tmp_path / "new.txt", ["Steel"]))["load"]) == 1
    other = table(tmp_path / "new.txt", ["steel", "oak"])
    with pytest.raises(InputError, match=r"'oak' in .*; expected steel, the only one"):
        for_model(data, other)
    assert len(for_model(data, other, Layout(ignore=("wall",)))["load"]) == 2


@pytest.mark.parametrize("text", ["/home/ann/a.inp", "C:\\runs\\a.inp", "ann@example.org"])
def test_a_path_or_an_address_is_not_stored_with_a_model(text, tmp_path):
    with open_dataset(table(tmp_path / "runs.csv", u=LOADS, deck=text), NAMED) as data:
        assert "ann" not in str(data.provenance) and "a.inp" not in str(data.provenance)


def test_words_that_a_model_never_met_are_refused_unless_they_only_describe(tmp_path):
    path = table(tmp_path / "runs.csv", u=LOADS, finish=["matt", "gloss"] * 6)
    with open_dataset(path, NAMED) as data:
        assert "not used finish" in data.describe()
    others = {"finish": ["raw", "wax"] * 6, "notes": ["a", "b"] * 6, "design": [*"abcdefghijkl"]}
    assert_array_equal(for_model(data, table(path, **others))["wall"], PLACES)
    with pytest.raises(InputError, match="coating: got words that differ"):
        for_model(data, table(path, coating=["zinc", "paint"] * 6))


def test_an_empty_cell_is_the_word_none_and_a_value_is_a_word_too(tmp_path):
    with open_dataset(csv(tmp_path, ["zinc", "", "None", "none"] * 3), NAMED) as data:
        assert data.signature.inputs[1].choices == ("none", "zinc")
        assert_array_equal(data.read(0, 12)["wall"], [1, 0, 0, 0] * 3)
    path = table(tmp_path / "new.csv", ["", ""])
    assert_array_equal(for_model(data, path, Layout(fill=(0,)))["wall"], [0, 0])
    assert_array_equal(for_model(data, path, Layout(values=[("wall", "Zinc")]))["wall"], [1, 1])


@pytest.mark.parametrize("codes", [Layout(), Layout(values=[("wall", "1")])])
def test_a_users_own_numbers_are_not_taken_for_places(codes, tmp_path):
    with (
        open_dataset(csv(tmp_path, WORDS), NAMED) as data,
        pytest.raises(InputError, match="one of"),
    ):
        for_model(data, table(tmp_path / "new.csv", [1, 2]), codes)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["stell", *WORDS[1:]], "'stell' only in sample 0; expected each word in at least 3"),
        (["duplex", "duplex", "316L"] * 4, "'316L' among words.* 'grade 316L'"),
        (["x" * 65, "y"] * 6, "up to 64 letters"),
    ],
)
def test_doubtful_words_are_named(words, message, tmp_path):
    with pytest.raises(InputError, match=message):
        open_dataset(csv(tmp_path, words), NAMED)


@pytest.mark.parametrize("form", ["{} psi", "1/{}", "({} 0 0)"])
@pytest.mark.parametrize("count", [12, 2000])
def test_amounts_that_are_written_as_text_are_not_passed_over(form, count, tmp_path):
    loads = np.random.default_rng(0).uniform(size=count)
    frame = pd.DataFrame({"load": loads, "u": loads})
    frame.to_csv(path := tmp_path / "runs.csv", index=False)
    with open_dataset(path, Layout(inputs=("load",), outputs=("u",))) as data:
        frame.assign(inlet=[form.format(n + 2) for n in range(count)]).to_csv(path, index=False)
    with pytest.raises(InputError, match=r"inlet: got .*; expected a number"):
        open_dataset(path, OUTPUT)
    with pytest.raises(InputError, match="inlet: got words that differ"):
        for_model(data, path, Layout(ignore=("u",)))


@pytest.mark.parametrize("form", ["2024-03-{:02}", "09:{:02}:00", "{:03}_fine", "{}.cas", "run {}"])
def test_dates_and_names_are_passed_over(form, tmp_path):
    listed_runs(tmp_path, [form.format(n + 1) for n in range(12)])
    with open_dataset(tmp_path, OUTPUT) as data:
        assert [variable.name for variable in data.signature.inputs] == ["load"]


def test_words_are_no_output_and_no_number(tmp_path):
    with pytest.raises(FormatError, match="wall: holds text"):
        open_dataset(csv(tmp_path, WORDS), Layout(inputs=("load",), outputs=("wall",)))
    with open_dataset(csv(tmp_path, list(LOADS[::-1])), NAMED) as data:
        with pytest.raises(FormatError, match="wall: holds text"):
            for_model(data, table(tmp_path / "new.csv"))
        with pytest.raises(InputError, match="wall: got 'oak'; expected a number"):
            for_model(data, tmp_path / "runs.csv", Layout(values=[("wall", "oak")]))


def test_a_word_of_failed_runs_alone_is_no_choice(tmp_path):
    listed_runs(tmp_path, WORDS)
    for run in range(2, 12, 3):
        np.savez(tmp_path / f"run{run}.npz", u=np.nan * X, x=X)
    with open_dataset(tmp_path, OUTPUT) as data:
        assert data.signature.inputs[1].choices == ("oak", "steel")
        assert_array_equal(data.read(0, 8)["wall"], [1, 0] * 4)


def test_words_survive_a_long_table_in_which_whole_stretches_are_empty(tmp_path):
    words = np.repeat(["zinc", "", "paint"], [5, 200_000, 5])
    frame = pd.DataFrame({"wall": words, "load": np.arange(len(words)) + 0.5, "u": 1.5})
    frame.to_csv(tmp_path / "runs.csv", index=False)
    with open_dataset(tmp_path / "runs.csv", NAMED) as data:
        found = np.array(data.signature.inputs[1].choices)[data.read(0, len(data))["wall"]]
    assert_array_equal(found, np.where(words == "", "none", words))


def test_a_logs_changing_words_are_not_passed_over(tmp_path):
    time = np.arange(200.0)
    log = {"time": time, "power": np.sin(time), "T": np.sin(time / 30)}
    pd.DataFrame(log | {"mode": ["heat", "cool"] * 100}).to_csv(tmp_path / "rig.csv", index=False)
    with pytest.raises(InputError, match="mode: got words that change"):
        open_dataset(tmp_path / "rig.csv", Layout(outputs=("T",)))
    with open_dataset(tmp_path / "rig.csv", Layout(outputs=("T",), ignore=("mode",))) as data:
        assert data.signature.forcing[0] == "power"


@given(st.lists(st.lists(st.sampled_from(["a", "A ", "b", "c d", "C  D"]), max_size=5), max_size=4))
def test_pieces_join_to_what_the_whole_gives(pieces):
    joined = Words()
    for piece in pieces:
        joined.extend(Words.of(piece), np.arange(len(piece)))
    cells = [" ".join(cell.lower().split()) for piece in pieces for cell in piece]
    assert [" ".join(joined.distinct[place].lower().split()) for place in joined.places] == cells
    assert len(joined.distinct) == len(set(cells))
