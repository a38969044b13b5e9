"""SOAP, Adam and SGD over one flat gradient, written so that a CUDA graph can replay them.

Library optimisers count steps in Python and loop over parameters, which costs a GPU more time
than the small networks here do.
"""

import math
from collections.abc import Sequence

import torch

from models.training.stage import Group

MAX_PRECONDITIONED = 128
"""Longer axes are left unrotated: their eigenbases cost more than they gain."""


class Optimiser:
    """SOAP is Adam in the eigenbasis of each weight's gradient covariance, axis by axis."""

    def __init__(self, group: Group) -> None:
        self.group = group
        alike: dict[torch.Size, list[torch.Tensor]] = {}
        for parameter in group.parameters:
            alike.setdefault(parameter.shape, []).append(parameter)
        self.parameters = [parameter for stack in alike.values() for parameter in stack]
        self.size = sum(parameter.numel() for parameter in self.parameters)
        self.count = self.parameters[0].new_zeros(())
        self.mean = self.count.new_zeros(self.size)
        self.square = self.count.new_zeros(self.size)
        soap = group.optimiser == "soap"
        self.betas = (0.95, 0.99) if soap else (0.9, 0.999)
        self.bases = [_Eigenbases(stack) for stack in alike.values()] if soap else []

    @property
    def state(self) -> list[torch.Tensor]:
        matrices = [m for b in self.bases for m in (*b.covariances.values(), *b.vectors.values())]
        return [self.count, self.mean, self.square, *matrices]

    def step(self, gradient: torch.Tensor, rate: torch.Tensor) -> None:
        """`gradient` is flat, in the order of `parameters`. `rate` scales the learning rate."""
        decay = self.group.weight_decay
        rate = rate * self.group.learning_rate
        if decay and self.bases:
            torch._foreach_mul_(self.parameters, 1 - rate * decay)
        elif decay:
            gradient = gradient + decay * torch.cat([p.flatten() for p in self.parameters])
        if self.group.optimiser == "sgd":
            update = self.mean.mul_(self.group.momentum).add_(gradient) * rate
        elif self.bases:
            rotated = [b.into(g, self.betas[1]) for b, g in self._by_shape(gradient)]
            update = self._adam(torch.cat(rotated), rate)
            update = torch.cat([b.out_of(u) for b, u in self._by_shape(update)])
        else:
            update = self._adam(gradient, rate)
        pieces = update.split([parameter.numel() for parameter in self.parameters])
        changes = [piece.view_as(p) for piece, p in zip(pieces, self.parameters, strict=True)]
        torch._foreach_sub_(self.parameters, changes)

    def align(self) -> None:
        """Start SOAP afresh in the exact eigenbases of the first gradient."""
        for bases in self.bases:
            for axis, covariance in bases.covariances.items():
                vectors = torch.linalg.eigh(covariance.cpu().double()).eigenvectors
                bases.vectors[axis].copy_(vectors.flip(-1))
        for moment in (self.count, self.mean, self.square) if self.bases else ():
            moment.zero_()

    def turn(self) -> None:
        """Move the eigenbases towards the current covariances."""
        pairs = zip(self._by_shape(self.mean), self._by_shape(self.square), strict=True)
        for (bases, mean), (_, square) in pairs:
            bases.turn(mean, square)

    def _adam(self, gradient: torch.Tensor, rate: torch.Tensor) -> torch.Tensor:
        first, second = self.betas
        self.count += 1
        self.mean.lerp_(gradient, 1 - first)
        self.square.mul_(second).addcmul_(gradient, gradient, value=1 - second)
        spread = (self.square / (1 - second**self.count)).sqrt_().add_(1e-8)
        return self.mean / spread * (rate / (1 - first**self.count))

    def _by_shape(self, flat: torch.Tensor) -> list[tuple["_Eigenbases", torch.Tensor]]:
        sizes = [bases.count * math.prod(bases.shape) for bases in self.bases]
        return list(zip(self.bases, flat.split(sizes), strict=True)) if sizes else []


class _Eigenbases:
    """For a stack of equally shaped weights, each axis's covariance and its eigenvectors."""

    def __init__(self, stack: Sequence[torch.Tensor]) -> None:
        self.count = len(stack)
        self.shape = [size for size in stack[0].shape if size > 1]
        # As in the published method, vectors are left to plain Adam.
        axes = range(len(self.shape)) if len(self.shape) > 1 else range(0)
        self.covariances = {
            axis: stack[0].new_zeros(self.count, self.shape[axis], self.shape[axis])
            for axis in axes
            if self.shape[axis] <= MAX_PRECONDITIONED
        }
        self.vectors = {axis: _identity(c) + c for axis, c in self.covariances.items()}

    def into(self, gradient: torch.Tensor, beta: float) -> torch.Tensor:
        return self._multiply(gradient, self.vectors, beta)

    def out_of(self, update: torch.Tensor) -> torch.Tensor:
        return self._multiply(update, {axis: q.mT for axis, q in self.vectors.items()})

    def turn(self, mean: torch.Tensor, square: torch.Tensor) -> None:
        turns, orders = {}, {}
        for axis, old in self.vectors.items():
            new, order = _power_step(self.covariances[axis].double(), old.double())
            turns[axis] = (old.double().mT @ new).to(old.dtype)
            orders[axis] = _identity(old).expand_as(old).gather(-1, order.expand_as(old))
            old.copy_(new)
        if turns:
            mean.copy_(self._multiply(mean, turns))
            square.copy_(self._multiply(square, orders))

    def _multiply(
        self, x: torch.Tensor, matrices: dict[int, torch.Tensor], beta: float | None = None
    ) -> torch.Tensor:
        """Multiply along every axis. Each product sends its axis to the back, so none is copied.

        With `beta`, gather the covariances on the way: rotating other axes does not change them.
        """
        for axis, size in enumerate(self.shape if matrices else ()):
            x = x.reshape(self.count, size, -1)
            if axis in matrices and beta is not None:
                self.covariances[axis].lerp_(_gram(x), 1 - beta)
            x = x.mT @ matrices[axis] if axis in matrices else x.mT
        return x.flatten()


def _gram(x: torch.Tensor) -> torch.Tensor:
    if not x.is_cuda or x.shape[-1] < 2048:
        return x @ x.mT
    # One long sum per matrix would leave most of a GPU idle.
    parts = max(n for n in range(1, 65) if x.shape[-1] % n == 0)
    x = x.unflatten(-1, (parts, -1)).transpose(1, 2).contiguous()
    return (x @ x.mT).sum(1)


def _identity(like: torch.Tensor) -> torch.Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def _power_step(
    covariance: torch.Tensor, vectors: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """One step of orthogonal iteration, and the order into which it first sorted the vectors.

    It uses Cholesky QR, which batches well and never waits for the device.
    """
    trace = covariance.diagonal(dim1=1, dim2=2).sum(1)[:, None, None]
    # The shift bounds the condition number, so that its square still fits float64.
    moved = (covariance / trace + 3e-7 * _identity(covariance)) @ vectors
    order = (vectors * moved).sum(1, keepdim=True).argsort(dim=-1, descending=True, stable=True)
    moved = moved.gather(-1, order.expand_as(moved))
    moved = moved / moved.norm(dim=1, keepdim=True)
    for _ in range(2):
        factor = torch.linalg.cholesky_ex(moved.mT @ moved).L
        moved = torch.linalg.solve_triangular(factor.mT, moved, upper=True, left=False)
    # A weight that has had no gradient yet keeps its basis.
    orthogonal = (moved.mT @ moved - _identity(covariance)).abs().amax((1, 2), keepdim=True) < 1e-6
    return moved.where(orthogonal, vectors.gather(-1, order.expand_as(moved))), order
