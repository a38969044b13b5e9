"""Each run's numbers in a file of its own, as scripts and solvers write them."""

import json
import shutil

import numpy as np
import pytest
import yaml
from numpy.testing import assert_allclose

from data_gen.errors import FieldcastError, FormatError, InputError
from data_gen.formats import Layout, open_dataset

X = np.linspace(0, 0.08, 21)
RUNS = [(12.5 + 7 * (5 * n % 8), 1e-3 * (1 + n), ("brass", "steel")[n % 2]) for n in range(8)]


def fin(h, gap):
    return 293 + 60 * np.exp(-X * np.sqrt(h / gap) / 10)


def nested(h, gap, metal, air):
    return {"fin": {"gap": gap, "metal": metal}, "air": {"h": h, "T_air": air}, "seed": int(h)}


FORMS = {
    "params.json": lambda *run: json.dumps(nested(*run)),
    "input/config.yaml": lambda *run: yaml.safe_dump(nested(*run), sort_keys=False),
    "case.yml": "<<: {{gap: {1:.0e}, metal: {2}, h: 1}}\nh: {0}\nT_air: {3}\n".format,
    "case.toml": '[fin]\ngap = {1}\nmetal = "{2}"\n[air]\nh = {0}\nT_air = {3}\n'.format,
    "run.ini": "[fin]\n; a note\ngap = {1} ; m\nmetal = {2}\n[air]\nh: {0}\nT_air = {3}\n".format,
    "fin.nml": "&fin gap = {1:.0e}, metal = '{2}',\n h={0}d0 T_air={3} ! K\n/\n".format,
    "params.txt": "\ufeffThe fin, as set\r\ngap={1}\r\nmetal={2}\r\nh={0}\r\nT_air={3}".format,
    "input.dat": "gap    {1}\nmetal  {2}\nh      {0};\nT_air  {3}  # K\n".format,
    "params.csv": "name,value\ngap,{1}\nmetal,{2}\nh,{0}\nT_air,{3}\n".format,
    "settings.csv": lambda h, gap, metal, air: (
        f"gap;{gap}\nmetal;{metal}\nh;{h}\nT_air;{air}\n".replace(".", ",")
    ),
    "config.csv": "Fin\n\nValue,Name,Unit\n{1},gap,m\n{2},metal\n{0},h,-\n{3},T_air,K".format,
    "parameters.csv": "gap,metal,h,T_air\n{1},{2},{0},{3}\n".format,
}


def write(folder, name="params.json", air=293.15, fields=True, place="run{n}/{name}"):
    for n, (h, gap, metal) in enumerate(RUNS, 1):
        (path := folder / place.format(n=n, name=name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(FORMS[name](h, gap, metal, air).encode())
        if fields:
            own = folder / (f"run{n}/field.npz" if "/" in place else f"run{n}.npz")
            np.savez(own, x=X, T=fin(h, gap))
    return folder


def assert_read(dataset, found):
    assert {v.name for v in dataset.signature.inputs} == {"h", "gap", "metal"}
    assert_allclose(np.column_stack([found["h"], found["gap"]]), [r[:2] for r in RUNS], 1e-6)
    assert found["metal"].tolist() == [0, 1] * 4


def for_model(trained, path, with_outputs=True, **flags):
    known = {"trained_on": trained.provenance, "with_outputs": with_outputs}
    with open_dataset(path, Layout(**flags), trained.signature, **known) as dataset:
        return dataset, dataset.read(0, len(dataset))


@pytest.mark.parametrize("name", FORMS)
def test_what_varies_is_an_input_and_the_rest_is_held_to(name, tmp_path, load):
    trained, found = load(write(tmp_path / "a", name))
    assert_read(trained, found)
    assert trained.provenance["constants"] == {"T_air": 293.15}
    assert tmp_path / "a/run3" / name in trained.files
    assert_read(*for_model(trained, write(tmp_path / "b", name, fields=False), False))
    with pytest.raises(InputError, match=r"T_air: got 313.15; expected 293.15"):
        for_model(trained, write(tmp_path / "c", name, air=313.15))


@pytest.mark.parametrize("place", ["run{n}.json", "run{n}_params.json", "params_00{n}.json"])
@pytest.mark.parametrize("way", ["folder", "pattern", "upload"])
def test_a_file_beside_each_run_goes_by_its_name_or_number(place, way, tmp_path, load):
    paths = write(tmp_path / "runs", place=place)
    if way == "pattern":
        paths = sorted(paths.iterdir())
    elif way == "upload":
        paths = shutil.make_archive(tmp_path / "all", "zip", tmp_path, "runs")
    assert_read(*load(paths, untrusted=way == "upload"))


def test_numbers_that_are_off_by_one_are_not_paired(tmp_path, load):
    write(tmp_path, place="params_{n}.json")
    (tmp_path / "params_8.json").rename(tmp_path / "params_0.json")
    with pytest.raises(FormatError, match="no input"):
        load(tmp_path)


@pytest.mark.parametrize("form", ["by name", "listed", "wrapped"])
def test_one_file_may_list_all_runs(form, tmp_path, load):
    for path in write(tmp_path).glob("*/params.json"):
        path.unlink()
    runs = {f"run{n}": nested(*run, 293.15) for n, run in reversed([*enumerate(RUNS, 1)])}
    listed = [own | {"run_id": name} for name, own in runs.items()]
    tree = {"by name": runs, "listed": listed, "wrapped": {"length": 0.08, "runs": runs}}[form]
    (tmp_path / "doe.json").write_text(json.dumps(tree))
    (tmp_path / "results.json").write_text(json.dumps({name: {"heat": 1} for name in runs}))
    dataset, found = load(tmp_path)
    assert_read(dataset, found)
    further = {"length": 0.08} if form == "wrapped" else {}
    assert dataset.provenance["constants"] == {"T_air": 293.15} | further


def test_settings_for_all_runs_are_constants_but_for_the_sweep_itself(tmp_path, load):
    text = "length: {}\nh: 40\nh_max: {}\nranges: {{gap: [0.001, 0.008]}}\napi_token: abc\n".format
    (write(tmp_path) / "config.yaml").write_text(text(0.08, 80))
    trained, found = load(tmp_path)
    assert_read(trained, found)
    assert trained.provenance["constants"] == {"T_air": 293.15, "length": 0.08}
    assert "abc" not in json.dumps(trained.provenance)
    (tmp_path / "config.yaml").write_text(text(0.08, 70))
    assert_read(*for_model(trained, tmp_path))
    (tmp_path / "config.yaml").write_text(text(0.1, 80))
    with pytest.raises(InputError, match=r"length: got 0.1"):
        for_model(trained, tmp_path)


def test_results_are_no_inputs_but_may_be_outputs_or_mark_a_failure(tmp_path, load):
    for n, (h, *_) in enumerate(RUNS, 1):
        results = {"h": h, "heat": 3 * h, "converged": n != 2, "residuals": [0.1] * (9 + n)}
        (write(tmp_path) / f"run{n}/results.json").write_text(json.dumps(results))
    (tmp_path / "run5/field.npz").unlink()
    dataset, found = load(tmp_path, outputs=["T", "heat"])
    assert {v.name for v in dataset.signature.inputs} == {"h", "gap", "metal"}
    assert_allclose(found["heat"], 3 * found["h"])
    assert dataset.left_out == {"run2": "its converged is 0", "run5": "has no T"}


def test_a_parameter_that_the_table_lacks_is_an_input_too(tmp_path, load):
    rows = (f"run{n},{h}" for n, (h, *_) in enumerate(RUNS, 1))
    (write(tmp_path) / "doe.csv").write_text("\n".join(["run,h", *rows]))
    assert_read(*load(tmp_path))


@pytest.mark.parametrize(
    "text",
    [
        '{"gap": "2 mm"}',
        '{"gap": "2mm"}',
        '{"gap [cm]": 0.2}',
        '{"gap": {"value": 2, "unit": "mm"}}',
        '{"gap": "2 [mm]"}',
    ],
)
def test_units_are_converted(text, tmp_path, load):
    for n, (h, gap, _) in enumerate(RUNS):
        np.savez(tmp_path / f"run{n}.npz", x=X, T=fin(h, gap))
        (tmp_path / f"run{n}.ini").write_text(f"gap (m) = {gap}\n")
    trained, _ = load(tmp_path)
    (path := tmp_path / "next.json").write_text(text)
    assert for_model(trained, path, False)[1]["gap"] == pytest.approx([0.002])


def test_names_that_recur_or_are_taken_get_their_groups_names(tmp_path, load):
    for n, (h, gap, _) in enumerate(RUNS):
        np.savez(tmp_path / f"run{n}.npz", x=X, T=fin(h, gap), gap=np.float32(gap))
        own = {"left": {"h": h}, "right": {"h": 5}, "T": 293, "x": 2, "g": [0, -9.81], "gap": gap}
        (tmp_path / f"run{n}_params.json").write_text(json.dumps(own))
    trained, _ = load(tmp_path)
    assert [v.name for v in trained.signature.inputs] == ["gap", "left_h"]
    constants = {"right_h": 5, "params_T": 293, "params_x": 2, "g_0": 0, "g_1": -9.81}
    assert trained.provenance["constants"] == constants
    found = for_model(trained, tmp_path / "run1_params.json", False)[1]
    assert found["left_h"] == pytest.approx([RUNS[1][0]])


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("params.json", '{"h": 1,}', "not valid JSON.*line 1"),
        ("extra.json", "[" * 100_000, "extra.json"),
        ("extra.yaml", "[" * 100 + "]" * 100, "at most 16"),
        ("extra.yaml", "a: &a [*a]", "extra.yaml"),
        ("extra.yaml", yaml.dump({"h": np.float64(1)}), "Python objects"),
        (
            "extra.yaml",
            "a0: &a0 1\n"
            + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}]\n" for i in range(12)),
            "aliases",
        ),
        ("extra.ini", "load = 1,200\n", "1,200 may be a decimal"),
    ],
    ids=range(7),
)
def test_a_run_whose_settings_cannot_be_read_is_left_out_or_refused(
    name, text, cause, tmp_path, load
):
    trained, _ = load(write(tmp_path))
    (tmp_path / "run3" / name).write_text(text)
    assert [*load(tmp_path)[0].left_out] == ["run3"]
    with pytest.raises(FieldcastError, match=f"run3: .*{cause}"):
        for_model(trained, tmp_path, False)
    if name != "params.json":
        assert_read(*load(tmp_path, ignore=[name]))


def test_a_table_of_numbers_with_such_a_name_is_still_data(tmp_path, load):
    for n, (h, gap, _) in enumerate(RUNS):
        (run := tmp_path / f"run{n}").mkdir()
        np.savetxt(run / "output.txt", np.column_stack([X, fin(h, gap)]), header="x T")
        (run / "input.txt").write_text(f"h = {h}\ngap = {gap}\n")
    _, found = load(tmp_path)
    assert_allclose(
        found["T"], [fin(h, gap) for h, gap in zip(found["h"], found["gap"], strict=True)], 1e-5
    )


@pytest.mark.parametrize("name", ["params.json", "input/config.yaml"])
def test_one_run_s_folder_may_be_given_alone(name, tmp_path, load):
    trained, _ = load(write(tmp_path / "a", name))
    assert for_model(trained, tmp_path / "a/run2")[1]["h"] == pytest.approx([RUNS[1][0]])
    with pytest.raises(InputError, match="T_air"):
        for_model(trained, write(tmp_path / "b", name, air=313.15) / "run2")


def test_runs_may_be_called_configurations(tmp_path, load):
    for n, (h, gap, _) in enumerate(RUNS):
        table = np.column_stack([X, fin(h, gap)])
        np.savetxt(tmp_path / f"config_{n}.csv", table, delimiter=",", header="x,T", comments="")
    rows = (f"config_{n},{h},{gap},{metal}" for n, (h, gap, metal) in enumerate(RUNS))
    (tmp_path / "doe.csv").write_text("\n".join(["run,h,gap,metal", *rows]))
    assert_read(*load(tmp_path))


def test_parameters_outrank_a_file_of_defaults(tmp_path, load):
    for run in write(tmp_path).iterdir():
        (run / "config.yaml").write_text(f"h: {RUNS[3][0]}\n")
    trained, found = load(tmp_path)
    assert_read(trained, found)
    assert_read(*for_model(trained, tmp_path))


def test_openfoam_s_properties(tmp_path, load):
    text = """/* a; {{ banner */ FoamFile {{ version 2.0; object transportProperties; }}
    metal {2}; // h 1;
    h  h [ 1 0 -3 -1 0 0 0 ] {0};
    fin {{ gap [0 1 0 0 0 0 0] {1}; g (0 -9.81); }}
    """
    for n, run in enumerate(RUNS, 1):
        (write(tmp_path) / f"run{n}/constant").mkdir()
        (tmp_path / f"run{n}/constant/transportProperties").write_text(text.format(*run))
    dataset, found = load(tmp_path, ignore=["*.json"])
    assert_read(dataset, found)
    assert dataset.provenance["constants"] == {"g_0": 0, "g_1": -9.81}


def test_one_file_may_be_given_alone(tmp_path, load):
    trained, _ = load(write(tmp_path / "a", "params.txt"))
    assert for_model(trained, tmp_path / "a/run2/params.txt", False)[1]["h"] == [RUNS[1][0]]
    (path := tmp_path / "next.json").write_text('{"h": [20, 30], "gap": 0.002, "metal": "steel"}')
    found = for_model(trained, path, False)[1]
    assert (found["h"].tolist(), found["metal"].tolist()) == ([20, 30], [1, 1])
    path.write_text('[{"h": 20}, {"h": 30}]')
    with pytest.raises(FormatError, match="holds a list"):
        for_model(trained, path, False)


def test_a_solver_s_log_of_its_steps_is_passed_over(tmp_path, load):
    for n, run in enumerate(write(tmp_path).iterdir()):
        (run / "steps.json").write_text(json.dumps([{"change": 0.1 * n}] * 20_000))
    assert_read(*load(tmp_path))


def test_secrets_stay_out_of_the_bundle(tmp_path, load):
    own = {"accessToken": "xyzzy", "db": {"pass": "xyzzy", "password": 31337}, "passes": 3}
    own |= {"secrets": {"site": "xyzzy"}, "store": "xyzzy" + "0a1B" * 6, "fluid": "air"}
    for run in write(tmp_path).iterdir():
        (run / "cluster.json").write_text(json.dumps(own))
    trained, _ = load(tmp_path)
    told = json.dumps([trained.provenance, trained.describe()])
    assert "xyzzy" not in told and "31337" not in told
    assert (trained.provenance["constants"]["passes"], trained.provenance["words"]["fluid"]) == (
        3,
        "air",
    )


def test_a_group_s_name_is_a_word_like_any_other(tmp_path, load):
    for n, (h, gap, metal) in enumerate(RUNS):
        np.savez(tmp_path / f"run{n}.npz", x=X, T=fin(h, gap))
        own = {"name": f"try {n % 3}", "material": {"name": metal}, "h": h}
        (tmp_path / f"run{n}.json").write_text(json.dumps(own))
    assert {v.name for v in load(tmp_path)[0].signature.inputs} == {"h", "material_name"}


def test_other_numbers_beside_a_file_of_parameters_are_results(tmp_path, load):
    for n, run in enumerate(write(tmp_path).iterdir()):
        (run / "meta.json").write_text(json.dumps({"core_hours": 0.37 * n, "length": 0.08}))
    dataset, found = load(tmp_path)
    assert_read(dataset, found)
    assert dataset.provenance["constants"] == {"T_air": 293.15, "length": 0.08}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("extra.nml", "&load g =\n 1.5 2.5 ! two\n\n 3.5, last = 7\n/\n9.5\n"),
        ("extra_params.txt", "g = 1.5, 2.5,\n    3.5\nlast = 7\n"),
    ],
)
def test_a_list_is_read_whole_or_refused(name, text, tmp_path, load):
    for run in write(tmp_path).iterdir():
        (run / name).write_text(text)
    constants = {"T_air": 293.15, "g_0": 1.5, "g_1": 2.5, "g_2": 3.5, "last": 7}
    assert load(tmp_path)[0].provenance["constants"] == constants
    (tmp_path / "run3" / name).write_text("g = " + ", ".join(["1.2345"] * 400))
    assert "at most 2,000 characters" in load(tmp_path)[0].left_out["run3"]


FOR_ALL = {
    "config.json": '{{"length": {}, "h": 40}}'.format,
    "config.csv": "name,value,unit\nlength,{},m\nh,40,\n".format,
    "params.csv": lambda length: f"length;{length}\nh;40\n".replace(".", ","),
}


@pytest.mark.parametrize("name", FOR_ALL)
@pytest.mark.parametrize("runs", [".", "runs", "out/runs", "zipped"])
@pytest.mark.parametrize("place", ["run{n}/{name}", "run{n}.json"])
def test_settings_for_all_runs_may_lie_above_them(name, runs, place, tmp_path, load):
    def study(title, length, **options):
        write(tmp_path / title / runs, place=place, **options)
        (tmp_path / title / name).write_text(FOR_ALL[name](length))
        if runs == "zipped":
            return shutil.make_archive(tmp_path / title, "zip", tmp_path, title)
        return tmp_path / title

    trained, found = load(study("a", 0.08))
    assert_read(trained, found)
    assert trained.provenance["constants"] == {"T_air": 293.15, "length": 0.08}
    assert_read(*for_model(trained, study("b", 0.08, fields=False), False))
    for fields in (True, False):
        with pytest.raises(InputError, match=r"length: got 0.1"):
            for_model(trained, study(f"c{fields}", 0.1, fields=fields), fields)
    assert_read(*for_model(trained, study("d", 0.1), ignore=[name]))


@pytest.mark.parametrize("name", FOR_ALL)
def test_settings_above_a_lone_run_are_held_to(name, tmp_path, load):
    for title, length in {"a": 0.08, "b": 0.1}.items():
        (write(tmp_path / title / "runs").parent / name).write_text(FOR_ALL[name](length))
    for n in range(2, 9):
        shutil.rmtree(tmp_path / f"b/runs/run{n}")
    with pytest.raises(InputError, match=r"length: got 0.1"):
        for_model(load(tmp_path / "a")[0], tmp_path / "b")


def test_the_nearest_settings_hold_and_each_sweep_has_its_own(tmp_path, load):
    for title, length in {"a": 0.08, "b": 0.1}.items():
        (write(tmp_path / title / "runs") / "config.json").write_text('{"wind": 2}')
        (tmp_path / title / "config.json").write_text(f'{{"length": {length}, "wind": 5}}')
    dataset, found = load([tmp_path / "a", tmp_path / "b"])
    assert dataset.provenance["constants"] == {"T_air": 293.15, "wind": 2}
    assert_allclose(found["length"], [0.08] * 8 + [0.1] * 8)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("case,wind", "job1{n},{h}"),
        ("case,wind", "{letter},{h}"),
        ("coat,wind", "zinc,{h}"),
        ("coat,wind,run", "zinc,{h},run{n}"),
    ],
)
def test_a_table_of_misnamed_runs_is_not_taken_for_settings(header, row, tmp_path, load):
    rows = (row.format(n=n, letter=chr(96 + n), h=h) for n, (h, *_) in enumerate(RUNS, 1))
    (write(tmp_path) / "params.csv").write_text("\n".join([header, *rows]))
    with pytest.raises(FormatError, match="names none of the runs"):
        load(tmp_path)
