"""The questions about averages that a fitted search and a stored study both answer."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ...data.dataset import Dataset
from ...data.encoding.labels import listing
from ...data.errors import InputError
from ...data.prepare import with_propensity
from ..nuisance.baseline import baseline_correction
from ..nuisance.propensity import Propensity, estimate_propensity
from .aipw import ESTIMANDS, AverageEffect, Evidence
from .averages import effects_by_group, gather_evidence, supported_effect
from .groups import groups_of
from .scores import doubly_robust_scores, filled_outcomes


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
        return gather_evidence(self.dataset, self.oob_outcomes, self.propensity)

    @cached_property
    def scores(self) -> np.ndarray:
        """(rows, arms) doubly robust scores for the dataset's own rows."""
        outcomes = filled_outcomes(self.dataset, self.oob_outcomes)
        outcomes += baseline_correction(self.dataset, self.dataset.y - self.dataset.observed(outcomes))[
            :, None
        ]
        return doubly_robust_scores(self.dataset, outcomes, self.propensity)

    def with_propensity(self, known: Any) -> "CrossFit":
        return self if known is None else CrossFit(with_propensity(self.dataset, known), self.oob_outcomes)


class Analysis:
    def cross_fit(self) -> CrossFit:
        raise NotImplementedError

    def average_effect(
        self, estimand: str = "ATE", *, propensity: Any = None, level: float = 0.95
    ) -> AverageEffect:
        """The doubly robust "ATE", "ATT" or "ATO", with its interval.

        Where overlap is too poor for the estimand, the result is the ATO, so named, with a `note` saying why;
        where there is no overlap at all, `OverlapError` is raised.

        propensity: an experiment's known chance of treatment, as one number or one a row.
        """
        return supported_effect(
            self.cross_fit().with_propensity(propensity).evidence, _checked(estimand), level
        )

    def doubly_robust_scores(self) -> np.ndarray:
        """(rows, arms) AIPW scores, the control first. NaN where a row was dropped."""
        fit = self.cross_fit()
        return fit.dataset.in_input_order(fit.scores)

    def group_effects(
        self, by: Any, estimand: str = "ATE", *, propensity: Any = None, level: float = 0.95
    ) -> pd.DataFrame:
        """`average_effect` within each group: a row for each, with the estimand that the group supports.

        by: a covariate's name (many-valued numbers are cut at their quartiles), or one label a row.
        """
        fit = self.cross_fit().with_propensity(propensity)
        return effects_by_group(fit.evidence, groups_of(fit.dataset, by), _checked(estimand), level)


def _checked(estimand: str) -> str:
    if str(estimand).upper() not in ESTIMANDS:
        raise InputError(f"The estimand must be one of {listing(ESTIMANDS)}, not {estimand!r}.")
    return estimand.upper()
