"""Sensitivity to omitted variables: how strong a hidden confounder must be to overturn an average effect.

A confounder that explains a share `a` of the outcome's unexplained variance, and a share `b` of the variance
that the weights would have had with it, moves the estimate by at most sqrt(a * b / (1 - b)) * S, where S² is
the product of the residuals' and the weights' mean squares. The robustness value is the a = b that reaches 0.
Sources: Chernozhukov et al. (2022), "Long Story Short", as in DoubleML; and for benchmarks, Cinelli and
Hazlett (2020), as in sensemakr's `ovb_partial_r2_bound`.
"""

from dataclasses import dataclass

import numpy as np

from ..nuisance.learners import standardised
from ..sampling import sample_rows
from .aipw import AverageEffect
from .evidence import Arms, Evidence

_MAX_FEATURES = 1_000


@dataclass(frozen=True)
class Benchmark:
    """A measured covariate's strength: its partial R² with the outcome and the treatment, in linear fits."""

    covariate: str
    outcome: float
    treatment: float

    @property
    def twin(self) -> tuple[float, float]:
        """Bounds on those shares for a hidden confounder that is as strong, and unrelated to the covariates.

        It explains as much out of the less that is left. Holding the treatment fixed also ties it to the
        covariate, which hides part of the covariate's own bearing on the outcome.
        """
        outcome, treatment = (share / max(1 - share, 1e-9) for share in (self.outcome, self.treatment))
        treatment = min(treatment, 1 - 1e-9)
        return min(outcome * (1 + treatment) / (1 - treatment), 1), treatment

    @property
    def bias_factor(self) -> float:
        outcome, treatment = self.twin
        return float(np.sqrt(outcome * treatment / (1 - treatment)))


@dataclass(frozen=True)
class Sensitivity:
    to_erase: float  # the share that could move the estimate to zero
    to_blur: float  # the share that could move the interval's near end to zero; 0 if it holds zero already
    benchmark: Benchmark | None  # the strongest measured confounder
    twin_bias: float  # the most that its hidden twin could move the estimate


def assess_sensitivity(evidence: Evidence, arms: Arms, effect: AverageEffect) -> Sensitivity:
    weights, sampling = evidence.weighting(effect.estimand, arms).weights, evidence.sampling_weights
    noise = 0.0
    for member in (evidence.in_arms((arm,)) for arm in arms):
        noise += np.cov(evidence.residual[member], aweights=sampling[member]) * sampling[member].sum()
    noise /= sampling[evidence.in_arms(arms)].sum()
    scale = max(float(np.sqrt(noise * np.sum(weights**2 / sampling) * sampling.sum())), 1e-100)
    near_end, benchmark = max(effect.low, -effect.high, 0), _strongest_covariate(evidence, arms)
    return Sensitivity(
        _robustness_value(abs(effect.estimate) / scale),
        _robustness_value(near_end / scale),
        benchmark,
        scale * benchmark.bias_factor if benchmark else np.nan,
    )


def e_value(ratio: float) -> float:
    """The least risk ratio, with both treatment and outcome, by which a confounder could explain `ratio`.

    E = RR + sqrt(RR (RR - 1)), with a ratio below 1 inverted first (VanderWeele and Ding 2017).
    """
    ratio = np.inf if ratio == 0 else max(ratio, 1 / ratio)
    return float(ratio + np.sqrt(ratio) * np.sqrt(ratio - 1))


def _robustness_value(bias: float) -> float:
    """The solution of share² / (1 - share) = bias²."""
    return float(2 * bias / (bias + np.hypot(bias, 2)))


def _strongest_covariate(evidence: Evidence, arms: Arms) -> Benchmark | None:
    table, rows = evidence.table, np.flatnonzero(evidence.in_arms(arms))
    rows = rows[sample_rows(len(rows))]
    if table.x.shape[1] > min(_MAX_FEATURES, len(rows) / 5):
        return None
    weights = evidence.sampling_weights[rows]
    columns = np.column_stack([standardised(table.x[rows]), table.arm[rows] == arms[0], table.y[rows]])
    columns = (columns - np.average(columns, axis=0, weights=weights)) * np.sqrt(weights)[:, None]
    names, blocks = zip(*((c.name, block) for c, block in table.schema.encoder.blocks()), strict=True)
    on_outcome = _partial_r2(columns[:, :-1], columns[:, -1], blocks)
    benchmarks = map(Benchmark, names, on_outcome, _partial_r2(columns[:, :-2], columns[:, -2], blocks))
    return max(benchmarks, key=lambda benchmark: benchmark.bias_factor)


def _partial_r2(x: np.ndarray, y: np.ndarray, blocks: tuple[slice, ...]) -> list[float]:
    """For each block of centred features, the share of the squared error without it that it removes."""
    inverse = np.linalg.inv(x.T @ x + 1e-4 * np.eye(x.shape[1]))  # one-hot blocks are collinear
    slopes = inverse @ (x.T @ y)
    error = np.sum((y - x @ slopes) ** 2) + 1e-9 * (y @ y) + np.finfo(float).tiny
    gains = [slopes[block] @ np.linalg.solve(inverse[block, block], slopes[block]) for block in blocks]
    return [float(gain / (gain + error)) for gain in gains]
