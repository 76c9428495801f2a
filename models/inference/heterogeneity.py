"""Whether the effect really varies, tested so that ranking rows cannot invent or reverse a pattern.

Out-of-bag effects are not independent of the rows they are scored on: row i's prediction saw row j's noise
and the reverse. Each pair so counts twice, which can double a test's variance, and under a constant effect
the ranking runs backwards. Hence two tests, each one-sided at 2.5%: the bag's own effects with the variance
doubled, and a small second model that ranks each fold knowing only the folds before it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.linear_model import RidgeCV

from ...data.dataset import Dataset
from ..nuisance.folds import assign_folds
from ..nuisance.learners import boosted_trees, standardised, threads_for
from ..sampling import sample_rows
from .aipw import Evidence, aipw, critical_value, standard_error
from .averages import effects_by_group

MIN_UNITS_IN_ARM = 25
_FOLDS = 5
_UNMEASURABLE_WIDTH = 10  # of a calibration slope's interval
_MAX_TRAINING_CELLS = 3_000_000
_QUINTILES = ["lowest fifth", "second", "middle", "fourth", "highest fifth"]


@dataclass(frozen=True)
class Calibration:
    """The slope of real on predicted differences in effect: 1 is ideal, 0 is no better than a constant."""

    slope: float
    low: float
    high: float

    @property
    def is_positive(self) -> bool:
        return self.low > 0


@dataclass(frozen=True)
class Heterogeneity:
    of_model: Calibration | None  # None where the predictions do not vary
    of_second_model: Calibration | None
    ranking: np.ndarray  # each row's place from 0 to 1, by predicted effect; NaN where it has none

    @property
    def model_ranks_well(self) -> bool:
        return self.of_model is not None and self.of_model.is_positive

    @property
    def model_is_flat(self) -> bool:
        """Its predictions differ by far less than these rows could confirm."""
        test = self.of_model
        return test is None or (not test.is_positive and test.high - test.low > _UNMEASURABLE_WIDTH)

    @property
    def varies(self) -> bool:
        return self.model_ranks_well or (
            self.of_second_model is not None and self.of_second_model.is_positive
        )


def assess_heterogeneity(dataset: Dataset, evidence: Evidence, seed: int = 0) -> Heterogeneity | None:
    """None where an arm is too small to tell. The ranking is the bag's own only if that passed its test."""
    arms = (evidence.treated, ~evidence.treated)
    if min(len(np.unique(evidence.units[arm])) for arm in arms) < MIN_UNITS_IN_ARM:
        return None
    folds = assign_folds(dataset, _FOLDS, seed + 1)
    forecast = _forecast_in_sequence(dataset.x, evidence, folds, seed)
    later = folds > 0
    of_model = _calibration(evidence, evidence.effect, np.zeros_like(folds), variance_factor=2)
    of_second_model = _calibration(evidence.subset(later), forecast[later], folds[later] - 1)
    if of_model is not None and of_model.is_positive:
        return Heterogeneity(of_model, of_second_model, _places(evidence.effect, seed))
    ranking = np.full(len(folds), np.nan)
    for fold in range(1, _FOLDS):
        ranking[folds == fold] = _places(forecast[folds == fold], seed)
    return Heterogeneity(of_model, of_second_model, ranking)


def effects_by_quintile(evidence: Evidence, ranking: np.ndarray, estimand: str) -> pd.DataFrame:
    """Each fifth's doubly robust effect, beside the bag's mean prediction for it."""
    fifths = pd.Series(pd.cut(ranking, np.linspace(0, 1, 6), labels=_QUINTILES), name="predicted effect")
    predicted = pd.Series(evidence.effect).groupby(fifths, observed=True).mean()
    return effects_by_group(evidence, fifths, estimand).assign(predicted=predicted)


def targeting_curve(evidence: Evidence, ranking: np.ndarray, estimand: str) -> pd.DataFrame:
    """The gain per row from treating the top `share` by predicted effect, and from treating at random."""
    ranked = ~np.isnan(ranking)
    evidence, ranking = evidence.subset(ranked), ranking[ranked]
    population = evidence.population(estimand)
    overall = aipw(evidence, estimand).estimate
    points = [(0.0, 0.0, 0.0, 0.0, 0.0)]
    for cut in np.linspace(0.9, 0, 10):
        top = evidence.subset(ranking > cut)
        if top.has_both_arms:
            share, effect = population[ranking > cut].sum(), aipw(top, estimand)
            points.append(
                (share, share * effect.estimate, share * effect.low, share * effect.high, share * overall)
            )
    return pd.DataFrame(points, columns=["share", "gain", "low", "high", "at_random"])


def _calibration(
    evidence: Evidence, predicted: np.ndarray, strata: np.ndarray, variance_factor: float = 1
) -> Calibration | None:
    """The best linear predictor's slope on `predicted`: that of Y - m on (T - e)(τ - mean τ)."""
    treatment, outcome = residuals = evidence.residuals
    regressor = residuals.regressor(predicted, strata)
    if np.std(regressor / treatment) <= 1e-6 * evidence.y.std():
        return None
    outcome = residuals.errors(
        (np.bincount(strata, treatment * outcome) / np.bincount(strata, treatment**2))[strata]
    )
    weights = regressor / (regressor @ regressor)
    slope = float(weights @ outcome)
    # The error is taken under a constant effect: a fitted slope would let one far-out row hide its own noise.
    error = standard_error(weights * outcome, evidence.units) * np.sqrt(variance_factor)
    margin = critical_value(0.95, len(np.unique(evidence.units)) - 2) * error
    return Calibration(slope, slope - margin, slope + margin)


def _forecast_in_sequence(x: np.ndarray, evidence: Evidence, folds: np.ndarray, seed: int) -> np.ndarray:
    """Effects for each fold but the first, from a linear and a boosted R-learner on the earlier folds."""
    x = standardised(x)
    treatment, outcome = evidence.residuals
    forecast = np.full(len(x), np.nan)
    with threads_for(len(x)):
        for fold in range(1, _FOLDS):
            earlier = np.flatnonzero(folds < fold)
            rows = earlier[sample_rows(len(earlier), max(500, _MAX_TRAINING_CELLS // x.shape[1]))]
            target, weights = outcome[rows] / treatment[rows], treatment[rows] ** 2
            predictions = [
                learner.fit(x[rows], target, sample_weight=weights).predict(x[folds == fold])
                for learner in _learners(len(rows), seed)
            ]
            forecast[folds == fold] = np.mean(predictions, axis=0)
    return forecast


def _learners(rows: int, seed: int) -> tuple[Any, ...]:
    trees = int(np.clip(np.sqrt(rows) / 3, 8, 60))
    boosted = boosted_trees(trees, 4, seed, min_samples_leaf=max(20, rows // 50), max_bins=31)
    return RidgeCV(alphas=rows * np.logspace(-3, 0, 4)), boosted


def _places(values: np.ndarray, seed: int) -> np.ndarray:
    """Ranks from 0 to 1. Ties are broken at random, since files are often sorted by arm or outcome."""
    shuffle = np.random.default_rng(seed).permutation(len(values))
    places = np.empty(len(values))
    places[shuffle] = (rankdata(values[shuffle], method="ordinal") - 0.5) / len(values)
    return places
