"""A Bayesian R-learner whose functions are the networks' own, scaled, plus sums of sparse product terms.

    link E[Y | x, A] = m(x) + Σ_a ([A = a] - e_a(x)) τ_a(x)
    m, τ_a = level + slope * (the networks' function) + Σ coefficient * (one to three curves or steps)

The networks' functions are out of bag, so the slopes keep only what holds on rows that they did not see.
Sources: Robinson's residuals as in `inference/r_learner.py`; separate priors for the baseline and the effect
as in Hahn, Murray and Carvalho's Bayesian causal forest, as stochtree's `BCFModel` documents it.
"""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from .link import Link
from .posterior import Posterior

_UNMODELLED = 0.2  # of the variance between members


@dataclass(frozen=True)
class FinalStage:
    link: Link
    shares: np.ndarray  # (arms,) stand in for the propensity on new rows
    centres: np.ndarray  # (parts,) of the networks' functions
    covariates: np.ndarray  # the columns that terms may use, before the networks' baseline
    posterior: Posterior
    averages: np.ndarray  # (draws, arms): the mean outcomes of some training rows

    def predict(
        self, x: np.ndarray, networks: np.ndarray, network_variance: np.ndarray, reference: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's outcomes, and the standard deviation of their differences from arm `reference`'s.

        The posterior takes the networks' effects as given, so the variance between their members is added:
        for the part of them that is kept, and a little for the shapes that they see and the terms lack.
        Where the data are too few to show variation the draws are nearly constant, so the average effect's
        variance is added too: the less that is known of it, the more a row's effect may differ from it.
        """
        draws = self.outcome_draws(x, networks)
        variance = (draws - draws[:, [reference]]).var(axis=0).T
        kept = np.r_[0, np.mean(self.posterior.fixed[:, 1 : len(self.shares), 1] ** 2, axis=0)]
        variance = variance + (np.maximum(kept, kept[reference]) + _UNMODELLED) * network_variance
        variance += (self.averages - self.averages[:, [reference]]).var(axis=0)
        return draws.mean(axis=0, dtype=float).T, np.sqrt(variance)

    def outcome_draws(
        self, x: np.ndarray, networks: np.ndarray, shares: np.ndarray | None = None
    ) -> np.ndarray:
        """(draws, arms, rows), from the networks' outcomes, (rows, arms)."""
        shares = self.shares[None] if shares is None else shares
        scores = self.link.scores(networks)
        functions = self.posterior.functions(
            term_inputs(x, self.covariates, scores, self.shares),
            network_functions(scores, shares) - self.centres[:, None],
        )
        by_arm = loadings_of(len(self.shares)).T @ functions[:, 1:]
        return self.link.outcomes(
            by_arm + functions[:, :1] - (by_arm * shares.T.astype(np.float32)).sum(axis=1, keepdims=True)
        )

    def describe(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_description(cls, parts: dict[str, Any]) -> Self:
        link, posterior = Link(**parts["link"]), Posterior(**parts["posterior"])
        return cls(link, parts["shares"], parts["centres"], parts["covariates"], posterior, parts["averages"])


def loadings_of(arms: int) -> np.ndarray:
    """(effect parts, arms). Several treatments also have a part in common."""
    own = np.eye(arms, dtype=np.float32)[1:]
    return own if arms == 2 else np.vstack([own, own.sum(axis=0)])


def network_functions(scores: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The networks' function for each part, (parts, rows)."""
    effects = (scores[:, 1:] - scores[:, :1]).T
    common = [np.zeros(len(scores))] * (len(effects) > 1)
    return np.vstack([(scores * shares).sum(axis=1), effects, *common])


def term_inputs(x: np.ndarray, covariates: np.ndarray, scores: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The chosen columns, then the networks' baseline, which an effect often follows."""
    return np.column_stack([x[:, covariates], (scores @ shares).astype(np.float32)])
