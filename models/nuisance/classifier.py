"""Cross-fitted class probabilities: a stack of ridge logistic regression and boosted trees.

    log p(k | x) = log share(k) + Σ_learners a (log p_learner(k | x) - log share(k)) + const

The coefficients a ≥ 0 minimise the held-out log-loss. Above 1, they undo a learner's shrinkage.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sklearn
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from ..sampling import sample_rows
from .folds import Split
from .learners import boosted_trees, for_each_fold, in_blocks, standardised

_INVERSE_PENALTIES = (1e-3, 1e-2, 0.1, 1.0, 10.0)
_MIN_BOOSTING_CLASS = 40
_MAX_STRETCH = 1.5
_STACKING_ROWS = 100_000
_MAX_CODED_ROWS = 400_000
_BINS = 255
_FLOOR = 1e-6


def class_probabilities(
    x: np.ndarray, labels: np.ndarray, weight: np.ndarray | None, splits: Sequence[Split], seed: int = 0
) -> tuple[np.ndarray, str]:
    """(rows, classes) probabilities, and the learner with most say in them: "logistic" or "boosted"."""
    task = _Task(labels, weight, splits, log_softmax(np.log(np.bincount(labels, weight))))
    # The learners are called dozens of times on checked arrays. An unfinished fit just loses on log-loss.
    with (
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        sklearn.config_context(assume_finite=True, skip_parameter_validation=True),
    ):
        logits = {"logistic": _logistic(task, standardised(x))}
        if np.sort(np.bincount(labels))[-2] >= _MIN_BOOSTING_CLASS:
            logits["boosted"] = _boosted(task, quantile_codes(x), seed)
    stack = np.stack(list(logits.values()), axis=-1)
    coefficients = task.stacking_coefficients(stack)
    chances = softmax(task.prior + stack @ coefficients, axis=1).clip(_FLOOR)
    return chances / chances.sum(axis=1, keepdims=True), list(logits)[coefficients.argmax()]


@dataclass(frozen=True)
class _Task:
    labels: np.ndarray
    weight: np.ndarray | None
    splits: Sequence[Split]
    prior: np.ndarray  # each class's log share

    def held_out_logits(self, learners: Sequence[Any], x: np.ndarray, fewest: int = 1) -> np.ndarray:
        """Log-probabilities less the prior, by one learner for each split; 0 for a class that it lacked."""
        logits = np.zeros((len(x), len(self.prior)))

        def fit(fold: int) -> None:
            learner, (training, held_out) = learners[fold], self.splits[fold]
            counts = np.bincount(self.labels[training])
            rows = training[counts[self.labels[training]] >= fewest]
            if np.count_nonzero(counts >= fewest) > 1:
                learner.fit(x[rows], self.labels[rows], None if self.weight is None else self.weight[rows])
                chances = in_blocks(learner.predict_proba, x, held_out).clip(_FLOOR)
                logits[np.ix_(held_out, learner.classes_)] = np.log(chances) - self.prior[learner.classes_]

        for_each_fold(fit, range(len(self.splits)), len(x))
        return logits

    def loss(self, logits: np.ndarray) -> float:
        own = log_softmax(self.prior + logits, axis=1)[np.arange(len(logits)), self.labels]
        return -float(np.average(own, weights=self.weight))

    def stacking_coefficients(self, stack: np.ndarray) -> np.ndarray:
        rows, learners = sample_rows(len(stack), _STACKING_ROWS), stack.shape[-1]
        stack, own = stack[rows], np.eye(len(self.prior))[self.labels[rows]]
        own_weight = own * (1 if self.weight is None else self.weight[rows, None])

        def loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
            logs = log_softmax(self.prior + stack @ coefficients, axis=1)
            errors = np.exp(logs) * own_weight.sum(axis=1, keepdims=True) - own_weight
            return -np.sum(own_weight * logs), np.tensordot(errors, stack, 2)

        start, bounds = np.full(learners, 1 / learners), [(0, _MAX_STRETCH)] * learners
        return minimize(loss_and_gradient, start, jac=True, bounds=bounds, tol=1e-7).x


def _logistic(task: _Task, x: np.ndarray) -> np.ndarray:
    """Down the path of penalties, for as long as the held-out loss falls."""
    learners = [LogisticRegression(warm_start=True, tol=1e-3) for _ in task.splits]
    best, lowest = np.empty(0), np.inf
    for inverse_penalty in _INVERSE_PENALTIES:
        for learner in learners:
            learner.C = inverse_penalty
        logits = task.held_out_logits(learners, x)
        if (loss := task.loss(logits)) > lowest - 1 / len(x):
            return logits if loss < lowest else best
        best, lowest = logits, loss
    return best


def _boosted(task: _Task, x: np.ndarray, seed: int) -> np.ndarray:
    leaves = int(np.clip(np.sqrt(len(task.splits[0][0])) / 10, 4, 16))
    stopping: dict[str, Any] = {"early_stopping": True, "validation_fraction": 0.15, "n_iter_no_change": 8}
    boosted = boosted_trees(300, leaves, seed, True, learning_rate=0.2, l2_regularization=5.0, **stopping)
    return task.held_out_logits([sklearn.clone(boosted) for _ in task.splits], x, fewest=10)


def quantile_codes(x: np.ndarray) -> np.ndarray:
    """Features as bin numbers. Each boosted fit would otherwise spend longer on bins than on trees."""
    if len(x) > _MAX_CODED_ROWS:
        return x  # the fits use only some of these rows, and predicting needs no bins
    sample = np.sort(x[sample_rows(len(x))], axis=0)
    edges = sample[np.linspace(0, len(sample) - 1, _BINS).astype(int)[:-1]]
    codes = np.empty(x.shape, np.uint8)
    for column in range(x.shape[1]):
        codes[:, column] = np.unique(edges[:, column]).searchsorted(x[:, column])
    return codes
