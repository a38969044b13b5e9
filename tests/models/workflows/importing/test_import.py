import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from data_gen.errors import FieldcastError, FormatError, InputError
from models.bundles.bundle import Bundle
from models.engine import Engine
from models.engine.fallback import WithFallback
from models.workflows.importing.behaviour import Stated
from models.workflows.importing.checkpoint import read_checkpoint
from models.workflows.importing.convert import convert


def imported(folder, grid=None, library="2.0", modes=()):
    """Through a save and a load, as a user's model goes."""
    convert(read_checkpoint(folder), grid, Stated(library, modes)).save(folder.parent / "bundle")
    return Bundle.load(folder.parent / "bundle")


def error(ours, theirs):
    theirs = np.asarray(theirs).reshape(ours.shape)
    return np.linalg.norm(np.asarray(ours) - theirs) / np.linalg.norm(theirs)


def gap(bundle, model, grid, channels=1):
    x = torch.randn(2, channels, *grid, generator=torch.Generator().manual_seed(1))
    with torch.no_grad():
        return error(bundle.surrogate({"x": x.squeeze(1)})["y"], model(x))


def edit_arguments(folder, **changes):
    state = torch.load(folder / "model_state_dict.pt", weights_only=False)
    state["_metadata"].update(changes)
    torch.save(state, folder / "model_state_dict.pt")


OPTIONS = [
    {},
    {"n_modes": (8,)},
    {"n_modes": (7,), "domain_padding": 0.1},
    {"n_modes": (5, 7)},
    {"n_modes": (4, 5, 4), "domain_padding": [0.25, 0.0, 0.1]},
    {"in_channels": 3, "out_channels": 2},
    {"max_n_modes": (9, 6)},
    *(
        {"factorization": name, "rank": 0.5, "implementation": how, "separable": separable}
        for name in ("tucker", "cp", "tt")
        for how, separable in (("factorized", False), ("reconstructed", True))
    ),
    {"separable": True},
    {"kind": "TFNO", "rank": 0.4, "fixed_rank_modes": True},
    {"domain_padding": 0.125},
    {"domain_padding": (0.25, 0.25)},
    *({"norm": name} for name in ("instance_norm", "group_norm", "batch_norm")),
    {"norm": "group_norm", "preactivation": True, "domain_padding": 0.25},
    {"preactivation": True, "use_channel_mlp": False},
    *({"fno_skip": name} for name in ("identity", "soft-gating", None)),
    *({"channel_mlp_skip": name} for name in ("identity", "linear", None)),
    {"use_channel_mlp": False},
    {"channel_mlp_dropout": 0.5, "channel_mlp_expansion": 2},
    {"stabilizer": "tanh"},
    {"positional_embedding": None},
    {"lifting_channel_ratio": 0, "projection_channel_ratio": 3, "n_layers": 1},
    *({"non_linearity": f} for f in (F.relu, F.silu, torch.tanh, torch.nn.LeakyReLU())),
]


@pytest.mark.parametrize("options", OPTIONS, ids="-".join)
def test_matches_the_library_on_even_grids_and_on_its_odd_training_grid(saved, options):
    model, folder = saved(**options)
    rank, channels = len(options.get("n_modes", "xy")), options.get("in_channels", 1)
    modes = (options.get("n_modes", (6, 4)),)
    bundle = imported(folder, modes=modes)
    for grid in [(12, 8, 10), (4, 4, 3), (10, 10, 9)]:
        assert gap(bundle, model, grid[-rank:], channels) < 1e-5
    bundle = imported(folder, (11, 9, 7)[-rank:], modes=modes)
    for grid in [(11, 9, 7), (3, 3, 4), (13, 15, 8)]:
        assert gap(bundle, model, grid[-rank:], channels) < 1e-5


@pytest.mark.parametrize(
    "options",
    [
        {"domain_padding": 0.125},
        {"use_channel_mlp": False},
        {"norm": "group_norm", "domain_padding": 0.125},
        {"norm": "instance_norm", "preactivation": True, "stabilizer": "tanh"},
        {"norm": "batch_norm", "channel_mlp_skip": "linear"},
        *({"non_linearity": f} for f in (F.relu, F.leaky_relu, F.silu, torch.tanh, F.mish)),
    ],
    ids="-".join,
)
def test_the_engine_gives_the_library_s_answer(saved, options):
    model, folder = saved(**options)
    engine = Engine(imported(folder, (9, 12)).surrogate, "cpu")
    fused = isinstance(engine._fast.network, WithFallback)
    assert fused == (options.get("non_linearity") is not F.mish)
    x = torch.randn(3, 1, 9, 12)
    assert error(engine.predict({"x": x[:, 0].numpy()})["y"], model(x).detach()) < 1e-5


def test_arguments_passed_by_position_win_over_the_recorded_defaults(saved):
    model, folder = saved((6, 6), 1, 1, 5, 2, 2, 2, None, F.relu)
    assert gap(imported(folder), model, (8, 8)) < 1e-5


def test_a_custom_coordinate_range_is_kept(saved, neuralop):
    embedding = neuralop.layers.embeddings.GridEmbeddingND(1, 2, [[-1, 1], [0, 3]])
    model, folder = saved(positional_embedding=embedding)
    assert gap(imported(folder), model, (8, 10)) < 1e-5


def test_an_odd_grid_is_refused_until_the_training_grid_is_known(saved):
    _, folder = saved()
    with pytest.raises(InputError, match=r"9 × 8.*--trained-grid"):
        imported(folder).surrogate({"x": torch.zeros(1, 9, 8)})


def test_what_was_learned_carries_over_to_grids_of_the_other_parity(saved):
    """Nodes 0 and 1/3 are shared by grids of 24 and 27, where a smooth field must agree."""
    model, folder = saved(positional_embedding=None)

    def answer(function, size):
        t = 2 * torch.pi * torch.arange(size) / size
        x = (t[:, None].sin() + (2 * t[:, None] + t).cos())[None]
        return function(x)[0, :: size // 3, :: size // 3].detach()

    def library(x):
        return model(x[None])[0]

    assert error(answer(library, 24), answer(library, 27)) > 1e-2
    for trained, served in ((24, 27), (27, 24)):
        ours = imported(folder, (trained, trained)).surrogate
        assert error(answer(lambda x: ours({"x": x})["y"], served), answer(library, trained)) < 1e-4  # noqa: B023


@pytest.mark.parametrize("size", [8, 9])
def test_release_1_pads_one_side_and_centres_odd_mode_counts_its_own_way(saved, size):
    _, folder = saved(n_modes=(5, 4), domain_padding=0.25)
    edit_arguments(folder, domain_padding_mode="one-sided", ignored_by_release_1=True)
    network = imported(folder, (size, size), "1.0").surrogate.network
    assert network.margins((size, size)) == [(0, 2), (0, 2)]
    # Release 1 trims the shifted spectrum equally at both ends, and any odd one from the top.
    layer, n = network.blocks[0].spectral, size + 2
    x = torch.randn(1, n, n, 6)
    spectrum = torch.fft.fftshift(torch.fft.rfft2(x, dim=(1, 2)), 1)
    kept = (slice(None), slice((n - 5) // 2, -(n - 5) // 2), slice(3))
    mixed = torch.zeros_like(spectrum)
    weight = torch.complex(*layer.weight.unbind(-2))
    mixed[kept] = torch.einsum("bxyi,xyio->bxyo", spectrum[kept], weight)
    assert error(layer(x), torch.fft.irfft2(torch.fft.fftshift(mixed, 1), (n, n), (1, 2))) < 1e-5


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("complex_data", True),
        ("resolution_scaling_factor", 2),
        ("fno_block_precision", "half"),
        ("norm", "ada_in"),
        ("non_linearity", torch.nn.GELU("tanh")),
        ("non_linearity", np.tanh),
        ("conv_module", torch.nn.Conv2d),
        ("positional_embedding", torch.nn.Identity()),
        ("conv_bias_kernel", 3),
        ("an_option_of_tomorrow", 1),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused_by_name(saved, name, value):
    _, folder = saved()
    edit_arguments(folder, **{name: value})
    with pytest.raises(InputError, match=f"^{name}: "):
        imported(folder)


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_nothing_in_a_checkpoint_is_run(saved, tmp_path):
    _, folder = saved()
    edit_arguments(folder, non_linearity=Payload(tmp_path / "ran"))
    with pytest.raises(InputError, match="non_linearity: got mkdir"):
        imported(folder)
    torch.save(Payload(tmp_path / "ran"), folder / "data_processor.pt")
    with pytest.raises(FormatError, match="mkdir"):
        imported(folder)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("whole", [False, True], ids=["state dict", "whole object"])
@pytest.mark.parametrize("dims", [[0, 2, 3], [0]], ids=["by channel", "by pixel"])
def test_the_data_processor_is_part_of_the_bundle(saved, neuralop, whole, dims):
    model, folder = saved(in_channels=2)
    transforms = neuralop.data.transforms
    x, y = 1e3 + 50 * torch.randn(9, 2, 8, 6), 1e-3 * torch.randn(9, 1, 8, 6)
    eps = 1e-3 if whole else 1e-7
    sides = [transforms.normalizers.UnitGaussianNormalizer(dim=dims, eps=eps) for _ in "xy"]
    for normaliser, data in zip(sides, (x, y), strict=True):
        normaliser.fit(data)
    processor = transforms.data_processors.DefaultDataProcessor(*sides)
    torch.save(processor if whole else processor.state_dict(), folder / "data_processor.pt")
    surrogate = imported(folder).surrogate
    expected = sides[1].inverse_transform(model(sides[0].transform(x))).detach()
    assert error(surrogate({"x": x})["y"], expected) < 1e-5
    if dims == [0]:
        with pytest.raises(InputError, match="8 × 6, as its normaliser is stored by pixel"):
            surrogate({"x": torch.zeros(1, 2, 16, 12)})


def test_damaged_checkpoints_give_one_clear_error(saved):
    _, folder = saved()
    path = folder / "model_state_dict.pt"
    state = torch.load(path, weights_only=False)
    bias = "lifting.fcs.0.bias"
    cases = {
        "extra.weight": state | {"extra.weight": torch.ones(2)},
        "NaN": state | {bias: state[bias] * torch.nan},
        bias: {name: value for name, value in state.items() if name != bias},
    }
    for cause, changed in cases.items():
        torch.save(changed, path)
        with pytest.raises(FieldcastError, match=cause):
            imported(folder)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(FormatError, match="not a whole file"):
        imported(folder)


def test_importing_does_not_need_the_library():
    code = "import sys, models.workflows.importing.convert; sys.exit('neuralop' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("name", ["fno", "tfno"])
def test_the_reference_checkpoints(test_data, name):
    checkpoint = read_checkpoint(test_data / "checkpoints" / name)
    with np.load(test_data / "checkpoints" / f"{name}_reference.npz") as reference:
        for grid, trained in (("16x16", None), ("32x32", None), ("21x27", (21, 27))):
            engine = Engine(convert(checkpoint, trained, Stated("2.0")).surrogate, "cpu")
            ours = engine.predict({"x": reference[f"x_{grid}"][:, 0].astype(np.float32)})["y"]
            assert error(ours, reference[f"y_{grid}"]) < 1e-5
