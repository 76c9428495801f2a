"""The questions about averages that a fitted search and a stored study both answer."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ...data.dataset import Dataset
from ...data.encoding.labels import listing
from ...data.errors import InputError
from ...data.prepare import with_propensity
from ...data.schema import Schema
from ..nuisance.propensity import Propensity, estimate_propensity
from ..predictor import Predictor
from .aipw import ESTIMANDS, AverageEffect
from .averages import (
    NUMBERS,
    GroupMeans,
    checked_scale,
    effect_of,
    means_table,
    measures_table,
    supported_means,
)
from .evidence import Arms, Evidence
from .groups import Refit, groups_of, values_of
from .intervals import simultaneous
from .overlap import OverlapError, covariate_balance
from .variation.heterogeneity import MIN_UNITS_IN_ARM, assess_heterogeneity, effects_by_quintile
from .variation.projection import best_linear_projection, effect_curve


class CrossFit:
    """A table with its out-of-bag outcomes and cross-fitted propensity, from which inference starts."""

    def __init__(
        self,
        dataset: Dataset,
        oob_outcomes: np.ndarray,
        propensity: Propensity | None = None,
        unobserved_outcomes: np.ndarray | None = None,
    ) -> None:
        self.dataset, self.oob_outcomes = dataset, oob_outcomes
        self.unobserved_outcomes = unobserved_outcomes  # predicted for `dataset.unobserved`, (rows, arms)
        self.propensity = propensity or estimate_propensity(dataset)

    @cached_property
    def evidence(self) -> Evidence:
        return Evidence.gather(self.dataset, self.oob_outcomes, self.propensity, self.unobserved_outcomes)

    @cached_property
    def scores(self) -> np.ndarray:
        """(rows, arms) doubly robust scores for the dataset's own rows, which are those with an outcome."""
        evidence, rows = self.evidence, slice(len(self.dataset.y))
        outcomes, response = evidence.outcomes[rows], evidence.chance[rows].sum(axis=1, keepdims=True)
        return outcomes + response * (evidence.scores()[rows] - outcomes)

    def with_propensity(self, known: Any) -> "CrossFit":
        if known is None:
            return self
        return CrossFit(
            with_propensity(self.dataset, known), self.oob_outcomes, None, self.unobserved_outcomes
        )


def contrasts(schema: Schema, arm: object = None, against: object = None) -> list[Arms]:
    """`arm`, or else every other arm, against the reference, which is the control unless named."""
    reference = 0 if against is None else schema.arm_number(against)
    if arm is None:
        return [(other, reference) for other in range(len(schema.arms)) if other != reference]
    if schema.arm_number(arm) == reference:
        raise InputError(
            f"{schema.arms[reference]!r} cannot be compared with itself. Name another arm, or `against`."
        )
    return [(schema.arm_number(arm), reference)]


class Analysis:
    """Doubly robust averages with their intervals. The methods share these arguments.

    estimand: "ATE", "ATT" (for the rows that got `arm`) or "ATO". Where overlap is too poor for it, the
        result is the ATO, so named, with a `note`; where there is none at all, `OverlapError` is raised.
    arm, against: the arms to compare, by label. With two arms, both may be left out.
    scale: "difference", "ratio" or "odds_ratio".
    by, cuts: a covariate's name or one value a row, and where to cut it if not at its quartiles.
    propensity: an experiment's known chance of treatment, in any form that `fit` takes.
    """

    def cross_fit(self) -> CrossFit:
        raise NotImplementedError

    def average_effect(
        self,
        estimand: str = "ATE",
        *,
        arm: object = None,
        against: object = None,
        scale: str = "difference",
        propensity: Any = None,
        level: float = 0.95,
    ) -> AverageEffect:
        """The average effect of one arm against another."""
        evidence, arms = self._comparison(arm, against, propensity)
        means = supported_means(evidence, _checked(estimand), arms)
        return effect_of(means, checked_scale(evidence, scale), level)

    def average_effects(
        self,
        estimand: str = "ATE",
        *,
        against: object = None,
        scale: str = "difference",
        propensity: Any = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """A row for each arm but the reference. The intervals hold all together with a chance of `level`."""
        evidence = self.cross_fit().with_propensity(propensity).evidence
        schema, records = evidence.source.schema, {}
        pairs, scale = contrasts(schema, against=against), checked_scale(evidence, scale)
        for arms in pairs:
            try:
                means = supported_means(evidence, _checked(estimand), arms)
                records[schema.arms[arms[0]]] = vars(effect_of(means, scale, simultaneous(level, len(pairs))))
            except OverlapError as error:
                records[schema.arms[arms[0]]] = {"note": str(error)}
        index = pd.Index(list(records), name="arm")
        return pd.DataFrame(list(records.values()), index, [*NUMBERS, "estimand", "note"])

    def arm_means(
        self,
        estimand: str = "ATE",
        *,
        arm: object = None,
        by: Any = None,
        cuts: Sequence[Any] | None = None,
        propensity: Any = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """The mean outcome, or the risk, if the whole population, or each group, had got each arm."""
        evidence, estimand = self.cross_fit().with_propensity(propensity).evidence, _checked(estimand)
        first = evidence.source.schema.arm_number(arm) if estimand == "ATT" else 0
        arms = (first, *(other for other in range(evidence.source.n_arms) if other != first))
        if by is None:
            return means_table(evidence, supported_means(evidence, estimand, arms), arms, level)
        groups = GroupMeans(evidence, groups_of(evidence, by, cuts, self._refit), estimand, arms)
        return groups.stacked(lambda means: means_table(evidence, means, arms, level))

    def effect_measures(
        self,
        estimand: str = "ATE",
        *,
        arm: object = None,
        against: object = None,
        by: Any = None,
        cuts: Sequence[Any] | None = None,
        propensity: Any = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """The difference, ratio, odds ratio, number needed to treat and E-value, as far as they apply."""
        (evidence, arms), estimand = self._comparison(arm, against, propensity), _checked(estimand)
        if by is None:
            return measures_table(evidence, supported_means(evidence, estimand, arms), level)
        groups = GroupMeans(evidence, groups_of(evidence, by, cuts, self._refit), estimand, arms)
        return groups.stacked(lambda means: measures_table(evidence, means, level))

    def group_effects(
        self,
        by: Any,
        estimand: str = "ATE",
        *,
        cuts: Sequence[Any] | None = None,
        arm: object = None,
        against: object = None,
        scale: str = "difference",
        propensity: Any = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """`average_effect` within each group. `p_interaction` tests that all the groups share one effect."""
        evidence, arms = self._comparison(arm, against, propensity)
        groups = GroupMeans(evidence, groups_of(evidence, by, cuts, self._refit), _checked(estimand), arms)
        return groups.effects(checked_scale(evidence, scale), level)

    def effects_by_prediction(
        self, *, arm: object = None, against: object = None, propensity: Any = None, level: float = 0.95
    ) -> pd.DataFrame:
        """The effect in each fifth of the rows, as ranked by a second model that never saw their outcomes."""
        evidence, arms = self._comparison(arm, against, propensity)
        if (tests := assess_heterogeneity(evidence, arms)) is None:
            raise InputError(
                f"Ranking rows takes {MIN_UNITS_IN_ARM} rows or clusters in each arm. Use average_effect."
            )
        return effects_by_quintile(
            evidence, arms, tests.ranking, supported_means(evidence, "ATE", arms).estimand, level
        )

    def effect_modifiers(
        self,
        modifiers: Any,
        *,
        arm: object = None,
        against: object = None,
        propensity: Any = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """The best linear projection of the effect on covariates, by name, or on a DataFrame's columns."""
        evidence, arms = self._comparison(arm, against, propensity)
        if isinstance(modifiers, pd.DataFrame):
            modifiers = [column for _, column in modifiers.items()]
        elif isinstance(modifiers, str | pd.Series):
            modifiers = [modifiers]
        columns = [values_of(evidence, modifier, self._refit) for modifier in modifiers]
        return best_linear_projection(evidence, arms, columns, level)

    def effect_curve(
        self,
        along: Any,
        *,
        arm: object = None,
        against: object = None,
        propensity: Any = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """How the effect changes along a numeric covariate, or along one number a row."""
        evidence, arms = self._comparison(arm, against, propensity)
        return effect_curve(evidence, arms, values_of(evidence, along, self._refit), level)

    def balance(self, estimand: str = "ATE", *, arm: object = None, against: object = None) -> pd.DataFrame:
        """The two arms' characteristics and their standardised differences, before and after weighting."""
        evidence, arms = self._comparison(arm, against, None)
        return covariate_balance(evidence, supported_means(evidence, _checked(estimand), arms).estimand, arms)

    def doubly_robust_scores(self) -> np.ndarray:
        """(rows, arms) AIPW scores, whose weighted means are `arm_means`. NaN where a row was dropped."""
        evidence = self.cross_fit().evidence
        return evidence.in_input_order(evidence.scores())

    @property
    def _refit(self) -> Refit:
        if not isinstance(self, Predictor):
            return None
        return lambda x: self._fitted()[1].predict(x, self.n_jobs).outcomes

    def _comparison(self, arm: object, against: object, propensity: Any) -> tuple[Evidence, Arms]:
        fit = self.cross_fit().with_propensity(propensity)
        schema = fit.dataset.schema
        if len(pairs := contrasts(schema, arm, against)) > 1:
            others = listing((schema.arms[other] for other, _ in pairs), 20)
            raise InputError(
                f"There are several arms: {others}. Name one with arm=, or see average_effects()."
            )
        return fit.evidence, pairs[0]


def _checked(estimand: str) -> str:
    if str(estimand).upper() not in ESTIMANDS:
        raise InputError(f"The estimand must be one of {listing(ESTIMANDS)}, not {estimand!r}.")
    return estimand.upper()
