import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from scipy.stats import binom

from starnet.data import InputError
from starnet.data.dataset import two_arm_chances
from starnet.data.prepare import prepare
from starnet.models.inference.aipw import AverageEffect, aipw
from starnet.models.inference.analysis import Analysis, CrossFit
from starnet.models.inference.averages import GroupMeans, effect_of
from starnet.models.inference.evidence import Evidence
from starnet.models.inference.overlap import OverlapError
from starnet.models.inference.sensitivity import Benchmark, assess_sensitivity, e_value
from starnet.models.inference.variation.heterogeneity import assess_heterogeneity
from starnet.models.inference.variation.projection import best_linear_projection
from starnet.models.nuisance.folds import assign_folds
from starnet.models.nuisance.propensity import Propensity, estimate_propensity
from starnet.studies.report.findings import Findings

PAIR = (1, 0)


def world(rows=3000, chance=lambda x: expit(x[:, 0]), effect=lambda x: 1 + x[:, 0], seed=0, **options):
    """A confounded dataset, its true outcomes and its true propensity."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3))
    treated = rng.random(rows) < chance(x)
    outcomes = 2 * x[:, :1] + np.column_stack([np.zeros(rows), effect(x) + np.zeros(rows)])
    y = np.where(treated, outcomes[:, 1], outcomes[:, 0]) + rng.normal(size=rows)
    return prepare(x, y, treated, **options), outcomes, chance(x)


def exact_evidence(dataset, outcomes, chance):
    """With known chances, and the outcomes left uncorrected."""
    chances = two_arm_chances(chance + np.zeros(len(dataset.y)))
    return Evidence(dataset, dataset, outcomes, outcomes, Propensity(chances, "known"), chances)


def exact_effect(dataset, outcomes, chance, estimand="ATE", scale="difference"):
    return effect_of(aipw(exact_evidence(dataset, outcomes, chance), estimand, PAIR), scale)


class Given(Analysis):
    """Inference from outcomes that the test supplies."""

    def __init__(self, dataset, outcomes=None, unobserved=None):
        blank = np.zeros((len(dataset.y), dataset.n_arms))
        self.fit = CrossFit(dataset, blank if outcomes is None else outcomes, None, unobserved)

    def cross_fit(self):
        return self.fit


def average_effect(dataset, outcomes, *arguments, **options):
    return Given(dataset, outcomes).average_effect(*arguments, **options)


def group_effects(dataset, outcomes, *arguments, **options):
    return Given(dataset, outcomes).group_effects(*arguments, **options)


def test_in_a_plain_experiment_it_is_the_difference_in_means_with_welchs_error():
    dataset, outcomes, chance = world(100, chance=lambda x: np.full(len(x), 0.3))
    effect = exact_effect(dataset, np.zeros_like(outcomes), chance)
    arms = dataset.y[dataset.treated], dataset.y[~dataset.treated]
    assert effect.estimate == pytest.approx(arms[0].mean() - arms[1].mean())
    assert effect.standard_error == pytest.approx(np.sqrt(sum(arm.var(ddof=1) / len(arm) for arm in arms)))


def test_either_model_may_be_wrong():
    dataset, outcomes, _ = world()
    assert dataset.y[dataset.treated].mean() - dataset.y[~dataset.treated].mean() > 2.5
    assert average_effect(dataset, outcomes / 2).estimate == pytest.approx(1, abs=0.15)
    assert exact_effect(dataset, outcomes, 0.5).estimate == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("estimand", ["ATE", "ATT", "ATO"])
def test_intervals_cover_each_estimand(estimand):
    x = np.random.default_rng(0).normal(size=1_000_000)
    tilt = {"ATE": None, "ATT": expit(x), "ATO": expit(x) * expit(-x)}[estimand]
    truth = np.average(1 + x, weights=tilt)
    effects = [exact_effect(*world(400, seed=seed), estimand) for seed in range(300)]
    assert 0.92 <= np.mean([effect.low < truth < effect.high for effect in effects]) <= 0.98


def test_copies_of_a_row_in_one_cluster_add_no_precision():
    dataset, outcomes, chance = world(200)
    rows = np.repeat(np.arange(200), 4)
    copies = prepare(dataset.x[rows], dataset.y[rows], dataset.treated[rows], cluster=rows)
    once = exact_effect(dataset, outcomes, chance)
    repeated = exact_effect(copies, outcomes[rows], chance[rows])
    assert (repeated.low, repeated.high) == pytest.approx((once.low, once.high))
    assert np.ptp(assign_folds(copies, 5, 0).reshape(200, 4), axis=1).max() == 0


def test_the_propensity_leans_on_the_model_that_suits_it():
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
    assert not Findings(CrossFit(dataset, outcomes)).answered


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
        claims += assess_heterogeneity(evidence, PAIR).varies
    assert claims <= 4


def test_real_variation_is_found_ranked_and_attributed():
    dataset, _, _ = world(effect=lambda x: 1 + x[:, 2])
    [variation] = Findings(CrossFit(dataset, leave_one_out_outcomes(dataset))).answered
    assert variation.tests.of_model.slope == pytest.approx(1, abs=0.15)
    assert variation.quintiles["estimate"].is_monotonic_increasing
    assert [values.name for values in variation.named_drivers] == ["x2"]
    assert variation.targeting["gain"].iloc[-1] == pytest.approx(variation.effect.estimate)
    half = variation.targeting.iloc[5]
    assert half["gain"] - half["at_random"] == pytest.approx(1 / np.sqrt(2 * np.pi), abs=0.08)
    assert variation.balance.loc["x0", "before"] > 0.7 > 0.1 > variation.balance["after"].abs().max()


def test_variation_that_the_model_missed_is_found_by_the_second_model():
    dataset, outcomes, chance = world(effect=lambda x: 1 + x[:, 2])
    constant = outcomes[:, :1] + [0, 1]
    tests = assess_heterogeneity(CrossFit(dataset, constant).with_propensity(chance).evidence, PAIR)
    assert tests.varies
    assert not tests.model_ranks_well


def test_the_robustness_value_is_the_strength_of_a_confounder_that_explains_it_all():
    rng = np.random.default_rng(0)
    x, hidden = rng.normal(size=(20_000, 2)), rng.normal(size=20_000)
    treated = rng.random(20_000) < expit(0.6 * hidden)
    share = np.corrcoef(hidden, treated)[0, 1] ** 2
    y = np.sqrt(share) * hidden + np.sqrt(1 - share) * rng.normal(size=20_000)
    dataset = prepare(x, y, treated)
    evidence = exact_evidence(dataset, np.zeros((20_000, 2)), 0.5)
    effect = effect_of(aipw(evidence, "ATE", PAIR))
    assert assess_sensitivity(evidence, PAIR, effect).to_erase == pytest.approx(share, rel=0.15)


def test_a_twins_bounds_are_those_of_sensemakr():
    # Its Darfur example, with `female` as the benchmark.
    assert Benchmark("female", 0.109034, 0.009081).twin == pytest.approx((0.12464, 0.00916), abs=1e-5)
    assert (e_value(3.9), e_value(1 / 3.9)) == pytest.approx((7.26, 7.26), abs=0.005)


def test_a_hidden_twin_could_erase_the_effect_that_it_made():
    rng = np.random.default_rng(0)
    x, twin = rng.normal(size=(2, 6000))
    treated = x + twin + rng.normal(size=6000) > 0
    dataset = prepare(x[:, None], x + twin + rng.normal(size=6000), treated)
    [found] = Findings(CrossFit(dataset, leave_one_out_outcomes(dataset))).answered
    assert 1 < found.effect.low < found.sensitivity.twin_bias


def test_a_confounder_is_not_named_as_a_driver_because_the_model_follows_it():
    dataset, outcomes, _ = world(effect=lambda x: 1 + x[:, 2])
    outcomes[:, 1] += 0.5 * dataset.x[:, 0] - 0.7 * dataset.x[:, 2]
    assert Findings(CrossFit(dataset, outcomes)).answered[0].named_drivers[0].name == "x2"


def test_a_small_table_is_as_precise_as_least_squares_though_the_model_learnt_nothing():
    dataset, _, _ = world(100, chance=lambda x: expit(x[:, 0] / 2), effect=lambda x: 2)
    effect = Given(dataset).average_effect()
    assert effect.low < 2 < effect.high < effect.low + 1.2


def test_large_and_small_effects_are_written_in_full():
    assert "12,190, 95% interval 0.00001234 to 13,000" in str(
        AverageEffect("ATE", 12190.2, 1, 1.234e-5, 13e3)
    )


def clinics(spread, by_clinic=False, seed=0):
    """No effect, in clinics whose level raises both the chance of treatment and the outcome."""
    rng = np.random.default_rng(seed)
    clinic, level, x = np.repeat(np.arange(20), 30), rng.normal(size=20), rng.normal(size=600)
    draws = rng.random(20)[clinic] if by_clinic else rng.random(600)
    treated = draws < expit(spread * level[clinic])
    return clinic, x, 2 * level[clinic] + x + rng.normal(size=600), treated


@pytest.mark.parametrize(
    "encode",
    [
        lambda clinic: {"clinic": [f"c{code}" for code in clinic]},
        lambda clinic: {"clinic": clinic + 101},
        lambda clinic: {"ward": [f"w{code}-{row % 2}" for row, code in enumerate(clinic)]},
        lambda clinic: {f"in_{code}": clinic == code for code in range(20)},
    ],
    ids=["category", "code", "nested", "indicators"],
)
def test_a_covariate_that_names_the_cluster_is_adjusted_for(encode):
    clinic, x, y, treated = clinics(1)
    assert y[treated].mean() - y[~treated].mean() > 1
    effect = Given(
        prepare(pd.DataFrame(encode(clinic) | {"x": x}), y, treated, cluster=clinic)
    ).average_effect()
    assert -0.5 < effect.low < 0 < effect.high < 0.5


def test_clinics_with_one_arm_are_named_as_the_reason():
    def effect(*arguments):
        clinic, x, y, treated = clinics(*arguments)
        table = pd.DataFrame({"clinic": [f"c{code}" for code in clinic], "x": x})
        return Given(prepare(table, y, treated, cluster=clinic)).average_effect()

    some = effect(4)
    assert (some.estimand, some.low < 0 < some.high) == ("ATO", True)
    assert "share their 'clinic'" in some.note
    assert "never varies within 'clinic'" in effect(0, True).note


def counted(events, rows, scale="difference"):
    y = np.concatenate([np.arange(size) < count for count, size in zip(events, rows, strict=True)])
    treated = np.repeat([True, False], rows)
    dataset = replace(world(10)[0], x=np.zeros((len(y), 3)), y=y.astype(float), arm=treated.astype(np.int8))
    return exact_effect(dataset, np.zeros((len(y), 2)), treated.mean(), scale=scale)


def test_no_events_in_a_small_arm_prove_nothing():
    effect, ratio = counted((0, 24), (100, 1900)), counted((0, 24), (100, 1900), "ratio")
    assert effect.low < effect.estimate < 0 < 0.02 < effect.high < 0.03
    assert (ratio.low, ratio.estimate) == (0, 0)
    assert 2.5 < ratio.high < 4


@pytest.mark.parametrize("scale", ["difference", "ratio"])
@pytest.mark.parametrize(("rows", "risk"), [((20, 2000), 0.005), ((50, 50), 0.05), ((100, 400), 0.02)])
def test_intervals_cover_with_few_events(rows, risk, scale):
    truth, missed = int(scale == "ratio"), 0
    for events in np.ndindex(*(int(binom.isf(1e-3, size, risk)) + 1 for size in rows)):
        if any(events) and not (effect := counted(events, rows, scale)).low <= truth <= effect.high:
            missed += binom.pmf(events, rows, risk).prod()
    assert missed < 0.06


def test_a_mostly_zero_outcome_borrows_the_size_of_its_events():
    dataset, outcomes, _ = world(2000, chance=lambda x: np.full(len(x), 0.05))
    spend = np.where(~dataset.treated & (np.arange(2000) % 80 == 0), 100 + dataset.y, 0)
    effect = exact_effect(replace(dataset, y=spend), np.zeros_like(outcomes), 0.05)
    assert effect.estimate < -1 < 1 < effect.high


def test_measures_of_a_plain_trial_are_the_textbook_ones():
    treated, y = np.repeat([True, False], 1000), np.r_[np.arange(1000) < 300, np.arange(1000) < 200]
    given = Given(prepare(np.random.default_rng(0).normal(size=(2000, 2)), y, treated, propensity=0.5))
    np.testing.assert_allclose(given.arm_means()["estimate"], [0.2, 0.3], atol=0.003)
    expected = [(0.1, 0.062, 0.138), (1.5, 1.283, 1.754), (1.714, 1.395, 2.107), (10, 7.26, 16.1)]
    measures = given.effect_measures()
    np.testing.assert_allclose(measures[["estimate", "low", "high"]].iloc[:4], expected, rtol=0.03)
    assert measures.loc["e_value", ["estimate", "low"]].tolist() == pytest.approx([2.37, 1.88], rel=0.02)
    assert given.effect_measures(by="x0").index.names == ["x0", "measure"]
    assert given.arm_means(by="x0", cuts=[0]).loc[("under 0", "True"), "estimate"] == pytest.approx(
        0.3, abs=0.03
    )
    with pytest.raises(InputError, match="never negative"):
        Given(world(100)[0]).average_effect(scale="ratio")


def test_any_two_of_several_arms_are_compared_over_all_the_rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 2))
    arm = (softmax(0.6 * x[:, :1] * [0, 1, -1], axis=1).cumsum(axis=1) < rng.random((4000, 1))).sum(axis=1)
    y = (1 + x[:, 0]) * arm + x[:, 0] + rng.normal(size=4000)
    given = Given(prepare(x, y, np.array(["none", "a", "b"])[arm], control="none"))
    alone, together = given.average_effect(arm="b"), given.average_effects()
    np.testing.assert_allclose(together["estimate"], [1, 2], atol=0.15)
    assert np.ptp(together.loc["b", ["low", "high"]]) / (alone.high - alone.low) == pytest.approx(
        1.14, abs=0.01
    )
    between = given.average_effect(arm="b", against="a").estimate
    assert between == pytest.approx(together["estimate"].diff()["b"])
    np.testing.assert_allclose(given.doubly_robust_scores().mean(axis=0), given.arm_means()["estimate"])
    assert given.average_effect("ATT", arm="a").estimate == pytest.approx(1 + x[arm == 1, 0].mean(), abs=0.15)
    with pytest.raises(InputError, match="Name one with arm="):
        given.average_effect()
    with pytest.raises(InputError, match="itself"):
        given.average_effect(arm="none")


def test_sampling_weights_are_not_counts():
    dataset, outcomes, chance = world(300)
    counts = np.random.default_rng(0).integers(1, 6, 300)
    rows = np.repeat(np.arange(300), counts)
    copies = prepare(dataset.x[rows], dataset.y[rows], dataset.treated[rows], cluster=rows)
    for estimand in ("ATE", "ATT", "ATO"):
        weighted = exact_effect(replace(dataset, weight=counts / counts.mean()), outcomes, chance, estimand)
        repeated = exact_effect(copies, outcomes[rows], chance[rows], estimand)
        assert (weighted.low, weighted.high) == pytest.approx((repeated.low, repeated.high))


@pytest.mark.parametrize("with_predictions", [True, False])
def test_rows_with_no_outcome_count_in_the_average(with_predictions):
    whole, outcomes, _ = world(4000, effect=lambda x: 1 + 2 * x[:, 1])
    lost = np.random.default_rng(1).random(4000) < expit(whole.x[:, 1] + whole.treated - 1.5)
    with warnings.catch_warnings(action="ignore"):
        dataset = prepare(whole.x, np.where(lost, np.nan, whole.y), whole.treated)
    given = Given(dataset, outcomes[~lost] / 2, outcomes[lost] / 2 if with_predictions else None)
    effect = given.average_effect()
    assert np.diff(outcomes[~lost]).mean() < 0.5 < effect.low < 1 < effect.high < 1.5
    assert np.diff(given.doubly_robust_scores()).mean() == pytest.approx(effect.estimate)
    assert np.diff(given.fit.scores).mean() == pytest.approx(np.diff(outcomes[~lost]).mean(), abs=0.15)
    assert given.group_effects(whole.x[:, 1] > 0)["rows"].sum() == 4000


def test_groups_made_from_outcomes_or_from_the_models_effects_are_refused():
    dataset, _, _ = world(600, effect=lambda x: 2)
    outcomes = leave_one_out_outcomes(dataset)
    given, y, effect = Given(dataset, outcomes), dataset.y, np.diff(outcomes)[:, 0]
    for labels in (y, y.round(), y > 1, pd.qcut(y, 5), y - dataset.x[:, 0] > 0):
        with pytest.raises(InputError, match="follow the outcome"):
            given.group_effects(labels)
    for labels in (effect, effect > np.median(effect), pd.qcut(effect, 10, labels=False)):
        with pytest.raises(InputError, match="effects_by_prediction"):
            given.group_effects(labels)
    with pytest.raises(InputError, match="follow the outcome"):
        given.effect_modifiers(pd.Series(y))
    fifths = given.effects_by_prediction(level=0.99)
    assert ((fifths["low"] < 2) & (fifths["high"] > 2)).all()
    assert len(given.group_effects(dataset.x[:, 0] + dataset.x[:, 1] > 0)) == 2
    assert given.group_effects(np.arange(600) % 12).index.tolist() == list(map(str, range(12)))


def test_groups_by_cut_points_and_by_a_constant():
    dataset, _, _ = world(300)
    table = pd.DataFrame({"dose": np.resize([0.1, 0.3, 0.7], 300), "x": dataset.x[:, 0], "year": 2020})
    table["years"] = np.resize([0, 5.1, 6, 7.3, 8, 10.3, 11, 12, 13, 14], 300)
    given = Given(prepare(table, dataset.y, dataset.treated))
    rows = given.group_effects("dose", cuts=[0.7, 0.3])["rows"]
    assert rows.to_dict() == {"under 0.3": 100, "0.3 to under 0.7": 100, "0.7 or more": 100}
    assert given.group_effects("years").index[0] == "0 to 6"
    with pytest.raises(InputError, match="'year' is constant"):
        given.group_effects("year")
    with pytest.raises(InputError, match="cuts must be"):
        given.group_effects("dose", cuts=["old"])
    with pytest.raises(InputError, match="the limit is 1,000"):
        given.group_effects("dose", cuts=np.linspace(0, 1, 1000))


def test_the_test_of_groups_holds_its_level_and_finds_a_difference():
    def p_value(effect, seed):
        dataset, outcomes, chance = world(300, effect=effect, seed=seed)
        groups = pd.Series(pd.cut(dataset.x[:, 1], 3 * np.r_[-9, -0.3, 0, 0.2, 9]))
        return GroupMeans(exact_evidence(dataset, outcomes, chance), groups, "ATE", PAIR).p_interaction(
            "difference"
        )

    assert 0.015 < np.mean([p_value(lambda x: 1, seed) < 0.05 for seed in range(200)]) < 0.08
    assert p_value(lambda x: x[:, 1], 0) < 0.001


@pytest.mark.parametrize("size", [1, 20])
def test_the_projection_is_least_squares_on_the_scores_with_jackknife_errors(size):
    dataset, outcomes, chance = world(200, cluster=np.arange(200) // size)
    evidence, design = exact_evidence(dataset, outcomes, chance), np.c_[np.ones(200), dataset.x[:, :2]]
    scores = np.diff(evidence.scores())[:, 0]
    slopes = np.linalg.lstsq(design, scores)[0]
    others = (dataset.cluster != unit for unit in range(200 // size))
    moves = [np.linalg.lstsq(design[rows], scores[rows])[0] - slopes for rows in others]
    table = best_linear_projection(evidence, PAIR, [pd.Series(column) for column in design.T[1:]], 0.95)
    np.testing.assert_allclose(table["estimate"], slopes)
    np.testing.assert_allclose(table["standard_error"], np.linalg.norm(moves, axis=0))


def test_modifiers_and_curves_are_in_the_covariates_own_units():
    dataset, outcomes, _ = world(effect=lambda x: np.abs(x[:, 1]) + (x[:, 2] > 0))
    table = pd.DataFrame(
        {"x": dataset.x[:, 0], "age": 50 + 10 * np.random.default_rng(0).normal(size=(3000, 3))[:, 1]}
    )
    table["sex"] = np.where(np.random.default_rng(0).normal(size=(3000, 3))[:, 2] > 0, "m", "f")
    given = Given(prepare(table, dataset.y, dataset.treated), outcomes)
    modifiers, curve = given.effect_modifiers(["age", "sex"]), given.effect_curve("age")
    assert modifiers.index.tolist() == ["intercept", "age", "sex = m"]
    assert modifiers.loc["sex = m", "low"] < 1 < modifiers.loc["sex = m", "high"]
    np.testing.assert_allclose(curve["estimate"], np.abs(curve.index - 50) / 10 + 0.5, atol=0.4)
    assert given.balance().loc["age", "control"] == pytest.approx(table["age"][~dataset.treated].mean())
    with pytest.raises(InputError, match="cannot be told apart"):
        given.effect_modifiers(["age", "age"])
