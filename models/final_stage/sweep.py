"""One Gibbs sweep over the terms, compiled by numba.

Each term in turn has one factor drawn afresh, among every shape of a few candidate covariates, with its
coefficient and its part's level and slope integrated out. One histogram scores all of a covariate's shapes.
The alternative to a new factor is the term without one, when resizing; or no term at all, when switching.
"""

from functools import cache
from typing import Any

import numba
import numpy as np

from ..compiling import compile_once
from .basis import FACTORS, NONE

_CANDIDATES = 5
_BLOCK = 512
_OTHER_PARTS = 0.3  # what a use of a covariate in another part adds to its chance, against 1 in the same part
_RESIZING = (0.0, 0.5, 0.25, 0.5)  # by a term's order, the chance of each move that adds or drops a factor
# The sums that score a column: with the residual, with itself, and with the part's two fixed regressors.
_MOMENT, _SQUARE, _LEVEL, _SLOPE = range(4)

_compiled = numba.njit(nogil=True, fastmath=True, error_model="numpy")


@_compiled
def _draw(weights: np.ndarray, uniform: float) -> int:
    left = uniform * weights.sum()
    for index in range(len(weights)):
        left -= weights[index]
        if left < 0:
            return index
    return int(weights.argmax())


@_compiled
def _multiply(column: np.ndarray, bins: np.ndarray, curves: np.ndarray, shape: int) -> None:
    if shape < curves.shape[1]:
        for row in range(len(column)):
            column[row] *= curves[bins[row], shape]
    else:
        edge, down = divmod(shape - curves.shape[1], 2)
        for row in range(len(column)):
            column[row] *= (bins[row] > edge) != (down == 1)


@_compiled
def _fill_urn(urn: np.ndarray, sizes: np.ndarray, parts: np.ndarray, factors: np.ndarray, term: int) -> None:
    """A Pólya urn: covariates that other terms use are likelier."""
    for covariate in range(len(urn)):
        urn[covariate] = (sizes[covariate] > 1) / len(urn)
    for other in range(len(parts)):
        for slot in range(FACTORS):
            if other != term and factors[other, slot, 0] != NONE:
                urn[factors[other, slot, 0]] += 1.0 if parts[other] == parts[term] else _OTHER_PARTS


@_compiled
def _choose_move(own: np.ndarray, orders: np.ndarray, urn: np.ndarray, prior: np.ndarray, rng: Any) -> Any:
    """Put the factors to keep first. Gives their number, the covariate in doubt, and whether switching."""
    order = 0
    while order < FACTORS and own[order, 0] != NONE:
        order += 1
    if order == 0:  # what a term that is off would keep comes from the prior
        kept = _draw(orders[1:], rng.random())
        for slot in range(kept):
            own[slot, 0] = _draw(urn, rng.random())
            own[slot, 1] = _draw(prior[own[slot, 0]], rng.random())
        return kept, NONE, True
    switching = rng.random() < 0.5
    if not switching and (order == 1 or (order == 2 and rng.random() < 0.5)):
        return order, NONE, False
    slot = int(rng.random() * order)
    current = own[slot, 0]
    own[slot, 0], own[slot, 1] = own[order - 1, 0], own[order - 1, 1]
    return order - 1, current, switching


@_compiled
def _sum_by_bin(
    histograms: np.ndarray,
    candidates: np.ndarray,
    bins: np.ndarray,
    column: np.ndarray,
    fixed: np.ndarray,
    weights: np.ndarray,
    residual: np.ndarray,
) -> Any:
    """Fill each candidate's histogram of the four sums. Gives the residual's with the fixed regressors."""
    histograms[:] = 0
    products = np.empty((4, _BLOCK))
    with_level = with_slope = 0.0
    for first in range(0, len(column), _BLOCK):
        rows = slice(first, min(first + _BLOCK, len(column)))
        parent, left, weight, level, slope = (
            column[rows],
            residual[rows],
            weights[rows],
            fixed[0, rows],
            fixed[1, rows],
        )
        for row in range(len(parent)):
            weighted = weight[row] * parent[row]
            products[_MOMENT, row], products[_SQUARE, row] = weighted * left[row], weighted * parent[row]
            products[_LEVEL, row], products[_SLOPE, row] = weighted * level[row], weighted * slope[row]
            with_level += weight[row] * left[row] * level[row]
            with_slope += weight[row] * left[row] * slope[row]
        for at in range(len(candidates)):
            histogram, binned = histograms[at], bins[candidates[at], rows]
            for row in range(len(binned)):
                place = binned[row]
                for kind in range(4):
                    histogram[place, kind] += products[kind, row]
    return with_level, with_slope


@_compiled
def _sum_by_shape(histogram: np.ndarray, curves: np.ndarray, sums: np.ndarray, whole: np.ndarray) -> int:
    """Fill each shape's four sums, and in `whole` those of no factor. Gives the number of shapes."""
    size, count = len(histogram), curves.shape[1]
    sums[:, :count] = 0
    for at in range(size if size > 2 else 0):
        curve = curves[at]
        for kind in range(4):
            total, target = histogram[at, kind], sums[kind]
            if kind == _SQUARE:
                for shape in range(count):
                    target[shape] += total * curve[shape] * curve[shape]
            else:
                for shape in range(count):
                    target[shape] += total * curve[shape]
    for kind in range(4):
        total = below = 0.0
        for at in range(size):
            total += histogram[at, kind]
        whole[kind, 0] = total
        for edge in range(size - 1):
            below += histogram[edge, kind]
            sums[kind, count + 2 * edge], sums[kind, count + 2 * edge + 1] = total - below, below
    return count + 2 * (size - 1)


@_compiled
def _solve(inverse: np.ndarray, level: float, slope: float) -> Any:
    return inverse[0, 0] * level + inverse[0, 1] * slope, inverse[1, 0] * level + inverse[1, 1] * slope


@_compiled
def _evidence(sums: np.ndarray, shape: int, inverse: np.ndarray, shift: Any, scale: float) -> Any:
    """The posterior precision of a term's coefficient, and that times its mean."""
    level, slope = sums[_LEVEL, shape], sums[_SLOPE, shape]
    absorbed = _solve(inverse, level, slope)
    precision = max(sums[_SQUARE, shape] - absorbed[0] * level - absorbed[1] * slope, 0.0) + 1 / scale**2
    return precision, sums[_MOMENT, shape] - shift[0] * level - shift[1] * slope


@_compiled
def _draw_option(scores: np.ndarray, chances: np.ndarray, uniform: float) -> int:
    """In proportion to chances * exp(scores)."""
    top = 0.0
    for option in range(len(scores)):
        top = max(top, scores[option] * (chances[option] > 0))
    for option in range(len(scores)):
        if chances[option] > 0:
            chances[option] *= np.exp(max(scores[option] - top, -200.0))
    return _draw(chances, uniform)


def _sweep(
    bins: np.ndarray,  # these four are the basis's
    curves: np.ndarray,
    sizes: np.ndarray,
    prior: np.ndarray,
    orders: np.ndarray,  # (parts, FACTORS + 1): the chance of each number of factors, from none
    fixed: np.ndarray,  # (parts, 2, rows)
    inverses: np.ndarray,  # (parts, 2, 2): the posterior covariance of the level and the slope
    pulls: np.ndarray,  # written; (parts, 2): the gradient of their log prior
    precisions: np.ndarray,  # (parts, 2), of that prior
    weights: np.ndarray,
    residual: np.ndarray,  # written
    parts: np.ndarray,  # the rest are by term
    factors: np.ndarray,  # written
    coefficients: np.ndarray,  # written
    scales: np.ndarray,
    columns: np.ndarray,  # written
    rng: Any,
) -> None:
    candidates, urn = np.empty(_CANDIDATES, np.int64), np.empty(len(sizes))
    histograms = np.empty((_CANDIDATES, curves.shape[1], 4))
    # After the candidates comes the alternative, with one shape.
    sums = np.zeros((_CANDIDATES + 1, 4, prior.shape[1]))
    scores, chances = np.zeros((_CANDIDATES + 1, prior.shape[1])), np.zeros((_CANDIDATES + 1, prior.shape[1]))

    for term in range(len(parts)):
        part, own, column, scale = parts[term], factors[term], columns[term], scales[term]
        exposure, network, inverse = fixed[part, 0], fixed[part, 1], inverses[part]
        _fill_urn(urn, sizes, parts, factors, term)
        kept, current, switching = _choose_move(own, orders[part], urn, prior, rng)
        for at in range(_CANDIDATES):
            candidates[at] = current if at == 0 and current != NONE else _draw(urn, rng.random())
        old = coefficients[term]
        for row in range(len(column)):
            residual[row] += old * column[row]
            column[row] = exposure[row]
        for slot in range(kept):
            _multiply(column, bins[own[slot, 0]], curves[own[slot, 0]], own[slot, 1])
        level, slope = _sum_by_bin(histograms, candidates, bins, column, fixed[part], weights, residual)
        level, slope = level + pulls[part, 0], slope + pulls[part, 1]
        shift = _solve(inverse, level, slope)

        # An option's weight is its prior, times the chance of this move from there, times its Bayes factor.
        with_factor = (1 - orders[part, 0]) / 2 if switching else orders[part, kept + 1] * _RESIZING[kept + 1]
        chances[:] = 0
        for at in range(_CANDIDATES):
            covariate = candidates[at]
            histogram = histograms[at, : sizes[covariate]]
            for shape in range(_sum_by_shape(histogram, curves[covariate], sums[at], sums[_CANDIDATES])):
                precision, moment = _evidence(sums[at], shape, inverse, shift, scale)
                scores[at, shape] = moment**2 / (2 * precision)
                chances[at, shape] = (
                    with_factor / _CANDIDATES * prior[covariate, shape] / (scale * np.sqrt(precision))
                )
        scores[_CANDIDATES, 0], chances[_CANDIDATES, 0] = 0, orders[part, 0]
        if not switching:
            precision, moment = _evidence(sums[_CANDIDATES], 0, inverse, shift, scale)
            scores[_CANDIDATES, 0] = moment**2 / (2 * precision)
            chances[_CANDIDATES, 0] = orders[part, kept] * _RESIZING[kept] / (scale * np.sqrt(precision))
        at, shape = divmod(_draw_option(scores.ravel(), chances.ravel(), rng.random()), chances.shape[1])

        if at < _CANDIDATES:
            own[kept, 0], own[kept, 1] = candidates[at], shape
            _multiply(column, bins[candidates[at]], curves[candidates[at]], shape)
            kept += 1
        elif switching:
            kept = 0
        own[kept:] = NONE
        precision, moment = _evidence(sums[at], shape, inverse, shift, scale)
        new = coefficients[term] = (
            (moment + rng.standard_normal() * np.sqrt(precision)) / precision * (kept > 0)
        )
        level, slope = _solve(
            inverse, level - new * sums[at, _LEVEL, shape], slope - new * sums[at, _SLOPE, shape]
        )
        pulls[part, 0] -= precisions[part, 0] * level
        pulls[part, 1] -= precisions[part, 1] * slope
        for row in range(len(column)):
            residual[row] -= new * column[row] + level * exposure[row] + slope * network[row]


@cache
def compiled_sweep() -> Any:
    vector, matrix, cube, whole = (
        numba.float64[::1],
        numba.float64[:, ::1],
        numba.float64[:, :, ::1],
        numba.int64,
    )
    signature = numba.void(
        *(numba.uint8[:, ::1], cube, whole[::1], matrix, matrix, cube, cube, matrix, matrix, vector, vector),
        *(
            whole[::1],
            whole[:, :, ::1],
            vector,
            vector,
            numba.float32[:, ::1],
            numba.typeof(np.random.default_rng()),
        ),
    )
    return compile_once(_compiled(_sweep), signature, "final stage's sampler")
