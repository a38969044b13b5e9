"""An OpenFOAM case's boundary conditions are its parameters."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from data_gen.errors import InputError, LimitError
from data_gen.formats import Layout, open_dataset
from data_gen.formats.readers.foam_fields import parse_start_file

RUNS = [(300 + 7.5 * (3 * n % 5), 1e-5 * (1 + n)) for n in range(5)]
# Two cubes in a row. The face between them comes first, then the ends, then the sides.
POINTS = [f"({x} {y} {z})" for x in range(3) for y, z in ((0, 0), (1, 0), (1, 1), (0, 1))]
FACES = ["4(4 5 6 7)", "4(0 3 2 1)", "4(8 9 10 11)"]
FACES += [
    f"4({c + k} {c + (k + 1) % 4} {c + 4 + (k + 1) % 4} {c + 4 + k})"
    for c in (0, 4)
    for k in range(4)
]
MESH = {
    "points": ("vectorField", f"12({' '.join(POINTS)})"),
    "faces": ("faceList", f"11({' '.join(FACES)})"),
    "owner": ("labelList", "11(0 0 1 0 0 0 0 1 1 1 1)"),
    "neighbour": ("labelList", "1(1)"),
    "boundary": (
        "polyBoundaryMesh",
        "2(hot {type wall; nFaces 1; startFace 1;} cold {type wall; nFaces 9; startFace 2;})",
    ),
}


def put(path, kind, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"FoamFile {{ format ascii; class {kind}; object {path.name}; }}\n{text}\n")


def sweep(folder, cold="fixedValue; value $internalField", start=280, runs=RUNS):
    for n, (hot, diffusivity) in enumerate(runs):
        case = folder / f"case{n}"
        for name, content in MESH.items():
            put(case / "constant/polyMesh" / name, *content)
        put(case / "constant/transportProperties", "dictionary", f"DT {diffusivity};")
        put(case / "system/controlDict", "dictionary", "startTime 0; endTime 9; deltaT 1;")
        put(case / "system/fvSchemes", "dictionary", "ddtSchemes { default steadyState; }")
        patches = f"hot {{ type fixedValue; value uniform {hot}; }} cold {{ type {cold}; }}"
        for time, value in {"0": start, "9": (hot + 5 * start) / 6}.items():
            field = f"dimensions [0 0 0 1 0 0 0];\ninternalField uniform {value};\n"
            put(case / time / "T", "volScalarField", field + f"boundaryField {{ {patches} }}")
    return folder


def numbers(dataset):
    return {v.name for v in dataset.signature.inputs if not v.axes}


def test_what_varies_is_an_input_and_the_rest_is_held_to(tmp_path, load):
    trained, found = load(sweep(tmp_path / "a"), outputs=["T"])
    assert numbers(trained) == {"T_hot", "DT"}
    assert_allclose(np.column_stack([found["T_hot"], found["DT"]]), RUNS, 1e-6)
    assert trained.provenance["constants"] == {"T_cold": 280}
    others = {"T_cold: got 290": {"start": 290}, "T_cold_type: got 'slip'": {"cold": "slip"}}
    for place, (message, change) in enumerate(others.items()):
        later = sweep(tmp_path / f"b{place}", **change)
        with pytest.raises(InputError, match=message):
            open_dataset(later, Layout(), trained.signature, trained_on=trained.provenance)


def test_a_table_that_repeats_a_condition_gives_it_its_name(tmp_path, load):
    rows = (f"case{n},{hot + 1e-3}" for n, (hot, _) in enumerate(RUNS))
    (sweep(tmp_path) / "params.csv").write_text("\n".join(["case,heater", *rows]))
    assert numbers(load(tmp_path, outputs=["T"])[0]) == {"heater", "DT"}


def test_a_column_of_like_size_is_no_copy_of_a_condition(tmp_path, load):
    runs = [(101325 + n % 3, 1e-5) for n in range(5)]
    rows = (f"case{n},{101325 + n % 2}" for n in range(5))
    (sweep(tmp_path, runs=runs) / "params.csv").write_text("\n".join(["case,outside", *rows]))
    assert numbers(load(tmp_path, outputs=["T"])[0]) == {"outside", "T_hot"}


def test_conditions_that_go_together_are_not_taken_for_results(tmp_path, load):
    runs = [(hot, 1e-9 * hot**2) for hot in range(300, 420, 5)]
    assert numbers(load(sweep(tmp_path, runs=runs), outputs=["T"])[0]) == {"T_hot", "DT"}


def test_names_are_followed_and_first_guesses_left_out():
    text = b"""
speed 2.5; // m/s
internalField uniform ($speed 0 0);
boundaryField {
    inlet { type fixedValue; value $internalField; }
    "(left|right)" { type pump; rate constant 1e-3; value uniform (9 9 9); }
    top { type fixedValue; value uniform ($elsewhere 0 0); }
}"""
    found = parse_start_file(Path("0/U"), text)
    assert {name: x for name, x in found.items() if not name.endswith("_type")} == {
        "U_inlet": ["2.5", "0", "0"],
        "U_left_right_rate": "1e-3",
    }
    assert parse_start_file(Path("0/include/all"), b"elsewhere 4;") == {"elsewhere": "4"}


@pytest.mark.parametrize("form", ["ascii", "binary"])
def test_values_for_each_cell_or_face_are_passed_over(form):
    values = np.random.default_rng(0).random((50_000, 3))
    body = values.tobytes() if form == "binary" else b"(1 2 3)\n" * len(values) * 4
    listed = b"nonuniform List<vector> %d\n(%b)\n;" % (len(values), body)
    text = b"FoamFile { format %b; }\ninternalField %b\n" % (form.encode(), listed)
    text += b"boundaryField { a { type fixedValue; value %b } b { type pump; rate 3; } }" % listed
    expected = {"U_a_type": "fixedValue", "U_b_type": "pump", "U_b_rate": "3"}
    assert parse_start_file(Path("0/U"), text) == expected


def test_names_cannot_make_a_file_grow_without_limit():
    text = "a0 1;\n" + "".join(f"a{n + 1} $a{n} $a{n};\n" for n in range(60)) + "b { c $a60; }"
    assert parse_start_file(Path("0/U"), text.encode()) == {}
    with pytest.raises(LimitError):
        parse_start_file(Path("0/U"), b"a 1;" * 2**19)
