import inspect

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import AdaBoostRegressor
from sklearn.linear_model import LinearRegression

from starnet.data.errors import InputError
from starnet.data.sources.registry import SOURCES
from starnet.models import BaggedSTARNet, BoostedSTARNet, load_model
from starnet.models.ensembles.adaboost import boost, weighted_median
from starnet.models.metrics import pehe


@pytest.fixture(scope="module")
def demo():
    return SOURCES["demo"].read(1)


@pytest.fixture(scope="module")
def model(demo):
    return BoostedSTARNet(width=4, n_members=5, steps=300).fit(demo.x, demo.y, treatment=demo.treated)


@pytest.mark.parametrize("binary", [False, True])
def test_boosting_matches_scikit_learn(binary):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((150, 3))
    y = x[:, 0] + x[:, 1] ** 2 + rng.standard_normal(150)
    y = (y > 1).astype(float) if binary else y

    def fit(number, counts):
        member = LinearRegression().fit(x, y, sample_weight=counts)
        return member, member.predict(x)

    members, _, weights = zip(*boost(fit, y, x[:, 2] > 0, 40, np.random.RandomState(1)), strict=True)
    reference = AdaBoostRegressor(LinearRegression(), n_estimators=40, random_state=1).fit(x, y)
    assert 1 < len(members) == len(reference.estimators_) < 40
    np.testing.assert_allclose(weights, reference.estimator_weights_[: len(members)])
    predictions = np.column_stack([member.predict(x) for member in members])
    np.testing.assert_allclose(weighted_median(predictions, np.array(weights)), reference.predict(x))


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.tuples(st.integers(-9, 9), st.integers(0, 4)), min_size=1))
def test_a_weighted_median_is_the_lower_median_of_repeated_values(pairs):
    values, weights = np.array(pairs).T
    repeated = np.sort(np.repeat(values, weights))
    expected = repeated[(len(repeated) - 1) // 2] if len(repeated) else np.nan
    np.testing.assert_equal(weighted_median(values, weights), expected)


def test_a_rare_arm_is_in_every_resample():
    rng = np.random.default_rng(0)
    y, arm = rng.standard_normal(300), np.arange(300) < 2
    rounds = boost(lambda number, counts: (None, y * arm), y, arm, 10, rng)
    assert len(rounds) > 3
    assert all(one.drawn[arm].any() for one in rounds)


def test_it_learns_the_effects(model, demo):
    truth = demo.truth["effect"]
    assert pehe(model.effect(demo.test_x), truth) < 0.4 * truth.std()
    assert 0.85 < model.oob_score_ < 1


def test_validation_uses_only_the_members_that_did_not_draw_a_row():
    rng = np.random.default_rng(0)
    x, noise, treatment = rng.standard_normal((80, 20)), rng.standard_normal(80), np.arange(80) % 2
    memoriser = BoostedSTARNet(width=16, l2=0.0, n_members=5, steps=300).fit(x, noise, treatment=treatment)
    in_sample = memoriser.potential_outcomes(x)[np.arange(80), treatment]
    assert np.corrcoef(in_sample, noise)[0, 1] > 0.7
    assert memoriser.oob_score_ < 0
    assert np.isnan(memoriser.oob_effect_).any()


def test_binary_outcomes_from_sparse_covariates(demo):
    x, y = sparse.csr_array(demo.x.to_numpy()), demo.y > np.median(demo.y)
    boosted = BoostedSTARNet(n_members=4, steps=200).fit(x, y, treatment=demo.treated)
    chances = boosted.potential_outcomes(x)
    assert 0 <= chances.min() < chances.max() <= 1
    assert boosted.effect(x).mean() > 0.1
    assert boosted.oob_score_ > 0.4


def test_a_saved_model_and_a_clone_on_one_thread_predict_alike(model, demo, tmp_path):
    model.save(tmp_path / "model")
    again = clone(model).set_params(n_jobs=1).fit(demo.x, demo.y, treatment=demo.treated)
    for other in (load_model(tmp_path / "model"), again):
        np.testing.assert_array_equal(other.effect(demo.test_x), model.effect(demo.test_x))


def test_it_takes_the_same_parameters_as_a_bag():
    assert list(inspect.signature(BoostedSTARNet).parameters) == list(
        inspect.signature(BaggedSTARNet).parameters
    )


def test_clusters_are_refused(demo):
    with pytest.raises(InputError, match="clusters"):
        BoostedSTARNet().fit(demo.x, demo.y, treatment=demo.treated, cluster=np.arange(len(demo.y)) // 5)
