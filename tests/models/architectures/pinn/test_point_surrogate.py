import pytest
import torch

from data_gen.equations import EQUATIONS
from data_gen.errors import InputError
from models.architectures.pinn.collocation import Collocation
from models.architectures.pinn.hyper_lr import HyperLRPINN
from models.architectures.pinn.plain import PINN
from models.surrogates import jets

BOTH = [HyperLRPINN(width=8, waves=3), PINN(width=8, depth=3, slowing=2)]


def build(architecture, equation):
    torch.manual_seed(0)
    return architecture.build(equation.signature, equation).double()


def answer(surrogate, inputs):
    return torch.stack(list(surrogate(inputs).values()), dim=-1)


def moved(inputs, axis, value):
    points = inputs["points"].clone()
    points[..., axis] = value
    return inputs | {"points": points}


@pytest.mark.parametrize("architecture", BOTH, ids=lambda a: a.name)
def test_forward_derivatives_match_autograd(architecture, equation, scattered):
    surrogate, inputs = build(architecture, equation), scattered(equation)
    field = surrogate.field(inputs)
    points = inputs["points"].requires_grad_()

    def gradient(value):
        return torch.autograd.grad(value.sum(), points, create_graph=True)[0].unbind(-1)

    for i, u in enumerate(surrogate(inputs).values()):
        u_x, u_t = gradient(u)
        laplacian = gradient(u_x)[0] + equation.steady * gradient(u_t)[1]
        expected = (u, u_x, u_t, laplacian)[: 3 + equation.second_order]
        for found, exact in zip(field, expected, strict=False):
            assert (found[..., i] - exact).norm() < 1e-4 * exact.norm()


@pytest.mark.parametrize("space", [0, 1, 2])
def test_the_written_out_backward_pass_is_right(space):
    torch.manual_seed(0)
    jet = torch.randn(2, 3 + bool(space), 3, 2, dtype=torch.float64, requires_grad=True)
    bias = torch.randn(2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda *args: jets.tanh(*args, space), (jet, bias))


def test_initial_and_boundary_values_hold_before_any_training(equation, scattered):
    surrogate, inputs = build(BOTH[0], equation), scattered(equation)
    space, time = equation.domain
    edges = [(1, time.start)]
    if equation.conditions != "periodic":
        edges += [(0, space.start), (0, space.stop)]
    if equation.steady:
        edges.append((1, time.stop))
    for edge in edges:
        on_edge = moved(inputs, *edge)
        given = equation.prescribed(*on_edge["points"].split(1, -1), surrogate.values(inputs))
        assert torch.allclose(answer(surrogate, on_edge), given, atol=1e-12)


@pytest.mark.parametrize("architecture", BOTH, ids=lambda a: a.name)
@pytest.mark.parametrize("name", ["convection", "cdr", "allen-cahn", "schrodinger"])
def test_periodicity_is_exact(architecture, name, scattered):
    equation = EQUATIONS[name]()
    surrogate, inputs, space = (
        build(architecture, equation),
        scattered(equation),
        equation.domain[0],
    )
    left, right = (answer(surrogate, moved(inputs, 0, end)) for end in (space.start, space.stop))
    assert torch.allclose(left, right, atol=1e-12)


def test_the_shock_is_exactly_odd(scattered):
    equation = EQUATIONS["burgers-shock"]()
    surrogate, inputs = build(BOTH[0], equation), scattered(equation)
    mirrored = moved(inputs, 0, -inputs["points"][..., 0])
    assert torch.allclose(answer(surrogate, inputs), -answer(surrogate, mirrored), atol=1e-12)


def test_no_feature_or_gate_depends_on_the_parameters(equation, scattered):
    surrogate, inputs = build(BOTH[0], equation), scattered(equation)
    values = surrogate.values(inputs)
    first = surrogate.ansatz(inputs["points"], values)
    second = surrogate.ansatz(inputs["points"], {name: 2 * v for name, v in values.items()})
    assert torch.equal(first.features, second.features)
    assert torch.equal(first.gates, second.gates)


def test_a_point_has_the_same_answer_alone_as_in_a_batch(equation, scattered):
    surrogate, inputs = build(BOTH[0], equation), scattered(equation, samples=3)
    alone = {name: value[1:2] for name, value in inputs.items()}
    alone["points"] = alone["points"][:, 7:8]
    assert torch.allclose(answer(surrogate, alone)[0, 0], answer(surrogate, inputs)[1, 7])


def test_collocation_covers_the_widened_ranges_and_stays_in_the_domain(equation):
    surrogate = BOTH[0].build(equation.signature, equation)
    batch = Collocation(surrogate, 256, 16, margin=0.1)(torch.Generator().manual_seed(0))
    for name, (low, high) in equation.ranges.items():
        assert batch[name].min() < low and batch[name].max() > high
    for column, axis in zip(batch["points"].unbind(-1), equation.domain, strict=True):
        slack = 0.01 * (axis.stop - axis.start)
        assert axis.start <= column.min() < axis.start + slack
        assert axis.stop - slack < column.max() <= axis.stop + 1e-6


@pytest.mark.parametrize("architecture", BOTH, ids=lambda a: a.name)
def test_an_equation_on_a_grid_is_refused(architecture):
    darcy = EQUATIONS["darcy"]()
    with pytest.raises(InputError, match="Use --arch fno"):
        architecture.build(darcy.signature, darcy)


def test_fixed_ranks_are_refused_for_a_range_that_they_would_ignore():
    with pytest.raises(InputError, match="none for a range"):
        build(HyperLRPINN(ranks=(3, 3)), EQUATIONS["helmholtz"]())
