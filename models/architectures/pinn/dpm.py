"""The dynamic pulling method (Kim et al., 2021): a rule for combining a PINN's two gradients."""

from collections.abc import Sequence

import torch

LIMITS = (1e-4, 10.0)
"""On δ, in multiples of its first value. It would otherwise overflow, or reach 0 and stay there."""


class Pulling:
    """Keeps the residual loss L_f near `threshold` (ε) while the loss on given values L_u falls.

    While L_f > ε, a step whose two gradients conflict is changed as little as possible so that its
    product with L_f's gradient is `pull` (δ). δ grows by `growth` (w) in each step with L_f > ε,
    and shrinks by it in the others.
    """

    def __init__(self, threshold: float, pull: float, growth: float, device: torch.device) -> None:
        self.threshold = threshold
        self.pull = torch.tensor(pull, device=device)
        self.limits = [pull * limit for limit in LIMITS]
        self.growth = growth

    def combine(
        self, given: torch.Tensor, physics: torch.Tensor, physics_loss: torch.Tensor
    ) -> torch.Tensor:
        """The flat gradient for the optimiser, from those of L_u and L_f. Updates δ."""
        total = given + physics
        shortfall = (self.pull - total @ physics) / (physics @ physics)
        above = physics_loss > self.threshold
        pulled = torch.where(given @ physics < 0, total + shortfall * physics, total)
        self.pull.mul_(torch.where(above, self.growth, 1 / self.growth)).clamp_(*self.limits)
        return torch.where(above, pulled, given)

    def backward(
        self, given_loss: torch.Tensor, physics_loss: torch.Tensor, weights: Sequence[torch.Tensor]
    ) -> None:
        """Set each weight's gradient."""
        given, physics = (
            torch.cat([gradient.flatten() for gradient in torch.autograd.grad(loss, weights)])
            for loss in (given_loss, physics_loss)
        )
        flat = self.combine(given, physics, physics_loss.detach())
        for weight, piece in zip(weights, flat.split([w.numel() for w in weights]), strict=True):
            weight.grad = piece.view_as(weight)
