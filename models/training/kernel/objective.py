"""Gradients of the loss and the penalties that `network/module.py` defines. `net` is a `NET` record."""

from typing import Any

from ...network.penalties import HEAD_KNEE, L1_KNEE, NORM_FLOOR
from .activations import sigmoid
from .simd import (
    LANES,
    Matrix,
    Tile,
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


@compiled
def loss_gradient(net: Any, heads: Any, examples: int) -> Tile:
    """Write the gradient at the heads' outputs; return the root mean squared residual."""
    feed_control, feed_treated = spread(net.feed, 0, 0), spread(net.feed, 1, 0)
    squares = d_feed_control = d_feed_treated = propensity = zeros(1, 1)
    has_propensity, binary = heads.outputs > 2, net.binary
    for at in range(0, examples, LANES):
        weight, outcome, treated = load(net.weights, 0, at), load(net.labels, 0, at), load(net.labels, 1, at)
        control = 1.0 - treated
        predicted = control * load(heads.output, 0, at) + treated * load(heads.output, 1, at)
        feed = control * feed_control + treated * feed_treated
        if has_propensity:
            propensity = sigmoid(load(heads.output, 2, at))
            predicted += feed * propensity
        residual = (sigmoid(predicted) if binary else predicted) - outcome
        gradient = weight * residual
        squares += gradient * residual
        if not binary:
            gradient += gradient
        store(heads.d_output, 0, at, control * gradient)
        store(heads.d_output, 1, at, treated * gradient)
        if has_propensity:
            fed = gradient * propensity
            d_feed_control += control * fed
            d_feed_treated += treated * fed
            store(heads.d_output, 2, at, weight * (propensity - treated) + fed * feed * (1.0 - propensity))
    store_sums(net.d_feed, 0, 0, d_feed_control)
    store_sums(net.d_feed, 1, 0, d_feed_treated)
    return root_of_sum(total(squares), 0.0)


@inlined
def _knee_pull(squares: Tile, knee: float) -> Tile:
    """Times a weight, the gradient of knee * log(1 + size / knee)."""
    size = root_of_sum(squares, NORM_FLOOR**2)
    return knee / (size * (knee + size))


@inlined
def _add(gradient: Matrix, row: int, at: int, force: Tile) -> None:
    store(gradient, row, at, load(gradient, row, at) + force)


@inlined
def _gap(weight: Matrix, at: int) -> Tile:
    return load(weight, 1, at) - load(weight, 0, at)


@inlined
def _pull_together(gradient: Matrix, at: int, force: Tile) -> None:
    _add(gradient, 0, at, force * -1.0)
    _add(gradient, 1, at, force)


@compiled
def penalise_weights(layer: Any, strength: Tile) -> None:
    for unit in range(layer.outputs):
        for at in range(0, layer.inputs, LANES):
            weight = load(layer.weight, unit, at)
            _add(layer.d_weight, unit, at, strength * weight * _knee_pull(weight * weight, L1_KNEE))


@compiled
def penalise_heads(net: Any, heads: Any, strength: Tile) -> None:
    squares = _gap(net.feed, 0) * _gap(net.feed, 0)
    for at in range(0, heads.inputs, LANES):
        squares += _gap(heads.weight, at) * _gap(heads.weight, at)
    pull = strength * _knee_pull(total(squares), HEAD_KNEE)
    _pull_together(net.d_feed, 0, pull * _gap(net.feed, 0))
    for at in range(0, heads.inputs, LANES):
        _pull_together(heads.d_weight, at, pull * _gap(heads.weight, at))


@compiled
def penalise_linear(linear: Any, l1: Tile, slope: Tile) -> None:
    for at in range(0, linear.inputs, LANES):
        shared, gap = (load(linear.weight, 0, at) + load(linear.weight, 1, at)) * 0.5, _gap(linear.weight, at)
        for arm in range(2):
            _add(linear.d_weight, arm, at, l1 * 0.5 * shared * _knee_pull(shared * shared, L1_KNEE))
        _pull_together(linear.d_weight, at, slope * gap / root_of_sum(gap * gap, NORM_FLOOR**2))
