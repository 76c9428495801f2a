"""What every estimate needs of each row: its outcomes, its chances and its weights."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...data.dataset import Dataset
from ..nuisance.balancing import balanced, balancing_basis, effective_parameters
from ..nuisance.baseline import corrected_outcomes
from ..nuisance.propensity import Propensity, estimate_response
from ..nuisance.sites import Sites, demeaned, find_sites
from ..sampling import sample_rows
from .intervals import Atom
from .scores import filled_outcomes, propensity_floor

Arms = tuple[int, ...]  # the arms compared; a contrast is (arm, reference), and the ATT is for the first
Rows = np.ndarray | slice
ALL = slice(None)


class Weighting(NamedTuple):
    population: np.ndarray  # each row's share of the estimand's population
    weights: np.ndarray  # each row's share of its own arm, once the arm resembles that population


@dataclass(frozen=True)
class Evidence:
    """The rows with an outcome, then those without. No prediction was fitted to its own row."""

    source: Dataset  # as it was given
    table: Dataset  # all of the rows; `y` is NaN where there is no outcome
    predicted: np.ndarray  # (rows, arms) the model's own outcomes
    outcomes: np.ndarray  # the same, with the baseline corrected
    propensity: Propensity
    chance: np.ndarray  # (rows, arms) of both getting the arm and having an outcome
    sites: Sites | None = None
    _weightings: dict[tuple[str, Arms], np.ndarray] = field(default_factory=dict, init=False)

    @classmethod
    def gather(
        cls, dataset: Dataset, outcomes: np.ndarray, propensity: Propensity, unobserved: np.ndarray | None
    ) -> "Evidence":
        table, chance = dataset, propensity.scores
        if dataset.unobserved is not None:
            table = _pooled(dataset, dataset.unobserved)
            propensity, response = estimate_response(table)
            chance = propensity.scores * response
            # One function must predict for both kinds of row, so without the one the other is of no use.
            blank = np.full(chance.shape, np.nan)
            outcomes = blank if unobserved is None else np.concatenate([outcomes, unobserved])
        predicted, sites = filled_outcomes(dataset, outcomes), find_sites(table)
        corrected = corrected_outcomes(table, predicted, sites.codes if sites and sites.varies else None)
        return cls(dataset, table, predicted, corrected, propensity, chance, sites)

    @property
    def by_design(self) -> bool:
        """Whether every chance is known, so that weighting leaves no bias."""
        return self.propensity.model == "known" and self.source.unobserved is None

    @cached_property
    def observed(self) -> np.ndarray:
        return ~np.isnan(self.table.y)

    @cached_property
    def residual(self) -> np.ndarray:
        return np.nan_to_num(self.table.y - self.table.observed(self.outcomes))

    @cached_property
    def sampling_weights(self) -> np.ndarray:
        return self.table.weights

    @cached_property
    def units(self) -> np.ndarray:
        return self.table.units

    @cached_property
    def strata(self) -> np.ndarray:
        return self.sites.codes if self.sites and self.sites.varies else np.zeros(len(self.units), np.int64)

    @cached_property
    def shares(self) -> np.ndarray:
        """By arm, the mean of `chance`, as the rows show it."""
        return np.bincount(self.source.arm, self.source.weights) / self.sampling_weights.sum()

    @cached_property
    def atom(self) -> Atom | None:
        return Atom.of(self.source.y)

    @cached_property
    def prognosis(self) -> np.ndarray:
        """The prognostic score: the expected outcome, over the arms, against the mean of the row's site."""
        return demeaned(self.outcomes @ (self.shares / self.shares.sum()), self.strata, self.sampling_weights)

    @cached_property
    def model_error(self) -> float:
        """The outcome model's mean squared error, as noise variance × effective parameters / rows."""
        if self.by_design:
            return 0.0
        rows = sample_rows(len(self.source.y))
        baseline = (self.prognosis + self.residual)[rows]
        noise = demeaned(self.residual, self.table.arm, self.sampling_weights * self.observed)[rows]
        return float(noise.var() * effective_parameters(self._basis[rows, 1:], baseline) / len(self.source.y))

    def from_input_order(self, values: Any) -> pd.Series:
        parts = (part for part in (self.source, self.source.unobserved) if part is not None)
        return pd.concat([part.from_input_order(values) for part in parts], ignore_index=True)

    def in_input_order(self, values: np.ndarray) -> np.ndarray:
        spread = self.source.in_input_order(values[self.observed])
        if (lost := self.source.unobserved) is not None:
            spread[lost.kept] = values[~self.observed]
        return spread

    def in_arms(self, arms: Arms, rows: Rows = ALL) -> np.ndarray:
        """Whether each row has an outcome under one of the arms."""
        return np.isin(np.arange(self.table.n_arms), arms)[self.table.arm[rows]] & self.observed[rows]

    def has_counterparts(self, arms: Arms, rows: Rows = ALL) -> np.ndarray:
        """Whether each row's stratum holds all of the arms among `rows`."""
        strata = self.strata[rows]
        return np.all([np.bincount(strata, self.in_arms((arm,), rows)) for arm in arms], axis=0)[strata]

    def weighting(self, estimand: str, arms: Arms, rows: Rows = ALL) -> Weighting:
        """Weights are balanced over the whole table, and then normalised within `rows`."""
        key = estimand, tuple(sorted(arms)) if estimand != "ATT" else arms
        if key not in self._weightings:
            self._weightings[key] = self._balanced_weights(estimand, arms)
        return self._normalised(estimand, arms, self._weightings[key][rows], rows)

    def scores(self) -> np.ndarray:
        """(rows, arms) doubly robust scores, whose weighted means are the arms' adjusted means."""
        scores, share = self.outcomes.copy(), self.sampling_weights / self.sampling_weights.sum()
        for arm in range(self.table.n_arms):
            own = self.weighting("ATE", (arm,) if self.strata.any() else tuple(range(self.table.n_arms)))
            scores[:, arm] += (self.table.arm == arm) * own.weights / share * self.residual
        return scores

    @cached_property
    def _basis(self) -> np.ndarray:
        return balancing_basis(self.table.x, self.prognosis, self.chance)

    def _tilt(self, estimand: str, arms: Arms, rows: Rows) -> np.ndarray:
        """The density of the estimand's population, relative to that of all rows."""
        if estimand == "ATO":
            return 1 / (1 / self.chance[rows][:, arms]).sum(axis=1)
        return self.propensity.scores[rows, arms[0]] if estimand == "ATT" else np.ones(1)

    def _normalised(self, estimand: str, arms: Arms, raw: np.ndarray, rows: Rows) -> Weighting:
        arm, strata = self.table.arm[rows], self.strata[rows]
        population = self.sampling_weights[rows] * self.has_counterparts(arms, rows)
        # These forms have the tilt as their expectation, and are the least hurt by a wrong propensity.
        if estimand == "ATT":
            population *= arm == arms[0]
        elif estimand == "ATO":
            own = self.chance[rows][np.arange(len(arm)), arm]
            population *= self.in_arms(arms, rows) * (self._tilt(estimand, arms, rows) / own) ** 2
        population /= population.sum() or 1
        cells = strata * self.table.n_arms + arm
        totals = np.bincount(strata, population)[strata]
        return Weighting(population, raw * totals / np.bincount(cells, raw).clip(1e-300)[cells])

    def _balanced_weights(self, estimand: str, arms: Arms) -> np.ndarray:
        table, chance = self.table, self.table.observed(self.chance)
        if estimand != "ATO":
            floor = propensity_floor(self.source, self.propensity)[table.arm] * self.shares.sum()
            if estimand == "ATT":  # their own propensity cancels, so it needs no floor
                floor = np.where(table.arm == arms[0], floor * self.propensity.scores[:, arms[0]], floor)
            chance = np.maximum(chance, floor)
        raw = self.sampling_weights * self.in_arms(arms) * self._tilt(estimand, arms, ALL) / chance
        if self.by_design:
            return raw
        population, weights = self._normalised(estimand, arms, raw, ALL)
        target = population.astype(np.float32) @ self._basis
        for arm in arms:
            if len(rows := np.flatnonzero((table.arm == arm) & (weights > 0))):
                weights[rows] = balanced(self._basis[rows], weights[rows], target, self.strata[rows])
        return weights


def _pooled(observed: Dataset, lost: Dataset) -> Dataset:
    arrays = {
        name: np.concatenate([getattr(observed, name), getattr(lost, name)])
        for name in ("x", "y", "arm", "cluster", "propensity", "weight")
        if getattr(observed, name) is not None
    }
    return replace(observed, **arrays, unobserved=None, kept=None, index=None)  # type: ignore[arg-type]
