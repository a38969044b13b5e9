import numpy as np
import pytest
import torch

from data_gen.datasets.dataset import MemoryDataset
from data_gen.errors import InputError
from data_gen.signature import Axis, Rollout, Signature, Variable, unit_nodes
from data_gen.tensors import to_arrays, to_tensors
from models.architectures.fno import FNO
from models.architectures.transport import LEG_LENGTH, LEGS, Transport
from models.engine import Engine
from models.training.metrics import relative_errors
from models.training.stage import Task
from models.training.trainer import Budget
from models.workflows.fit import FitSpec, fit
from tests.model_zoo import SIGNATURES, variables

CPU = torch.device("cpu")
SMALL = Transport(width=8, layers=1, flow_layers=1, modes=2, head=8)
GRIDS = [
    [("periodic", 37)],
    [("centres", 40)],
    [("periodic", 24), ("endpoints", 31)],
    [("endpoints", 25), ("centres", 22), ("periodic", 20)],
]


def stepping(axes, history=1, gaps=False):
    space = [Axis(name="xyz"[i], size=n, convention=kind) for i, (kind, n) in enumerate(axes)]
    names, past = [axis.name for axis in space], ["past"] * (history > 1)
    more = [Axis(name="past", kind="component", size=history)] * len(past)
    return Signature(
        axes=(Axis(name="t", kind="steps", size=3), *more, *space),
        inputs=(Variable(name="c0", axes=(*past, *names), gaps=gaps), Variable(name="wind")),
        outputs=(Variable(name="c", axes=("t", *names), gaps=gaps),),
        rollout=Rollout(state=(("c0", "c"),), history=history),
    )


def without_correction(signature, flow):
    surrogate = SMALL.build(signature, None).eval()
    surrogate.output_scaling.spread.zero_()
    del surrogate.flow
    surrogate.flow = flow
    return surrogate


def nodes_of(axes):
    return np.stack(np.meshgrid(*(unit_nodes(*axis) for axis in axes), indexing="ij"), -1)


def carried(surrogate, field):
    inputs = to_tensors({"c0": field[None].astype("f4"), "wind": np.zeros(1, "f4")})
    return surrogate.step(inputs)["c"][0].detach().numpy()


@pytest.mark.parametrize("axes", GRIDS)
def test_with_no_flow_any_field_stays_as_it_is(axes):
    still = torch.zeros(1, *[4] * len(axes), LEGS * len(axes))
    field = np.random.default_rng(0).normal(size=[size for _, size in axes])
    found = carried(without_correction(stepping(axes), lambda _: still), field)
    np.testing.assert_allclose(found, field, atol=2e-5)


@pytest.mark.parametrize("axes", GRIDS)
@pytest.mark.parametrize("seed", range(3))
def test_a_uniform_flow_moves_a_wave_exactly(axes, seed):
    rng = np.random.default_rng(seed)
    wraps = np.array([kind == "periodic" for kind, _ in axes])
    # Round a periodic axis, a path may go more than once.
    shift, phases = rng.uniform(-1, 1, len(axes)) * np.where(wraps, 2.5, 0.3), rng.random(len(axes))

    def wave(places):
        return np.sin(2 * np.pi * (places + phases)).prod(-1)

    legs = torch.tensor(np.tile(shift / (LEGS * LEG_LENGTH), LEGS), dtype=torch.float32)
    surrogate = without_correction(stepping(axes), lambda _: legs.expand(1, *[4] * len(axes), -1))
    sizes = np.array([size for _, size in axes])
    cells = sizes - [kind == "endpoints" for kind, _ in axes]
    nodes = nodes_of(axes)
    origins = nodes + shift * sizes / cells
    inside = (wraps | ((origins > 0.03) & (origins < 0.97))).all(-1)
    found = carried(surrogate, wave(nodes))
    assert inside.mean() > 0.3
    np.testing.assert_allclose(found[inside], wave(origins)[inside], atol=5e-3)


def test_each_leg_starts_where_the_last_one_ended():
    axes = [("endpoints", 33), ("endpoints", 33)]
    turn = np.array([[np.cos(0.2), np.sin(0.2)], [-np.sin(0.2), np.cos(0.2)]])
    coarse = nodes_of([("endpoints", 9)] * 2) - 0.5
    legs = np.tile((coarse @ turn - coarse) * 32 / (33 * LEG_LENGTH), LEGS)
    surrogate = without_correction(stepping(axes), lambda _: torch.tensor(legs[None]).float())
    nodes = nodes_of(axes) - 0.5
    exact = (nodes @ np.linalg.matrix_power(turn, LEGS)) @ [2.0, -1.0]
    inside = np.linalg.norm(nodes, axis=-1) < 0.5
    found = carried(surrogate, nodes @ [2.0, -1.0])
    np.testing.assert_allclose(found[inside], exact[inside], atol=1e-4)


def plumes(count, seed):
    """Sharp warm patches in kelvin, which a wind carries up to 14 nodes in a step."""
    rng, x = np.random.default_rng(seed), unit_nodes("periodic", 128)
    wind, start = rng.uniform(3, 11, count), rng.random((count, 3, 1, 1))
    places = x - start - 0.01 * wind[:, None, None, None] * np.arange(4)[:, None]
    frames = 285 + 4 * np.exp(60 * (np.cos(2 * np.pi * places) - 1)).sum(1)
    arrays = {"c0": frames[:, 0], "wind": wind, "c": frames[:, 1:]}
    return {name: value.astype("f4") for name, value in arrays.items()}


def test_it_learns_a_fast_wind_far_sooner_than_an_fno():
    data, test = MemoryDataset(stepping([("periodic", 128)]), plumes(40, 0)), plumes(10, 1)
    errors = []
    for architecture in Transport(width=16, layers=1, flow_layers=1), FNO(width=16, layers=2):
        bundle = fit(FitSpec(architecture, Task(CPU, None, data), Budget(200)))
        found = Engine(bundle.surrogate, CPU).predict({n: test[n] for n in ("c0", "wind")})
        errors.append(relative_errors({"c": found["c"] - 285}, {"c": test["c"] - 285}).mean())
    assert errors[0] < min(0.05, errors[1] / 3)


@pytest.mark.parametrize("axes", GRIDS[1:])
@pytest.mark.parametrize(("history", "gaps"), [(1, False), (2, True)])
def test_the_engine_agrees_and_keeps_the_gaps(axes, history, gaps):
    signature, rng = stepping(axes, history, gaps), np.random.default_rng(0)
    shape = [history] * (history > 1) + [size for _, size in axes]
    inputs = {"c0": rng.normal(size=(3, *shape)).astype("f4"), "wind": rng.random(3, "f4")}
    if gaps:
        inputs["c0"][..., 5:9] = np.nan
    surrogate = SMALL.replace(detail_layers=1, patch=2).build(signature, None).eval()
    plain = to_arrays(surrogate(to_tensors(inputs), 2))["c"]
    np.testing.assert_allclose(Engine(surrogate, CPU).predict(inputs, 2)["c"], plain, atol=1e-3)
    assert np.isfinite(plain).any()


def test_each_component_is_carried_and_a_number_in_the_state_is_not():
    axes = stepping([("periodic", 20)]).axes
    signature = Signature(
        axes=(axes[0], Axis(name="k", kind="component", size=2), axes[1]),
        inputs=variables(c0="k x", level0=""),
        outputs=variables(c="t k x", level="t"),
        rollout=Rollout(state=(("c0", "c"), ("level0", "level"))),
    )
    three_nodes = torch.full((2, 4, LEGS), 3 / 20 / (LEGS * LEG_LENGTH))
    inputs = {"c0": torch.randn(2, 2, 20), "level0": torch.tensor([4.0, 5.0])}
    found = without_correction(signature, lambda _: three_nodes).step(inputs)
    torch.testing.assert_close(found["c"], inputs["c0"].roll(-3, -1), atol=1e-4, rtol=0)
    torch.testing.assert_close(found["level"], inputs["level0"])


def test_second_derivatives_match_differences():
    torch.manual_seed(0)
    surrogate = SMALL.replace(detail_layers=1).build(stepping([("periodic", 10)]), None).double()
    given = torch.randn(1, 10).double().requires_grad_(), torch.rand(1).double().requires_grad_()
    assert torch.autograd.gradgradcheck(
        lambda c0, wind: surrogate.step({"c0": c0, "wind": wind})["c"], given
    )


def test_a_rollout_that_has_blown_up_gives_nan_and_no_error():
    surrogate = SMALL.build(stepping(GRIDS[2]), None).eval()
    assert np.isnan(carried(surrogate, np.full((24, 31), np.inf))).all()


@pytest.mark.parametrize(
    ("signature", "cause"),
    [
        (SIGNATURES["volume"], "no field steps in time"),
        (stepping([("centres", 2)]), "over 2 nodes"),
    ],
)
def test_what_it_cannot_take_is_named(signature, cause):
    with pytest.raises(InputError, match=cause):
        Transport().build(signature, None)
