"""Activations on tiles, all from one exponential that is accurate to float32's last digits."""

import math

import numpy as np

from .simd import Tile, add_to_exponent, at_least, at_most, inlined

IDENTITY, TANH, ELU = range(3)

_LOG2_E = math.log2(math.e)
_ROUNDER = 1.5 * 2**23  # adding this leaves a float32's nearest whole number in its low bits
_C0, _C1, _C2, _C3, _C4, _C5 = (
    np.polynomial.Chebyshev.interpolate(np.exp2, 5, (-0.5, 0.5)).convert(kind=np.polynomial.Polynomial).coef
)


@inlined
def _exp(x: Tile, factor: float) -> Tile:
    """exp(factor * x), for arguments within ±80."""
    rounded = x * (factor * _LOG2_E) + _ROUNDER
    rest = x * (factor * _LOG2_E) - (rounded - _ROUNDER)
    return add_to_exponent(
        ((((_C5 * rest + _C4) * rest + _C3) * rest + _C2) * rest + _C1) * rest + _C0, rounded
    )


@inlined
def sigmoid(x: Tile) -> Tile:
    return 1.0 / (1.0 + _exp(at_least(at_most(x, 30.0), -30.0), -1.0))


@inlined
def activate(kind: int, x: Tile) -> Tile:
    if kind == TANH:
        return 1.0 - 2.0 / (1.0 + _exp(at_least(at_most(x, 15.0), -15.0), 2.0))
    if kind == ELU:
        return at_least(x, _exp(at_least(at_most(x, 0.0), -30.0), 1.0) - 1.0)
    return x


@inlined
def slope(kind: int, activated: Tile) -> Tile:
    """The activation's derivative, from its value."""
    if kind == TANH:
        return 1.0 - activated * activated
    if kind == ELU:
        return at_most(activated + 1.0, 1.0)
    return activated * 0.0 + 1.0
