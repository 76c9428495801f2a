"""Choosing a rule from the training rows, and judging it on rows that did not choose it.

The model's own choice is judged on out-of-bag predictions. A tree is cross-validated: each fold gets the tree
that the other folds choose. The model saw every fold, so a tree cannot follow its effects; it follows
those of a final stage that is fitted afresh each time. The rule that is returned has seen every row, so its
intervals also allow for the rows on which it departs from the held-out choice.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np
import pandas as pd

from ...data.dataset import Dataset
from ...data.errors import InputError
from ..inference.aipw import standard_error
from ..inference.analysis import CrossFit
from ..inference.evidence import Evidence
from ..inference.intervals import simultaneous
from ..inference.variation.heterogeneity import assess_heterogeneity
from ..nuisance.folds import assign_folds
from ..sampling import sample_rows
from .allocation import Price, Terms
from .estimates import Estimate, Sample
from .rule import SIMPLE, Rule, Valuation
from .tree import Leaf, predict_gains
from .tree_search import MAX_COLUMNS, MAX_DEPTH, best_tree, bin_columns

_FOLDS = 5
_FOLD_SEED = 7  # not the nuisances' folds
_MAX_FOLD_ROWS = 200_000  # for a fold's tree, which is only there to value the final one
_MAX_SMOOTHED_ROWS = 50_000
_PRICING_ROWS = 100_000
_BLOCK_ROWS = 2048
_MIN_UNITS = 10
_MIN_CHANGED = 0.05  # the share of rows whose arm differs from the simple rule's
_ROUNDING = 1e-9

Predict = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Recommendation:
    rule: Rule
    valuation: Valuation
    shares: tuple[float, ...]  # of the rows, by arm
    advantage: Estimate | None  # of targeting over the best single arm, where the estimate is positive
    level: float
    notes: tuple[str, ...]

    @property
    def targets(self) -> bool:
        return not isinstance(self.rule.tree, Leaf)

    @property
    def rivals(self) -> list[int]:
        """The arms that may do as well as the rule if given to all rows; none if the rule mixes arms."""
        lows = self.valuation.gain["low"].iloc[: len(self.shares)]
        unused = [arm for arm, share in enumerate(self.shares) if share == 0]
        return [arm for arm in unused if lows.iloc[arm] <= 0] if len(unused) == len(lows) - 1 else []


def recommend(
    fit: CrossFit,
    terms: Terms,
    depth: int | None,
    level: float = 0.95,
    n_jobs: int | None = 1,
    predict: Predict | None = None,
) -> Recommendation:
    """A targeted rule if it beats the best single arm on held-out rows, and otherwise that simple rule.

    `predict` gives the whole model's outcomes. Without it, the model's choice is valued as held out.
    """
    if depth is not None and not (isinstance(depth, Integral) and 1 <= depth <= MAX_DEPTH):
        raise InputError(f"A tree's depth is 1 to {MAX_DEPTH}, not {depth!r}. With none, the model chooses.")
    table, schema, sample = fit.evidence.table, fit.dataset.schema, Sample.of(fit.evidence, level)
    notes, advantage = list(sample.notes), None
    rule, valuation = Rule.simple(sample, terms), Valuation.of(schema, sample, terms, None)
    units = (pd.unique(fit.dataset.units[fit.dataset.arm == arm]) for arm in range(table.n_arms))
    if min(map(len, units)) < _MIN_UNITS:
        notes.append(f"Targeting was not tried: it takes {_MIN_UNITS} rows or clusters in each arm.")
    else:
        targeted, chances = _targeted_rule(fit, terms, depth, n_jobs)
        if not isinstance(targeted.tree, Leaf):
            drift = 0.0
            if depth or predict:
                targeted, drift = _as_deployed(targeted, predict, table, sample, chances)
            held_out = Valuation.of(schema, sample, terms, chances[sample.rows], drift)
            gain = Estimate(*held_out.gain.loc[SIMPLE])
            # Leaving a row out moves a flat model against it, so a loss here is no measure of anything.
            if gain.estimate > _ROUNDING * sample.scores.std():
                advantage = gain
                if gain.low > 0 or _is_corroborated(fit.evidence, rule, chances, level):
                    rule, valuation = targeted, held_out
        if depth and len(schema.covariates) > MAX_COLUMNS:
            notes.append(
                f"Trees were sought among the {MAX_COLUMNS} covariates that the effect follows most."
            )
    given = rule.assign(schema, table.x, fit.evidence.predicted, table.weights).chances(table.n_arms)
    shares = np.average(given, axis=0, weights=table.weights)
    return Recommendation(rule, valuation, tuple(shares.tolist()), advantage, level, tuple(notes))


def _as_deployed(
    rule: Rule, predict: Predict | None, table: Dataset, sample: Sample, held_out: np.ndarray
) -> tuple[Rule, float]:
    """The rule as users get it, and the standard error of the gap in value between it and the held-out one.

    A budget's price is set by the model's own predictions, which out-of-bag ones only resemble.
    """
    rows, terms, outcomes = sample_rows(len(table.y), _PRICING_ROWS), rule.terms, None
    x, weights = table.x[rows], table.weights[rows]
    if predict and rule.tree is None:
        outcomes = predict(x)
        rule = replace(rule, price=Price.fit(terms.gains(outcomes), weights, terms.spend, terms.budget))
    departures = rule.assign(table.schema, x, outcomes, weights).chances(table.n_arms) - held_out[rows]
    _, own, places = np.intersect1d(rows, sample.rows, assume_unique=True, return_indices=True)
    gaps = (departures[own] * terms.net(sample.scores[places])).sum(axis=1)
    error = standard_error(sample.weights[places] * gaps, sample.units[places])
    return rule, error * np.sqrt(len(sample.rows) / len(places))


def _is_corroborated(evidence: Evidence, simple: Rule, chances: np.ndarray, level: float) -> bool:
    """Whether a gain that could be chance has other support: the rule matters, and the effect does vary.

    The test for variation has far more power than the gain's interval, above all where weights are uneven.
    """
    table = evidence.table
    mix = simple.assign(table.schema, table.x, None, table.weights).chances(table.n_arms)
    if np.average(np.abs(chances - mix).sum(axis=1) / 2, weights=table.weights) < _MIN_CHANGED:
        return False
    each = simultaneous(level, table.n_arms - 1)
    tests = (assess_heterogeneity(evidence, (arm, 0), each) for arm in range(1, table.n_arms))
    return any(test is not None and test.varies for test in tests)


def _targeted_rule(
    fit: CrossFit, terms: Terms, depth: int | None, n_jobs: int | None
) -> tuple[Rule, np.ndarray]:
    """The rule that all the rows choose, and each row's chances of the arms under one that it did not."""
    evidence, table, observed = fit.evidence, fit.evidence.table, slice(len(fit.dataset.y))
    if depth is None:
        gains = terms.gains(evidence.predicted)
        price = Price.fit(gains, table.weights, terms.spend, terms.budget)
        return Rule(terms, None, price), price.assign(gains, terms.spend).chances(table.n_arms)

    columns = bin_columns(table.schema, fit.dataset.x)
    weights = table.weights / evidence.chance.sum(axis=1)  # rows with an outcome stand for those without

    def tree_rule(rows: np.ndarray) -> Rule:
        gains = terms.gains(_smoothed_scores(fit, rows, n_jobs))
        return Rule(terms, *best_tree(columns, rows, gains, weights[rows], depth, terms))

    folds, chances = assign_folds(table, _FOLDS, _FOLD_SEED), np.empty(evidence.predicted.shape)
    for fold in range(_FOLDS):
        others = np.flatnonzero(folds[observed] != fold)
        rule, held_out = tree_rule(others[sample_rows(len(others), _MAX_FOLD_ROWS)]), folds == fold
        assert rule.tree is not None
        gains = predict_gains(rule.tree, table.schema.encoder, table.x[held_out])
        chances[held_out] = rule.price.assign(gains, terms.spend).chances(table.n_arms)
    return tree_rule(np.arange(len(fit.dataset.y))), chances


def _smoothed_scores(fit: CrossFit, rows: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """The rows' outcomes by a final stage that is fitted to them alone, and given only the model's baseline.

    Scores are so noisy that the best tree for them follows chance, unless the rows are very many.
    """
    if len(fit.dataset.y) > _MAX_SMOOTHED_ROWS:
        return fit.scores[rows]
    from ..final_stage.fit import fit_final_stage  # numba and torch are loaded only for a tree
    from ..threads import ThreadPool

    part, chances = _subset(fit.dataset, rows), fit.propensity.scores[rows]
    baseline = (chances * fit.evidence.predicted[rows]).sum(axis=1, keepdims=True)
    outcomes = baseline.repeat(part.n_arms, axis=1)
    with ThreadPool(n_jobs) as threads:
        stage, _ = fit_final_stage(part, outcomes, chances, 0, threads)
    blocks = np.array_split(np.arange(len(rows)), len(rows) // _BLOCK_ROWS + 1)
    draws = (stage.outcome_draws(part.x[block], outcomes[block], chances[block]) for block in blocks)
    return np.concatenate([draw.mean(axis=0, dtype=float).T for draw in draws])


def _subset(dataset: Dataset, rows: np.ndarray) -> Dataset:
    cluster = None if dataset.cluster is None else np.unique(dataset.cluster[rows], return_inverse=True)[1]
    weight = None if dataset.weight is None else dataset.weight[rows] / dataset.weight[rows].mean()
    return Dataset(
        dataset.x[rows], dataset.y[rows], dataset.arm[rows], dataset.schema, cluster, weight=weight
    )
