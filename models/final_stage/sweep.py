"""One Gibbs sweep over the terms, compiled by numba.

Each term in turn has one of its factors drawn afresh, among every shape of a few candidate covariates, with
its coefficient and its part's two fixed coefficients integrated out. One histogram scores all of a covariate's
shapes. A factor may also go, and a term with none left is off.
"""

from typing import Any

import numba
import numpy as np

FACTORS = 3
NONE = -1
_CANDIDATES = 5
_BLOCK = 512
_RESIZING = (0.0, 0.5, 0.25, 0.5)  # by a term's order, the chance of each move that adds or drops a factor

_compiled = numba.njit(nogil=True, fastmath=True, error_model="numpy", cache=True)


@_compiled
def _draw(weights: np.ndarray, uniform: float) -> int:
    left = uniform * weights.sum()
    for index in range(len(weights)):
        left -= weights[index]
        if left < 0:
            return index
    return weights.argmax()


@_compiled
def _multiply(column: np.ndarray, bins: np.ndarray, curves: np.ndarray, shape: int, first: int) -> None:
    """`column`, which starts at row `first`, times a factor."""
    part = bins[first : first + len(column)]
    if shape < curves.shape[1]:
        for row in range(len(column)):
            column[row] *= curves[part[row], shape]
    else:
        edge, down = divmod(shape - curves.shape[1], 2)
        for row in range(len(column)):
            column[row] *= (part[row] > edge) != (down == 1)


@_compiled
def _shape_sums(histogram: np.ndarray, curves: np.ndarray, size: int, sums: np.ndarray) -> int:
    """From sums by bin to sums by shape; the second of the four is of squares. Returns the count of shapes."""
    count = curves.shape[1]
    sums[:, :count] = 0
    for at in range(size if size > 2 else 0):
        curve = curves[at]
        for kind in range(4):
            total, target = histogram[at, kind], sums[kind]
            if kind == 1:
                for shape in range(count):
                    target[shape] += total * curve[shape] * curve[shape]
            else:
                for shape in range(count):
                    target[shape] += total * curve[shape]
    for kind in range(4):
        whole, below = 0.0, 0.0
        for at in range(size):
            whole += histogram[at, kind]
        for edge in range(size - 1):
            below += histogram[edge, kind]
            sums[kind, count + 2 * edge] = whole - below
            sums[kind, count + 2 * edge + 1] = below
    return count + 2 * (size - 1)


@_compiled
def _evidence(sums: np.ndarray, at: int, inverse: np.ndarray, shift: np.ndarray, scale: float) -> Any:
    """The posterior precision of a term's coefficient, and that times its mean."""
    with_level, with_slope = sums[2, at], sums[3, at]
    explained = (
        inverse[0, 0] * with_level**2
        + 2 * inverse[0, 1] * with_level * with_slope
        + inverse[1, 1] * with_slope**2
    )
    precision = max(sums[1, at] - explained, 0.0) + 1 / scale**2
    return precision, sums[0, at] - shift[0] * with_level - shift[1] * with_slope


@_compiled
def sweep(
    bins: np.ndarray,
    curves: np.ndarray,
    sizes: np.ndarray,
    shape_prior: np.ndarray,
    covariate_prior: np.ndarray,
    orders: np.ndarray,
    fixed: np.ndarray,
    inverses: np.ndarray,
    pulls: np.ndarray,
    precisions: np.ndarray,
    weights: np.ndarray,
    residual: np.ndarray,
    parts: np.ndarray,
    factors: np.ndarray,
    coefficients: np.ndarray,
    scales: np.ndarray,
    columns: np.ndarray,
    rng: Any,
) -> None:
    """Update `factors`, `coefficients`, `columns`, `residual` and `pulls` in place. See `Chain` for each."""
    rows = len(residual)
    candidates = np.empty(_CANDIDATES, np.int64)
    histograms = np.empty((_CANDIDATES, curves.shape[1], 4))
    sums = np.zeros((_CANDIDATES + 1, 4, shape_prior.shape[1]))
    scores = np.empty((_CANDIDATES + 1, shape_prior.shape[1]))
    chances, products = np.empty_like(scores), np.empty((4, _BLOCK))
    urn, shift, gradient, level = np.empty(len(sizes)), np.empty(2), np.empty(2), np.empty(2)

    for term in range(len(parts)):
        part, own, column, scale = parts[term], factors[term], columns[term], scales[term]
        exposure, network, inverse = fixed[part, 0], fixed[part, 1], inverses[part]
        # A Pólya urn: covariates that other terms use are likelier.
        for covariate in range(len(urn)):
            urn[covariate] = covariate_prior[covariate]
        for other in range(len(parts)):
            for slot in range(FACTORS):
                if other != term and factors[other, slot, 0] != NONE:
                    urn[factors[other, slot, 0]] += precisions[part, 2 + (parts[other] == part)]

        # Choose the factors to keep. The chances of the two orders on offer follow from how they were chosen.
        order = 0
        while order < FACTORS and own[order, 0] != NONE:
            order += 1
        current, old = NONE, coefficients[term]
        switching = order == 0 or rng.random() < 0.5
        if order == 0:
            kept = _draw(orders[part, 1:], rng.random())
            for slot in range(kept):
                own[slot, 0] = _draw(urn, rng.random())
                own[slot, 1] = _draw(shape_prior[own[slot, 0]], rng.random())
        elif not switching and (order == 1 or (order == 2 and rng.random() < 0.5)):
            kept = order
        else:
            slot, kept = int(rng.random() * order), order - 1
            current = own[slot, 0]
            own[slot, 0], own[slot, 1] = own[kept, 0], own[kept, 1]
        for at in range(_CANDIDATES):
            candidates[at] = current if at == 0 and current != NONE else _draw(urn, rng.random())

        histograms[:] = 0
        sums[_CANDIDATES, :, 0] = 0
        with_level = with_slope = 0.0
        for first in range(0, rows, _BLOCK):
            last = min(first + _BLOCK, rows)
            parent, left, weight = column[first:last], residual[first:last], weights[first:last]
            ones, slopes = exposure[first:last], network[first:last]
            for row in range(last - first):
                left[row] += old * parent[row]
                parent[row] = ones[row]
                with_level += weight[row] * left[row] * ones[row]
                with_slope += weight[row] * left[row] * slopes[row]
            for slot in range(kept):
                _multiply(parent, bins[own[slot, 0]], curves[own[slot, 0]], own[slot, 1], first)
            for row in range(last - first):
                weighted = weight[row] * parent[row]
                products[0, row] = weighted * left[row]
                products[1, row] = weighted * parent[row]
                products[2, row] = weighted * ones[row]
                products[3, row] = weighted * slopes[row]
            for at in range(_CANDIDATES):
                histogram, binned = histograms[at], bins[candidates[at], first:last]
                for row in range(last - first):
                    place = binned[row]
                    for kind in range(4):
                        histogram[place, kind] += products[kind, row]
        gradient[0], gradient[1] = with_level + pulls[part, 0], with_slope + pulls[part, 1]
        for kind in range(2):
            shift[kind] = inverse[kind, 0] * gradient[0] + inverse[kind, 1] * gradient[1]

        # The last row holds the alternative to any new factor: the term without one, or no term.
        with_factor = (1 - orders[part, 0]) / 2 if switching else orders[part, kept + 1] * _RESIZING[kept + 1]
        with_factor /= _CANDIDATES
        chances[:] = 0
        top = 0.0
        for at in range(_CANDIDATES):
            covariate = candidates[at]
            for shape in range(_shape_sums(histograms[at], curves[covariate], sizes[covariate], sums[at])):
                precision, moment = _evidence(sums[at], shape, inverse, shift, scale)
                scores[at, shape] = moment**2 / (2 * precision)
                chances[at, shape] = (
                    with_factor * shape_prior[covariate, shape] / (scale * np.sqrt(precision))
                )
                top = max(top, scores[at, shape])
        scores[_CANDIDATES, 0], chances[_CANDIDATES, 0] = 0, orders[part, 0]
        if not switching:
            for place in range(sizes[candidates[0]]):
                for kind in range(4):
                    sums[_CANDIDATES, kind, 0] += histograms[0, place, kind]
            precision, moment = _evidence(sums[_CANDIDATES], 0, inverse, shift, scale)
            scores[_CANDIDATES, 0] = moment**2 / (2 * precision)
            chances[_CANDIDATES, 0] = orders[part, kept] * _RESIZING[kept] / (scale * np.sqrt(precision))
            top = max(top, scores[_CANDIDATES, 0])
        for at in range(_CANDIDATES + 1):
            for shape in range(chances.shape[1]):
                if chances[at, shape] > 0:
                    chances[at, shape] *= np.exp(max(scores[at, shape] - top, -200.0))
        at, shape = divmod(_draw(chances.ravel(), rng.random()), chances.shape[1])

        new = 0.0
        if at < _CANDIDATES:
            own[kept, 0], own[kept, 1] = candidates[at], shape
            _multiply(column, bins[candidates[at]], curves[candidates[at]], shape, 0)
            kept += 1
        elif switching:
            kept = 0
        own[kept:] = NONE
        if kept:
            precision, moment = _evidence(sums[at], shape, inverse, shift, scale)
            new = moment / precision + rng.standard_normal() / np.sqrt(precision)
            gradient[0] -= new * sums[at, 2, shape]
            gradient[1] -= new * sums[at, 3, shape]
        coefficients[term] = new
        for kind in range(2):
            level[kind] = inverse[kind, 0] * gradient[0] + inverse[kind, 1] * gradient[1]
            pulls[part, kind] -= precisions[part, kind] * level[kind]
        for row in range(rows):
            residual[row] -= new * column[row] + level[0] * exposure[row] + level[1] * network[row]
