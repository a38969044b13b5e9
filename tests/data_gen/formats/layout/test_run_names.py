"""Parameters in the names of the runs' files."""

import numpy as np
import pytest

from data_gen.errors import FormatError, InputError

X = np.linspace(0, 1, 21)
RE, ALPHA = [100, 200, 400, 800, 100, 200, 400, 800], [-2.5, 0, 4, 1.5, 7, -1, 3, 2]


def write(folder, name, **own):
    folder.mkdir(exist_ok=True)
    for n, (re, alpha) in enumerate(zip(RE, ALPHA, strict=True)):
        numbers = {key: values[n] for key, values in own.items()}
        np.savez(folder / f"{name(n, re, alpha)}.npz", x=X, u=re + alpha * X, **numbers)
    return folder


@pytest.mark.parametrize(
    "name",
    [
        "Re{1}_alpha{2}".format,
        "wing_run{0:03}_Re_{1}_alpha_{2}".format,
        "Re={1:.1e},alpha={2},seed={0}".format,
        lambda n, re, alpha: f"Re{re}alpha{alpha:.2f}".replace(".", "p"),
    ],
)
def test_the_numbers_are_inputs(name, tmp_path, load):
    trained, found = load(write(tmp_path, name))
    assert [v.name for v in trained.signature.inputs] == ["Re", "alpha"]
    for own in found, load(tmp_path, trained.signature, trained_on=trained.provenance)[1]:
        assert own["u"] == pytest.approx(own["Re"][:, None] + own["alpha"][:, None] * X)


@pytest.mark.parametrize("inputs", [[], ["Re", "alpha"]])
def test_one_that_never_varied_is_held_to(inputs, tmp_path, load):
    trained, _ = load(write(tmp_path / "a", "Re{1}_alpha{2}_Ma0.3".format), inputs=inputs)
    with pytest.raises(InputError, match=r"Ma: got 0.8; expected 0.3"):
        later = write(tmp_path / "b", "Re{1}_alpha{2}_Ma0.8".format)
        load(later, trained.signature, trained_on=trained.provenance)


@pytest.mark.parametrize(
    "name", ["wing{0}".format, "wing_2026010{0}".format, "run_{0}00".format, "naca2412_{0}".format]
)
def test_counts_and_dates_are_not(name, tmp_path, load):
    with pytest.raises(FormatError, match="no input"):
        load(write(tmp_path, name))


def test_a_count_may_be_named_and_the_files_own_numbers_come_first(tmp_path, load):
    _, found = load(write(tmp_path / "a", "blades{0}".format), inputs=["blades"])
    assert found["blades"].tolist() == [*range(8)]
    dataset, _ = load(write(tmp_path / "b", "Re{1}_a{2}".format, reynolds=RE, angle=ALPHA))
    assert [v.name for v in dataset.signature.inputs] == ["reynolds", "angle"]


@pytest.mark.parametrize(
    ("first", "second", "names"),
    [("u", "x", ["name_u", "name_x"]), ("y", "z", ["y", "z"]), ("t", "r", ["t", "r"])],
)
def test_keys_may_be_those_of_fields_and_axes(first, second, names, tmp_path, load):
    trained, _ = load(write(tmp_path, lambda n, re, alpha: f"{first}{re + n}_{second}{alpha}"))
    found = load(tmp_path, trained.signature, trained_on=trained.provenance)[1]
    assert [v.name for v in trained.signature.inputs] == names
    assert sorted(found[names[1]]) == sorted(ALPHA)


def test_a_model_that_took_nothing_from_names_reads_none(tmp_path, load):
    trained, _ = load(write(tmp_path / "a", "run{0}".format, v=ALPHA))
    with pytest.raises(InputError, match=r"^v: "):
        load(
            write(tmp_path / "b", "wing_v{0}".format),
            trained.signature,
            trained_on=trained.provenance,
        )
