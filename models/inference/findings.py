"""Everything that a report says about a fitted bag, as numbers."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ...data.dataset import Dataset
from ..nuisance.propensity import Propensity
from .aipw import AverageEffect, Evidence
from .analysis import CrossFit
from .averages import effects_by_group, supported_effect
from .drivers import effect_drivers
from .groups import groups_of
from .heterogeneity import Heterogeneity, assess_heterogeneity, effects_by_quintile, targeting_curve
from .overlap import Overlap, OverlapError, assess_overlap, covariate_balance
from .sensitivity import Sensitivity, assess_sensitivity

_DRIVERS_SPLIT = 3
_MAX_GROUPS = 12


@dataclass(frozen=True)
class Variation:
    tests: Heterogeneity
    quintiles: pd.DataFrame
    targeting: pd.DataFrame
    drivers: pd.Series
    by_driver: list[pd.DataFrame]


@dataclass(frozen=True)
class Answer:
    effect: AverageEffect
    on_treated: AverageEffect | None  # None where overlap does not support it
    balance: pd.DataFrame
    effective_rows: tuple[float, float]  # control, treated: the unweighted rows that would be as precise
    sensitivity: Sensitivity
    variation: Variation | None  # None where the arms are too small to tell
    by_group: list[pd.DataFrame]


@dataclass(frozen=True)
class Findings:
    raw_difference: float
    propensity: Propensity
    overlap: Overlap
    answer: Answer | None
    refusal: str | None = None  # why there is no answer

    def __repr__(self) -> str:
        return str(self.answer.effect if self.answer else self.refusal)


def analyse(fit: CrossFit, by: tuple[str, ...] = ()) -> Findings:
    """`by` names covariates for which to give the effect in each group."""
    groups = [groups_of(fit.dataset, name) for name in by]
    dataset, propensity, evidence = fit.dataset, fit.propensity, fit.evidence
    raw = float(dataset.y[dataset.treated].mean() - dataset.y[~dataset.treated].mean())
    overlap = assess_overlap(dataset.treated, evidence.propensity, "ATE")
    try:
        return Findings(raw, propensity, overlap, _answer(dataset, evidence, groups))
    except OverlapError as error:
        return Findings(raw, propensity, overlap, None, str(error))


def _answer(dataset: Dataset, evidence: Evidence, groups: list[pd.Series]) -> Answer:
    effect, on_treated = supported_effect(evidence, "ATE"), supported_effect(evidence, "ATT")
    weights = evidence.weights(effect.estimand)
    control, treated = (1 / np.sum(weights[arm] ** 2) for arm in (~dataset.treated, dataset.treated))
    return Answer(
        effect,
        on_treated if on_treated.estimand == "ATT" else None,
        covariate_balance(dataset, weights),
        (control, treated),
        assess_sensitivity(dataset, evidence, effect),
        _variation(dataset, evidence, effect.estimand),
        [effects_by_group(evidence, labels, "ATE") for labels in groups],
    )


def _variation(dataset: Dataset, evidence: Evidence, estimand: str) -> Variation | None:
    tests = assess_heterogeneity(dataset, evidence)
    if tests is None:
        return None
    drivers = effect_drivers(dataset, evidence.effect)
    splits = [groups_of(dataset, name) for name in drivers.index[:_DRIVERS_SPLIT] if tests.model_ranks_well]
    return Variation(
        tests,
        effects_by_quintile(evidence, tests.ranking, estimand),
        targeting_curve(evidence, tests.ranking, estimand),
        drivers,
        [effects_by_group(evidence, split, estimand) for split in splits if split.nunique() <= _MAX_GROUPS],
    )
