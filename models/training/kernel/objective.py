"""Gradients of the loss and the penalties that `network/module.py` defines. `net` is a `NET` record."""

from typing import Any

from ...network.penalties import HEAD_KNEE, L1_KNEE, NORM_FLOOR
from .activations import sigmoid
from .simd import (
    LANES,
    Matrix,
    Tile,
    at_least,
    compiled,
    inlined,
    load,
    root_of_sum,
    spread,
    store,
    store_sums,
    total,
    zeros,
)


@inlined
def _is_arm(arm: Tile, number: int) -> Tile:
    return at_least(1.0 - (arm - float(number)) * (arm - float(number)), 0.0)


@inlined
def _own(matrix: Matrix, at: int, arm: Tile, arms: int) -> Tile:
    """Each example's entry in its own arm's row."""
    own = zeros(1, 1)
    for number in range(arms):
        own += _is_arm(arm, number) * load(matrix, number, at)
    return own


@inlined
def _own_feed(net: Any, head: int, arm: Tile, arms: int) -> Tile:
    feed = zeros(1, 1)
    for number in range(arms):
        feed += _is_arm(arm, number) * spread(net.feed, number, head)
    return feed


@inlined
def _loss_gradient(net: Any, heads: Any, examples: int, arms: int, propensities: int) -> Tile:
    squares, binary = zeros(1, 1), net.binary
    for at in range(0, examples, LANES):
        outcome, arm = load(net.labels, 0, at), load(net.labels, 1, at)
        weight = load(net.weights, 0, at) * load(net.labels, 2, at)
        predicted = _own(heads.output, at, arm, arms)
        for head in range(propensities):
            propensity = sigmoid(load(heads.output, arms + head, at))
            store(heads.output, arms + head, at, propensity)
            predicted += _own_feed(net, head, arm, arms) * propensity
        residual = (sigmoid(predicted) if binary else predicted) - outcome
        gradient = weight * residual
        squares += gradient * residual
        if not binary:
            gradient += gradient
        for number in range(arms):
            store(heads.d_output, number, at, _is_arm(arm, number) * gradient)
        for head in range(propensities):
            propensity = load(heads.output, arms + head, at)
            fed = gradient * propensity * _own_feed(net, head, arm, arms) * (1.0 - propensity)
            store(heads.d_output, arms + head, at, weight * (propensity - _is_arm(arm, head + 1)) + fed)
    for head in range(propensities):
        for number in range(arms):
            d_feed = zeros(1, 1)
            for at in range(0, examples, LANES):
                d_feed += load(heads.d_output, number, at) * load(heads.output, arms + head, at)
            store_sums(net.d_feed, number, head, d_feed)
    return root_of_sum(total(squares), 0.0)


@compiled
def loss_gradient(net: Any, heads: Any, examples: int) -> Tile:
    """Write the gradient at the heads' outputs; return the root mean squared residual."""
    # Constant counts unroll the loops of the usual cases.
    if heads.outputs == 2:
        return _loss_gradient(net, heads, examples, 2, 0)
    if net.arms == 2:
        return _loss_gradient(net, heads, examples, 2, 1)
    return _loss_gradient(net, heads, examples, net.arms, heads.outputs - net.arms)


@inlined
def _knee_pull(squares: Tile, knee: float) -> Tile:
    """Times a weight, the gradient of knee * log(1 + size / knee)."""
    size = root_of_sum(squares, NORM_FLOOR**2)
    return knee / (size * (knee + size))


@inlined
def _add(gradient: Matrix, row: int, at: int, force: Tile) -> None:
    store(gradient, row, at, load(gradient, row, at) + force)


@inlined
def _gap(weight: Matrix, arm: int, at: int) -> Tile:
    return load(weight, arm, at) - load(weight, 0, at)


@inlined
def _pull_together(gradient: Matrix, arm: int, at: int, force: Tile) -> None:
    _add(gradient, 0, at, force * -1.0)
    _add(gradient, arm, at, force)


@compiled
def penalise_weights(layer: Any, strength: Tile) -> None:
    for unit in range(layer.outputs):
        for at in range(0, layer.inputs, LANES):
            weight = load(layer.weight, unit, at)
            _add(layer.d_weight, unit, at, strength * weight * _knee_pull(weight * weight, L1_KNEE))


@compiled
def penalise_heads(net: Any, heads: Any, strength: Tile) -> None:
    for arm in range(1, net.arms):
        squares = zeros(1, 1)
        for at in range(0, net.arms - 1, LANES):
            squares += _gap(net.feed, arm, at) * _gap(net.feed, arm, at)
        for at in range(0, heads.inputs, LANES):
            squares += _gap(heads.weight, arm, at) * _gap(heads.weight, arm, at)
        pull = strength * _knee_pull(total(squares), HEAD_KNEE)
        for at in range(0, net.arms - 1, LANES):
            _pull_together(net.d_feed, arm, at, pull * _gap(net.feed, arm, at))
        for at in range(0, heads.inputs, LANES):
            _pull_together(heads.d_weight, arm, at, pull * _gap(heads.weight, arm, at))


@compiled
def penalise_linear(linear: Any, l1: Tile, slope: Tile) -> None:
    arms = linear.outputs
    for at in range(0, linear.inputs, LANES):
        shared = zeros(1, 1)
        for arm in range(arms):
            shared += load(linear.weight, arm, at) * (1 / arms)
        pull = l1 * (1 / arms) * shared * _knee_pull(shared * shared, L1_KNEE)
        for arm in range(arms):
            _add(linear.d_weight, arm, at, pull)
        for arm in range(1, arms):
            gap = _gap(linear.weight, arm, at)
            _pull_together(linear.d_weight, arm, at, slope * gap / root_of_sum(gap * gap, NORM_FLOOR**2))
