"""One member's training steps, from gathering a batch to Adam's update."""

from typing import Any

import numpy as np

from ...network.layout import PAD
from ...network.penalties import DEEP_L1_SHARE
from ..batches import window_start
from ..recipe import ADAM_BETA1, ADAM_EPSILON
from .layers import add_rows, backward, bias_gradient, forward
from .objective import loss_gradient, penalise_heads, penalise_linear, penalise_weights
from .simd import (
    LANES,
    compiled,
    inlined,
    load,
    load_chosen,
    prefetch,
    root_of_sum,
    store,
    store_transposed,
    zeros,
)

# Rows of `net.state`.
PARAMETERS, MOMENTUM, VELOCITY, GRADIENT, DECAY = range(5)
STATE_ROWS = 5
_PREFETCH_AHEAD = 32

_window_start = inlined(window_start)


@compiled
def _gather(
    net: Any, batch: Any, order: np.ndarray, windows: np.ndarray, step: int, chosen: np.ndarray
) -> None:
    """Copy this step's rows of the table into the feature-major batch."""
    filled = 0
    for arm in range(len(windows)):
        size = windows[arm, 2]
        start = _window_start(step, windows[arm, 0], windows[arm, 1], size)
        source, target = order[start : start + size], chosen[filled : filled + size]
        for slot in range(size):
            target[slot] = source[slot]
        filled += size
    for first in range(0, filled, LANES):
        for ahead in range(first + _PREFETCH_AHEAD, min(first + _PREFETCH_AHEAD + LANES, filled)):
            for column in range(0, net.table_columns, PAD):
                prefetch(net.table, chosen[ahead], column)
        for column in range(0, net.table_columns, LANES):
            store_transposed(batch, column, first, load_chosen(net.table, 0, column, chosen, first))


@inlined
def _gradient(net: Any, layers: np.ndarray, examples: int) -> None:
    first, heads, linear = layers[0], layers[net.depth], layers[net.depth + 1]
    for k in range(net.depth + 1):
        forward(layers[k], net.activation, net.weights, examples)
    if linear.outputs:
        forward(linear, net.activation, net.weights, examples)
        add_rows(heads.output, linear.output, np.int64(0), linear.outputs, examples)
    noise = loss_gradient(net, heads, examples)
    bias_gradient(heads, examples)
    for k in range(net.depth, -1, -1):
        if k == 0 and net.skip:
            add_rows(first.d_output, heads.d_input, heads.activated, first.outputs, examples)
            bias_gradient(first, examples)
        backward(layers[k], net.activation, net.weights, examples)
    if linear.outputs:
        backward(linear, net.activation, net.weights, examples)
        penalise_linear(linear, noise * net.l1, noise * net.slope)
    if net.l1:
        penalise_weights(first, noise * net.l1)
        for k in range(1, net.depth):
            penalise_weights(layers[k], noise * (DEEP_L1_SHARE * net.l1))
    if net.head:
        penalise_heads(net, heads, noise * net.head)


@compiled
def _adam(net: Any, rate: float) -> None:
    state, beta2 = net.state, net.beta2
    for at in range(0, net.size, LANES):
        parameters = load(state, PARAMETERS, at)
        gradient = load(state, GRADIENT, at) + load(state, DECAY, at) * parameters
        momentum = ADAM_BETA1 * load(state, MOMENTUM, at) + (1 - ADAM_BETA1) * gradient
        velocity = beta2 * load(state, VELOCITY, at) + (1 - beta2) * gradient * gradient
        store(state, MOMENTUM, at, momentum)
        store(state, VELOCITY, at, velocity)
        store(state, PARAMETERS, at, parameters - rate * momentum / root_of_sum(velocity, ADAM_EPSILON**2))
        store(state, GRADIENT, at, zeros(1, 1))  # the padding must start each step at zero


@inlined
def run_steps(
    nets: np.ndarray,
    layers: np.ndarray,
    order: np.ndarray,
    windows: np.ndarray,
    chosen: np.ndarray,
    rates: np.ndarray,
    start: int,
    stop: int,
) -> None:
    net = nets[0]
    examples, sampled = 0, False
    for arm in range(len(windows)):
        examples += windows[arm, 2]
        sampled |= windows[arm, 1] > windows[arm, 2]
    examples = (examples + LANES - 1) // LANES * LANES
    for step in range(start, stop):
        if sampled or step == start:
            _gather(net, layers[0].input, order, windows, step, chosen)
        _gradient(net, layers, examples)
        _adam(net, rates[step])
