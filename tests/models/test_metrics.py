"""Each metric against a case small enough to work out by hand."""

import numpy as np
import pytest

from starnet.data.dataset import Holdout
from starnet.models.metrics import METRICS, holdout_metrics, policy_risk


def score(outcomes, **truth):
    truth = {name: np.array(values, dtype=float) for name, values in truth.items()}
    scores = holdout_metrics(np.array(outcomes), Holdout(np.zeros((len(outcomes), 1)), truth))
    assert set(scores) <= set(METRICS)
    return scores


def test_pehe_and_ate_error():
    # Predicted effects 4 and 1 miss by 3 and -4.
    scores = score([[1, 5], [2, 3]], effect=[1, 5])
    assert scores == pytest.approx({"pehe": np.sqrt(12.5), "ate_error": 0.5})


def test_att_error_and_policy_risk_use_only_the_randomised_rows():
    effect = np.array([0.2, 0.4, -0.3, 0.1, -0.1, -0.2, 0.0, 0.9])
    scores = score(
        np.column_stack([np.zeros(8), effect]),
        treated=[1, 1, 1, 0, 0, 0, 0, 0],
        outcome=[1, 0, 1, 0, 1, 1, 0, 1],
        randomised=[1, 1, 1, 1, 1, 1, 1, 0],
    )
    # The trial's arms differ by 2/3 - 2/4; the treated rows' mean prediction is 0.1.
    assert scores["att_error"] == pytest.approx(1 / 6 - 0.1)
    # The policy treats 3 of 7, of whom the trial treated two (mean 1/2); it spares three controls (mean 2/3).
    assert scores["policy_risk"] == pytest.approx(1 - (3 / 7 * 1 / 2 + 4 / 7 * 2 / 3))
    assert "pehe" not in scores


@pytest.mark.parametrize(
    ("effect", "risk"),
    [([1, 1, 1, 1], 1 - 0.5), ([-1, -1, -1, -1], 1 - 1), ([-1, -1, 1, -1], 1 - (0.25 * 0.5 + 0.75 * 1))],
    ids=["treat everyone", "treat nobody", "policy and trial treat different rows"],
)
def test_policy_risk_is_defined_for_every_policy(effect, risk):
    outcome, treated = np.array([1.0, 0, 1, 1]), np.array([True, True, False, False])
    assert policy_risk(np.array(effect), outcome, treated) == pytest.approx(risk)


def test_auc_ranks_the_unobserved_outcome():
    outcomes = [[0.8, 0.0], [0.4, 1.0], [0.9, 0.3], [0.9, 0.1]]
    # The unobserved arms' probabilities are .8 .4 .3 .1; of four positive-negative pairs, three are in order.
    assert score(outcomes, treated=[1, 1, 0, 0], counterfactual=[1, 0, 1, 0]) == {"auc": 0.75}
