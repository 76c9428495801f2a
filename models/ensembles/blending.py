"""Fitting a blend: weighing the leading bags, training them again under uneven noise, and the final stage."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Self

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


class _Mixture(NamedTuple):
    weights: dict[int, float]  # of the bags that it uses, by key
    bags: list[Any]
    outcomes: np.ndarray  # out of bag

    @classmethod
    def of(cls, dataset: Dataset, fits: Mapping[int, Fit]) -> Self:
        shares = blend_weights(np.array([fit.oob_score for fit in fits.values()]), dataset.units.max() + 1)
        used = {key: float(share) for key, share in zip(fits, shares, strict=True) if share}
        each = np.array([fits[key].oob_outcomes for key in used])
        return cls(used, [fits[key].model for key in used], mean_outcomes(dataset, each, shares[shares > 0]))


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
    mixture = _Mixture.of(dataset, fits)
    with ThreadPool(n_jobs) as threads:
        precision: Any = row_precision(dataset, mixture.outcomes, seed, threads)
    if np.mean(1 / precision) > _WORTHWHILE_EFFICIENCY:
        mixture, precision = _Mixture.of(dataset, _retrained(dataset, fits, bagging, precision)), None
    bags, weights = mixture.bags, np.array(list(mixture.weights.values()))
    if len(dataset.y) > _MANY_ROWS:
        bags = [Bag(bag.members.first(_ENOUGH_MEMBERS)) for bag in bags]
    reliability = _reliability(bags, weights, dataset.x, n_jobs)
    with ThreadPool(n_jobs) as threads:
        stage, outcomes = fit_final_stage(
            dataset, mixture.outcomes, propensity, seed, threads, reliability=reliability, precision=precision
        )
    return Fit(Blend(bags, weights, stage), outcomes, observed_r2(dataset, outcomes)), mixture.weights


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


def _retrained(
    dataset: Dataset, fits: Mapping[int, Fit], bagging: Callable[[int], Bagging], precision: np.ndarray
) -> dict[int, Fit]:
    """The best few bags, trained and scored with rows weighted by precision, so that noise does not lead."""
    precision = precision / np.average(precision, weights=dataset.weights)
    weighted = replace(dataset, weight=dataset.weights * precision)

    def score(fit: Any) -> float:
        return observed_r2(weighted, fit.oob_outcomes)

    def train(key: int) -> Fit:
        plain = bagging(key)
        fit = replace(plain, members=min(plain.members, _ENOUGH_MEMBERS), precision=precision).grow()
        return replace(fit, oob_score=score(fit))

    leaders = sorted(fits, key=lambda key: -score(fits[key]))[:_RETRAINED_BAGS]
    return {key: train(key) for key in sorted(leaders)}


def _reliability(bags: list[Bag], weights: np.ndarray, x: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """For each treated arm, its effect's variance between rows, over that plus the one between members."""
    outcomes, between_members = pool_bags(bags, weights, x[sample_rows(len(x), _RELIABILITY_ROWS)], n_jobs)
    between_rows = (outcomes[:, 1:] - outcomes[:, :1]).var(axis=0, dtype=float)
    return between_rows / (between_rows + between_members[:, 1:].mean(axis=0) + np.finfo(float).tiny)
