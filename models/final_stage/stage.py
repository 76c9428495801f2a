"""A Bayesian R-learner whose functions are the networks' own, scaled, plus sums of sparse product terms.

    link E[Y | x, A] = m(x) + Σ_a ([A = a] - e_a(x)) τ_a(x)
    m, τ_a = level + slope * (the networks' function) + Σ coefficient * (one to three curves or steps)

The networks' functions are out of bag, so the slopes keep only what holds on rows that they did not see.
Sources: Robinson's residuals as in `inference/r_learner.py`; separate priors for the baseline and the effect
as in Hahn, Murray and Carvalho's Bayesian causal forest, as stochtree's `BCFModel` documents it.
"""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
from threadpoolctl import threadpool_limits

from ...data.dataset import Dataset
from ..nuisance.folds import assign_folds
from ..sampling import sample_rows
from ..threads import ThreadPool
from .link import Link
from .posterior import Posterior

_BLOCK_ROWS = 1024
_MOST_COVARIATES = 500
_UNMODELLED = 0.2
Q = dict(
    lam=1,
    chains=4,
    sweeps=(17, 8, 4, 25),
    terms=(20, 12),
    slope=0.5,
    slope_sd=0.4,
    m_sd=0.2,
    lev=(0.5, 0.5),
    bu=0.6,
)


@dataclass(frozen=True)
class FinalStage:
    link: Link
    shares: np.ndarray  # (arms,) stand in for the propensity on new rows
    centres: np.ndarray  # (parts,) of the networks' functions
    covariates: np.ndarray  # the columns that terms may use, before the networks' baseline
    posterior: Posterior

    def predict(
        self, x: np.ndarray, networks: np.ndarray, network_variance: np.ndarray, reference: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's outcomes, and the standard deviation of their differences from arm `reference`'s.

        The posterior takes the networks' effects as given, so the variance between their members is added:
        for the part of them that is kept, and a little for the shapes that they see and the terms lack.
        """
        draws = self.outcome_draws(x, networks)
        variance = (draws - draws[:, [reference]]).var(axis=0).T
        kept = np.r_[0, np.mean(self.posterior.fixed[:, 1 : len(self.shares), 1] ** 2, axis=0)]
        variance = variance + (np.maximum(kept, kept[reference]) + _UNMODELLED) * network_variance
        return draws.mean(axis=0, dtype=float).T, np.sqrt(variance)

    def outcome_draws(
        self, x: np.ndarray, networks: np.ndarray, shares: np.ndarray | None = None
    ) -> np.ndarray:
        """(draws, arms, rows), from the networks' outcomes, (rows, arms)."""
        shares = self.shares[None] if shares is None else shares
        scores = self.link.scores(networks)
        functions = self.posterior.functions(
            self.features(x, scores), _functions(scores, shares) - self.centres[:, None]
        )
        by_arm = _loadings(len(self.shares)).T @ functions[:, 1:]
        return self.link.outcomes(
            by_arm + functions[:, :1] - (by_arm * shares.T.astype(np.float32)).sum(axis=1, keepdims=True)
        )

    def features(self, x: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return np.column_stack([x[:, self.covariates], (scores @ self.shares).astype(np.float32)])

    def describe(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_description(cls, parts: dict[str, Any]) -> Self:
        return cls(**parts | {"link": Link(**parts["link"]), "posterior": Posterior(**parts["posterior"])})


def _loadings(arms: int) -> np.ndarray:
    """(effect parts, arms). Several treatments also have a part in common."""
    own = np.eye(arms, dtype=np.float32)[1:]
    return own if arms == 2 else np.vstack([own, own.sum(axis=0)])


def _functions(scores: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The networks' function for each part, (parts, rows)."""
    effects = (scores[:, 1:] - scores[:, :1]).T
    common = [np.zeros(len(scores))] * (len(effects) > 1)
    return np.vstack([(scores * shares).sum(axis=1), effects, *common])


@threadpool_limits.wrap(limits=1)
def fit_final_stage(
    dataset: Dataset, networks: np.ndarray, propensity: np.ndarray, seed: int, threads: ThreadPool
) -> tuple[FinalStage, np.ndarray]:
    """The stage, and each row's outcomes from a chain that had not seen it. `networks` are out-of-bag outcomes."""
    from .basis import Basis
    from .chain import Regression
    from .noise import is_symmetric, precision_weights, tail_weight
    from .sampling import Sweeps, run_chains

    rows, arms = networks.shape
    link = Link.choose(dataset, networks)
    scores, shares = link.scores(networks), np.bincount(dataset.arm, dataset.weights) / rows
    stage = FinalStage(link, shares, None, _screened(dataset.x, scores), None)
    x = stage.features(dataset.x, scores)
    basis = Basis(x, 32 if rows < 600 else 64 if rows < 8000 else 128)
    residual = (dataset.y - dataset.observed(networks)) / link.unit
    tail, symmetric = np.inf, True
    if link.logistic:
        chances = link.outcomes(scores) / link.unit
        variances = chances * (1 - chances)
        # On this scale, it is these weights that make the exposure orthogonal to the baseline.
        propensity = propensity * variances / (propensity * variances).sum(axis=1, keepdims=True)
        information = dataset.observed(variances)
        precision = np.full(rows, 1 if dataset.schema.binary else information.mean() / np.mean(residual**2))
    else:
        information = precision = precision_weights(
            x, basis, residual, assign_folds(dataset, 3, seed), seed, threads
        )
        standardised = residual * np.sqrt(precision)
        tail = tail_weight(standardised)
        symmetric = is_symmetric(standardised, dataset.arm, tail)

    loadings = _loadings(arms)
    exposures = np.vstack([np.ones(rows), loadings[:, dataset.arm] - loadings @ propensity.T])
    functions, weights = _functions(scores, propensity), exposures**2 * information * dataset.weights
    centres = (weights * functions).sum(axis=1) / weights.sum(axis=1)
    fixed = np.stack([exposures, exposures * (functions - centres[:, None])], axis=1)
    means = np.array([[centres[0], 1]] + [[0, Q["slope"]]] * len(loadings))
    spreads = np.array([[3, Q["m_sd"]]] + [[Q["lev"][link.logistic], Q["slope_sd"]]] * len(loadings))
    terms = (Q["terms"][0], *[max(Q["terms"][1] // len(loadings) ** 0.5, 3)] * len(loadings))
    counts = _counts(dataset, exposures[-1] * residual * precision)
    target = (dataset.y - (0 if link.logistic else link.centre)) / link.unit
    regression = Regression(
        target,
        fixed,
        means,
        spreads**-2.0,
        tuple(map(int, terms)),
        precision,
        counts,
        tail,
        symmetric,
        link.logistic,
    )

    folds = assign_folds(dataset, Q["chains"], seed + 1)
    held_out, draws = run_chains(basis, regression, folds, Sweeps(*Q["sweeps"]), seed, threads)
    stage, outcomes = replace(stage, centres=centres), np.empty(networks.shape)

    def predict_fold(fold: int) -> None:
        blind = replace(stage, posterior=held_out[fold])
        for part in np.array_split(np.flatnonzero(folds == fold), rows // (4 * _BLOCK_ROWS) + 1):
            outcomes[part] = (
                blind.outcome_draws(dataset.x[part], networks[part], propensity[part]).mean(axis=0).T
            )

    threads.map(predict_fold, range(len(held_out)))
    return replace(stage, posterior=Posterior.of(basis, draws)), outcomes


def _counts(dataset: Dataset, influence: np.ndarray) -> np.ndarray:
    """How much of an independent observation each row is: its sampling weight, over the design effect."""
    weights = dataset.weights / np.mean(dataset.weights**2)
    influence = weights * influence
    clustered = np.sum(np.bincount(dataset.units, influence) ** 2)
    return weights / max(clustered / (influence @ influence + 1e-300), 1)


def _screened(x: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Every column; or of very many, those that the networks' baseline or effects follow most."""
    if x.shape[1] <= _MOST_COVARIATES:
        return np.arange(x.shape[1])
    rows = sample_rows(len(x))
    sample, functions = x[rows] - x[rows].mean(axis=0), _functions(scores[rows], np.ones(1))
    correlations = functions @ sample / np.outer(functions.std(axis=1) + 1e-9, sample.std(axis=0) + 1e-9)
    return np.sort(np.argsort(-np.abs(correlations).max(axis=0))[:_MOST_COVARIATES])
