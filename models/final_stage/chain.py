"""A Markov chain over a regression whose parts are each an exposure times a function of the covariates."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, rel_entr

from .basis import FACTORS, NONE, Basis, Draw
from .sweep import compiled_sweep

ON = (0.3, 1)  # the beta prior of the chance that a term is on: often the networks leave nothing to add
ORDERS = (0.6, 0.3, 0.1)  # the chances that it has one, two and three factors
# Coefficients follow Student's t. Its scale is log-normal for each part, around these multiples of the noise.
_BASELINE_SCALE, _EFFECT_SCALE, _LOG_ODDS_SCALE = 0.5, 0.4, 0.6
_SCALE_GRID, _LOG_SCALE_SD = np.linspace(-3, 3, 25), 0.7
_COEFFICIENT_DF, _LEVEL_DF = 4, 3
_BY_ROW = ("target", "fixed", "precision", "counts")


@dataclass(frozen=True)
class Regression:
    """Part 0 is the baseline, and any others are effects."""

    target: np.ndarray  # (rows,), scaled so that its noise is about 1
    fixed: np.ndarray  # (parts, 2, rows): the exposure, and that times the networks' function
    prior_means: np.ndarray  # (parts, 2), of those two's coefficients: the level and the slope
    prior_precisions: np.ndarray
    terms: tuple[int, ...]  # the most that each part may have
    precision: np.ndarray  # (rows,) relative to the others'
    counts: np.ndarray  # (rows,) how much of an independent observation each row is
    tail: float = np.inf  # the degrees of freedom of Student's t for the noise
    symmetric: bool = True  # if not, that t only chooses the terms, and least squares gives their sizes
    logistic: bool = False  # the target is a share, whose log-odds the regression gives


class Chain:
    def __init__(self, basis: Basis, regression: Regression, rng: np.random.Generator) -> None:
        self._basis, self._whole, self._rng = basis, regression, rng
        self._parts = np.repeat(np.arange(len(regression.terms)), regression.terms)
        self._factors = np.full((len(self._parts), FACTORS, 2), NONE)
        self._coefficients = np.zeros(len(self._parts))
        self._fixed = regression.prior_means.copy()
        self._variance = 1.0
        typical = np.where(np.arange(len(regression.terms)), _EFFECT_SCALE, _BASELINE_SCALE)
        typical = typical * (_LOG_ODDS_SCALE if regression.logistic else 1)
        self._scale_options = np.outer(typical, np.exp(_LOG_SCALE_SD * _SCALE_GRID))

    def observe(self, rows: np.ndarray | slice) -> None:
        """Go on from the present state, with these rows as the data."""
        by_row: dict = {name: np.ascontiguousarray(getattr(self._whole, name)[..., rows]) for name in _BY_ROW}
        self._regression = replace(self._whole, **by_row)
        self._bins = np.ascontiguousarray(self._basis.bins[:, rows])
        self._columns = self._regression.fixed[:, 0].astype(np.float32)[self._parts]
        self._fitted = np.einsum("pk,pkr->r", self._fixed, self._regression.fixed)
        for column, factors, coefficient in zip(
            self._columns, self._factors, self._coefficients, strict=True
        ):
            for covariate, shape in factors[factors[:, 0] != NONE]:
                column *= self._basis.values(covariate, shape)[self._bins[covariate]]
            self._fitted += coefficient * column

    def step(self, networks: bool = True) -> Draw:
        """Draw the terms, then every coefficient jointly. Without `networks`, their slopes are held at 0."""
        regression, basis, rng = self._regression, self._basis, self._rng
        means, precisions = self._fixed_prior(networks)
        residual, choosing, sizing = self._logistic() if regression.logistic else self._linear()
        target, scales, fixed = self._fitted + residual, self._scales(), regression.fixed
        used = np.bincount(self._parts, self._on)
        chance = rng.beta(ON[0] + used, ON[1] + np.array(regression.terms) - used)
        orders = np.column_stack([1 - chance, np.outer(chance, ORDERS)])
        inverses = np.linalg.inv(
            (fixed * choosing) @ fixed.transpose(0, 2, 1) + precisions[:, None] * np.eye(2)
        )
        compiled_sweep()(
            *(self._bins, basis.curves, basis.sizes, basis.prior, orders),
            *(fixed, inverses, precisions * (means - self._fixed), precisions, choosing, residual),
            *(self._parts, self._factors, self._coefficients, scales, self._columns, rng),
        )

        on = self._on
        design = np.concatenate([fixed.reshape(-1, len(target)), self._columns[on]])
        weighted = design * sizing
        precision = weighted @ design.T + np.diag(np.r_[precisions.ravel(), scales[on] ** -2])
        moment = weighted @ target + np.linalg.cholesky(precision) @ rng.standard_normal(len(design))
        moment[: means.size] += (precisions * means).ravel()
        drawn = np.linalg.solve(precision, moment)
        self._fixed, self._coefficients[on] = drawn[: means.size].reshape(-1, 2), drawn[means.size :]
        self._fitted = drawn @ design
        return Draw(self._fixed, self._parts[on], self._factors[on], self._coefficients[on])

    @property
    def _on(self) -> np.ndarray:
        return self._factors[:, 0, 0] != NONE

    def _fixed_prior(self, networks: bool) -> tuple[np.ndarray, np.ndarray]:
        """An effect's level follows Student's t, so that a large one is hardly shrunk."""
        means, precisions = self._whole.prior_means, self._whole.prior_precisions.copy()
        squares = precisions[1:, 0] * (self._fixed - means)[1:, 0] ** 2
        precisions[1:, 0] *= self._rng.chisquare(_LEVEL_DF + 1, len(squares)) / (_LEVEL_DF + squares)
        return (means, precisions) if networks else (means * [1, 0], precisions * [1, 0] + [0, 1e9])

    def _linear(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Residuals, their weights in choosing terms, and their weights in sizing them."""
        regression, rng = self._regression, self._rng
        residual, counts, tail = regression.target - self._fitted, regression.counts, regression.tail
        squares, freedom = regression.precision * residual**2, rng.chisquare(1 + counts.sum())
        plain = counts * regression.precision * freedom / (1e-3 + counts @ squares)
        if tail == np.inf:
            return residual, plain, plain
        # Student's t is a normal whose precision has a gamma distribution.
        counts = counts * rng.chisquare(tail + 1, len(counts)) / (tail + squares / self._variance)
        self._variance = (1e-3 + counts @ squares) / freedom
        robust = counts * regression.precision / self._variance
        return residual, robust, robust if regression.symmetric else plain

    def _logistic(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A step of reweighted least squares, with enough curvature that no row gains over its deviance."""
        regression = self._regression
        chance, share = expit(self._fitted.clip(-15, 15)), regression.target
        bounded = share.clip(0, 1)
        deviance = 2 * (rel_entr(bounded, chance) + rel_entr(1 - bounded, 1 - chance))
        curvature = np.maximum(chance * (1 - chance), (share - chance) ** 2 / (deviance + 1e-9))
        weights = regression.counts * regression.precision * curvature
        return (share - chance) / curvature, weights, weights

    def _scales(self) -> np.ndarray:
        """Each part's scale from its grid, then each term's own, which makes its prior a normal."""
        df, on, options = _COEFFICIENT_DF, self._on, self._scale_options
        own = options[self._parts[on]]
        scores = self._rng.gumbel(size=options.shape) - _SCALE_GRID**2 / 2
        fits = -np.log(own) - (df + 1) / 2 * np.log1p((self._coefficients[on, None] / own) ** 2 / df)
        np.add.at(scores, self._parts[on], fits)
        typical = options[self._parts, scores.argmax(axis=1)[self._parts]]
        return np.sqrt((df * typical**2 + self._coefficients**2) / self._rng.chisquare(df + on))
