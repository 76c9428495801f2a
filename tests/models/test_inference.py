from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from starnet.data import InputError
from starnet.data.dataset import two_arm_chances
from starnet.data.prepare import prepare
from starnet.models.inference.aipw import Evidence, aipw
from starnet.models.inference.analysis import Analysis, CrossFit
from starnet.models.inference.findings import analyse
from starnet.models.inference.heterogeneity import assess_heterogeneity
from starnet.models.inference.overlap import OverlapError
from starnet.models.inference.sensitivity import assess_sensitivity
from starnet.models.nuisance.folds import assign_folds
from starnet.models.nuisance.propensity import Propensity, estimate_propensity


def world(rows=3000, chance=lambda x: expit(x[:, 0]), effect=lambda x: 1 + x[:, 0], seed=0, **options):
    """A confounded dataset, its true outcomes and its true propensity."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3))
    treated = rng.random(rows) < chance(x)
    outcomes = 2 * x[:, :1] + np.column_stack([np.zeros(rows), effect(x) + np.zeros(rows)])
    y = np.where(treated, outcomes[:, 1], outcomes[:, 0]) + rng.normal(size=rows)
    return prepare(x, y, treated, **options), outcomes, chance(x)


def exact_evidence(dataset, outcomes, chance):
    return Evidence.gather(dataset, outcomes, Propensity(two_arm_chances(chance), "known"))


class Given(Analysis):
    """Inference from outcomes that the test supplies."""

    def __init__(self, dataset, outcomes):
        self.fit = CrossFit(dataset, outcomes)

    def cross_fit(self):
        return self.fit


def average_effect(dataset, outcomes, *arguments, **options):
    return Given(dataset, outcomes).average_effect(*arguments, **options)


def group_effects(dataset, outcomes, *arguments, **options):
    return Given(dataset, outcomes).group_effects(*arguments, **options)


def test_in_a_plain_experiment_it_is_the_difference_in_means_with_welchs_error():
    dataset, outcomes, chance = world(100, chance=lambda x: np.full(len(x), 0.3))
    effect = average_effect(dataset, np.zeros_like(outcomes), propensity=chance)
    arms = dataset.y[dataset.treated], dataset.y[~dataset.treated]
    assert effect.estimate == pytest.approx(arms[0].mean() - arms[1].mean())
    assert effect.standard_error == pytest.approx(np.sqrt(sum(arm.var(ddof=1) / len(arm) for arm in arms)))


def test_either_model_may_be_wrong():
    dataset, outcomes, _ = world()
    assert dataset.y[dataset.treated].mean() - dataset.y[~dataset.treated].mean() > 2.5
    assert average_effect(dataset, outcomes / 2).estimate == pytest.approx(1, abs=0.15)
    wrong = exact_evidence(dataset, outcomes, np.full(3000, 0.5))
    assert aipw(wrong, "ATE").estimate == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("estimand", ["ATE", "ATT", "ATO"])
def test_intervals_cover_each_estimand(estimand):
    x = np.random.default_rng(0).normal(size=1_000_000)
    tilt = {"ATE": None, "ATT": expit(x), "ATO": expit(x) * expit(-x)}[estimand]
    truth = np.average(1 + x, weights=tilt)
    effects = [aipw(exact_evidence(*world(400, seed=seed)), estimand) for seed in range(300)]
    assert 0.92 <= np.mean([effect.low < truth < effect.high for effect in effects]) <= 0.98


def test_copies_of_a_row_in_one_cluster_add_no_precision():
    dataset, outcomes, chance = world(200)
    rows = np.repeat(np.arange(200), 4)
    copies = prepare(dataset.x[rows], dataset.y[rows], dataset.treated[rows], cluster=rows)
    once = aipw(exact_evidence(dataset, outcomes, chance), "ATE")
    repeated = aipw(exact_evidence(copies, outcomes[rows], chance[rows]), "ATE")
    assert (repeated.low, repeated.high) == pytest.approx((once.low, once.high))
    assert np.ptp(assign_folds(copies, 5, 0).reshape(200, 4), axis=1).max() == 0


def test_the_propensity_model_with_the_lower_loss_is_used():
    assert estimate_propensity(world()[0]).model == "logistic"
    dataset, _, chance = world(chance=lambda x: np.where(np.abs(x[:, 0]) > 0.7, 0.8, 0.2))
    propensity = estimate_propensity(dataset)
    assert propensity.model == "boosted"
    assert np.abs(propensity.scores[:, 1] - chance).mean() < 0.07


def test_a_group_that_is_never_treated_rules_out_the_ate_but_not_the_att():
    dataset, outcomes, _ = world(1500, chance=lambda x: 0.5 * (x[:, 0] < 1))
    effect = average_effect(dataset, outcomes)
    assert effect.estimand == "ATO"
    assert "too poor for the ATE" in effect.note
    assert average_effect(dataset, outcomes, "att").estimand == "ATT"


def test_a_rare_treatment_is_not_poor_overlap_even_in_a_sorted_file():
    dataset, outcomes, _ = world(4000, chance=lambda x: np.full(len(x), 0.015))
    order = np.argsort(dataset.treated)
    dataset = prepare(dataset.x[order], dataset.y[order], dataset.treated[order])
    assert average_effect(dataset, outcomes[order]).estimand == "ATE"


def test_without_overlap_there_is_no_estimate():
    dataset, outcomes, _ = world(1000, chance=lambda x: 1.0 * (x[:, 0] > 0), screen=False)
    with pytest.raises(OverlapError, match="almost perfectly"):
        average_effect(dataset, outcomes)
    assert analyse(CrossFit(dataset, outcomes)).answer is None


def test_rows_that_were_never_out_of_bag_leave_no_nan():
    dataset, outcomes, chance = world()
    outcomes[::20] = np.nan
    assert average_effect(dataset, outcomes, propensity=chance).estimate == pytest.approx(1, abs=0.2)


def test_group_effects_follow_the_truth():
    dataset, outcomes, chance = world(effect=lambda x: 3.0 * (x[:, 1] > 0))
    quartiles = group_effects(dataset, outcomes / 2, "x1", propensity=chance)
    np.testing.assert_allclose(quartiles["estimate"], [0, 0, 3, 3], atol=0.35)
    labels = np.where(np.arange(3000) == 0, "alone", "rest")
    groups = group_effects(dataset, outcomes, labels, propensity=chance)
    assert groups["rows"].tolist() == [1, 2999]
    assert "too few" in groups.loc["alone", "note"]
    with pytest.raises(InputError, match="index differs"):
        group_effects(replace(dataset, index=pd.RangeIndex(3000)), outcomes, pd.Series(labels)[::-1])


def leave_one_out_outcomes(dataset):
    """Each arm's least squares fit without the row: the limit of a linear bag's out-of-bag predictions."""
    design = np.column_stack([np.ones(len(dataset.y)), dataset.x])
    outcomes = np.empty((len(design), 2))
    for arm, rows in enumerate((~dataset.treated, dataset.treated)):
        solver = np.linalg.pinv(design[rows])
        outcomes[:, arm] = design @ solver @ dataset.y[rows]
        leverage = np.einsum("ij,ji->i", design[rows], solver)
        outcomes[rows, arm] -= leverage / (1 - leverage) * (dataset.y[rows] - outcomes[rows, arm])
    return outcomes


def test_a_constant_effect_is_seldom_said_to_vary():
    claims = 0
    for seed in range(50):
        dataset, _, chance = world(400, effect=lambda x: 1, seed=seed)
        evidence = exact_evidence(dataset, leave_one_out_outcomes(dataset), chance)
        claims += assess_heterogeneity(dataset, evidence).varies
    assert claims <= 4


def test_real_variation_is_found_ranked_and_attributed():
    dataset, _, _ = world(effect=lambda x: 1 + x[:, 2])
    answer = analyse(CrossFit(dataset, leave_one_out_outcomes(dataset))).answer
    variation = answer.variation
    assert variation.tests.of_model.slope == pytest.approx(1, abs=0.15)
    assert variation.quintiles["estimate"].is_monotonic_increasing
    assert variation.drivers.index[0] == "x2"
    half = variation.targeting.iloc[5]
    assert half["gain"] - half["at_random"] == pytest.approx(1 / np.sqrt(2 * np.pi), abs=0.08)
    assert answer.balance.loc["x0", "before"] > 0.7 > 0.1 > answer.balance["after"].abs().max()


def test_variation_that_the_model_missed_is_found_by_the_second_model():
    dataset, outcomes, chance = world(effect=lambda x: 1 + x[:, 2])
    constant = outcomes[:, :1] + [0, 1]
    tests = assess_heterogeneity(dataset, CrossFit(dataset, constant).with_propensity(chance).evidence)
    assert tests.varies
    assert not tests.model_ranks_well


def test_the_robustness_value_is_the_strength_of_a_confounder_that_explains_it_all():
    rng = np.random.default_rng(0)
    x, hidden = rng.normal(size=(20_000, 2)), rng.normal(size=20_000)
    treated = rng.random(20_000) < expit(0.6 * hidden)
    share = np.corrcoef(hidden, treated)[0, 1] ** 2
    y = np.sqrt(share) * hidden + np.sqrt(1 - share) * rng.normal(size=20_000)
    dataset = prepare(x, y, treated)
    evidence = exact_evidence(dataset, np.full((20_000, 2), np.nan), np.full(20_000, 0.5))
    assert assess_sensitivity(dataset, evidence, aipw(evidence, "ATE")).to_erase == pytest.approx(
        share, rel=0.15
    )

    measured = prepare(np.column_stack([x, hidden]), y, treated)
    benchmark = assess_sensitivity(measured, evidence, aipw(evidence, "ATE")).benchmark
    assert (benchmark.covariate, benchmark.strength) == ("x2", pytest.approx(share, rel=0.15))
