"""Setting up the final stage's regression from a table and the networks' outcomes, and sampling it."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from ...data.dataset import Dataset
from ..nuisance.folds import assign_folds
from ..nuisance.propensity import arm_shares
from ..sampling import sample_rows
from ..threads import ThreadPool
from .basis import Basis
from .chain import Regression
from .link import Link
from .noise import is_symmetric, precision_weights, tail_weight
from .posterior import Posterior
from .sampling import Sweeps, row_blocks, run_chains
from .stage import FinalStage, loadings_of, network_functions, term_inputs

# Prior standard deviations of a part's level and slope.
_BASELINE_SDS = 3.0, 0.1
_EFFECT_LEVEL_SD, _EFFECT_SLOPE_SD = 0.5, 0.4  # the slope's at a reliability of 1, which is its mean
_LEAST_SLOPE_SD = 0.02
_AVERAGED_ROWS = 1000
MOST_COVARIATES = 500


class Plan(NamedTuple):
    chains: int = 4
    sweeps: Sweeps = Sweeps(burn_in=17, held_out=8, settling=4, draws=25)
    baseline_terms: int = 20
    effect_terms: int = 12  # with two arms; each of many has fewer


_FULL = Plan()


@threadpool_limits.wrap(limits=1)  # the chains have a thread each, and results must not depend on the cores
def fit_final_stage(
    dataset: Dataset,
    networks: np.ndarray,
    propensity: np.ndarray,
    seed: int,
    threads: ThreadPool,
    plan: Plan = _FULL,
    reliability: np.ndarray | float = 0.5,
    precision: np.ndarray | None = None,
) -> tuple[FinalStage, np.ndarray]:
    """The stage, and each row's outcomes from a chain that had not seen it. `networks` are out of bag.

    reliability : for each treated arm, the share of the networks' variation in its effect that members share.
    precision : what `row_precision` gives, if that is at hand.
    """
    rows, arms = networks.shape
    link, shares = Link.choose(dataset, networks), arm_shares(dataset)
    scores = link.scores(networks)
    covariates = _screened(dataset.x, scores)
    basis = Basis(term_inputs(dataset.x, covariates, scores, shares), _bins(rows))
    residual = (dataset.y - dataset.observed(networks)) / link.unit
    if link.logistic:
        chances = link.outcomes(scores) / link.unit
        variances = chances * (1 - chances)
        # On this scale, it is these weights that make the exposure orthogonal to the baseline.
        propensity = propensity * variances / (propensity * variances).sum(axis=1, keepdims=True)
        information = dataset.observed(variances)
        dispersion = 1 if dataset.schema.binary else np.mean(residual**2) / information.mean()
        noise: dict[str, Any] = {"precision": np.full(rows, 1 / dispersion), "logistic": True}
    else:
        information = row_precision(dataset, networks, seed, threads) if precision is None else precision
        tail = tail_weight(standardised := residual * np.sqrt(information))
        symmetric = is_symmetric(standardised, dataset.arm, tail)
        noise = {"precision": information, "tail": tail, "symmetric": symmetric}

    loadings = loadings_of(arms)
    exposures = np.vstack([np.ones(rows), loadings[:, dataset.arm] - loadings @ propensity.T])
    functions, weights = network_functions(scores, propensity), exposures**2 * information * dataset.weights
    centres = (weights * functions).sum(axis=1) / weights.sum(axis=1)
    means, spreads = _priors(centres, np.broadcast_to(reliability, arms - 1))
    regression = Regression(
        target=(dataset.y - (0 if link.logistic else link.centre)) / link.unit,
        fixed=np.stack([exposures, exposures * (functions - centres[:, None])], axis=1),
        prior_means=means,
        prior_precisions=spreads**-2,
        terms=(plan.baseline_terms, *[round(plan.effect_terms / (arms - 1) ** 0.4)] * len(loadings)),
        counts=_counts(dataset, exposures[-1] * residual * noise["precision"]),
        **noise,
    )
    folds = assign_folds(dataset, plan.chains, seed + 1)
    held_out, draws = run_chains(basis, regression, folds, plan.sweeps, seed, threads)
    stage = FinalStage(link, shares, centres, covariates, Posterior.of(basis, draws), np.empty((0, arms)))
    some = sample_rows(rows, _AVERAGED_ROWS)
    stage = replace(stage, averages=stage.outcome_draws(dataset.x[some], networks[some]).mean(axis=2))
    outcomes = np.empty(networks.shape)

    def predict_fold(fold: int) -> None:
        blind = replace(stage, posterior=held_out[fold])
        for part in row_blocks(folds == fold):
            outcomes[part] = (
                blind.outcome_draws(dataset.x[part], networks[part], propensity[part]).mean(axis=0).T
            )

    threads.map(predict_fold, range(len(held_out)))
    return stage, outcomes


@threadpool_limits.wrap(limits=1)
def row_precision(dataset: Dataset, networks: np.ndarray, seed: int, threads: ThreadPool) -> np.ndarray:
    """1 / variance(x) about the networks' outcomes, with a mean of 1. All 1 where the link is logistic."""
    if (link := Link.choose(dataset, networks)).logistic:
        return np.ones(len(networks))
    scores, residual = link.scores(networks), (dataset.y - dataset.observed(networks)) / link.unit
    x = term_inputs(dataset.x, _screened(dataset.x, scores), scores, arm_shares(dataset))
    folds = assign_folds(dataset, 3, seed)
    return precision_weights(x, Basis(x, _bins(len(x))), residual, folds, seed, threads)


def _bins(rows: int) -> int:
    return 32 if rows < 600 else 64 if rows < 8000 else 128


def _priors(centres: np.ndarray, reliability: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The means and the standard deviations of each part's level and slope, (parts, 2)."""
    slopes = np.zeros(len(centres) - 1)  # the arms' common part has no function of the networks
    slopes[: len(reliability)] = reliability
    means = np.column_stack([0 * slopes, slopes])
    # A level is as free as the networks' is large, or terms that are nearly constant would stand in for it.
    levels = np.maximum(_EFFECT_LEVEL_SD, np.abs(centres[1:]))
    spreads = np.column_stack([levels, _EFFECT_SLOPE_SD * np.sqrt(slopes) + _LEAST_SLOPE_SD])
    return np.vstack([(centres[0], 1.0), means]), np.vstack([_BASELINE_SDS, spreads])


def _counts(dataset: Dataset, influence: np.ndarray) -> np.ndarray:
    """How much of an independent observation each row is: its sampling weight, over the design effect."""
    weights = dataset.weights / np.mean(dataset.weights**2)
    influence = weights * influence
    clustered = np.sum(np.bincount(dataset.units, influence) ** 2)
    return weights / max(clustered / (influence @ influence + 1e-300), 1)


def _screened(x: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Every column; or of very many, those that the networks' baseline or effects follow most."""
    if x.shape[1] <= MOST_COVARIATES:
        return np.arange(x.shape[1])
    rows = sample_rows(len(x))
    sample, functions = x[rows] - x[rows].mean(axis=0), network_functions(scores[rows], np.ones(1))
    correlations = functions @ sample / np.outer(functions.std(axis=1) + 1e-9, sample.std(axis=0) + 1e-9)
    return np.sort(np.argsort(-np.abs(correlations).max(axis=0))[:MOST_COVARIATES])
