"""Gradients of the loss and the penalties that `network.py` defines. `net` is a `workspace.NET` record."""

from typing import Any

from ..recipe import NORM_FLOOR
from .activations import sigmoid
from .simd import LANES, Tile, compiled, inlined, load, root_of_sum, spread, store, store_sums, total, zeros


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


@compiled
def penalise_inputs(net: Any, first: Any, noise: Tile) -> None:
    for at in range(0, first.inputs, LANES):
        squares = zeros(1, 1)
        for unit in range(first.outputs):
            weight = load(first.weight, unit, at)
            squares += weight * weight
        norm = root_of_sum(squares, NORM_FLOOR**2)
        damp = noise / (1.0 + norm * net.knobs[1])
        pull = damp * net.knobs[0] / norm
        for unit in range(first.outputs):
            weight = load(first.weight, unit, at)
            size = root_of_sum(weight * weight, NORM_FLOOR**2)
            own = damp * net.l1 / (size * (1.0 + size * net.knobs[2]))
            store(first.d_weight, unit, at, load(first.d_weight, unit, at) + (pull + own) * weight)


@inlined
def _difference(weight: Any, at: int) -> Tile:
    return load(weight, 1, at) - load(weight, 0, at)


@inlined
def _pull_together(weight: Any, gradient: Any, at: int, pull: Tile) -> None:
    force = pull * _difference(weight, at)
    store(gradient, 0, at, load(gradient, 0, at) - force)
    store(gradient, 1, at, load(gradient, 1, at) + force)


@compiled
def penalise_heads(net: Any, heads: Any, noise: Tile) -> None:
    squares = _difference(net.feed, 0) * _difference(net.feed, 0)
    for at in range(0, heads.inputs, LANES):
        squares += _difference(heads.weight, at) * _difference(heads.weight, at)
    norm = root_of_sum(total(squares), NORM_FLOOR**2)
    pull = noise * net.head_penalty / (norm * (1.0 + norm * net.knobs[3]))
    _pull_together(net.feed, net.d_feed, 0, pull)
    for at in range(0, heads.inputs, LANES):
        _pull_together(heads.weight, heads.d_weight, at, pull)
