"""A Markov chain over a regression whose parts are each an exposure times a function of the covariates."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, rel_entr

from .basis import Basis
from .sweep import FACTORS, NONE, sweep

_BY_ROW = ("target", "fixed", "precision", "counts")
_LEVEL_DF = 3
P = dict(
    u=None,
    top=1.2,
    bu=0.6,
    orders=(0.6, 0.3, 0.1),
    urn=1.0,
    share=0.3,
    df=4,
    scale=(0.5, 0.4),
    scale_sd=0.7,
    on=((1, 2), (1, 2)),
)


@dataclass(frozen=True)
class Regression:
    target: np.ndarray  # (rows,), scaled so that its noise is about 1
    fixed: np.ndarray  # (parts, 2, rows): the exposure, and that times the networks' function
    prior_means: np.ndarray  # (parts, 2), of the fixed coefficients
    prior_precisions: np.ndarray
    terms: tuple[int, ...]  # the most that each part may have
    precision: np.ndarray  # (rows,) relative to the others'
    counts: np.ndarray  # (rows,) how much of an independent observation each row is
    tail: float = np.inf  # the degrees of freedom of Student's t for the noise
    symmetric: bool = True  # whether its centre is its mean, so that coefficients may be drawn under it
    logistic: bool = False  # the target is a share, whose log-odds the regression gives


class Draw(NamedTuple):
    fixed: np.ndarray  # (parts, 2)
    parts: np.ndarray  # (terms,)
    factors: np.ndarray  # (terms, FACTORS, 2): covariate and shape
    coefficients: np.ndarray


class Chain:
    def __init__(self, basis: Basis, regression: Regression, rng: np.random.Generator) -> None:
        self._basis, self._whole, self._rng = basis, regression, rng
        self._parts = np.repeat(np.arange(len(regression.terms)), regression.terms)
        self._factors = np.full((len(self._parts), FACTORS, 2), NONE)
        self._coefficients = np.zeros(len(self._parts))
        self._fixed = regression.prior_means.copy()
        self._kind = np.minimum(np.arange(len(regression.terms)), 1)
        self._typical = np.array(P["scale"])[self._kind] * (P["bu"] if regression.logistic else 1)
        usable = basis.sizes > 1
        self._covariate_prior = P["urn"] * usable / usable.sum()
        self._variance = 1.0

    def observe(self, rows: np.ndarray | slice) -> None:
        """Go on from the present state, with these rows as the data."""
        whole = self._whole
        by_row = {name: np.ascontiguousarray(getattr(whole, name)[..., rows]) for name in _BY_ROW}
        self._regression, self._bins = (
            replace(whole, **by_row),
            np.ascontiguousarray(self._basis.bins[:, rows]),
        )
        self._columns = self._regression.fixed[self._parts, 0].astype(np.float32)
        for column, factors in zip(self._columns, self._factors, strict=True):
            for covariate, shape in factors[factors[:, 0] != NONE]:
                column *= self._basis.values(covariate, shape)[self._bins[covariate]]
        self._fitted = (
            np.einsum("pk,pkr->r", self._fixed, self._regression.fixed) + self._coefficients @ self._columns
        )

    def step(self, networks: bool = True) -> Draw:
        """One sweep. Without `networks`, their slopes are held at 0."""
        regression, basis, rng, parts = self._regression, self._basis, self._rng, self._parts
        means, precisions = regression.prior_means, regression.prior_precisions
        precisions = precisions.copy()
        # Student's t, again as a scale mixture, lets a large average effect escape the prior.
        squares = precisions[1:, 0] * (self._fixed - means)[1:, 0] ** 2
        precisions[1:, 0] *= rng.chisquare(_LEVEL_DF + 1, len(squares)) / (_LEVEL_DF + squares)
        if not networks:
            means, precisions = means * [1, 0], precisions * [1, 0] + [0, 1e9]
        residual, weights, plain = (self._logistic if regression.logistic else self._linear)(
            regression.counts
        )
        target = self._fitted + residual
        on = self._factors[:, 0, 0] != NONE
        used = np.bincount(parts, on)
        a, b = np.array(P["on"], float)[self._kind].T
        chance = rng.beta(a + used, b + np.array(regression.terms) - used)
        orders = np.column_stack([1 - chance, np.outer(chance, P["orders"])])
        scales = self._scales(on)
        weighted = regression.fixed * weights
        inverses = np.linalg.inv(
            weighted @ regression.fixed.transpose(0, 2, 1) + precisions[:, None] * np.eye(2)
        )
        sharing = np.column_stack([precisions, np.full(len(means), P["share"]), np.ones(len(means))])
        sweep(
            *(self._bins, basis.curves, basis.sizes, basis.prior, self._covariate_prior, orders),
            *(regression.fixed, inverses, precisions * (means - self._fixed), sharing, weights, residual),
            *(parts, self._factors, self._coefficients, scales, self._columns, rng),
        )
        on = self._factors[:, 0, 0] != NONE
        design = np.concatenate([regression.fixed.reshape(-1, len(weights)), self._columns[on]])
        prior_precision = np.r_[precisions.ravel(), scales[on] ** -2]
        weighted = design * (weights if regression.symmetric else plain)
        moment = weighted @ target
        moment[: means.size] += (precisions * means).ravel()
        precision = weighted @ design.T + np.diag(prior_precision)
        covariance = np.linalg.inv(precision)
        centre = covariance @ moment
        drawn = centre + covariance @ np.linalg.cholesky(precision) @ rng.standard_normal(len(moment))
        self._fixed, self._coefficients[on] = drawn[: means.size].reshape(-1, 2), drawn[means.size :]
        self._fitted = drawn @ design
        return Draw(self._fixed, parts[on], self._factors[on], self._coefficients[on])

    def _linear(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Residuals, their weights under Student's t, and their weights under a normal."""
        regression, rng, tail = self._regression, self._rng, self._regression.tail
        residual = regression.target - self._fitted
        squares, freedom = regression.precision * residual**2, rng.chisquare(1 + counts.sum())
        plain = counts * regression.precision * freedom / (1e-3 + counts @ squares)
        if tail == np.inf:
            return residual, plain, plain
        # Student's t is a normal whose precision has a gamma distribution.
        weights = (
            counts * rng.standard_gamma((tail + 1) / 2, len(counts)) * 2 / (tail + squares / self._variance)
        )
        self._variance = (1e-3 + weights @ squares) / freedom
        return residual, weights * regression.precision / self._variance, plain

    def _logistic(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Working residuals and weights, with enough curvature that no row counts for over its deviance."""
        chance, share = expit(self._fitted.clip(-15, 15)), self._regression.target
        bounded = share.clip(0, 1)
        deviance = 2 * (rel_entr(bounded, chance) + rel_entr(1 - bounded, 1 - chance))
        curvature = np.maximum(chance * (1 - chance), (share - chance) ** 2 / (deviance + 1e-9))
        weights = counts * self._regression.precision * curvature
        return (share - chance) / curvature, weights, weights

    def _scales(self, on: np.ndarray) -> np.ndarray:
        """Coefficients follow Student's t, with a log-normal scale for each part."""
        df, rng = P["df"], self._rng
        grid = np.linspace(-3, 3, 25)
        options = self._typical[:, None] * np.exp(P["scale_sd"] * grid)
        own = options[self._parts[on]]
        fits = -np.log(own) - (df + 1) / 2 * np.log1p((self._coefficients[on, None] / own) ** 2 / df)
        scores = rng.gumbel(size=options.shape) - grid**2 / 2
        np.add.at(scores, self._parts[on], fits)
        typical = options[np.arange(len(options)), scores.argmax(axis=1)][self._parts]
        return np.sqrt((df * typical**2 + self._coefficients**2) / rng.chisquare(df + on))
