"""Fitting a blend: weighing the leading bags, training them again under uneven noise, and the final stage."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from ...data.dataset import Dataset
from ..final_stage.fit import fit_final_stage, row_precision
from ..metrics import observed_r2
from ..sampling import sample_rows
from ..settings import blend_margin
from ..threads import ThreadPool
from .bag import Bag
from .bagging import Bagging
from .blend import Blend, pool_bags
from .fitted import Fit

_SMALLEST_WEIGHT = 0.03  # of the largest: a lighter bag is not worth its time in predicting
# With this many rows, members agree so well that a few predict as well as all of them, and far sooner.
_MANY_ROWS, _ENOUGH_MEMBERS = 50_000, 24
_RELIABILITY_ROWS = 2000
_WORTHWHILE_EFFICIENCY = 1.3  # the variance of a plain mean over that of a precision-weighted one
_RETRAINED_BAGS = 3


class _Candidate(NamedTuple):
    key: int  # a bag that was trained again has the key of its original
    bag: Any
    outcomes: Any  # out of bag
    score: Any


def fit_blend(
    dataset: Dataset,
    fits: Mapping[int, Fit],
    bagging: Callable[[int], Bagging],
    propensity: np.ndarray,
    seed: int,
    n_jobs: int | None,
) -> tuple[Fit, dict[int, float]]:
    """The blend of bags that were fitted to `dataset`, and the weights of those that it uses.

    `bagging` gives the training of the bag with a key.
    """
    candidates = [_Candidate(key, fit.model, fit.oob_outcomes, fit.oob_score) for key, fit in fits.items()]
    used, weights, networks = _weighed(dataset, candidates)
    with ThreadPool(n_jobs) as threads:
        precision: Any = row_precision(dataset, networks, seed, threads)
    if np.mean(1 / precision) > _WORTHWHILE_EFFICIENCY:
        used, weights, networks = _weighed(dataset, _with_retrained(dataset, candidates, bagging, precision))
        precision = None
    bags = [candidate.bag for candidate in used]
    if len(dataset.y) > _MANY_ROWS:
        bags = [Bag(bag.members.first(_ENOUGH_MEMBERS)) for bag in bags]
    reliability = _reliability(bags, weights, dataset.x, n_jobs)
    with ThreadPool(n_jobs) as threads:
        stage, outcomes = fit_final_stage(
            dataset, networks, propensity, seed, threads, reliability=reliability, precision=precision
        )
    keys = np.array([candidate.key for candidate in used])
    shares = {int(key): float(weights[keys == key].sum()) for key in np.unique(keys)}
    return Fit(Blend(bags, weights, stage), outcomes, observed_r2(dataset, outcomes)), shares


def blend_weights(scores: np.ndarray, units: int) -> np.ndarray:
    """Exponential weights, exp(-n (loss / least loss - 1) / 8), from out-of-bag R²: a tempered likelihood."""
    weights = np.exp((scores - scores.max()) / blend_margin(scores.max(), units))
    weights[weights < _SMALLEST_WEIGHT] = 0
    return weights / weights.sum()


def mean_outcomes(dataset: Dataset, oob_outcomes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted mean of (bags, rows, arms). A row that was in every member's bag gets its arm's mean."""
    arm_means = np.bincount(dataset.arm, dataset.y) / np.bincount(dataset.arm)
    totals = np.tensordot(weights, np.isfinite(oob_outcomes), 1)
    return np.where(
        totals > 0, np.tensordot(weights, np.nan_to_num(oob_outcomes), 1) / totals.clip(1e-12), arm_means
    )


def _weighed(
    dataset: Dataset, candidates: list[_Candidate]
) -> tuple[list[_Candidate], np.ndarray, np.ndarray]:
    """The candidates that have any weight, those weights, and their mean out-of-bag outcomes."""
    weights = blend_weights(np.array([candidate.score for candidate in candidates]), dataset.units.max() + 1)
    used, weights = list(compress(candidates, weights)), weights[weights > 0]
    return used, weights, mean_outcomes(dataset, np.array([one.outcomes for one in used]), weights)


def _with_retrained(
    dataset: Dataset, candidates: list[_Candidate], bagging: Callable[[int], Bagging], precision: np.ndarray
) -> list[_Candidate]:
    """The candidates, and the best few of them trained again with rows weighted by their precision.

    That neglects the noisy rows, where the effect may be. So both kinds compete, on a score that weights rows
    by the root of their precision, which leaves each row as much noise in a difference between two scores.
    """
    scoring = replace(dataset, weight=dataset.weights * np.sqrt(precision))
    precision = precision / np.average(precision, weights=dataset.weights)

    def scored(key: int, bag: Any, outcomes: Any) -> _Candidate:
        return _Candidate(key, bag, outcomes, observed_r2(scoring, outcomes))

    candidates = [scored(key, bag, outcomes) for key, bag, outcomes, _ in candidates]
    for key, *_ in sorted(candidates, key=lambda candidate: -candidate.score)[:_RETRAINED_BAGS]:
        plain = bagging(key)
        fit = replace(plain, members=min(plain.members, _ENOUGH_MEMBERS), precision=precision).grow()
        candidates.append(scored(key, fit.model, fit.oob_outcomes))
    return candidates


def _reliability(bags: list[Bag], weights: np.ndarray, x: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """For each treated arm, its effect's variance between rows, over that plus the one between members."""
    outcomes, between_members = pool_bags(bags, weights, x[sample_rows(len(x), _RELIABILITY_ROWS)], n_jobs)
    between_rows = (outcomes[:, 1:] - outcomes[:, :1]).var(axis=0, dtype=float)
    return between_rows / (between_rows + between_members[:, 1:].mean(axis=0) + np.finfo(float).tiny)
