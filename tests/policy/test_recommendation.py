"""The statistics of policies, with a linear model's left-out predictions standing in for a search's."""

from dataclasses import replace

import numpy as np
import pytest

from starnet.data.errors import DataWarning
from starnet.data.prepare import prepare
from starnet.models import OverlapError
from starnet.models.inference.analysis import CrossFit
from starnet.models.inference.averages import effect_of, supported_means
from starnet.models.policy.allocation import Terms
from starnet.models.policy.estimates import Sample
from starnet.models.policy.learning import recommend
from starnet.models.policy.rule import Valuation
from starnet.studies.decision.summary import decision_summary


def cross_fit(effect, seed=0, rows=800, chance=lambda x: 0.5):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3))
    treated = rng.random(rows) < chance(x)
    y = x[:, 1] + treated * effect(x) + rng.normal(size=rows)
    known = {"propensity": 0.5} if np.isscalar(chance(x)) else {}
    z, outcomes = np.column_stack([np.ones(rows), x]), np.empty((rows, 2))
    for arm, own in enumerate((~treated, treated)):
        inverse = np.linalg.pinv(z[own])
        outcomes[:, arm] = z @ inverse @ y[own]
        leverage = np.einsum("ij,ji->i", z[own], inverse)
        outcomes[own, arm] -= leverage / (1 - leverage) * (y - outcomes[:, arm])[own]
    return CrossFit(prepare(x, y, treated, **known, screen=False), outcomes)


def policy(fit, depth=None, **terms):
    return recommend(fit, Terms.read(fit.dataset.schema, **terms), depth)


@pytest.mark.parametrize(("depth", "runs", "misses"), [(None, 40, 4), (1, 4, 1)])
def test_under_a_constant_effect_the_simple_rule_is_recommended_with_its_true_value(depth, runs, misses):
    found = [policy(cross_fit(lambda x: 0.5, seed, 300), depth, budget=0.3) for seed in range(runs)]
    assert sum(one.targets for one in found) <= misses
    gains = [one.valuation.gain.loc["nobody"] for one in found]
    assert sum(gain.low < 0.15 < gain.high for gain in gains) >= runs - misses
    assert all(one.shares[1] == pytest.approx(0.3) for one in found)


@pytest.mark.parametrize("depth", [None, 2])
def test_the_direction_and_the_cost_decide_who_is_treated(depth):
    fit = cross_fit(lambda x: 1 + 2 * x[:, 0])
    higher, lower = (policy(fit, depth, cost=1, better=better) for better in ("higher", "lower"))
    assert higher.shares[1] == pytest.approx(0.5, abs=0.1)
    assert lower.shares[1] == pytest.approx(0.16, abs=0.07)
    for found, truth in ((higher, 0.798), (lower, 0.167)):
        gain = found.valuation.gain.loc["nobody"]
        assert abs(gain.estimate - truth) < 3 * gain.standard_error < 0.25
    value = lower.valuation.value["estimate"]
    assert value["policy"] < value["nobody"] < value["everyone"]
    assert value["best single arm"] == pytest.approx(value["nobody"])


def test_the_interval_allows_for_a_model_that_departs_from_its_held_out_choice():
    fit, terms = cross_fit(lambda x: 2 * x[:, 0]), Terms("higher", (0, 0))
    held_out, same, reversed_ = (
        recommend(fit, terms, None, predict=predict).valuation.gain.loc["nobody", "standard_error"]
        for predict in (None, lambda _: fit.oob_outcomes, lambda _: -fit.oob_outcomes)
    )
    assert same == held_out < reversed_ / 1.5


def test_an_arm_that_may_be_as_good_is_named():
    assert len(policy(cross_fit(lambda x: 0)).rivals) == 1
    assert policy(cross_fit(lambda x: 1)).rivals == []


def test_weights_say_whose_effect_counts():
    fit = cross_fit(lambda x: 1 + 2 * x[:, 0])
    weight = np.where(fit.dataset.x[:, 0] < -1.5, 30.0, 1.0)
    weighted = CrossFit(replace(fit.dataset, weight=weight / weight.mean()), fit.oob_outcomes)
    assert (policy(fit).valuation.simple, policy(weighted).valuation.simple) == ("'True'", "'False'")
    assert policy(weighted, 1).shares[1] < 0.35 < 0.6 < policy(fit, 1).shares[1]


def test_copies_within_a_cluster_add_no_precision():
    fit = cross_fit(lambda x: 2 * x[:, 0], rows=150)
    dataset, copies = fit.dataset, np.arange(600) // 4
    arrays = {name: getattr(dataset, name)[copies] for name in ("x", "y", "arm", "propensity")}
    copied = CrossFit(replace(dataset, **arrays, cluster=copies), fit.oob_outcomes[copies])
    errors = [policy(one, 1).valuation.value["standard_error"] for one in (fit, copied)]
    np.testing.assert_allclose(*errors, rtol=0.15)


def test_rows_that_could_not_have_had_every_arm_do_not_judge_a_rule():
    partial = cross_fit(lambda x: 1 + 5 * (x[:, 2] > 0.5), 0, 2000, lambda x: 0.5 * (x[:, 2] <= 0.5))
    found = policy(partial)
    assert "Overlap is poor" in found.notes[0]
    assert found.valuation.gain.loc["nobody", "estimate"] == pytest.approx(1, abs=0.2)
    none = cross_fit(lambda x: 1, 0, 2000, lambda x: x[:, 2] > 0)
    with pytest.raises(OverlapError, match="no rule can be judged"):
        policy(none)
    assert decision_summary(none) == ""


def test_the_simple_rules_have_the_arms_adjusted_means_and_errors():
    fit = cross_fit(lambda x: 1, chance=lambda x: 1 / (1 + np.exp(-x[:, 1])))
    gain = policy(fit).valuation.gain.loc["nobody"]
    effect = effect_of(supported_means(fit.evidence, "ATE", (1, 0)))
    assert gain.estimate == pytest.approx(effect.estimate)
    assert gain.standard_error == pytest.approx(effect.standard_error, rel=0.02)


def test_a_tree_keeps_its_budget_among_rows_with_no_outcome_too():
    rng = np.random.default_rng(0)
    x, treated = rng.random((1500, 2)), rng.random(1500) < 0.5
    y = np.where(rng.random(1500) < 0.8 * x[:, 0], np.nan, 4 * treated * x[:, 0] + rng.normal(size=1500))
    with pytest.warns(DataWarning):
        dataset = prepare(x, y, treated)
    found = policy(CrossFit(dataset, np.zeros((len(dataset.y), 2))), 1, budget=0.3)
    assert found.shares[1] == pytest.approx(0.3, abs=0.03)
    assert found.valuation.gain.loc["nobody", "estimate"] == pytest.approx(0.3 * 4 * 0.85, abs=0.25)


def test_a_gain_is_not_certain_because_the_few_controls_had_no_event():
    row = np.arange(1000)
    treated, chosen = row % 10 > 0, row < 300
    dataset = prepare(row[:, None], row % 50 == np.where(chosen, 1, 0), treated, propensity=0.9, screen=False)
    sample = Sample.of(CrossFit(dataset, np.full((1000, 2), 0.02)).evidence)
    gain = Valuation.of(dataset.schema, sample, Terms("higher", (0, 0)), np.eye(2)[1 * chosen]).gain
    assert gain.loc["nobody", "low"] < 0 < gain.loc["nobody", "estimate"]  # 6 events in 270, and 0 in 30


@pytest.mark.parametrize("budget", [0.1, 0.3, 0.7])
def test_a_model_with_one_effect_for_all_does_not_target(budget):
    found = policy(CrossFit(cross_fit(lambda x: 1).dataset, np.tile([0.0, 1.0], (800, 1))), budget=budget)
    assert (found.targets, found.advantage) == (False, None)


def test_a_tiny_table_gets_the_simple_rule():
    found = policy(cross_fit(lambda x: 9, rows=14), 3)
    assert (found.targets, found.shares) == (False, (0, 1))
    assert "Targeting was not tried" in found.notes[0]


def test_the_summary_assumes_no_direction():
    helps = cross_fit(lambda x: 1)
    assert "If higher is better, and costs aside, <b>give everyone True" in decision_summary(helps)
    assert "If lower is better, and costs aside, <b>give everyone False" in decision_summary(helps)
    assert "higher" not in decision_summary(helps, "lower")
    assert "no arm is reliably the best" in decision_summary(cross_fit(lambda x: 0), "higher")
    assert "row by row" in decision_summary(cross_fit(lambda x: x[:, 0]), "higher")
