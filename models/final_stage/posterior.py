"""Draws of the terms, in a form that predicts from encoded rows and fits in a model file."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from .basis import FACTORS, NONE, Basis, Draw


@dataclass(frozen=True)
class Posterior:
    covariates: np.ndarray  # (used,) their columns
    edges: np.ndarray  # (used, bins - 1), padded with infinity
    factor_covariates: np.ndarray  # (factors,) positions in `covariates`
    factor_values: np.ndarray  # (factors, bins); the first factor is 1
    terms: np.ndarray  # (terms, FACTORS) positions among the factors
    places: np.ndarray  # (2, coefficients): draw * parts + part, and the term
    coefficients: np.ndarray
    fixed: np.ndarray  # (draws, parts, 2): the level, and the slope on the networks' function

    @classmethod
    def of(cls, basis: Basis, draws: Sequence[Draw]) -> Self:
        fixed, bins = np.array([draw.fixed for draw in draws], np.float32), basis.curves.shape[1]
        drawn = np.concatenate([np.full((1, FACTORS, 2), NONE), *(draw.factors for draw in draws)])
        factors, positions = np.unique(drawn.reshape(-1, 2), axis=0, return_inverse=True)
        terms, term = np.unique(np.sort(positions.reshape(-1, FACTORS)[1:]), axis=0, return_inverse=True)
        used, position = np.unique(factors[:, 0].clip(0), return_inverse=True)
        edges = np.full((len(used), bins - 1), np.inf)
        for row, covariate in zip(edges, used, strict=True):
            row[: len(basis.edges[covariate])] = basis.edges[covariate]
        values = np.array([np.ones(bins), *(basis.values(*factor) for factor in factors[1:])], np.float32)
        rows = np.concatenate([number * fixed.shape[1] + draw.parts for number, draw in enumerate(draws)])
        coefficients = np.concatenate([draw.coefficients for draw in draws]).astype(np.float32)
        return cls(used, edges, position, values, terms, np.stack([rows, term.ravel()]), coefficients, fixed)

    def functions(self, x: np.ndarray, networks: np.ndarray) -> np.ndarray:
        """Each part's function, (draws, parts, rows), given the networks' own, (parts, rows)."""
        bins = np.array(
            [np.searchsorted(*pair) for pair in zip(self.edges, x.T[self.covariates], strict=True)]
        )
        factors = np.take_along_axis(self.factor_values, bins[self.factor_covariates], axis=1)
        sums = (self._matrix @ factors[self.terms].prod(axis=1)).reshape(*self.fixed.shape[:2], len(x))
        return sums + self.fixed[..., :1] + self.fixed[..., 1:] * networks.astype(np.float32)

    def step_shares(self) -> dict[tuple[int, float], float]:
        """For each threshold of a covariate with more than two values, the share of draws that step there."""
        draws, parts, _ = self.fixed.shape
        found: dict[tuple[int, float], set[int]] = {}
        for place, term in self.places.T:
            for factor in self.terms[term]:
                values, position = self.factor_values[factor], self.factor_covariates[factor]
                jumps, edges = np.flatnonzero(np.diff(values)), self.edges[position]
                if len(jumps) == 1 and np.isfinite(edges[1]) and {*values} == {0, 1}:
                    found.setdefault((self.covariates[position], edges[jumps[0]]), set()).add(place // parts)
        return {step: len(using) / draws for step, using in found.items()}

    @cached_property
    def _matrix(self) -> sparse.csr_array:
        shape = self.fixed[..., 0].size, len(self.terms)
        return sparse.csr_array((self.coefficients, tuple(self.places)), shape=shape)
