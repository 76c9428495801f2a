"""Where the outcome or an effect jumps. Smooth networks blur a jump unless they are given it as an input."""

from dataclasses import replace

import numpy as np

from ...data.dataset import Dataset
from ..sampling import sample_rows
from ..threads import ThreadPool
from .fit import MOST_COVARIATES, Plan, fit_final_stage
from .sampling import Sweeps

_PLAN = Plan(
    chains=2, sweeps=Sweeps(burn_in=25, held_out=1, settling=5, draws=10), baseline_terms=30, effect_terms=20
)
_ROWS = 50_000
_MOST_THRESHOLDS = 16


def find_thresholds(dataset: Dataset, propensity: np.ndarray, seed: int, n_jobs: int | None) -> np.ndarray:
    """(thresholds, 2): the column and the value of each step in at least half of the draws, with no networks.

    Every row helps to choose them, which flatters an out-of-bag score, so only sure ones are taken.
    """
    if dataset.x.shape[1] > MOST_COVARIATES:
        return np.zeros((0, 2))
    rows = sample_rows(len(dataset.y), _ROWS)
    rows = np.union1d(rows, np.unique(dataset.arm, return_index=True)[1])
    by_row = {name: getattr(dataset, name)[rows] for name in ("x", "y", "arm")}
    weight = dataset.weights[rows] / dataset.weights[rows].mean()
    sample = replace(
        dataset, **by_row, weight=weight, cluster=np.unique(dataset.units[rows], return_inverse=True)[1]
    )
    arm_means = np.bincount(sample.arm, sample.y) / np.bincount(sample.arm)
    with ThreadPool(n_jobs) as threads:
        stage, _ = fit_final_stage(
            sample, np.tile(arm_means, (len(rows), 1)), propensity[rows], seed, threads, _PLAN
        )
    shares = stage.posterior.step_shares()
    sure = [step for step in sorted(shares, key=shares.__getitem__, reverse=True) if shares[step] >= 0.5]
    return np.array(sure[:_MOST_THRESHOLDS]).reshape(-1, 2)
