import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from data_gen.signature import Axis, Rollout, Signature, Variable
from models.architectures.fno import FNO
from models.architectures.patches import Patches


def on(grid, convention="centres", gaps=False):
    axes = [Axis(name=n, size=s, convention=convention) for n, s in zip("xyz", grid, strict=False)]
    names = tuple(axis.name for axis in axes)
    outputs = (Variable(name="u", axes=names, gaps=gaps),)
    return Signature(axes=axes, inputs=(Variable(name="a", axes=names),), outputs=outputs)


@pytest.mark.parametrize(
    ("signature", "side"),
    [
        (on([100]), 1),
        (on([1024]), 8),
        (on([257], "periodic"), 1),
        (on([31, 200]), 1),
        (on([32, 32]), 2),
        (on([48, 32], gaps=True), 1),
        (on([85, 85]), 3),
        (on([80, 80], "periodic"), 2),
        (on([16, 16, 16]), 2),
    ],
)
def test_a_large_grid_gets_patches_that_leave_enough_cells(signature, side):
    assert FNO().sized(signature, 100).patch == side


@pytest.mark.parametrize(
    "chosen", [{"modes": 12}, {"stencil": False}, {"resolution": 40}, {"block": "paper"}]
)
def test_whoever_shapes_the_network_gets_no_patches_unasked(chosen):
    assert FNO(**chosen).sized(on([85, 85]), 100).patch == 1


def test_a_bundle_that_states_neither_has_no_patches_and_one_scale():
    surrogate = FNO(width=8, modes=4, stencil=True).build(on([85, 85]), None)
    assert surrogate.network.lift.layers[0].in_features == 3


def test_patches_leave_a_line_the_means_to_follow_a_front():
    """With neither the modes nor a stencil, errors at Allen-Cahn's fronts are four times larger."""
    line = on([256], "periodic")
    assert FNO().sized(line, 2000).modes == FNO(patch=1).sized(line, 2000).modes == 16
    in_time = Signature(
        axes=(Axis(name="steps", kind="steps", size=8), *line.axes),
        inputs=line.inputs,
        outputs=(Variable(name="u", axes=("steps", "x")),),
        rollout=Rollout(state=(("a", "u"),), interval=0.2),
    )
    sized = FNO().sized(in_time, 200)
    assert (sized.patch, sized.stencil) == (4, True)


class Noting(nn.Module):
    def forward(self, x):
        self.seen = x
        return x


@given(
    st.integers(2, 4), st.lists(st.tuples(st.integers(2, 9), st.booleans()), min_size=1, max_size=3)
)
def test_shifted_patches_are_every_cut_of_neighbouring_nodes(side, axes):
    grid = [size * side if wraps else size + side for size, wraps in axes]
    patches = Patches(Noting(), side, [wraps for _, wraps in axes], shifts=True)
    places = torch.stack(
        torch.meshgrid(*(torch.arange(1.0, n + 1) for n in grid), indexing="ij"), -1
    )
    x = places.expand(side ** len(grid), *places.shape)
    assert torch.equal(patches(x), x)
    cells = patches.network.seen.unflatten(-1, (-1, len(grid)))
    first = (cells == 1).all(-1).nonzero()[:, -1]
    assert sorted(first.tolist()) == list(range(len(x)))
    for axis in (axis for axis, (_, wraps) in enumerate(axes) if not wraps):
        along = cells[..., axis]
        assert (along.amax(-1) - along.where(along > 0, torch.inf).amin(-1) < side).all()
    # A trained model cuts every sample as training cuts the first.
    assert torch.equal(patches.eval()(x), x)
    assert (patches.network.seen == cells[:1].flatten(-2)).all()
