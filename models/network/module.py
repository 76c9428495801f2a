"""The STARNet, in PyTorch, for any number of members at once.

Tensors are (members, units, rows). Features may also be (features, rows), the same for every member.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .layout import NORM_EPSILON, Layout
from .penalties import DEEP_L1_SHARE, HEAD_KNEE, L1_KNEE, NORM_FLOOR, Penalties

Moments = tuple[Tensor, Tensor]  # mean and variance, each (members, units, 1)


@dataclass(frozen=True)
class Batch:
    x: Tensor
    y: Tensor  # (members, 1, rows), as are the rest
    arm: Tensor
    sample_weights: Tensor  # in the loss alone
    weights: Tensor  # summing to 1 over the rows


def as_written(function: Any) -> Any:
    return function


class Network(nn.Module):
    """Hidden layers (linear, activation, batch normalisation) under the outcome and propensity heads.

    The parameters are views into `flat`, (members, size), so either may be updated in place.
    `fuse` wraps each run of elementwise operations, which lets a GPU trainer compile them.
    """

    def __init__(
        self, layout: Layout, binary: bool, flat: Tensor, fuse: Callable[[Any], Any] = as_written
    ) -> None:
        super().__init__()
        self.layout, self.settings, self.binary, self.flat, self.fuse = (
            layout,
            layout.settings,
            binary,
            flat,
            fuse,
        )
        self.blocks = nn.ParameterDict(self.layout.views(flat).items())
        self.moments: list[Moments] = []  # of each hidden layer on the bag, set after training

    def forward(self, x: Tensor) -> Tensor:
        """The potential outcomes, (members, arms, rows), on the training scale."""
        scores = _outcome_scores(*self._heads(x, None))
        return scores.sigmoid() if self.binary else scores

    def activations(self, x: Tensor, layer: int) -> Tensor:
        """What hidden layer `layer` normalises. It needs the moments of the layers below only."""
        return _activate(*self._climb(x, layer, None))

    def loss(self, batch: Batch, penalties: Penalties) -> Tensor:
        """Each member's loss, (members,), without the L2 term, which the trainers add to the gradient."""
        heads = self._heads(batch.x, batch.weights)
        weights = batch.weights * batch.sample_weights
        loss, noise = self.fuse(_data_loss)(heads, batch.y, batch.arm, weights, self.binary)
        blocks, costs = self.blocks, []
        if penalties.l1:
            costs.append(penalties.l1 * self.fuse(_sparsity)(blocks["weight0"]))
            for k in range(1, self.layout.depth):
                costs.append(DEEP_L1_SHARE * penalties.l1 * self.fuse(_sparsity)(blocks[f"weight{k}"]))
        if penalties.head:
            costs.append(
                penalties.head * self.fuse(_head_gap)(blocks[f"weight{self.layout.depth}"], blocks["feed"])
            )
        if self.settings.linear:
            linear = blocks["linear"]
            costs.append(penalties.l1 * self.fuse(_sparsity)(linear.mean(dim=1, keepdim=True)))
            costs.append(penalties.slope * _size((linear[:, 1:] - linear[:, :1]).square()).sum(dim=(1, 2)))
        return loss + noise * sum(costs) if costs else loss

    def _linear(self, k: int, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The product and the bias, left apart so that their sum can fuse with what follows."""
        return _product(self.blocks[f"weight{k}"], inputs), self.blocks[f"bias{k}"]

    def _climb(self, x: Tensor, layer: int, weights: Tensor | None) -> tuple[Any, ...]:
        """The arguments of `_activate` at hidden layer `layer`."""
        first = linear = self._linear(0, x)
        for k in range(1, layer + 1):
            linear = self._linear(k, self._normalised(k, (self.settings.activation, linear, None), weights))
        skipped = first if self.layout.skip and layer == self.layout.depth - 1 else None
        return self.settings.activation, linear, skipped

    def _normalised(self, k: int, below: tuple[Any, ...], weights: Tensor | None) -> Tensor:
        scale, shift = self.blocks[f"scale{k}"], self.blocks[f"shift{k}"]
        if weights is None:
            return _normalise(_activate(*below), self.moments[k - 1], scale, shift)
        return self.fuse(_normalise_on_batch)(below, weights, scale, shift)

    def _heads(self, x: Tensor, weights: Tensor | None) -> tuple[Any, ...]:
        """The arguments of `_outcome_scores`."""
        depth = self.layout.depth
        top = self._normalised(depth, self._climb(x, depth - 1, weights), weights) if depth else x
        linear = _product(self.blocks["linear"], x) if self.settings.linear else None
        return *self._linear(depth, top), self.blocks["feed"], linear


def _product(weight: Tensor, inputs: Tensor) -> Tensor:
    if inputs.dim() == 3:
        return torch.bmm(weight, inputs)
    return (weight.flatten(0, 1) @ inputs).unflatten(0, weight.shape[:2])  # one product for all members


def _tanh(values: Tensor) -> Tensor:
    if values.requires_grad:
        return values.tanh()
    return (2 * values).sigmoid_().mul_(2).sub_(1)  # on some CPUs, five times as fast as PyTorch's own


def _activate(
    activation: str, linear: tuple[Tensor, Tensor], skipped: tuple[Tensor, Tensor] | None
) -> Tensor:
    activated = (_tanh if activation == "tanh" else functional.elu)(linear[0] + linear[1].mT)
    return activated if skipped is None else torch.cat([activated, skipped[0] + skipped[1].mT], dim=1)


def _normalise(values: Tensor, moments: Moments, scale: Tensor, shift: Tensor) -> Tensor:
    mean, variance = moments
    gain = scale.mT * torch.rsqrt(variance + NORM_EPSILON)
    return values * gain + (shift.mT - mean * gain)


def _normalise_on_batch(below: tuple[Any, ...], weights: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    values = _activate(*below)
    mean = (weights * values).sum(dim=2, keepdim=True)
    variance = (weights * (values - mean).square()).sum(dim=2, keepdim=True)
    return _normalise(values, (mean, variance), scale, shift)


def _outcome_scores(product: Tensor, bias: Tensor, feed: Tensor, linear: Tensor | None) -> Tensor:
    heads, arms = product + bias.mT, feed.shape[1]
    scores = heads[:, :arms]
    for head in range(heads.shape[1] - arms):
        scores = scores + feed[:, :, head, None] * heads[:, arms + head, None].sigmoid()
    return scores if linear is None else scores + linear


def _data_loss(
    heads: tuple[Any, ...], y: Tensor, arm: Tensor, weights: Tensor, binary: bool
) -> tuple[Tensor, Tensor]:
    """The mean loss, and the root mean squared residual as a constant."""
    scores = _outcome_scores(*heads)
    arms = scores.shape[1]
    in_arm = (arm == torch.arange(arms, device=arm.device)[:, None]).to(scores.dtype)
    own = (in_arm * scores).sum(dim=1, keepdim=True)
    squares = ((own.sigmoid() if binary else own) - y).square()
    losses = functional.binary_cross_entropy_with_logits(own, y, reduction="none") if binary else squares
    product, bias = heads[:2]
    if product.shape[1] > arms:
        logits = (product + bias.mT)[:, arms:]
        entropies = functional.binary_cross_entropy_with_logits(logits, in_arm[:, 1:], reduction="none")
        losses = losses + entropies.sum(dim=1, keepdim=True)
    return (weights * losses).sum(dim=(1, 2)), (weights * squares.detach()).sum(dim=(1, 2)).sqrt()


def _size(squares: Tensor) -> Tensor:
    return (squares + NORM_FLOOR**2).sqrt()


def _sparsity(weight: Tensor) -> Tensor:
    return L1_KNEE * torch.log1p(_size(weight.square()) / L1_KNEE).sum(dim=(1, 2))


def _head_gap(weight: Tensor, feed: Tensor) -> Tensor:
    heads = torch.cat([weight[:, : feed.shape[1]], feed], dim=2)
    gaps = _size((heads[:, 1:] - heads[:, :1]).square().sum(dim=2))
    return HEAD_KNEE * torch.log1p(gaps / HEAD_KNEE).sum(dim=1)
