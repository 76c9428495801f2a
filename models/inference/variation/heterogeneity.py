"""Whether the effect really varies, tested so that ranking rows cannot invent or reverse a pattern.

The test is the calibration slope of Chernozhukov et al. (2017), as in grf's `test_calibration`: that of
Y - m on (T - e)(τ - mean τ). Out-of-bag effects are not independent of the rows they are scored on: row i's
prediction saw row j's noise and the reverse. Each pair so counts twice, which can double the variance, and
under a constant effect the ranking runs backwards. Hence two one-sided tests: the model's own effects with
the variance doubled, and a small second model that ranks each fold knowing only the folds before it.
Only the second ranking is used to form groups.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.linear_model import RidgeCV

from ...nuisance.folds import assign_folds
from ...nuisance.learners import boosted_trees, for_each_fold, in_blocks, standardised
from ...sampling import sample_rows
from ..aipw import aipw, standard_error
from ..averages import GroupMeans, effect_of
from ..evidence import Arms, Evidence
from ..intervals import critical_value
from ..overlap import OverlapError
from ..r_learner import Residuals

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
    ranking: np.ndarray  # each row's place from 0 to 1, by the second model; NaN in the first fold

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


def pair_residuals(evidence: Evidence, arms: Arms) -> Residuals:
    """Times the root of each row's sampling weight; 0 for rows with no outcome under either arm."""
    (arm, reference), table = arms, evidence.table
    chance = evidence.chance[:, arm] / evidence.chance[:, arms].sum(axis=1)
    plain = Residuals.of(
        np.nan_to_num(table.y), table.arm == arm, evidence.outcomes[:, [reference, arm]], chance
    )
    root = np.sqrt(evidence.sampling_weights) * evidence.in_arms(arms)
    return Residuals(root * plain.treatment, root * plain.outcome)


def assess_heterogeneity(evidence: Evidence, arms: Arms, level: float = 0.95) -> Heterogeneity | None:
    """None where an arm is too small to tell. A constant effect is said to vary in 1 - `level` at most."""
    units = evidence.units
    if min(len(pd.unique(units[evidence.in_arms((arm,))])) for arm in arms) < MIN_UNITS_IN_ARM:
        return None
    folds, residuals = assign_folds(evidence.table, _FOLDS, 1), pair_residuals(evidence, arms)
    forecast = _forecast_in_sequence(evidence.table.x, residuals, folds)
    ranking = np.full(len(folds), np.nan)
    for fold in range(1, _FOLDS):
        ranking[folds == fold] = _places(forecast[folds == fold])

    def calibration(predicted: np.ndarray, strata: np.ndarray, variance_factor: int) -> Calibration | None:
        rows = np.isfinite(predicted) & (residuals.treatment != 0)
        part = Residuals(residuals.treatment[rows], residuals.outcome[rows])
        strata = pd.factorize(strata[rows])[0]
        regressor = part.regressor(predicted[rows], strata)
        if np.std(regressor / part.treatment) <= 1e-6 * evidence.source.y.std():
            return None
        constant = np.bincount(strata, part.treatment * part.outcome) / np.bincount(strata, part.treatment**2)
        # The error is taken under a constant effect: a fitted slope would let a far-out row hide its noise.
        terms = regressor / (regressor @ regressor) * part.errors(constant[strata])
        error = standard_error(terms, units[rows]) * np.sqrt(variance_factor)
        slope, margin = float(terms.sum()), critical_value(level, len(pd.unique(units[rows])) - 2) * error
        return Calibration(slope, slope - margin, slope + margin)

    of_model = calibration(_predicted_effect(evidence, arms), np.zeros_like(folds), 2)
    return Heterogeneity(of_model, calibration(forecast, folds, 1), ranking)


def effects_by_quintile(
    evidence: Evidence, arms: Arms, ranking: np.ndarray, estimand: str, level: float = 0.95
) -> pd.DataFrame:
    """Each fifth's doubly robust effect, beside the model's mean prediction for it."""
    fifths = pd.Series(pd.cut(ranking, np.linspace(0, 1, 6), labels=_QUINTILES), name="predicted effect")
    weights = pd.Series(evidence.sampling_weights)
    total, weight = (
        values.groupby(fifths, observed=True).sum()
        for values in (weights * _predicted_effect(evidence, arms), weights)
    )
    return GroupMeans(evidence, fifths, estimand, arms).effects(level=level).assign(predicted=total / weight)


def targeting_curve(evidence: Evidence, arms: Arms, ranking: np.ndarray, estimand: str) -> pd.DataFrame:
    """The gain per row from treating the top `share` by predicted effect, and from treating at random.

    The ranked rows give the advantage over treating at random, and all the rows give the average effect.
    """
    population = evidence.weighting(estimand, arms).population * ~np.isnan(ranking)
    points = []
    for cut in np.linspace(0.9, 0, 10):
        top = np.flatnonzero(ranking > cut)
        try:
            effect = effect_of(aipw(evidence, estimand, arms, top))
        except OverlapError:
            continue
        points.append((population[top].sum() / population.sum(), effect.estimate, effect.low, effect.high))
    overall = effect_of(aipw(evidence, estimand, arms)).estimate
    curve = pd.DataFrame(
        [(0.0, overall, overall, overall), *points], columns=["share", "gain", "low", "high"]
    )
    effects = (curve[["gain", "low", "high"]] + overall - curve["gain"].iloc[-1]).assign(at_random=overall)
    return curve[["share"]].join(effects.mul(curve["share"], axis=0))


def _predicted_effect(evidence: Evidence, arms: Arms) -> np.ndarray:
    return evidence.predicted[:, arms[0]] - evidence.predicted[:, arms[1]]


def _forecast_in_sequence(x: np.ndarray, residuals: Residuals, folds: np.ndarray) -> np.ndarray:
    """Effects for each fold but the first, from a linear and a boosted R-learner on the earlier folds."""
    (treatment, outcome), x = residuals, standardised(x)
    features = x, np.rint(5 * x.clip(-3, 3)).astype(np.int8)  # binned, since weighted quantiles are slow
    forecast = np.where(folds > 0, 0.0, np.nan)

    def fit(fold: int) -> None:
        earlier = np.flatnonzero((folds < fold) & (treatment != 0))
        rows = earlier[sample_rows(len(earlier), max(500, _MAX_TRAINING_CELLS // x.shape[1]))]
        if len(rows) < 2:
            return
        for learner, inputs in zip(_learners(len(rows)), features, strict=True):
            learner.fit(inputs[rows], outcome[rows] / treatment[rows], treatment[rows] ** 2)
            forecast[folds == fold] += in_blocks(learner.predict, inputs, np.flatnonzero(folds == fold)) / 2

    for_each_fold(fit, range(1, _FOLDS), len(x))
    return forecast


def _learners(rows: int) -> tuple[Any, ...]:
    trees = int(np.clip(np.sqrt(rows) / 3, 8, 60))
    boosted = boosted_trees(trees, 4, 0, min_samples_leaf=max(20, rows // 50), max_bins=31)
    return RidgeCV(alphas=rows * np.logspace(-3, 0, 4)), boosted


def _places(values: np.ndarray) -> np.ndarray:
    """Ranks from 0 to 1. Ties are broken at random, since files are often sorted by arm or outcome."""
    shuffle = np.random.default_rng(0).permutation(len(values))
    places = np.empty(len(values))
    places[shuffle] = (rankdata(values[shuffle], method="ordinal") - 0.5) / len(values)
    return places
