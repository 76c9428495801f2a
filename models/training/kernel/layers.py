"""One linear map with the activation and batch normalisation before it, forwards and backwards.

Normalisation is affine, so it is folded into the map's weights and normalised values are never written.
Going back, the sums that its gradient needs follow from the map's own weight gradient, without a pass
over the batch. `layer` is a `LAYER` record, and `weights` holds the examples' weights.
"""

from typing import Any

from ...network.layout import NORM_EPSILON
from .activations import ELU, IDENTITY, TANH, activate, slope
from .products import dot_rows, multiply, multiply_transposed
from .simd import LANES, Matrix, compiled, inlined, load, root_of_sum, spread, store, store_sums, zeros

# Rows of `layer.norm`.
MEAN, SQUARE, INVERSE_SD, GAIN, OFFSET, LEVEL, TILT = range(7)
NORM_ROWS = 7


@inlined
def _activate_units(
    kind: int, layer: Any, source: Matrix, weights: Matrix, start: int, stop: int, examples: int
) -> None:
    for unit in range(start, stop):
        mean = square = zeros(1, 1)
        for at in range(0, examples, LANES):
            value = activate(kind, load(source, unit, at))
            store(layer.input, unit, at, value)
            weighted = value * load(weights, 0, at)
            mean += weighted
            square += weighted * value
        store_sums(layer.norm, MEAN, unit, mean)
        store_sums(layer.norm, SQUARE, unit, square)


@inlined
def _fold(layer: Any) -> None:
    norm = layer.norm
    for at in range(0, layer.inputs, LANES):
        mean = load(norm, MEAN, at)
        inverse_sd = 1.0 / root_of_sum(load(norm, SQUARE, at) - mean * mean, NORM_EPSILON)
        gain = load(layer.scale, 0, at) * inverse_sd
        store(norm, INVERSE_SD, at, inverse_sd)
        store(norm, GAIN, at, gain)
        store(norm, OFFSET, at, load(layer.shift, 0, at) - mean * gain)
    for unit in range(layer.outputs):
        bias = spread(layer.bias, 0, unit) * (1 / LANES)
        for at in range(0, layer.inputs, LANES):
            weight = load(layer.weight, unit, at)
            store(layer.folded_weight, unit, at, weight * load(norm, GAIN, at))
            bias += weight * load(norm, OFFSET, at)
        store_sums(layer.folded_bias, 0, unit, bias)


@compiled
def forward(layer: Any, activation: int, weights: Matrix, examples: int) -> None:
    if layer.activated:
        # A constant kind at each call gives each its own branch-free loop.
        if activation == TANH:
            _activate_units(TANH, layer, layer.source, weights, 0, layer.activated, examples)
        else:
            _activate_units(ELU, layer, layer.source, weights, 0, layer.activated, examples)
        _activate_units(IDENTITY, layer, layer.input, weights, layer.activated, layer.inputs, examples)
        _fold(layer)
    multiply(
        layer.folded_weight,
        layer.folded_bias,
        layer.input,
        layer.output,
        layer.outputs,
        layer.inputs,
        examples,
    )


@inlined
def _unfold(layer: Any) -> None:
    """Turn the folded map's gradient into those of the weights and the normalisation."""
    norm = layer.norm
    for at in range(0, layer.inputs, LANES):
        gain, offset = load(norm, GAIN, at), load(norm, OFFSET, at)
        d_shift = moment = zeros(1, 1)
        for unit in range(layer.outputs):
            weight, d_folded = load(layer.weight, unit, at), load(layer.d_weight, unit, at)
            d_bias = spread(layer.d_bias, 0, unit)
            d_shift += weight * d_bias
            moment += weight * d_folded
            store(layer.d_weight, unit, at, d_folded * gain + d_bias * offset)
        mean, inverse_sd = load(norm, MEAN, at), load(norm, INVERSE_SD, at)
        d_scale = (moment - mean * d_shift) * inverse_sd
        store(layer.d_scale, 0, at, d_scale)
        store(layer.d_shift, 0, at, d_shift)
        # Through the statistics, each example's gradient loses weight * (level + tilt * value).
        tilt = gain * d_scale * inverse_sd
        store(norm, TILT, at, tilt)
        store(norm, LEVEL, at, gain * d_shift - tilt * mean)


@inlined
def _deactivate_units(kind: int, layer: Any, weights: Matrix, start: int, stop: int, examples: int) -> None:
    for unit in range(start, stop):
        level, tilt = spread(layer.norm, LEVEL, unit), spread(layer.norm, TILT, unit)
        d_bias = zeros(1, 1)
        for at in range(0, examples, LANES):
            value = load(layer.input, unit, at)
            gradient = load(layer.d_input, unit, at) - load(weights, 0, at) * (level + tilt * value)
            gradient = gradient * slope(kind, value)
            store(layer.d_input, unit, at, gradient)
            d_bias += gradient
        if kind != IDENTITY:
            store_sums(layer.d_source_bias, 0, unit, d_bias)


@compiled
def bias_gradient(layer: Any, examples: int) -> None:
    """For a layer whose `d_output` is not simply what `backward` wrote for the layer above."""
    for unit in range(layer.outputs):
        d_bias = zeros(1, 1)
        for at in range(0, examples, LANES):
            d_bias += load(layer.d_output, unit, at)
        store_sums(layer.d_bias, 0, unit, d_bias)


@compiled
def backward(layer: Any, activation: int, weights: Matrix, examples: int) -> None:
    dot_rows(layer.d_output, layer.input, layer.d_weight, layer.outputs, layer.inputs, examples)
    if layer.activated:
        _unfold(layer)
        multiply_transposed(
            layer.folded_weight,
            layer.folded_bias,
            layer.d_output,
            layer.d_input,
            layer.inputs,
            layer.outputs,
            examples,
        )
        if activation == TANH:
            _deactivate_units(TANH, layer, weights, 0, layer.activated, examples)
        else:
            _deactivate_units(ELU, layer, weights, 0, layer.activated, examples)
        _deactivate_units(IDENTITY, layer, weights, layer.activated, layer.inputs, examples)


@compiled
def add_rows(target: Matrix, source: Matrix, first: int, rows: int, examples: int) -> None:
    """`target[:rows] += source[first : first + rows]`"""
    for row in range(rows):
        for at in range(0, examples, LANES):
            store(target, row, at, load(target, row, at) + load(source, first + row, at))
