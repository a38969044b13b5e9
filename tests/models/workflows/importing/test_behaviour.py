"""A checkpoint that fits several of the library's behaviours is imported rightly or refused."""

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from app.cli.main import cli
from data_gen.errors import FieldcastError
from models.bundles.bundle import Bundle
from models.engine import Engine
from tests.models.workflows.importing.test_import import edit_arguments, error

MAIN = {"enforce_hermitian_symmetry": True, "norm_groups": 1, "conv_bias_kernel": 1}
# What each of the library's own checkpoints needs, beside its grid.
NEEDS = {
    "main_plain": [],
    "main_2025-01_odd_modes": ["--library", "2.0"],
    "main_2025-11_odd_grid": ["--library", "shift-fixed"],
    "main_tfno_odd_grid": ["--library", "shift-fixed"],
    "grown_modes": ["--modes", "8,8"],
}


@pytest.fixture
def run_import(tmp_path):
    def run(folder, *flags, scaled=False):
        flags = [*flags] if scaled else ["--no-normaliser", *flags]
        arguments = map(str, ["import", folder, "-o", tmp_path / "bundle", *flags])
        assert CliRunner().invoke(cli, list(arguments), catch_exceptions=False).exit_code == 0
        return Bundle.load(tmp_path / "bundle")

    return run


def miss(bundle, answer):
    with np.load(answer) as file:
        x, y = file["x"], file["y"]
    x = x.reshape(-1, *x.shape[-2:]).astype(np.float32)
    return error(Engine(bundle.surrogate, "cpu").predict({"x": x})["y"], y)


def answer_of(model, path, grid=(12, 10)):
    x = torch.randn(1, 1, *grid, generator=torch.Generator().manual_seed(2))
    np.savez(path, x=x.numpy(), y=model(x).detach().numpy())
    return path


@pytest.mark.parametrize("name", NEEDS)
def test_the_librarys_checkpoints_by_a_flag_or_by_their_answer(test_data, run_import, name):
    folder = test_data / "checkpoints" / name
    answer, grid = folder / "answer.npz", "17,17" if "odd_grid" in name else "16,16"
    if NEEDS[name]:
        with pytest.raises(FieldcastError, match=f"{NEEDS[name][0]}.*--check"):
            run_import(folder, "--trained-grid", grid)
    assert miss(run_import(folder, "--trained-grid", grid, *NEEDS[name]), answer) < 1e-5
    assert miss(run_import(folder, "--check", answer), answer) < 1e-5


def test_a_check_finds_the_shift_of_release_2(saved, run_import, tmp_path):
    model, folder = saved()
    bundle = run_import(folder, "--check", answer_of(model, tmp_path / "a.npz", (11, 9)))
    assert miss(bundle, answer_of(model, tmp_path / "other.npz", (15, 8))) < 1e-5


def test_a_first_layer_that_grew_alone(saved, run_import, tmp_path):
    model, folder = saved(n_modes=(2, 2), max_n_modes=(8, 8))
    model.fno_blocks.convs[0].n_modes = (5, 5)  # As the library's incremental trainer does.
    answer = answer_of(model, tmp_path / "answer.npz")
    assert miss(run_import(folder, "--check", answer), answer) < 1e-5
    assert miss(run_import(folder, "--modes", "5,5", "--modes", "2,2"), answer) < 1e-5


def test_norm_groups(saved, run_import, tmp_path):
    model, folder = saved(norm="group_norm")
    for norm in model.fno_blocks.norm:
        norm.num_groups = 3
    edit_arguments(folder, **MAIN | {"norm_groups": 3})
    assert miss(run_import(folder), answer_of(model, tmp_path / "answer.npz")) < 1e-5


@pytest.mark.parametrize("options", [{}, {"stabilizer": "tanh"}], ids=["fused", "plain"])
def test_blocks_with_no_mlp_may_have_one_activation_or_two(saved, run_import, tmp_path, options):
    model, folder = saved(use_channel_mlp=False, **options)
    edit_arguments(folder, **MAIN)
    with pytest.raises(FieldcastError, match="--library activation-fixed"):
        run_import(folder)
    twice = answer_of(model, tmp_path / "twice.npz")
    assert miss(run_import(folder, "--check", twice), twice) < 1e-5
    activations = iter([torch.nn.functional.gelu, torch.clone])
    model.fno_blocks.non_linearity = lambda x: next(activations)(x)
    once = answer_of(model, tmp_path / "once.npz")
    assert miss(run_import(folder, "--check", once), once) < 1e-5


def test_a_missing_normaliser_is_an_error_until_the_user_says_so(saved, test_data, run_import):
    with pytest.raises(FieldcastError, match=r"--data-processor.*--no-normaliser"):
        run_import(saved()[1], scaled=True)
    with pytest.raises(FieldcastError, match="got a normaliser"):
        run_import(test_data / "checkpoints" / "fno")


def test_what_contradicts_the_checkpoint_is_refused(saved, run_import, tmp_path):
    model, folder = saved()
    good = answer_of(model, tmp_path / "good.npz")
    offset = answer_of(lambda x: model(x) + 0.01, tmp_path / "offset.npz")
    np.savez(tmp_path / "names.npz", a=[1])
    (tmp_path / "text.npz").write_text("x,y")
    cases = {
        "differs from `y`": ["--check", offset],
        "arrays `x` and `y`": ["--check", tmp_path / "names.npz"],
        "text.npz": ["--check", tmp_path / "text.npz"],
        "on the grid of training": ["--check", good, "--trained-grid", "8,8"],
        "--library: got '1.0'": ["--library", "1.0"],
        "--modes: got 9,9": ["--modes", "9,9"],
    }
    for cause, flags in cases.items():
        with pytest.raises(FieldcastError, match=cause):
            run_import(folder, *flags)
    assert not (tmp_path / "bundle").exists()


def test_a_check_that_cannot_tell_the_behaviours_apart_is_refused(saved, run_import, tmp_path):
    model, folder = saved(n_modes=(2, 2), max_n_modes=(8, 8), positional_embedding=None)
    levels = torch.tensor([1.0, -3.0]).view(2, 1, 1, 1).repeat(1, 1, 12, 10)
    for x, cause in ((levels, "more than one"), (levels[:1], "the same everywhere")):
        np.savez(tmp_path / "flat.npz", x=x.numpy(), y=model(x).detach().numpy())
        with pytest.raises(FieldcastError, match=cause):
            run_import(folder, "--check", tmp_path / "flat.npz")
