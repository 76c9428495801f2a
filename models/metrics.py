"""Scores of predicted potential outcomes: against what was observed, and what a benchmark knows besides."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.dataset import Dataset, Holdout
from ..data.errors import InputError


@dataclass(frozen=True)
class Metric:
    label: str
    higher_is_better: bool = False


# In order of preference: the first that a study records is the one its figures show.
METRICS = {
    "auc": Metric("counterfactual AUC", higher_is_better=True),
    "pehe": Metric("PEHE"),
    "policy_risk": Metric("policy risk"),
    "ate_error": Metric("ATE error"),
    "att_error": Metric("ATT error"),
}


def observed_r2(dataset: Dataset, outcomes: np.ndarray) -> float:
    """The weighted R² of each row's prediction for its own arm. Rows predicted as NaN are left out."""
    errors = dataset.y - dataset.observed(outcomes)
    scored = ~np.isnan(errors)
    if not scored.any() or np.ptp(dataset.y[scored]) == 0:
        raise InputError(
            "Too few rows are out of bag to score the model. Use more members, rows or clusters."
        )
    y, weights = dataset.y[scored], dataset.weights[scored]
    return float(1 - weights @ errors[scored] ** 2 / (weights @ (y - np.average(y, weights=weights)) ** 2))


def metrics_on_test_rows(model: Any, dataset: Dataset, n_jobs: int | None) -> dict[str, float]:
    """A fitted model's `holdout_metrics` as a trial records them; none without test rows."""
    if (test := dataset.test) is None:
        return {}
    metrics = holdout_metrics(model.predict(test.x, n_jobs).outcomes, test)
    return {f"test_{name}": value for name, value in metrics.items()}


def holdout_metrics(outcomes: np.ndarray, holdout: Holdout) -> dict[str, float]:
    """Every metric that the holdout's truth allows, from (rows, arms) predictions."""
    outcomes = np.asarray(outcomes, dtype=np.float64)
    effect = outcomes[:, 1] - outcomes[:, 0]
    truth = holdout.truth
    scores = {}
    if "effect" in truth:  # one column for each arm but the control
        effects, true_effects = outcomes[:, 1:] - outcomes[:, :1], truth["effect"].reshape(len(outcomes), -1)
        scores["pehe"] = pehe(effects, true_effects)
        scores["ate_error"] = ate_error(effects, true_effects)
    if "randomised" in truth:
        rows = truth["randomised"].astype(bool)
        trial = effect[rows], truth["outcome"][rows], truth["treated"][rows].astype(bool)
        scores["att_error"] = att_error(*trial)
        scores["policy_risk"] = policy_risk(*trial)
    if "counterfactual" in truth:
        scores["auc"] = counterfactual_auc(outcomes, truth["counterfactual"], truth["treated"].astype(bool))
    return scores


def pehe(effect: np.ndarray, true_effect: np.ndarray) -> float:
    """Root mean squared error of the individual effects."""
    return float(np.sqrt(np.mean(np.square(np.subtract(effect, true_effect)))))


def ate_error(effect: np.ndarray, true_effect: np.ndarray) -> float:
    """Absolute error of the mean effect."""
    return float(np.mean(abs(np.mean(effect, axis=0) - np.mean(true_effect, axis=0))))


def att_error(effect: np.ndarray, outcome: np.ndarray, treated: np.ndarray) -> float:
    """Absolute error of the mean effect on the treated, against a trial's difference in means."""
    return float(abs(outcome[treated].mean() - outcome[~treated].mean() - effect[treated].mean()))


def policy_risk(effect: np.ndarray, outcome: np.ndarray, treated: np.ndarray) -> float:
    """One less the mean outcome of treating where `effect` exceeds 0, estimated from a randomised trial."""
    value = 0.0
    for chosen, arm in ((effect > 0, treated), (effect <= 0, ~treated)):
        # Where the trial gave nobody in the group what the policy would, the whole arm stands in.
        agreeing = chosen & arm if np.any(chosen & arm) else arm
        value += chosen.mean() * outcome[agreeing].mean()
    return float(1 - value)


def counterfactual_auc(outcomes: np.ndarray, counterfactual: np.ndarray, treated: np.ndarray) -> float:
    """Area under the ROC curve of the predicted probability of the outcome that was not observed."""
    from sklearn.metrics import roc_auc_score  # a second to import, and only TWINS needs it

    return float(roc_auc_score(counterfactual, np.where(treated, outcomes[:, 0], outcomes[:, 1])))
