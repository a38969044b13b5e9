import pytest
import torch

from models.training.optimisers import Optimiser
from models.training.stage import Group


def minimise(loss, parameters, group, steps):
    optimiser = Optimiser(group)
    for step in range(steps):
        gradients = torch.autograd.grad(loss(parameters), optimiser.parameters)
        with torch.no_grad():
            optimiser.step(torch.cat([g.flatten() for g in gradients]), torch.tensor(1.0))
            if step == 0:
                optimiser.align()
            elif step % 10 == 0:
                optimiser.turn()
    return optimiser


@pytest.mark.parametrize(
    ("name", "theirs"),
    [
        ("adam", lambda p: torch.optim.Adam(p, 0.01, weight_decay=0.1)),
        ("sgd", lambda p: torch.optim.SGD(p, 0.01, momentum=0.9, weight_decay=0.1)),
    ],
)
def test_matches_torch(name, theirs):
    torch.manual_seed(0)
    start = [torch.randn(3, 4), torch.randn(5), torch.randn(3, 4)]
    ours, others = ([p.clone().requires_grad_() for p in start] for _ in range(2))

    def loss(parameters):
        return sum((p - index).pow(4).sum() for index, p in enumerate(parameters)) / 50

    minimise(loss, ours, Group(ours, 0.01, name, weight_decay=0.1), 20)
    optimiser = theirs(others)
    for _ in range(20):
        optimiser.zero_grad()
        loss(others).backward()
        optimiser.step()
    torch.testing.assert_close(ours, others)


def test_soap_diagonalises_each_axis_covariance():
    torch.manual_seed(0)
    weight = torch.zeros(3, 5, 4, requires_grad=True)
    slope = torch.randn(3, 5, 4) * torch.logspace(0, -1.5, 5)[:, None]
    optimiser = minimise(lambda p: (p[0] * slope).sum(), [weight], Group([weight], 0.01), 600)
    for axis, vectors in optimiser.bases[0].vectors.items():
        singular = torch.linalg.svd(slope.movedim(axis, 0).flatten(1)).U
        torch.testing.assert_close(
            (singular.T @ vectors[0]).abs(), torch.eye(len(singular)), atol=2e-2, rtol=0
        )


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_soap_is_as_good_as_the_library_one_and_far_better_than_adam():
    from pytorch_optimizer import SOAP

    torch.manual_seed(0)
    mixing = (torch.linalg.qr(torch.randn(8, 8)).Q * torch.logspace(0, -2, 8)).T
    target = torch.randn(8, 8)
    weights = {name: torch.zeros(8, 8, requires_grad=True) for name in ("adam", "soap", "library")}

    def loss(parameters):
        return (torch.randn(16, 8) @ mixing @ (parameters[0] - target)).square().mean()

    for name in ("adam", "soap"):
        minimise(loss, [weights[name]], Group([weights[name]], 0.03, name), 400)
    library = SOAP([weights["library"]], 0.03, betas=(0.95, 0.99), weight_decay=0)
    for _ in range(400):
        library.zero_grad()
        loss([weights["library"]]).backward()
        library.step()
    misses = {name: (weight.detach() - target).norm() for name, weight in weights.items()}
    assert misses["soap"] < min(1.3 * misses["library"], misses["adam"] / 3)
