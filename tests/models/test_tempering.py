from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logit

from starnet.data.prepare import prepare
from starnet.models import BaggedSTARNet, load_model
from starnet.models.ensembles.tempering import NEGLIGIBLE_SPREAD, Tempering, fit_tempering

ROWS = 800
RNG = np.random.default_rng(0)
X, TREATED, NOISE = RNG.normal(size=(ROWS, 6)), RNG.random(ROWS) < 0.5, RNG.normal(size=ROWS)
EVEN = np.full(ROWS, 0.5)


def table(effect):
    return prepare(X, X[:, 0] + TREATED * effect + NOISE, TREATED)


def claim(effect):
    """The outcomes of a model that has the mean of the two arms right, where the true effect is 1."""
    return (X[:, 0] + 0.5)[:, None] + np.outer(effect, [-0.5, 0.5])


def test_invented_variation_is_cut_to_a_negligible_spread_around_the_same_mean():
    dataset, outcomes = table(1), claim(1 + 0.5 * X[:, 1])
    effect = np.diff(fit_tempering(dataset, outcomes, EVEN).apply(outcomes, binary=False))
    assert effect.std() == pytest.approx(NEGLIGIBLE_SPREAD * dataset.y.std())
    assert effect.mean() == pytest.approx(np.diff(outcomes).mean())


@pytest.mark.parametrize("effect", [np.ones(ROWS), 1 + 0.6 * X[:, 1], np.exp(3 * X[:, 1])])
def test_a_constant_or_confirmed_effect_is_left_alone(effect):
    outcomes = X[:, :1] + np.outer(0.9 * effect, [0, 1])
    assert fit_tempering(table(effect), outcomes, EVEN) is None


def test_a_baseline_error_under_confounding_does_not_confirm_variation():
    chance = expit(2 * X[:, 1])
    treated = np.random.default_rng(1).random(ROWS) < chance
    dataset = prepare(X, X[:, 1] ** 2 * chance + NOISE, treated)
    outcomes = np.outer(X[:, 1] ** 2, [0, 1])
    assert fit_tempering(dataset, outcomes, chance).kept < 0.2
    assert fit_tempering(dataset, outcomes, EVEN) is None


def test_copies_in_a_cluster_are_no_further_evidence():
    single, outcomes = table(1 + 0.15 * X[:, 1]), claim(1 + 0.3 * X[:, 1])
    rows = np.repeat(np.arange(ROWS), 4)
    copies = replace(single, x=single.x[rows], y=single.y[rows], arm=single.arm[rows])
    kept = fit_tempering(single, outcomes, EVEN).kept
    assert fit_tempering(replace(copies, cluster=rows), outcomes[rows], EVEN[rows]).kept == pytest.approx(
        kept
    )
    assert fit_tempering(copies, outcomes[rows], EVEN[rows]) is None


def test_risks_keep_the_variation_that_a_constant_odds_ratio_gives():
    risks = expit(2 * X[:, :1] + [0, 2])
    dataset = prepare(X, np.random.default_rng(1).random(ROWS) < np.choose(TREATED, risks.T), TREATED)
    assert fit_tempering(dataset, risks, EVEN) is None
    np.testing.assert_allclose(np.diff(logit(Tempering(0, 2, 0.5).apply(risks[:, ::-1], binary=True))), 2)


@settings(derandomize=True, deadline=None)
@given(st.floats(0, 1), st.floats(-30, 30), st.floats(0, 1), st.tuples(st.floats(0, 1), st.floats(0, 1)))
def test_tempered_risks_are_still_risks(kept, constant, share, risks):
    tempered = Tempering(kept, constant, share).apply(np.array([risks]), binary=True)
    assert ((tempered >= 0) & (tempered <= 1)).all()


def test_a_tempered_bag_predicts_flatter_with_wider_intervals_and_is_saved_so(tmp_path):
    dataset = table(1)
    bag = BaggedSTARNet(width=8, l2=1e-5, n_members=6, steps=300).fit_dataset(dataset)
    assert np.isnan(bag.oob_effect_).any()
    before, score = bag.predict_table(X), bag.oob_score_
    after = bag.temper(dataset, EVEN).predict_table(X)
    assert after.effect.std() < 0.5 * before.effect.std()
    assert np.nanstd(bag.oob_effect_) == pytest.approx(NEGLIGIBLE_SPREAD * dataset.y.std())
    assert bag.oob_score_ > score
    assert (after.effect_high - after.effect_low >= before.effect_high - before.effect_low).all()
    bag.temper(dataset, EVEN).save(tmp_path / "model")
    pd.testing.assert_frame_equal(load_model(tmp_path / "model").predict_table(X), after, check_exact=True)
